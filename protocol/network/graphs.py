"""Who can hear whom, and the routes between them. Nodes are ranks."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.protocol.network.faults import FUSION_NAME, folded
from colonnade.protocol.wire import FUSION

Edge = tuple[str, str] | tuple[str, str, float | None]  # two names, and perhaps the metres between them
SHAPES = ("star", "chain", "grid", "tree", "geometric")
_DRAWS = 100  # of a geometric graph, in search of a connected one


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: int
    metres: dict[tuple[int, int], float]  # of each edge, by its ends with the lower first
    places: np.ndarray | None = None  # where the nodes lie, if that is known

    def length(self, one: int, other: int) -> float:
        return self.metres[(one, other) if one < other else (other, one)]

    def towards(self, root: int, dead: Collection[int] = ()) -> list[int]:
        """Each node's next hop on its way to `root`, or a negative number where it has none.

        A route has the fewest hops, and among those the fewest metres. It may begin or end at a dead node,
        but does not pass through one.
        """
        from scipy.sparse import csgraph, csr_matrix

        nearer, farther, weights = self._arcs
        usable = (nearer == root) | ~np.isin(nearer, list(dead))
        matrix = csr_matrix((weights[usable], (nearer[usable], farther[usable])), (self.nodes, self.nodes))
        return csgraph.dijkstra(matrix, indices=root, return_predecessors=True)[1].tolist()

    @cached_property
    def _arcs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each edge both ways. All the metres together weigh less than one hop."""
        ends, lengths = np.array(list(self.metres), np.int32), np.array(list(self.metres.values()))
        one, other = np.vstack([ends, ends[:, ::-1]]).T
        return one, other, np.tile(1 + lengths / (2 * lengths.sum() + 1), 2)

    @cached_property
    def uplinks(self) -> tuple[int, ...]:
        """Each node's next hop towards the fusion rank, while all are alive."""
        return tuple(self.towards(FUSION))

    @property
    def cut_off(self) -> list[int]:
        return [node for node in range(1, self.nodes) if self.uplinks[node] < 0]


def make_graph(graph: str | Sequence[Edge], names: Sequence[str], seed: int, metres: float) -> Graph:
    """From a shape's name or a list of edges. `metres` is the length of an edge that has none of its own."""
    if not isinstance(graph, str):
        return _listed(graph, names, metres)
    shape, _, size = (part.strip() for part in graph.lower().partition(":"))
    agents = range(1, len(names) + 1)
    side = math.ceil(math.sqrt(len(names) + 1))
    if shape == "geometric":
        return _geometric(len(names) + 1, size, seed, 2 * metres)
    if shape == "tree" and (not size or (size.isdecimal() and int(size) >= 1)):
        pairs = [((rank - 1) // int(size or 2), rank) for rank in agents]
    elif shape in ("star", "chain") and not size:
        pairs = [(FUSION if shape == "star" else rank - 1, rank) for rank in agents]
    elif shape == "grid" and not size:
        pairs = [(rank - 1, rank) for rank in agents if rank % side]
        pairs += [(rank - side, rank) for rank in agents if rank >= side]
        places = metres * np.column_stack(np.divmod(np.arange(len(names) + 1), side))[:, ::-1]
        return Graph(len(names) + 1, dict.fromkeys(pairs, metres), places)
    else:
        raise InputError(
            "--graph must be star, chain, grid, tree:K (K children a node), geometric:R or a file of edges, "
            f"not {graph!r}{suggestion(shape, SHAPES)}"
        )
    return Graph(len(names) + 1, dict.fromkeys(pairs, metres))


def _geometric(nodes: int, radius: str, seed: int, side: float) -> Graph:
    """Agents lie at random in a square, with the fusion rank at its centre."""
    from scipy.spatial import KDTree

    if not radius.replace(".", "", 1).isdecimal() or not float(radius):
        raise InputError(
            "--graph geometric:R needs the radios' range: a share of the field's side such as 0.3, "
            "or, from 2 up, metres"
        )
    reach = float(radius) * (side if float(radius) < 2 else 1)
    random = np.random.default_rng([seed, *b"geometric"])
    for _ in range(_DRAWS):
        places = side * np.vstack([[0.5, 0.5], random.random((nodes - 1, 2))])
        pairs = sorted(KDTree(places).query_pairs(reach))
        graph = Graph(nodes, {(a, b): round(math.dist(places[a], places[b]), 2) for a, b in pairs}, places)
        if pairs and not graph.cut_off:
            return graph
    enough = min(0.71, 1.5 * math.sqrt(math.log(nodes) / math.pi / nodes))
    raise InputError(
        f"--graph geometric:{radius} left some agent out of reach in each of {_DRAWS} draws; for "
        f"{nodes - 1} agents try geometric:{enough:.2f}"
    )


def _listed(edges: Sequence[Edge], names: Sequence[str], metres: float) -> Graph:
    ranks = {folded(name): rank for rank, name in enumerate([FUSION_NAME, *names])}
    if len(ranks) <= len(names):
        raise InputError(f"with a file of edges, no agent can be called {FUSION_NAME!r}")
    lengths: dict[tuple[int, int], float] = {}
    for one, other, *stated in edges:
        for name in (one, other):
            if folded(name) not in ranks:
                raise InputError(
                    f"--graph has an edge to {name!r}, which is neither {FUSION_NAME!r} nor an agent"
                    f"{suggestion(name, names) or f'; the first is called {names[0]!r}'}"
                )
        low, high = sorted(ranks[folded(name)] for name in (one, other))
        length = metres if not stated or stated[0] is None else float(stated[0])
        if not 0 <= length <= 1e8:
            raise InputError(f"--graph: the edge from {one} to {other} cannot be {length:g} metres long")
        if low != high and lengths.setdefault((low, high), length) != length:
            raise InputError(f"--graph gives the edge from {one} to {other} two different lengths")
    graph = Graph(len(ranks), lengths)
    if cut_off := graph.cut_off if lengths else list(range(1, len(ranks))):
        more = f" and {len(cut_off) - 1} more" if cut_off[1:] else ""
        raise InputError(f"--graph has no route from {names[cut_off[0] - 1]}{more} to {FUSION_NAME!r}")
    return graph
