"""`--predict-bits`, for every protocol that answers with outputs and a combiner.

When training ends, the fusion rank learns a coding for each agent from outputs on training rows, and sends
it. It uses the outputs that it holds already, or else buys a sample. All that is training traffic, paid from
a reserve that the protocol is not shown. `--guard` buys the same sample, for the agents' consensus.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.protocol.session.answers.allotting import BATCH, LEAST_BITS, allot
from colonnade.protocol.session.answers.codes import Codebook, Coding
from colonnade.protocol.session.prediction import AgentPart, FusionPart, combined, outputs_of
from colonnade.protocol.session.streams import generator
from colonnade.protocol.wire.codecs import F16, F32
from colonnade.protocol.wire.frames import HEADER
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import Link

if TYPE_CHECKING:
    from colonnade.protocol.session.job import Job
    from colonnade.protocol.session.protocol import Protocol

ALLOWANCE = Kind("sample allowance", "down", "control")  # in bytes
SAMPLE = Kind("sample of outputs", "up", "scalars", width=2**26)  # their width, and then the rows
CODING = Kind("coding", "down", "bytes")  # empty for an agent that will not be asked
KINDS = (ALLOWANCE, SAMPLE, CODING)

MOST_ROWS = 2048  # that codes are learned from
FEWEST_ROWS = 8
SHARE = 0.08  # of the budget, for single values; three times that where a row has one for each class
_ASKING = 2 * HEADER + 4  # bytes of an allowance and its answer, beside the rows


def refuse(job: Job, protocol: Protocol) -> None:
    """A budget of bits that cannot be met, before anything is fitted."""
    if job.predict_bits is None or getattr(protocol, "keeps_predict_bits", False):
        return
    if protocol.predicts_itself():
        raise InputError(
            "this protocol predicts by an exchange of its own, which cannot be held to --predict-bits; "
            "leave that out, or choose another, such as frugal or stacking"
        )
    if job.predict_bits < LEAST_BITS:
        given, least = job.given.predict_bits, job.least_bits(LEAST_BITS)
        raise InputError(f"--predict-bits {given:g} pays for no answer; the least is {least:g}")


def check_spent(size: int, rows: int, bits: float | None) -> None:
    """Refuse a batch that met more loss, or under masks more absences, than its model was planned for."""
    if bits is not None and rows >= BATCH and 8 * size > bits * rows:
        raise InputError(
            f"with their retries and absences these rows need {math.ceil(8 * size / rows)} bits each, past "
            f"--predict-bits {bits:g}; allow that many, or train with the same --fault loss and --absent"
        )


@contextmanager
def reserving(link: Link, job: Job, protocol: Protocol) -> Iterator[None]:
    """Inside, the budget is short of what the codes will need."""
    reserve, width = 0, link.terms.width
    if job.budget is not None and _needed(job, protocol.predicts_itself()):
        one = _ASKING + 2 * FEWEST_ROWS * width + 2 * Codebook.most_bytes(4, width)
        share = SHARE * (3 if width > 1 else 1)
        reserve = HEADER * (link.parties - 1) + max(one * min(link.parties - 1, 3), int(share * job.budget))
    link.spent += reserve
    try:
        yield
    finally:
        link.spent -= reserve


async def take_coding(link: Link, job: Job, part: AgentPart, train: Rows) -> Coding | None:
    """An agent's side."""
    if not _needed(job, part.exchange is not None):
        return None
    kind, told = await link.receive_any(FUSION, [ALLOWANCE, CODING])
    if kind == ALLOWANCE:
        rows = generator(job.seed, "coding").permutation(len(train))[:MOST_ROWS]
        outputs = outputs_of(part.model, train, rows)
        outputs = outputs[: told[0] // (2 * outputs.shape[1])]
        codec = F32 if job.budget is None else F16
        link.send(FUSION, SAMPLE, np.r_[outputs.shape[1], outputs.ravel()], codec=codec)
        told = await link.receive(FUSION, CODING)
    if job.predict_bits is None:
        return None
    return Coding.from_bytes(told) if told.size else Coding([])


async def give_codings(
    link: Link, job: Job, part: FusionPart, held: list[np.ndarray] | None
) -> tuple[list[Coding] | None, dict[int, np.ndarray]]:
    """The fusion rank's side. Also returns the agents' outputs that it now holds."""
    outputs = {i: z[:: -(-len(z) // MOST_ROWS)] for i, z in enumerate(held or ()) if len(z)}
    if not _needed(job, part.exchange is not None):
        return None, outputs
    agents = range(link.parties - 1)
    outputs = outputs or await _buy(link, job, _left(link, job) * (1 if job.predict_bits is None else 0.7))
    if job.predict_bits is None:
        link.send(range(1, link.parties), CODING, b"")
        return None, outputs

    def scores(said: dict[int, np.ndarray]) -> np.ndarray:
        used = np.tile(np.isin(agents, list(said)), (len(next(iter(said.values()))), 1))
        return combined(part, said, used).scores

    chosen = allot(outputs, scores, job.predict_bits, _left(link, job)) if outputs else {}
    for i in agents:
        link.send(i + 1, CODING, chosen[i].to_bytes() if i in chosen else b"")
    return [chosen.get(i, Coding([])) for i in agents], {i: c.rounded(outputs[i]) for i, c in chosen.items()}


def _needed(job: Job, own_exchange: bool) -> bool:
    return (job.predict_bits is not None or job.guard) and not own_exchange and not job.masked


def _left(link: Link, job: Job) -> float:
    """Of the budget, after the headers of the codings."""
    return np.inf if job.budget is None else job.budget - link.spent - HEADER * (link.parties - 1)


async def _buy(link: Link, job: Job, room: float) -> dict[int, np.ndarray]:
    """Outputs for the same training rows, from as many of the agents as there is room for."""
    count = int(min(link.parties - 1, room / (_ASKING + 2 * FEWEST_ROWS * link.terms.width)))
    asked, outputs = sorted(generator(job.seed, "coding").permutation(link.parties - 1)[:count].tolist()), {}
    for i in asked:
        link.send(i + 1, ALLOWANCE, [int(min(room / count - _ASKING - 2, 2**27))])
    for i in asked:
        values = await link.receive(i + 1, SAMPLE)
        outputs[i] = values[1:].reshape(-1, int(values[0]))
    rows = min((len(z) for z in outputs.values() if len(z)), default=0)
    return {i: z[:rows] for i, z in outputs.items() if len(z)}
