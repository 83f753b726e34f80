"""The end of training: from what the chair has learned, to every party's part of the model.

Where no row can travel the model is guessed: the strengths give weights, and under a budget of bits cells
too.
"""

from dataclasses import replace

import numpy as np

from colonnade import FUSION, Agent, Codebook, Consensus, Fusion, Stepped, WeightedSum
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import OutputTree, means
from colonnade.protocol.frugal.combining import Combining, bits_of
from colonnade.protocol.frugal.describing import OUTPUT, Description, step_for
from colonnade.protocol.frugal.first_fit import FirstFit, evidence, guess, origin
from colonnade.protocol.frugal.prediction import (
    AgentModel,
    AgentSignal,
    ChairAnswer,
    ChairModel,
    Frame,
    FusionModel,
    Input,
    StandIn,
    Wanted,
    stabilized,
)
from colonnade.scores import indicators

_EXACT = 2048  # a half holds whole numbers up to this, so the count of rows takes two
_USUAL: Wanted = [(OUTPUT, 0)]  # which takes no words


def wanted_of(words: np.ndarray) -> Wanted:
    return [*zip(words[::2].tolist(), words[1::2].tolist(), strict=False)] if len(words) else _USUAL


def hand_over(
    combining: Combining, held: list[Description], bits: float | None, room: float, short: bool
) -> tuple[ChairModel, Wanted]:
    """Tell the agents what to send, and the fusion rank how to read it. `room` is for each of its codes."""
    me, logistic = combining.me, bool(combining.me.classes)
    held = sorted(
        held, key=lambda each: (each.rank, each.fit, -len(each.table) if bits else each.cuts_columns)
    )
    summed = combining.weigh(held)
    layers, scores = combining.layers(held, summed)
    if not layers and bits is None:  # where a row lies is of no use to a sum
        outputs = {(each.rank, each.number) for each in held}
        held = [each for each in held if not each.cuts_columns or (each.rank, each.number + 1) not in outputs]
        summed = combining.weigh(held)
    wanted: dict[int, Wanted] = {rank: [] for rank in me.agents}
    inputs = [
        _input(each, wanted[each.rank], me, bits is None, bool(layers and place in layers.located))
        for place, each in enumerate(held)
    ]
    frames = []
    for rank, theirs in wanted.items():
        if rank != me.rank:
            me.send(rank, messages.DONE, [] if theirs == _USUAL else np.ravel(theirs) if theirs else [0])
            seen = None if bits is None else [each.cells for each in held if each.rank == rank]
            frames += [(rank, Frame.of(theirs, me.width, seen))] if theirs else []

    firsts = list({each.rank: each for each in reversed(held)}.values())[::-1]
    error = combining.sample.goal(len(scores)).loss(scores) ** 0.5
    step = tuned.ROOT_STEPS[me.width > 1] if logistic else max(error / tuned.ANSWER_STEPS, tuned.FINEST_STEP)
    head = [short + 2 * bool(layers), *divmod(len(scores), _EXACT), np.floor(np.log2(step))]
    report = me.send(FUSION, messages.REPORT, np.r_[head, _stand_in(combining, firsts)])
    stand_in, answer = _read(me, report, combining.strengths)
    if bits is not None:
        spare = bits - bits_of([each for each in held if each.rank != me.rank])
        book = Codebook.learn(stabilized(scores, logistic), messages.most_answers(room, me.width, spare))
        me.send(FUSION, messages.ANSWER_CODE, book.to_bytes())
        tables = {each.rank: each.table for each in firsts if each.rank != me.rank}
        sizes = me.send(FUSION, messages.SIZES, [len(tables.get(rank, ())) for rank in me.agents])
        values = np.vstack([np.empty((0, me.width)), *tables.values()]).ravel()
        codec = Stepped(values.std() / tuned.FINE_STEPS if values.size else 0, int(room))
        values = me.send(FUSION, messages.TABLES, values, codec=codec)
        stand_in, answer = _with_tables(stand_in, sizes, values, me), ChairAnswer.by(book, logistic)
    # Outputs reach further than a few cells' values do, and would all seem broken beside them.
    alike = bits is not None or not short
    consensus = (
        Consensus.learn(
            {each.rank - 1: each.values for each in combining.level(firsts, tuned.JUDGED_ROWS)[0]}
        )
        if alike
        else None
    )
    return ChairModel(frames, inputs, summed.weights, layers, stand_in, answer, consensus), wanted[me.rank]


async def take_over(me: Fusion, chair: int, strengths: np.ndarray, coded: bool) -> FusionModel:
    """The fusion rank's side."""
    report = await me.receive(chair, messages.REPORT)
    stand_in, answer = _read(me, report, strengths)
    if coded:
        answer = ChairAnswer.by(
            Codebook.from_bytes(await me.receive(chair, messages.ANSWER_CODE)), bool(me.classes)
        )
        sizes = await me.receive(chair, messages.SIZES)
        stand_in = _with_tables(stand_in, sizes, await me.receive(chair, messages.TABLES, Stepped()), me)
    layered, short = divmod(int(report[0]), 2)
    me.status = "budget" if short else me.status
    me.facts |= {
        "sample_rows": int(report[1] * _EXACT + report[2]),
        "combiner": "chair" if layered else "weights",
    }
    return FusionModel(stand_in, me.prior, chair, answer)


