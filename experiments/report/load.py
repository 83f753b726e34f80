"""The graph of a run, with the bytes that each node and each edge carried."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from scipy.sparse import coo_matrix, csgraph
from sklearn.manifold import smacof

from colonnade.experiments.report import axes as common
from colonnade.experiments.report import captions, naming, style
from colonnade.experiments.report.chapter import ROWS, Chapter
from colonnade.experiments.report.details import Detail
from colonnade.experiments.report.table import Heading, ResultTable

_NAMED = 14  # nodes that a panel can name; of more, only the fusion rank and the busiest agent are


def chapter(details: Sequence[Detail]) -> Chapter:
    section = Chapter("The load on each node")
    loaded = [detail for detail in details if _network(detail).get("edges")]
    caption = (
        "Bytes that each node sent and received in setup and training, relayed ones and retries included. "
        "The square is the fusion rank, and a cross marks a lost agent. An edge is wider the more it "
        "carried. Where the graph gives its nodes no places, they lie by the hops between them."
    )
    for some in captions.pages(loaded, ROWS):
        section.draw("load", caption, _graphs(some))
    rows = [
        [detail.id, detail.title, name, node["bytes"], node["joules"]]
        for detail in loaded
        for name, node in sorted(_network(detail)["nodes"].items(), key=lambda item: -item[1]["bytes"])
    ]
    columns = [Heading("run", None), Heading("series", "Run"), Heading("node", "Node")]
    columns += [Heading("bytes", "Bytes", "{:,}".format), Heading("joules", "Energy", naming.joules)]
    section.tabulate(ResultTable("load", "Each node's load in setup and training.", columns, rows))
    return section


def _network(detail: Detail) -> dict:
    return detail.run.summary.get("network", {})


def _graphs(details: Sequence[Detail]) -> Figure:
    figure, grid = common.grid([[detail.panel, detail.label] for detail in details], 3.0, 4.2)
    loads = [
        node["bytes"] for detail in details for node in _network(detail)["nodes"].values() if node["bytes"]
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
    network, names = _network(detail), detail.parties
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
    lost = [ranks[each["name"]] for each in detail.run.summary.get("lost") or ()]
    axes.scatter(x[lost], y[lost], s=1.5 * size, c=style.COLOURS[1], marker="x", zorder=3)
    for rank in range(len(names)) if len(names) <= _NAMED else (0, 1 + int(loads[1:].argmax())):
        words: dict = {"ha": "center", "fontsize": 7, "textcoords": "offset points", "zorder": 4}
        words["bbox"] = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5}
        axes.annotate(style.text(names[rank], 14), places[rank], (0, 8 if rank % 2 else -14), **words)
    axes.set_aspect("equal", "datalim")
    axes.margins(0.1)
    axes.set_axis_off()


def layout(nodes: int, ends: np.ndarray) -> np.ndarray:
    """Places in the plane whose distances are near the hops between the nodes."""
    edges = coo_matrix((np.ones(len(ends)), ends.T.astype(np.int32)), (nodes, nodes)).tocsr()
    hops = csgraph.shortest_path(edges, directed=False, unweighted=True)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    # Classical scaling finds the large shape, and the jitter parts nodes that it puts in one place.
    squares = hops**2 - (hops**2).mean(axis=0)
    values, vectors = np.linalg.eigh((squares.mean(axis=1, keepdims=True) - squares) / 2)
    start = vectors[:, :-3:-1] * np.sqrt(np.abs(values[:-3:-1]))
    start += np.random.default_rng(0).normal(0, 0.05, start.shape)
    return smacof(hops, init=start, n_init=1, max_iter=100, eps=1e-6)[0]
