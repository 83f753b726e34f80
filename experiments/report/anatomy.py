"""The figures of what is inside a run, with a panel for each run: bytes, weights and cells."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator

from colonnade.experiments.report import axes as common
from colonnade.experiments.report import naming, style
from colonnade.experiments.report.details import Detail
from colonnade.protocol.wire import FUSION, PHASES

_NAMED = 12  # agents; more are shown by rank
_CELLS = 30
_KINDS = 12
# Dark and light by turns, and hatched, so that neighbours in a stack differ in grey too.
_FILLS: list[dict] = [
    {"facecolor": colour, "hatch": hatch, "edgecolor": style.INK, "linewidth": 0.4}
    for colour, hatch in (
        ("#0072B2", ""),
        ("#F5C767", ""),
        ("#44B899", "/////"),
        ("#FFFFFF", "....."),
        ("#CC79A7", "xxxxx"),
        ("#221155", ""),
    )
]


def _panels(details: Sequence[Detail], row: float, single: float) -> tuple[Figure, list[tuple[Axes, Detail]]]:
    figure, grid = common.grid([(detail.panel, detail.label) for detail in details], row, single)
    return figure, list(zip(grid, details, strict=True))


def kinds(details: Sequence[Detail]) -> Figure:
    rows = {detail: _kind_rows(detail) for detail in details}
    most = max(map(len, rows.values()))
    figure, panels = _panels(details, 0.115 * most + 0.6, 0.2 * most + 0.8)
    sizes = [size for own in rows.values() for *_, size in own]
    entries: dict[str, Artist] = {}
    for axes, detail in panels:
        own, alone = rows[detail], len(details) == 1
        common.log_scale(axes, "x", sizes, naming.size, 8 if alone else 3)
        for row, (phase, _, size) in enumerate(own):
            look: dict = style.series(PHASES.index(phase)) | {"linestyle": "none"}
            look |= {"color": style.GREY, "markerfacecolor": "white"} if phase == "monitor" else {}
            (entries[phase],) = axes.plot(size, row, **look)
            place: dict = {
                "transform": axes.get_yaxis_transform(),
                "va": "center",
                "fontsize": 8 if alone else 7,
            }
            axes.text(1.02, row, naming.size(size), **place)
        labels = [style.text(kind, 40 if alone else 18) for _, kind, _ in own]
        axes.set_yticks(range(len(own)), labels, fontsize=8 if alone else 7)
        axes.set_ylim(most - 0.4, -0.6)
    common.legend(figure, [(entries[phase], phase) for phase in PHASES if phase in entries])
    return figure


def _kind_rows(detail: Detail) -> list[tuple[str, str, int]]:
    """Monitoring is one row, since it is no part of the protocol, and so are a plug-in's many small kinds."""
    rows = []
    for phase in PHASES:
        own = [(kind, sums["bytes"]) for (of, kind), sums in detail.kinds.items() if of == phase]
        kept = 0 if phase == "monitor" else _KINDS
        rows += [(phase, *row) for row in own[:kept]]
        if own[kept:]:
            rows.append(
                (phase, "other kinds" if kept else "all monitoring", sum(size for _, size in own[kept:]))
            )
    return rows


def links(details: Sequence[Detail]) -> Figure:
    figure, panels = _panels(details, 1.85, 3.2)
    stars = False
    for axes, detail in panels:
        spent = np.zeros((len(detail.parties),) * 2)
        for link, sums in detail.links.items():
            spent[link] = sums["setup"] + sums["train"]
        if spent[1:, 1:].any():
            _matrix(axes, detail.parties, spent, len(details) == 1)
            continue
        stars = True
        ranks = np.arange(1, len(spent))
        if len(ranks) <= _NAMED:
            for side, sizes in enumerate((spent[1:, FUSION], spent[FUSION, 1:])):
                axes.barh(ranks + 0.38 * side - 0.19, sizes, 0.38, **_FILLS[side])
        else:
            _stack(axes, ranks, [spent[1:, FUSION], spent[FUSION, 1:]])
        amounts = _agent_axis(axes, detail, len(details) == 1)
        amounts.set_major_locator(MaxNLocator(6 if len(details) == 1 else 3, integer=True))
        amounts.set_major_formatter(FuncFormatter(lambda value, _: naming.size(value)))
    if stars:
        labels = ("to the fusion rank", "from the fusion rank")
        common.legend(figure, [(Patch(**fill), label) for fill, label in zip(_FILLS, labels, strict=False)])
    return figure