def _input(each: Description, wanted: Wanted, me: Agent, free: bool, located: bool) -> Input:
    """Adds what the description needs to the signals that are `wanted` of its agent.

    Where bits are free, a fit's output itself takes the place of its first description's values in the sum.
    """
    output, cell, fit = -1, -1, each.fit
    if (free or each.rank == me.rank) and (2 * fit + OUTPUT, 0) not in wanted:
        output = Frame.of(wanted, me.width).width
        wanted.append((2 * fit + OUTPUT, 0))
    if output < 0 or located:
        cell = Frame.of(wanted, me.width).width
        wanted.append((each.number, len(each.table)))
    return Input(each.rank, cell, output, each.table if cell >= 0 else None)


def _stand_in(combining: Combining, firsts: list[Description]) -> np.ndarray:
    """The overlap at which these make up best for the chair, their offset, and every agent's weight."""
    me, summed = combining.me, combining.weigh(firsts).weights
    weights = np.zeros(len(me.agents))  # as a half, none that is asked may round to 0
    weights[[each.rank - 1 for each in firsts]] = np.where(abs(summed.weights) < 1e-4, 1e-4, summed.weights)
    firsts, goal = combining.level(firsts, tuned.JUDGED_ROWS)
    others = {each.rank - 1: each.values for each in firsts if each.rank != me.rank}

    def loss(overlap: float) -> float:
        similar = guess(combining.strengths, combining.start, goal.logistic, overlap).gram
        return goal.loss(WeightedSum(weights, summed.offset, similar).total(others))

    return np.r_[min(tuned.OVERLAPS, key=loss) if others else 0, summed.offset, weights]


def _read(me: Agent | Fusion, report: np.ndarray, strengths: np.ndarray) -> tuple[StandIn, ChairAnswer]:
    (*_, doublings, overlap), offset, weights = np.split(
        report, [messages.REPORT_HEAD, messages.REPORT_HEAD + me.width]
    )
    logistic = bool(me.classes)
    summed = WeightedSum(weights, offset, guess(strengths, offset, logistic, overlap).gram, logistic)
    return StandIn(summed), ChairAnswer(Frame(me.width, float(2**doublings)), logistic)


def _with_tables(stand_in: StandIn, sizes: np.ndarray, values: np.ndarray, me: Agent | Fusion) -> StandIn:
    return replace(stand_in, tables=np.split(values.reshape(-1, me.width), np.cumsum(sizes)[:-1]))


def guessed_counts(strengths: np.ndarray, width: int, bits: float | None) -> np.ndarray:
    """The cells of each agent's answer: 0 for its output itself, and 1 for an agent that is not asked."""
    if bits is None:
        return np.zeros(len(strengths), int)
    asked = max(min(int(bits / (tuned.GUESSED_BITS + np.log2(width))), int(np.count_nonzero(strengths))), 1)
    cells = np.ones(len(strengths), int)
    cells[np.argsort(-strengths, kind="stable")[:asked]] = min(
        2 ** min(bits / asked - tuned.CODER_BITS, 30) - 1, tuned.MOST_CELLS[1]
    )
    return cells


def _guessed_cells(me: Agent | Fusion, strength: float, count: int) -> tuple[OutputTree, np.ndarray]:
    """For made-up outputs of an agent of that strength, which both ends draw alike."""
    random, logistic = me.random("guessed cells"), bool(me.classes)
    outputs = np.sqrt(strength) * random.normal(size=(tuned.JUDGED_ROWS, me.width))
    if logistic:
        outputs += strength * (
            indicators(np.arange(tuned.JUDGED_ROWS) % me.classes, me.classes) - 1 / me.classes
        )
        outputs = evidence(outputs, np.full(me.width, 1 / me.classes))
    tree, cells = OutputTree.grow(stabilized(outputs, logistic), count)
    return tree, means(cells, outputs)


def guessed_agent_model(me: Agent, own: FirstFit, count: int = 0) -> AgentModel:
    signal = AgentSignal(own.model, own.prior)
    if count > 1:
        tree, table = _guessed_cells(me, own.strength, count)
        signal = replace(signal, tree=tree, into=np.arange(len(table)))
    signals = [signal] if own.strength and count != 1 else []
    return AgentModel(signals, Frame(me.width, step_for(np.sqrt(own.strength), me.width)))


def guessed_fusion_model(me: Fusion, strengths: np.ndarray, counts: np.ndarray) -> FusionModel:
    logistic = bool(me.classes)
    start = origin(np.average(me.y, axis=0, weights=me.weights), logistic)
    tables = (
        [_guessed_cells(me, *each)[1] for each in zip(strengths, counts, strict=True)] if counts.any() else []
    )
    return FusionModel(StandIn(guess(strengths * (counts != 1), start, logistic), tables), me.prior)
