"""`--predict-bits`, for every protocol that answers with outputs and a combiner.

When training ends, the fusion rank learns a coding for each agent from outputs on training rows, and sends
it. It uses the outputs that it holds already, or else buys a sample. All that is training traffic, paid from
a reserve that the protocol is not shown. `--guard` buys the same sample, for the agents' consensus.
"""

from __future__ import annotations

import numpy as np

from colonnade.agents.model import Rows
from colonnade.protocol.predict.exchange import combined
from colonnade.protocol.predict.parts import AgentPart, FusionPart, outputs_of
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.training.allotting import allot
from colonnade.protocol.wire import F16, F32, FUSION, HEADER, Codebook, Coding, Kind, Link

ALLOWANCE = Kind("sample allowance", "down", "control")  # in bytes
SAMPLE = Kind("sample of outputs", "up", "scalars", width=2**26)  # their width, and then the rows
CODING = Kind("coding", "down", "bytes")  # empty for an agent that will not be asked
KINDS = (ALLOWANCE, SAMPLE, CODING)

MOST_ROWS = 2048  # that codes are learned from
FEWEST_ROWS = 8
SHARE = 0.08  # of the budget, for single values; three times that where a row has one for each class
_ASKING = 2 * HEADER + 4  # bytes of an allowance and its answer, beside the rows


def reserve(link: Link, job: Job, protocol: Protocol) -> int:
    """What the codes will need of the budget."""
    if job.budget is None or not _needed(job, protocol.predicts_itself()):
        return 0
    width, agents = link.terms.width, link.parties - 1
    one = _ASKING + 2 * FEWEST_ROWS * width + 2 * Codebook.most_bytes(4, width)
    share = SHARE * (3 if width > 1 else 1)
    return HEADER * agents + max(one * min(agents, 3), int(share * job.budget))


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
    outputs = outputs or await _buy(link, job, _left(link) * (1 if job.predict_bits is None else 0.7))
    if job.predict_bits is None:
        link.send(range(1, link.parties), CODING, b"")
        return None, outputs

    def scores(said: dict[int, np.ndarray]) -> np.ndarray:
        used = np.tile(np.isin(agents, list(said)), (len(next(iter(said.values()))), 1))
        return combined(part, said, used).scores

    chosen = allot(outputs, scores, job.predict_bits, _left(link)) if outputs else {}
    for i in agents:
        link.send(i + 1, CODING, chosen[i].to_bytes() if i in chosen else b"")
    return [chosen.get(i, Coding([])) for i in agents], {i: c.rounded(outputs[i]) for i, c in chosen.items()}


def _needed(job: Job, own_exchange: bool) -> bool:
    return (job.predict_bits is not None or job.guard) and not own_exchange and not job.masked


def _left(link: Link) -> float:
    """Of the budget, after the headers of the codings."""
    return link.budget.left - HEADER * (link.parties - 1)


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
