"""`frugal` under masks: an additive model, fitted from sums alone.

Each agent fits the labels. Then, round by round, the fusion rank gets the sum of their held-out outputs for a
block of rows, and sends back what is wrong with it. Every agent fits that, and all take a common step.

Two sums of the same row would say far more about its columns than one. So each round has fresh rows, and the
step is found from a short sketch of the new fits, and not from their sum.
"""

from dataclasses import dataclass

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, Stepped, WeightedSum
from colonnade.fusion.stack import stack
from colonnade.scores import class_emphasis, log_odds, probabilities

LABELLED = Kind("labelled rows", "down", "control")
OUTPUTS = Kind("held-out outputs", "up")
RESIDUAL = Kind("residual", "down")
GAIN = Kind("gain of the refits", "up", "scalars")
SKETCH = Kind("sketch of the refits", "up", sampled=False, width=1)
STEP = Kind("scale and step", "down", "scalars")

ROUND_ROWS = (0, 200, 600, 24_000)  # the sample from which there is each further round
LABEL_SHARE = 0.5  # of the budget, where labels must be sent
FEWEST_LABELS = 8
FINE_BITS, LABEL_BITS, OUTPUT_BITS, RESIDUAL_BITS = 8, 5, 4, 3  # a value's: with no budget, and with one
TAIL = 0.01  # of an agent's outputs at either end, which a coarse sum cuts short
ROWS_A_BUCKET, MOST_BUCKETS = 8, 256  # of a sketch
DOUBT = 4.0  # rows' worth of belief that a fit explains nothing of the residual
TRUST = 30.0  # rows' worth of belief that a model which has had a round needs no other scale
LEAST_CURVATURE, LONGEST_STEP = 0.02, 1.5


class MaskedFrugal(Protocol):
    kinds = (LABELLED, OUTPUTS, RESIDUAL, GAIN, SKETCH, STEP)
    keeps_budget = True
    reads_labels = False
    divides_lifetime = True

    async def agent(self, me: Agent) -> Model:
        count = me.sample_size(1) if _all_informed(me) else int((await me.receive(FUSION, LABELLED))[0])
        labelled = me.sample(count)
        own = _Own.first_fit(me, labelled, await me.receive_labels(labelled))
        for rows in await _plan(me, labelled):
            await me.add_up(OUTPUTS, _within_reach(me, own.outputs(me, rows)), rows, _bits(me, OUTPUT_BITS))
            residual = await me.receive(FUSION, RESIDUAL, _residual_codec(me, rows))
            refit, gain, sketch = _refit(me, own, residual, rows)
            await me.add_up(GAIN, [gain], rows)
            await me.add_up(SKETCH, sketch, rows, _bits(me, OUTPUT_BITS))
            scale, step = await me.receive(FUSION, STEP)
            own = own.moved(scale, step, refit)
            await me.end_round(own.model)
        return own.model

    async def fusion(self, me: Fusion) -> Combiner:
        blocks, logistic = await _plan(me, _teach(me)), bool(me.classes)
        favour = class_emphasis(me.y, me.weights)[1] if logistic else 0
        offset = log_odds(me.prior) + favour if logistic else me.prior
        for rows in blocks:
            total = await me.add_up(OUTPUTS, None, rows, _bits(me, OUTPUT_BITS))
            scale, offset = _rescale(me, total, rows, offset, first=rows is blocks[0])
            scores = offset + scale * total
            residual = me.y[rows] - (probabilities(scores - favour) if logistic else scores)
            me.send(me.agents, RESIDUAL, residual, rows, _residual_codec(me, rows, residual.std() / 16))
            (gain,) = await me.add_up(GAIN)
            sketch = await me.add_up(SKETCH, None, rows, _bits(me, OUTPUT_BITS))
            step = np.clip(gain / (np.square(sketch).sum() + 1e-12), 0, LONGEST_STEP)
            me.send(me.agents, STEP, [scale, step])
            combiner = WeightedSum(np.ones(len(me.agents)), offset, logistic=logistic)
            await me.end_round(combiner)
        me.facts["sample_rows"] = size = sum(map(len, blocks))
        me.status = "converged" if size == me.sample_size(1) else "budget"
        return combiner


@dataclass(frozen=True, eq=False)
class _Own:
    """An agent's model: a share of its first fit, plus refits.

    All are centred, so that an absent agent is best replaced by nothing.
    """

    first: Model
    held_out: np.ndarray  # of the first fit, for every training row whose label this agent has
    share: float
    refits: Model

    @classmethod
    def first_fit(cls, me: Agent, labelled: np.ndarray, labels: np.ndarray) -> "_Own":
        if me.knows_labels(me.rank):
            (model, outputs), labelled = me.best_alone, np.arange(me.n)
        else:
            model, outputs = me.cross_fit(labels, labelled, classify=True, stop_early=True)
        centre, held_out = outputs.mean(axis=0), np.zeros((me.n, me.width))
        held_out[labelled] = outputs - centre
        return cls(model + -centre, held_out, 1.0, Model.zero(me.width))

    @property
    def model(self) -> Model:
        return self.share * self.first + self.refits

    def outputs(self, me: Agent, rows: np.ndarray) -> np.ndarray:
        """For rows that no refit has seen."""
        return self.share * self.held_out[rows] + me.outputs(self.refits, rows)

    def moved(self, scale: float, step: float, by: "_Own") -> "_Own":
        share, refits = scale * self.share + step * by.share, scale * self.refits + step * by.refits
        return _Own(self.first, self.held_out, share, refits)


