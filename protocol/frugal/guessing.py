"""The model where no row can travel: the strengths give weights, and under a budget of bits cells too."""

from dataclasses import replace

import numpy as np

from colonnade import Agent, Fusion
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import OutputTree, means
from colonnade.protocol.frugal.describing import step_for
from colonnade.protocol.frugal.first_fit import FirstFit, evidence, guess, origin
from colonnade.protocol.frugal.prediction import AgentModel, AgentSignal, Frame, FusionModel, StandIn, evenly
from colonnade.scores import indicators


def counts(strengths: np.ndarray, width: int, bits: float | None) -> np.ndarray:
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
    tree, cells = OutputTree.grow(evenly(outputs, logistic), count)
    return tree, means(cells, outputs)


def agent_model(me: Agent, own: FirstFit, count: int = 0) -> AgentModel:
    signal = AgentSignal(own.model, own.prior)
    if count > 1:
        tree, table = _guessed_cells(me, own.strength, count)
        signal = replace(signal, tree=tree, into=np.arange(len(table)))
    signals = [signal] if own.strength and count != 1 else []
    return AgentModel(signals, Frame(me.width, step_for(np.sqrt(own.strength), me.width)))


def fusion_model(me: Fusion, strengths: np.ndarray, counts: np.ndarray) -> FusionModel:
    logistic = bool(me.classes)
    start = origin(np.average(me.y, axis=0, weights=me.weights), logistic)
    tables = (
        [_guessed_cells(me, *each)[1] for each in zip(strengths, counts, strict=True)] if counts.any() else []
    )
    return FusionModel(StandIn(guess(strengths * (counts != 1), start, logistic), tables), me.prior)
