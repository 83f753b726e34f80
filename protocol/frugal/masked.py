"""`frugal` under masks: an additive model, fitted from sums alone.

Each agent fits the labels, and the fusion rank gets the sum of their held-out outputs for a sample of rows.
In each further round it sends what is still wrong, every agent fits that, and it gets the sum of those fits.
It then weighs all the sums so far together, which undoes what agents with like columns have counted twice.
Every sum shows a little more of the columns, so the rounds are few.
"""

import numpy as np

from colonnade import FUSION, Agent, Combiner, Fusion, Kind, Model, Protocol, Stepped, WeightedSum
from colonnade.fusion.stack import stack
from colonnade.protocol import balance
from colonnade.scores import class_emphasis, log_odds, probabilities

LABELLED = Kind("labelled rows", "down", "control")
OUTPUTS = Kind("held-out outputs", "up")
WEIGHTS = Kind("weights of the rounds", "down", "scalars")
RESIDUAL = Kind("residual", "down")
STOP = Kind("stop", "down", "control")

ROUND_ROWS = (0, 30, 150, 600)  # the sample from which each round is worth its bytes
LEAST_GAIN = 0.005  # share of the squared error that a round must remove, for another to follow
LABEL_SHARE = 0.5  # of the budget, where labels must be sent
FEWEST_LABELS = 8
FINE_BITS, LABEL_BITS, OUTPUT_BITS, RESIDUAL_BITS = 8, 5, 4, 3  # a value's: with no budget, and with one
TAIL = 0.01  # of an agent's outputs at either end, which a coarse sum cuts short
DOUBT = 4.0  # rows' worth of belief that a fit explains nothing of the residual


class MaskedFrugal(Protocol):
    kinds = (LABELLED, OUTPUTS, WEIGHTS, RESIDUAL, STOP, *balance.KINDS)
    keeps_budget = True
    reads_labels = False

    async def agent(self, me: Agent) -> Model:
        count = me.sample_size(1) if _all_informed(me) else int((await me.receive(FUSION, LABELLED))[0])
        labelled = me.sample(count)
        labels = await me.receive_labels(labelled)
        rows = await _plan(me, labelled)
        first, held_out = _first_fit(me, labelled, labels, rows)
        part, outputs, parts, model = first, held_out, [], Model.zero(me.width)
        while True:
            await me.add_up(OUTPUTS, _within_reach(me, outputs), rows, _bits(me, OUTPUT_BITS))
            parts.append(part)
            weights = await me.receive(FUSION, WEIGHTS)
            model = sum((weight * part for weight, part in zip(weights, parts, strict=True)), 0 * model)
            await me.end_round(model)
            kind, residual = await me.receive_any(FUSION, [RESIDUAL, STOP], _residual_codec(me, rows))
            if kind == STOP:
                return model
            part, outputs = _refit(me, residual, rows, first, held_out)
            factor = await balance.factor(me, outputs, rows)
            part, outputs = factor * part, factor * outputs

    async def fusion(self, me: Fusion) -> Combiner:
        rows = await _plan(me, _teach(me))
        y, weights, logistic = me.y[rows], None if me.weights is None else me.weights[rows], bool(me.classes)
        sums, error = [], np.inf
        me.facts["sample_rows"] = len(rows)
        while True:
            sums.append(await me.add_up(OUTPUTS, None, rows, _bits(me, OUTPUT_BITS)))
            shares, offset = _weigh(me, np.array(sums), y, weights)
            scores = offset + np.tensordot(me.send(me.agents, WEIGHTS, shares), sums, 1)
            combiner = WeightedSum(np.ones(len(me.agents)), offset, logistic=logistic)
            await me.end_round(combiner)
            residual = y - (probabilities(scores) if logistic else scores)
            before, error = error, np.average(np.square(residual).sum(axis=1), weights=weights)
            if len(sums) == _rounds(len(rows)) or error >= (1 - LEAST_GAIN) * before:
                me.send(me.agents, STOP, [])
                break
            _send_residual(me, residual, rows, weights)
            await balance.share_total(me)
        me.status = "converged" if len(rows) == me.sample_size(1) else "budget"
        return combiner


def _all_informed(me: Agent | Fusion) -> bool:
    return all(map(me.knows_labels, me.agents))


def _bits(me: Agent | Fusion, coarse: int) -> int:
    return FINE_BITS if np.isinf(me.left) else coarse


def _rounds(rows: int) -> int:
    return sum(rows >= least for least in ROUND_ROWS)


