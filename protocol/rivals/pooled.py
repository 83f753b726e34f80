"""The baseline that breaks the premise: agents ship their columns, and one central model is trained.

Without a budget, or with one that has room, every row travels in the run's codec. Otherwise each column
is cut at its quantiles into a few entropy-coded levels, and rows travel until the budget is spent. The
cuts stay with the agent, which answers with the same levels at prediction.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Integers, Kind, Model, Protocol
from colonnade.fusion.combiners import Outputs
from colonnade.storable import stored_as

WIDTH = Kind("width", "up", "control")
REQUEST = Kind("request", "down", "control")  # levels (0 for values), and up to which row
COLUMNS = Kind("attributes", "up", "attributes")

ROW_ORDER = 3  # the random stream for the order in which rows travel
LEAST_SAMPLE = 8  # rows
LEAST_BITS = 3  # below this, finer values are worth more than further rows


@stored_as("shipment")
@dataclass(frozen=True, eq=False)
class Shipment:
    """From an agent's encoded columns to what it ships."""

    projection: np.ndarray
    shift: np.ndarray
    cuts: list[np.ndarray]

    @classmethod
    def fit(cls, me: Agent, levels: int) -> "Shipment":
        X, projection = me.X, np.eye(me.X.shape[1])
        for block in reversed(
            me.categories
        ):  # one number a category, in the order of their mean label if known
            counts = X @ projection[:, block]
            order = np.arange(counts.shape[1])
            if me.knows_labels(me.rank):
                order = (counts.T @ me.y[:, -1] / counts.sum(axis=0)).argsort(kind="stable").argsort()
            merged = projection[:, block] @ (1.0 + order[:, None])
            projection = np.hstack([projection[:, : block.start], merged, projection[:, block.stop :]])
        if levels:
            return cls(projection, np.zeros(1), [_cuts(column, levels) for column in (X @ projection).T])
        spread = (X @ projection).std(axis=0)
        projection = projection / np.where(spread > 0, spread, 1)
        return cls(projection, (X @ projection).mean(axis=0), [])

    def predict(self, X: np.ndarray) -> np.ndarray:
        Z = X @ self.projection - self.shift
        if not self.cuts:
            return Z
        return np.column_stack([cuts.searchsorted(z) for cuts, z in zip(self.cuts, Z.T, strict=True)])


@stored_as("central")
@dataclass(eq=False)
class Central(Combiner):
    model: Model
    medians: list[np.ndarray]  # stand in for an absent agent's columns

    def combine(self, outputs: Outputs) -> np.ndarray:
        count = len(next(iter(outputs.values())))
        blocks = [outputs.get(i, np.tile(median, (count, 1))) for i, median in enumerate(self.medians)]
        return self.model.predict(np.hstack(blocks, dtype=float))

    def describe(self) -> dict[str, object]:
        return {"combiner": "central model"}


class Pooled(Protocol):
    kinds = (WIDTH, REQUEST, COLUMNS)
    keeps_budget = True
    reads_labels = False
    reference = "pooled"

    async def agent(self, me: Agent) -> Model:
        order, start, shipment = me.random(ROW_ORDER).permutation(me.n), 0, Shipment.fit(me, 0)
        me.send(FUSION, WIDTH, [shipment.projection.shape[1]])
        while (request := await me.receive(FUSION, REQUEST)).size:
            levels, stop = request.tolist()
            if levels and not start:
                shipment = Shipment.fit(me, levels)
            values = shipment.predict(me.X[order[start:stop]])
            if levels:
                me.send(FUSION, COLUMNS, values.T, order[start:stop], codec=Integers(levels, entropy=True))
            else:
                me.send(FUSION, COLUMNS, values.T, order[start:stop], codec=me.codec)
            start = stop
        return Model.of(shipment, shipment.projection.shape[1])

    async def fusion(self, me: Fusion) -> Combiner:
        widths = (await me.gather(WIDTH))[:, 0]
        # A request, its answer's header and rounding, and the request that ends it all.
        overhead = len(widths) * (me.size(REQUEST, 2) + me.size(COLUMNS, 0) + 1 + me.size(REQUEST, 0))
        fewest = min(LEAST_SAMPLE, me.n)
        me.require(overhead + int(np.ceil(widths.sum() * fewest * LEAST_BITS / 8)))
        whole = overhead + sum(me.size(COLUMNS, me.n * width, me.codec) for width in widths)
        room = 8 * (me.left - overhead) / widths.sum()  # bits for each column
        # Entropy coding saves about one bit a value, but the first rows must fit without it.
        bits = 0 if whole <= me.left else int(np.clip(min(room / me.n + 1, room / fewest), LEAST_BITS, 8))
        parts, start = [], 0
        while start < me.n:
            more = int(8 * (me.left - overhead) / (bits * widths.sum())) if bits else me.n
            if more < min(LEAST_SAMPLE, me.n - start):
                me.status = "budget"
                break
            start = min(me.n, start + more)
            me.send(me.agents, REQUEST, [2**bits if bits else 0, start])
            parts.append(
                np.hstack([(await me.receive(i, COLUMNS)).reshape(w, -1).T for i, w in enumerate(widths, 1)])
            )
        me.send(me.agents, REQUEST, [])
        X, rows = np.vstack(parts, dtype=float), me.random(ROW_ORDER).permutation(me.n)[:start]
        model = me.fit(me.labels[rows], rows, features=X, classify=True)
        me.facts |= {"rows_shipped": start, "bits": bits or None}
        medians = np.split(np.median(X, axis=0), np.cumsum(widths)[:-1])
        return Central(model.replying("probabilities") if me.classes else model, medians)


def _cuts(column: np.ndarray, levels: int) -> np.ndarray:
    """Midpoints between values, so that a rounding error cannot move a row across a cut."""
    values = np.unique(column)
    if len(values) > levels:
        # Past a mass of equal values, such as zeros, quantiles of the other rows keep their detail.
        common = values[np.bincount(values.searchsorted(column)).argmax()]
        quantiles = np.quantile(
            column[column != common], np.arange(1, levels - 1) / (levels - 1), method="lower"
        )
        places = np.unique(values.searchsorted(np.r_[quantiles, common]))
    else:
        places = np.arange(len(values))
    places = places[places < len(values) - 1]
    return (values[places] + values[places + 1]) / 2