def _matrix(axes: Axes, parties: list[str], spent: np.ndarray, alone: bool) -> None:
    used = spent[spent > 0]
    norm = LogNorm(10 ** np.floor(np.log10(used.min())), 10 ** np.floor(np.log10(used.max()) + 1))
    image = axes.imshow(np.ma.masked_equal(spent, 0), "cividis_r", norm, aspect="auto", interpolation="none")
    axes.figure.colorbar(
        image, ax=axes, format=FuncFormatter(lambda value, _: naming.size(value))
    ).minorticks_off()
    axes.grid(False)
    axes.set(xlabel="Receiver's rank", ylabel="Sender's rank")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True))
    if alone and len(parties) <= 9:
        axes.set_xticks(range(len(parties)))
        axes.set_yticks(
            range(len(parties)), [f"{style.text(name, 18)} ({rank})" for rank, name in enumerate(parties)]
        )
        axes.set_ylabel("Sender")
        for (sender, receiver), size in np.ndenumerate(spent):
            if size:
                colour = "white" if norm(size) > 0.45 else "black"
                axes.text(
                    receiver, sender, naming.size(size), ha="center", va="center", color=colour, size=6.5
                )


def weights(details: Sequence[Detail]) -> Figure:
    figure, panels = _panels(details, 1.85, 2.6)
    for axes, detail in panels:
        values = np.array(detail.weights, float)
        ranks = np.arange(1, len(values) + 1)
        if len(values) <= _NAMED:
            axes.barh(ranks, values, 0.65, **_FILLS[0])
            axes.axvline(0, color=style.INK, linewidth=0.6)
        else:
            _stack(axes, ranks, [values])
            axes.axhline(0, color=style.INK, linewidth=0.6)
        _agent_axis(axes, detail, len(details) == 1).set_label_text("Weight")
    return figure


def _stack(axes: Axes, places: np.ndarray, layers: Sequence[np.ndarray]) -> None:
    """Past a few dozen, bars are thinner than their outlines, so they merge into one shape."""
    bottom = np.zeros(len(places))
    for layer, fill in zip(layers, _FILLS, strict=False):
        if len(places) <= 48:
            axes.bar(places, layer, 0.8, bottom=bottom, **fill)
        else:
            edges = np.r_[places - 0.5, places[-1] + 0.5]
            axes.stairs(bottom + layer, edges, baseline=bottom, fill=True, color=fill["facecolor"])
        bottom = bottom + layer


def _agent_axis(axes: Axes, detail: Detail, alone: bool) -> Axis:
    """Label the agents, and return the other axis."""
    names = detail.parties[1:]
    if len(names) > _NAMED:
        axes.set(xlabel="Agent's rank", xlim=(0.3, len(names) + 0.7))
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        axes.xaxis.grid(False)
        return axes.yaxis
    labels = [style.text(name, 36 if alone else 16) for name in names]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({rank})" for rank, label in enumerate(labels, 1)]
    axes.set_yticks(range(1, len(names) + 1), labels, fontsize=8 if alone or len(names) < 9 else 6.5)
    axes.set_ylim(len(names) + 0.6, 0.4)
    axes.yaxis.grid(False)
    return axes.xaxis


def cells(details: Sequence[Detail]) -> Figure:
    figure, panels = _panels(details, 1.9, 2.8)
    classes = details[0].classes
    by_class = len(classes) <= len(_FILLS) and all(detail.classes == classes for detail in details)
    for axes, detail in panels:
        counts = np.array([cell.counts for cell in detail.cells])
        shown = counts[:_CELLS]
        layers = list(shown.T) if by_class else [shown.max(axis=1), shown.sum(axis=1) - shown.max(axis=1)]
        _stack(axes, np.arange(1, len(shown) + 1), layers)
        share = f"{len(shown)} fullest of {len(counts):,} cells ({shown.sum() / counts.sum():.0%} of rows)"
        axes.set(
            xlabel=share if len(shown) < len(counts) else "Cells, the fullest first", ylabel="Training rows"
        )
        axes.set(xlim=(0.3, len(shown) + 0.7), ylim=(0, 1.05 * shown.sum(axis=1).max()))
        axes.xaxis.grid(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    labels = classes if by_class else ["the cell's commonest class", "other classes"]
    common.legend(figure, [(Patch(**fill), label) for fill, label in zip(_FILLS, labels, strict=False)])
    return figure