def _teach(me: Fusion) -> np.ndarray:
    """Send the labels that their share of the budget pays for to the agents that lack them.

    Returns the rows.
    """
    count, bits = me.sample_size(1), _bits(me, LABEL_BITS)
    if lacking := sum(not me.knows_labels(agent) for agent in me.agents):

        def price(count: int) -> int:
            return len(me.agents) * me.size(LABELLED, 1) + lacking * me.labels_size(me.sample(count), bits)

        me.require(
            2 * max(price(FEWEST_LABELS), _cost(me, FEWEST_LABELS) + len(me.agents) * me.size(STOP, 2))
        )
        count = me.affordable(price, count, LABEL_SHARE * me.left)
        me.send(me.agents, LABELLED, [count])
        me.send_labels(me.agents, me.sample(count), bits)
        me.facts["labelled_rows"] = count
    return me.sample(count)


async def _plan(me: Agent | Fusion, labelled: np.ndarray) -> np.ndarray:
    """The sample: as many of the labelled rows as the budget pays for, in all of their rounds."""
    size, _ = await me.plan(1, len(ROUND_ROWS), lambda size, _: _cost(me, size))
    return np.sort(me.random("masked sample").permutation(labelled)[:size])


def _cost(me: Agent | Fusion, size: int) -> int:
    rounds, agents = _rounds(size), len(me.agents)
    each = me.sum_size(OUTPUTS, size, OUTPUT_BITS) + agents * me.size(WEIGHTS, rounds)
    further = agents * (me.size(STOP, 0) + _residual_bytes(me, size)) + balance.cost(me)
    return rounds * each + (rounds - 1) * further + agents * me.size(STOP, 0)


def _first_fit(
    me: Agent, labelled: np.ndarray, labels: np.ndarray, rows: np.ndarray
) -> tuple[Model, np.ndarray]:
    """Centred, so that an absent agent is best replaced by nothing.

    With its held-out outputs for the sample.
    """
    if me.knows_labels(me.rank):
        (model, held_out), places = me.best_alone, rows
    else:
        model, held_out = me.cross_fit(labels, labelled, classify=True, stop_early=True)
        places = np.searchsorted(labelled, rows)
    centre = held_out.mean(axis=0)
    return model + -centre, held_out[places] - centre


def _refit(
    me: Agent, residual: np.ndarray, rows: np.ndarray, first: Model, held_out: np.ndarray
) -> tuple[Model, np.ndarray]:
    """The best mix of a fit to the residual and more, or less, of the first fit, which saw more rows."""
    fit, outputs = me.cross_fit(residual, rows, stop_early=True)
    centre = outputs.mean(axis=0)
    both = np.array([held_out, outputs - centre])
    flat, weighted = both.reshape(2, -1), both if me.weights is None else both * me.weights[rows, None]
    products = weighted.reshape(2, -1) @ flat.T
    doubt = DOUBT * np.diag([products[0, 0] / len(rows), np.square(residual).sum(axis=1).mean()])
    mix = np.linalg.lstsq(products + doubt, weighted.reshape(2, -1) @ residual.ravel())[0]
    mix[1] = max(mix[1], 0)  # a held-out fit to noise leans the wrong way, which new rows will not bear out
    return mix[0] * first + mix[1] * (fit + -centre), np.tensordot(mix, both, 1)


def _weigh(
    me: Fusion, sums: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Each round's weight, and the offset.

    A weak pull towards the plain average keeps a small sample sound.
    """
    start = log_odds(me.prior) + class_emphasis(me.y, me.weights)[1] if me.classes else me.prior
    prior = np.r_[1 / len(me.agents), np.zeros(len(sums) - 1), start]
    pull = np.r_[1, np.square(sums[1:]).mean(axis=(1, 2)) + 1e-12, np.ones(me.width)]
    return stack(sums, y, prior, np.diag(pull), bool(me.classes), weights)


def _within_reach(me: Agent, outputs: np.ndarray) -> np.ndarray:
    return outputs if np.isinf(me.left) else outputs.clip(*np.quantile(outputs, [TAIL, 1 - TAIL]))


def _residual_bytes(me: Agent | Fusion, rows: int) -> int:
    return Stepped.LEAST + rows * me.width * _bits(me, RESIDUAL_BITS) // 8


def _residual_codec(me: Agent | Fusion, rows: np.ndarray, step: float = 0) -> Stepped:
    known = me.y[rows].reshape(-1, 1) if _all_informed(me) else None
    return Stepped(step, _residual_bytes(me, len(rows)), known)


def _send_residual(me: Fusion, residual: np.ndarray, rows: np.ndarray, weights: np.ndarray | None) -> None:
    """An agent without the labels has no weights to fit with, so they go into what it fits."""
    for informed in (True, False):
        values = residual if informed or weights is None else residual * weights[:, None]
        if agents := [agent for agent in me.agents if me.knows_labels(agent) == informed]:
            me.send(agents, RESIDUAL, values, rows, _residual_codec(me, rows, values.std() / 16))