def _refit(me: Agent, own: _Own, residual: np.ndarray, rows: np.ndarray) -> tuple[_Own, float, np.ndarray]:
    """A Newton step: the best mix of a new fit and more, or less, of the first, which saw more rows.

    Also returns its product with the residual, and its sketch. Summed over the agents, those are the slope
    and, when squared, the curvature of the loss along all their steps together.
    """
    curvature = np.ones_like(residual)
    if me.classes:  # among more than two classes, what one gains another loses, which doubles it
        curvature = (np.abs(residual) * (1 - np.abs(residual))).clip(LEAST_CURVATURE) * min(me.width, 2)
    weights = np.ones(len(rows))
    if me.weights is not None:
        weights = np.asarray(class_emphasis(me.y, me.weights)[0] if me.classes else me.weights)[rows]
    firmness = curvature.mean(axis=1)
    beyond = firmness if me.weights is None else firmness * weights / me.weights[rows].clip(1e-12)
    fit, fitted = me.cross_fit(residual / firmness[:, None], rows, weights=beyond, stop_early=True)
    centre, root = fitted.mean(axis=0), np.sqrt(curvature * weights[:, None] / weights.sum())
    design = np.array([root * own.held_out[rows], root * (fitted - centre)]).reshape(2, -1)
    target = (root * residual / curvature).ravel()
    doubt = DOUBT / len(rows) * np.diag([design[0] @ design[0], target @ target])
    mix = np.linalg.lstsq(design @ design.T + doubt, design @ target)[0]
    mix[1] = max(mix[1], 0)  # a held-out fit to noise leans the wrong way, which new rows will not bear out
    change, random = mix @ design, me.random("sketch", len(rows))
    signs, buckets = (
        random.choice([-1, 1], len(change)),
        random.permutation(len(change)) % _buckets(len(rows)),
    )
    refit = _Own(own.first, own.held_out, mix[0], mix[1] * (fit + -centre))
    return refit, float(change @ target), np.bincount(buckets, signs * change)


def _rescale(
    me: Fusion, total: np.ndarray, rows: np.ndarray, offset: np.ndarray, first: bool
) -> tuple[float, np.ndarray]:
    """Agents with like columns count the same thing twice, so at first the pull is towards their average."""
    prior = np.r_[1 / len(me.agents) if first else 1, offset]
    weights = None if me.weights is None else me.weights[rows]
    pull = np.eye(len(prior)) * (1 if first else TRUST)
    (scale,), offset = stack(total[None], me.y[rows], prior, pull, bool(me.classes), weights)
    return scale, offset


def _teach(me: Fusion) -> np.ndarray:
    """Send as many labels as their share of the budget pays for. Returns their rows."""
    count, bits = me.sample_size(1), _bits(me, LABEL_BITS)
    if lacking := sum(not me.knows_labels(agent) for agent in me.agents):

        def price(count: int) -> int:
            return len(me.agents) * me.size(LABELLED, 1) + lacking * me.labels_size(me.sample(count), bits)

        planning = len(me.agents) * me.size(LABELLED, 2)
        me.require(2 * max(price(FEWEST_LABELS), planning + _cost(me, FEWEST_LABELS)))
        me.facts["labelled_rows"] = count = me.affordable(price, count, LABEL_SHARE * me.left)
        me.send(me.agents, LABELLED, [count])
        me.send_labels(me.agents, me.sample(count), bits)
    return me.sample(count)


async def _plan(me: Agent | Fusion, labelled: np.ndarray) -> list[np.ndarray]:
    """Each round's rows: as many of the labelled ones as the budget pays for, in equal blocks."""
    size, _ = await me.plan(1, _rounds(len(labelled)), lambda size, _: _cost(me, size))
    sample = me.random("masked sample").permutation(labelled)[:size]
    return [np.sort(block) for block in np.array_split(sample, _rounds(len(sample)))]


def _cost(me: Agent | Fusion, size: int) -> int:
    rows = -(-size // _rounds(size))
    up = me.sum_size(OUTPUTS, rows, OUTPUT_BITS) + me.sum_size(SKETCH, _buckets(rows), OUTPUT_BITS)
    down = me.size(RESIDUAL, 0, "f32") + _residual_bytes(me, rows) + me.size(STEP, 2)
    return _rounds(size) * (up + me.sum_size(GAIN, 1) + len(me.agents) * down)


def _rounds(rows: int) -> int:
    return sum(rows >= least for least in ROUND_ROWS)


def _buckets(rows: int) -> int:
    return int(np.clip(rows // ROWS_A_BUCKET, 1, MOST_BUCKETS))


def _all_informed(me: Agent | Fusion) -> bool:
    return all(map(me.knows_labels, me.agents))


def _bits(me: Agent | Fusion, coarse: int) -> int:
    return FINE_BITS if np.isinf(me.left) else coarse


def _within_reach(me: Agent, outputs: np.ndarray) -> np.ndarray:
    return outputs if np.isinf(me.left) else outputs.clip(*np.quantile(outputs, [TAIL, 1 - TAIL]))


def _residual_bytes(me: Agent | Fusion, rows: int) -> int:
    return Stepped.LEAST + rows * me.width * _bits(me, RESIDUAL_BITS) // 8


def _residual_codec(me: Agent | Fusion, rows: np.ndarray, step: float = 0) -> Stepped:
    known = me.y[rows].reshape(-1, 1) if _all_informed(me) else None
    return Stepped(step, _residual_bytes(me, len(rows)), known)
