"""The figures of what is inside a run, with a panel for each run: bytes, weights, cells and nodes' load."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from colonnade.experiments.report import naming, style
from colonnade.experiments.report.details import Detail
from colonnade.experiments.report.page import Chapter, Heading, ResultTable
from colonnade.experiments.report.panels import paged
from colonnade.experiments.report.tradeoff import ROWS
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
_NAMED_NODES = 14  # nodes that a panel can name; of more, only the fusion rank and the busiest agent are


def _panels(details: Sequence[Detail], row: float, single: float) -> tuple[Figure, list[tuple[Axes, Detail]]]:
    figure, grid = style.grid([(detail.panel, detail.label) for detail in details], row, single)
    return figure, list(zip(grid, details, strict=True))


def kinds(details: Sequence[Detail]) -> Figure:
    rows = {detail: _kind_rows(detail) for detail in details}
    most = max(map(len, rows.values()))
    figure, panels = _panels(details, 0.115 * most + 0.6, 0.2 * most + 0.8)
    sizes = [size for own in rows.values() for *_, size in own]
    entries: dict[str, Artist] = {}
    for axes, detail in panels:
        own, alone = rows[detail], len(details) == 1
        style.log_scale(axes, "x", sizes, naming.size, 8 if alone else 3)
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
    style.legend(figure, [(entries[phase], phase) for phase in PHASES if phase in entries])
    return figure


def _kind_rows(detail: Detail) -> list[tuple[str, str, int]]:
    """Monitoring is one row, since it is no part of the protocol, and so are a plug-in's many small kinds."""
    rows = []
    for phase in PHASES:
        own = detail.kinds.loc[detail.kinds["phase"] == phase, ["kind", "bytes"]].to_numpy().tolist()
        kept = 0 if phase == "monitor" else _KINDS
        rows += [(phase, kind, size) for kind, size in own[:kept]]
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
        for link, size in (detail.links["setup"] + detail.links["train"]).items():
            spent[link] = size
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
        style.legend(figure, [(Patch(**fill), label) for fill, label in zip(_FILLS, labels, strict=False)])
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
    style.legend(figure, [(Patch(**fill), label) for fill, label in zip(_FILLS, labels, strict=False)])
    return figure


def load(details: Sequence[Detail]) -> Chapter:
    section = Chapter("The load on each node")
    loaded = [detail for detail in details if detail.run.summary["network"].get("edges")]
    caption = (
        "Bytes that each node sent and received in setup and training, relayed ones and retries included. "
        "The square is the fusion rank, and a cross marks a lost agent. An edge is wider the more it "
        "carried. Where the graph gives its nodes no places, they lie by the hops between them."
    )
    for some in paged(loaded, ROWS):
        section.draw("load", caption, _graphs, some)
    rows = [
        [detail.id, detail.title, name, node["bytes"], node["joules"]]
        for detail in loaded
        for name, node in sorted(
            detail.run.summary["network"]["nodes"].items(), key=lambda item: -item[1]["bytes"]
        )
    ]
    columns = [Heading("run", None), Heading("series", "Run"), Heading("node", "Node")]
    columns += [Heading("bytes", "Bytes", "{:,}".format), Heading("joules", "Energy", naming.joules)]
    section.tabulate(ResultTable("load", "Each node's load in setup and training.", columns, rows))
    return section


def _graphs(details: Sequence[Detail]) -> Figure:
    figure, grid = style.grid([[detail.panel, detail.label] for detail in details], 3.0, 4.2)
    loads = [
        node["bytes"]
        for detail in details
        for node in detail.run.summary["network"]["nodes"].values()
        if node["bytes"]
    ]
    scale = LogNorm(min(loads) / 1.1, max(loads) * 1.1, clip=True)
    for axes, detail in zip(grid, details, strict=True):
        _graph(axes, detail, scale, 1000 if details[1:] else 2500)
    bar = figure.colorbar(grid[0].collections[1], ax=grid, shrink=0.7, label="Bytes through the node")
    bar.ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(loads) < 300 * min(loads) else (1,)))
    bar.ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: naming.size(value)))
    bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return figure


def _graph(axes: Axes, detail: Detail, scale: LogNorm, ink: float) -> None:
    """`ink` is the area of all the nodes together, in square points."""
    network, names = detail.run.summary["network"], detail.parties
    ranks = {name: rank for rank, name in enumerate(names)}
    ends = np.array([[ranks[edge["from"]], ranks[edge["to"]]] for edge in network["edges"]])
    carried = np.array([edge["bytes"] for edge in network["edges"]], float)
    loads = np.array([network["nodes"][name]["bytes"] for name in names])
    places = (
        np.array([network["places"][name] for name in names])
        if "places" in network
        else layout(len(names), ends)
    )
    colours = [style.GREY if size else style.FAINT for size in carried]
    widths = 0.3 + 3 * np.sqrt(carried / max(carried.max(), 1))
    axes.add_collection(LineCollection(list(places[ends]), colors=colours, linewidths=widths, zorder=1))
    size = float(np.clip(ink / len(names), 4, 120))
    look: dict = {"cmap": "viridis_r", "norm": scale, "edgecolors": style.INK, "linewidths": 0.3, "zorder": 2}
    x, y = places.T
    axes.scatter(x[1:], y[1:], s=size, c=np.maximum(loads[1:], 1), **look)
    axes.scatter(x[:1], y[:1], s=max(size, 40), c=np.maximum(loads[:1], 1), marker="s", **look)
    lost = [ranks[each["name"]] for each in detail.run.summary["lost"]]
    axes.scatter(x[lost], y[lost], s=1.5 * size, c=style.COLOURS[1], marker="x", zorder=3)
    for rank in range(len(names)) if len(names) <= _NAMED_NODES else (0, 1 + int(loads[1:].argmax())):
        words: dict = {"ha": "center", "fontsize": 7, "textcoords": "offset points", "zorder": 4}
        words["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        axes.annotate(style.text(names[rank], 14), places[rank], (0, 8 if rank % 2 else -14), **words)
    axes.set_aspect("equal", "datalim")
    axes.margins(0.1)
    axes.set_axis_off()


def layout(nodes: int, ends: np.ndarray) -> np.ndarray:
    """Places in the plane whose distances are near the hops between the nodes."""
    from scipy.sparse import coo_matrix, csgraph
    from sklearn.manifold import smacof

    edges = coo_matrix((np.ones(len(ends)), ends.T.astype(np.int32)), (nodes, nodes)).tocsr()
    hops = csgraph.shortest_path(edges, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    # Classical scaling finds the large shape, and the jitter parts nodes that it puts in one place.
    squares = hops**2 - (hops**2).mean(axis=0)
    values, vectors = np.linalg.eigh((squares.mean(axis=1, keepdims=True) - squares) / 2)
    start = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]))
    start += np.random.default_rng(0).normal(0, 0.05, start.shape)
    return smacof(hops, init=start, n_init=1, max_iter=100, eps=1e-6)[0]
