"""A stream: the parties stay together, and answer one row after another.

Sensors take their readings by a common clock, so nobody asks for a row. Here the fusion rank's marker stands
for that clock. Each row is then a batch of one, over a link that leaves out what repeats.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from colonnade.agents.model import Rows
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session.answers import silence
from colonnade.protocol.session.answers.guard import AgentGuard, Consensus, FusionGuard
from colonnade.protocol.session.answers.stream_link import DEALT, GRANT, StreamLink
from colonnade.protocol.session.prediction import AgentPart, FusionPart, Prediction, answer, ask
from colonnade.protocol.wire.kinds import FUSION

ROW, NO_ROW, LOOK_AHEAD, END = b"", b"\1", b"\2", b"\3"  # the fusion rank's markers between rows
SLACK = 4  # times the guard's squared distances, under silence
STALE = 0.25  # of its outputs' variance: an agent whose silence loses more is named
FEWEST_ROWS = 50  # from which that is judged


@dataclass(frozen=True)
class StreamTerms:
    """How the fusion rank runs a stream."""

    bits: float | None = None  # for a row, on average; without them no answer is left out
    silent_rows: int = silence.FEWEST_SILENT_ROWS  # within which every agent that is alive is heard
    guard: bool = False
    seconds_apart: float = 0.0  # between rows, under the clock


class RowAnswer(NamedTuple):
    prediction: Prediction
    problems: list[str]  # from the agents that could not read the row
    latency: float  # virtual seconds


def is_off_air(network: Network | None, rank: int, row: int) -> bool:
    """In prediction a row takes the place of a round, and `crash:WHO:N` strikes after N rows."""
    return network is not None and (
        row >= network.crashes.get(rank, row + 1) or network.is_offline(rank, -1, row)
    )


def worth_asking(part: FusionPart, ranks: list[int], agents: int, bits: float) -> list[int]:
    """Those of these ranks that a stream with this budget asks."""
    if part.codings or part.blend:
        return ranks
    members = list(part.members or range(1, agents + 1))
    chosen = silence.most_telling(
        _outline(part), list(map(members.index, ranks)), bits, len(part.scale.prior)
    )
    kept = {getattr(part.combiner, "checker", None), *(members[place] for place in chosen)}
    return [rank for rank in ranks if rank in kept]


def _outline(part: FusionPart) -> Any:
    """The combiner. A model with its own exchange may offer, as `outline`, a weighted sum much like it."""
    return getattr(part.combiner, "outline", part.combiner)


def _allowing_for_silence(consensus: Consensus | None) -> Consensus | None:
    """Beside outputs that are held, a fresh one looks odd when it is only the first to bring news."""
    return consensus and replace(consensus, unusual=SLACK * consensus.unusual, limit=SLACK * consensus.limit)


class _GuardUnderSilence(AgentGuard):
    def of_others(self, consensus: Consensus | None) -> FusionGuard:
        return self._of_others or super().of_others(_allowing_for_silence(consensus))


class AgentStream:
    def __init__(
        self, link: StreamLink, part: AgentPart, silent_rows: int, guard: bool, network: Network | None
    ) -> None:
        """`silent_rows` is 0 where there is no budget of bits."""
        self._link, self._part, self._network, self._rows = link, part, network, 0
        kind = _GuardUnderSilence if silent_rows else AgentGuard
        self._guard = kind(part.habits, stream=True) if guard else None
        link.thrifty, link.silent_rows = bool(silent_rows), silent_rows or silence.FEWEST_SILENT_ROWS
        link.account = silence.Account() if link.thrifty else None

    async def next_word(self) -> bytes:
        """One of the markers, or a row that the fusion rank deals out."""
        link = self._link
        while not isinstance(word := await link.marker_or(FUSION, GRANT, DEALT), bytes):
            if word[0] is DEALT:
                return word[1].tobytes()
            assert link.account
            link.account.grant(float(word[1][0]))
        return word

    async def answer(self, rows: Rows, problem: str | None = None) -> None:
        """`rows` holds one row, which the agent may lack."""
        link = self._link
        link.begin_row([link.rank])
        link.off_air, link.problem = is_off_air(self._network, link.rank, self._rows), problem
        self._rows += 1
        guard = self._guard
        if link.off_air:  # it says nothing, but follows the exchange for as long as the others count it in
            rows, guard = Rows(rows.coded, np.array([link.is_missed_later])), guard and AgentGuard(None)
        await answer(link, self._part, rows, guard)

    @property
    def is_stale(self) -> bool:
        """Whether silence has kept back much of what the agent had to say."""
        return self._rows >= FEWEST_ROWS and self._link.staleness > STALE * self._rows


class FusionStream:
    def __init__(self, link: StreamLink, part: FusionPart, agents: list[int], terms: StreamTerms) -> None:
        """`agents` are the ranks that take part."""
        self._link, self._part, self._agents, self._terms = link, part, agents, terms
        self._away = set(range(1, link.parties)) - set(agents)
        consensus = _allowing_for_silence(part.consensus) if terms.bits else part.consensus
        self.guard = FusionGuard(consensus, stream=True) if terms.guard else None
        self._speakers, self._granted = set[int](), dict[int, float]()
        self._due, self.silent_rows = 0.0, terms.silent_rows
        link.thrifty, link.silent_rows = terms.bits is not None, terms.silent_rows

    def begin_row(self) -> None:
        """Let the time between two rows pass. The agents are to be told of the row after this."""
        self._link.idle(max(self._due - self._link.now, 0))
        self._due = self._link.now + self._terms.seconds_apart

    async def answer(self) -> RowAnswer:
        link, began = self._link, self._link.now
        link.begin_row(self._agents)
        prediction = await ask(link, self._part, 1, self._away, self.guard)
        said = RowAnswer(prediction, link.problems, link.now - began)
        if self._terms.bits:
            speakers = set((np.flatnonzero(prediction.contributed[0]) + 1).tolist())
            if not (self._granted and speakers <= self._speakers):
                self._speakers |= speakers
                self._share_out(self._terms.bits)
        return said

    @property
    def speakers(self) -> int:
        """How many agents have answered under a budget."""
        return len(self._speakers)

    @property
    def dead(self) -> set[int]:
        """The agents, from 0, that have not been heard when they must have been."""
        return {rank - 1 for rank in self._agents if self._link.unheard[rank] >= self.silent_rows}

    def _share_out(self, bits: float) -> None:
        """The first row shows who answers, and to whom. The shares change only when another agent joins."""
        link, speakers = self._link, sorted(self._speakers)
        places = [list(self._part.members or range(1, link.parties)).index(rank) for rank in speakers]
        weights = dict(zip(speakers, silence.influences(_outline(self._part), places), strict=True))
        costs = {agent: cost for agent in weights if (cost := link.cost_of(agent))}
        shares = silence.allowances(bits, weights, costs, self._agents)
        with link.during("predict" if self._granted else "setup"):
            for agent, share in shares.items():
                if share != self._granted.get(agent):
                    link.send_between_rows(agent, GRANT, [0.999 * share])  # float16 may round up
        self._granted = shares
