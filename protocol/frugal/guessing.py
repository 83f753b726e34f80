"""The model where no row can travel: the strengths give weights, and under a limit of bits cells too."""

import numpy as np

from colonnade import Agent, Codebook, Fusion
from colonnade.protocol.frugal import messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.cells import Centres, means
from colonnade.protocol.frugal.first_fit import FirstFit, evidence, guess, origin
from colonnade.protocol.frugal.prediction import (
    AgentModel,
    AgentSignal,
    Frame,
    FusionModel,
    StandIn,
    fine_step,
    stabilized,
)
from colonnade.scores import indicators


def ask_directly(me: Fusion, strengths: np.ndarray, bits: float | None, team: int) -> FusionModel:
    """Tell each agent how to answer. One that knows nothing is not asked."""
    logistic, counts, tables = bool(me.classes), (strengths > 0).astype(int), []
    if bits is not None and counts.any():
        asked = int(np.clip(bits // (tuned.BITS_AN_AGENT + 1 + np.log2(me.width)), 1, counts.sum()))
        asked = min(asked, team or asked)
        cells = int(2 ** min(bits / asked - messages.HEADER_BITS, 8)) - 1  # and a gap
        counts = cells * np.isin(np.arange(len(counts)), np.argsort(-strengths, kind="stable")[:asked])
        tables = [
            _cells(me, *each)[1] if each[1] else np.empty((0, me.width))
            for each in zip(strengths, counts, strict=True)
        ]
    for rank in me.agents:
        me.send(rank, messages.ROLE, messages.words(1, counts[rank - 1]) if tables else [])
    start = origin(np.average(me.y, axis=0, weights=me.weights), logistic)
    return FusionModel.of(StandIn(guess(strengths * (counts > 0), start, logistic), tables), me.prior)


def answering_directly(me: Agent, fit: FirstFit, count: int) -> AgentModel:
    """In so many cells. With 1 it sends its output itself, and with none it is not asked."""
    signal, frame = AgentSignal(fit.model, fit.prior), Frame(me.width, fine_step(fit.strength, me.width))
    if count > 1:
        centres, table = _cells(me, fit.strength, count)
        signal = AgentSignal(fit.model, fit.prior, centres, np.arange(len(table)))
    return AgentModel([signal] * bool(count), frame, asked=bool(count))


def _cells(me: Agent | Fusion, strength: float, count: int) -> tuple[Centres, np.ndarray]:
    """And their outputs, for made-up ones of an agent of that strength, which both ends draw alike."""
    outputs = np.sqrt(strength) * me.random("guessed cells").normal(size=(tuned.JUDGED_ROWS, me.width))
    if me.classes:
        outputs += strength * (indicators(np.arange(len(outputs)) % me.classes, me.classes) - 1 / me.classes)
        outputs = evidence(outputs, np.full(me.width, 1 / me.classes))
    even = stabilized(outputs, bool(me.classes))
    cells = np.unique(Codebook.learn(even, count).symbols(even), return_inverse=True)[1]
    return Centres(means(cells, even)), means(cells, outputs)
