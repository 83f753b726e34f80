"""A stream: the parties stay together, and answer one row after another.

Sensors take their readings by a common clock, so nobody asks for a row. Here the fusion rank's marker stands
for that clock. Each row is then a batch of one, or `batch_rows` are one batch, over a link that leaves out
what repeats. A batch is sent once the last has been answered, so rows that come faster than that queue.
"""

from collections import deque
from dataclasses import dataclass
from enum import IntFlag, auto
from typing import Any, NamedTuple, cast

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.protocol.network.channels import needed
from colonnade.protocol.network.setup import Network
from colonnade.protocol.predict import allowances
from colonnade.protocol.predict.exchange import ASKED, answer, ask
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.guard import AgentGuard, FusionGuard
from colonnade.protocol.predict.parts import (
    AgentPart,
    FusionPart,
    Prediction,
    carries_gaps,
    chair_of,
    chair_rank,
    is_masked,
)
from colonnade.protocol.predict.silence import COST, DEALT, GRANT, Silence
from colonnade.protocol.session.job import FEWEST_SILENT_ROWS
from colonnade.protocol.wire import FUSION, HEADER, SHORT_HEADER, SHORT_PAYLOAD, encode, longest_mask

# The fusion rank's markers.
ROW, NO_ROW, LOOK_AHEAD, END, REHEARSE, SURVEY = b"", b"\1", b"\2", b"\3", b"\4", b"\5"
STALE = 0.2  # of what it had to say: an agent whose silence loses more is stale
FEWEST_ROWS = 50  # from which that is judged
DAY = 86_400  # seconds
BUSY_TURNS = 8  # that all begin late, and the last no sooner than the first, where the link cannot keep up
QUEUE = (
    "the link cannot keep up with the rows, so they queue and latency grows; lower --rows-per-day, or send "
    "several together with --batch-rows"
)
FOR_GUARD = 0.25  # bytes a row, at most, with which the fusion rank tells a checker who stands still


@dataclass(frozen=True)
class StreamTerms:
    """How the fusion rank runs a stream."""

    bits: float | None = None  # for a row, on average
    silence: bool = True  # whether they may be met by leaving frames out
    guard: bool = False
    seconds_apart: float = 0.0  # between rows, under the clock
    loss: float = 0.0  # of frames
    batch_rows: int = 1


class _Report(IntFlag):
    """Under a limit, an agent's marker after each row. It is for the contributors and the notes alone."""

    HAS = auto()
    SPOKE = auto()
    COUNTS = auto()
    STALE = auto()


class RowAnswer(NamedTuple):
    prediction: Prediction
    problems: list[str]  # from the agents that could not read the row
    latency: float  # virtual seconds, since the row came


def is_off_air(network: Network | None, rank: int, row: int) -> bool:
    """In prediction a row takes the place of a round, and `crash:WHO:N` strikes after N rows."""
    return network is not None and (
        row >= network.crashes.get(rank, row + 1) or network.is_offline(rank, -1, row)
    )


def worth_asking(part: FusionPart, ranks: list[int], agents: int, bits: float) -> list[int]:
    """Those of these ranks that a stream with this limit asks."""
    if part.codings or part.blend or is_masked(part):
        return ranks
    members = list(part.members or range(1, agents + 1))
    chosen = allowances.most_telling(
        _outline(part), list(map(members.index, ranks)), bits, len(part.scale.prior)
    )
    kept = {chair_of(part), *(members[place] for place in chosen)}
    return [rank for rank in ranks if rank in kept]


def _outline(part: FusionPart) -> Any:
    """The combiner. A model with its own exchange may offer, as `outline`, a weighted sum much like it."""
    return getattr(part.combiner, "outline", part.combiner)


class AgentStream:
    def __init__(
        self,
        silence: Silence,
        part: AgentPart,
        guard: bool,
        network: Network | None,
        batch_rows: int = 1,
        explainer: Explainer | None = None,
    ) -> None:
        self._explainer = explainer
        self._link, self._silence, self._batch_rows = silence.link, silence, batch_rows
        self._waiting: list[tuple[Rows | None, str | None]] = []
        self._part, self._network, self._rows = part, network, 0
        self.blank = part.encoder.row([None] * len(part.encoder.columns))  # all its values are missing
        self._guard = AgentGuard(part.habits) if guard else None

    async def rehearse(self) -> None:
        """An agent that has crashed by now takes no further part."""
        link, crash = self._link, self._network.crashes.get(self._link.rank) if self._network else None
        self._silence.off_air = crash is not None and self._rows > crash
        with self._silence.rehearsal():
            for present in _rehearsed(self._part):
                self._silence.begin_row([link.rank])
                rows = Rows(self.blank.coded, np.array([present and not self._silence.off_air]))
                guard, explainer = (
                    self._guard and AgentGuard(None),
                    self._explainer and self._explainer.afresh(),
                )
                await answer(link, self._part, rows, guard, explainer, not self._silence.off_air)
        with link.during("setup"):
            link.send(FUSION, COST, self._silence.cost)
            if len(grant := await link.receive(FUSION, GRANT)):
                self._silence.limit(allowances.Account(allowances.Grant(*grant.tolist()), self._silence.cost))
                _stop_watching(self._explainer)

    async def next_word(self) -> bytes | str:
        """One of the markers, or a row that the fusion rank deals out. Text is an ID that it asks about."""
        while (word := await self._silence.marker_or(FUSION, DEALT, ASKED)) == REHEARSE:
            await self.rehearse()
        if isinstance(word, bytes):
            return word
        return word[1].tobytes().decode() if word[0] is ASKED else word[1].tobytes()

    async def take(self, row: Rows | None, problem: str | None = None) -> None:
        """One row, or None if the agent lacks it. It is answered once its batch is full."""
        self._waiting.append((row, problem))
        if len(self._waiting) == self._batch_rows:
            await self.flush()

    async def relay(self, frame: bytes) -> None:
        """Answer a row with the frame that firmware made of it. The guard has no columns to look at."""
        try:
            self._silence.relayed = self._silence.values_in(frame)
        except InputError as error:
            return await self.take(None, str(error))
        guard, self._guard = self._guard, self._guard and AgentGuard(None)
        await self.take(Rows(self.blank.coded))
        self._guard, self._silence.relayed = guard, None

    async def flush(self) -> None:
        """Answer the rows that are waiting."""
        link, guard, waiting, self._waiting = self._link, self._guard, self._waiting, []
        if not waiting:
            return
        self._silence.begin_row([link.rank], len(waiting))
        self._silence.problems = [[problem] if problem else [] for _, problem in waiting]
        self._rows += len(waiting)
        off_air = self._silence.off_air = is_off_air(self._network, link.rank, self._rows - 1)
        absent = Rows(self.blank.coded, np.zeros(1, bool))
        own = [row if row and row.present[0] and not off_air else absent for row, _ in waiting]
        rows = _stacked(own) if own[1:] else own[0]
        self._silence.lacks = not rows.present.any()
        await answer(
            link, self._part, rows, guard, self._explainer, regardless=self._silence.account is not None
        )
        if self._silence.account:
            stale = self._rows >= FEWEST_ROWS and self._silence.staleness > STALE
            facts = not self._silence.lacks, not self._silence.unheard[link.rank], self._silence.counts, stale
            self._silence.mark(
                FUSION, bytes([sum(flag for flag, holds in zip(_Report, facts, strict=True) if holds)])
            )


class FusionStream:
    def __init__(
        self,
        silence: Silence,
        part: FusionPart,
        agents: list[int],
        terms: StreamTerms,
        explainer: Explainer | None = None,
    ) -> None:
        """`agents` are the ranks that take part."""
        link = self._link = silence.link
        self._silence = silence
        self._part, self._agents, self._terms = part, agents, terms
        self._away = set(range(1, link.parties)) - set(agents)
        self._members = part.members or range(1, link.parties)
        self.guard = FusionGuard() if terms.guard else None
        self.row_bits = 0  # of a row that every agent has, with no silence and no retry
        self.silent_rows = FEWEST_SILENT_ROWS  # within which every agent that can answer is heard
        self.is_stale = False  # whether silence keeps back much of what most agents have to say
        self.queues = False  # whether rows have come faster than they were answered
        self._due, self._behind, self._speakers = 0.0, 0.0, list(agents)
        self._came: list[float] = []  # when each of the rows that are waiting did
        self._late = deque[float](maxlen=BUSY_TURNS)
        self._chair, self._explainer = chair_rank(part), explainer

    async def rehearse(self) -> None:
        """Learn what a row costs. Then share out the limit, or refuse it."""
        link, terms = self._link, self._terms
        with self._silence.rehearsal():
            for _ in _rehearsed(self._part):
                self._silence.begin_row(self._agents)
                await ask(
                    link,
                    self._part,
                    1,
                    self._away,
                    self.guard and FusionGuard(),
                    self._explainer and self._explainer.afresh(),
                )
        with link.during("setup"):
            costs = {FUSION: self._silence.cost}
            for rank in self._agents:
                costs[rank] = allowances.RowCost(*(await link.receive(rank, COST)).tolist())
            self.row_bits = 8 * sum(cost.full for cost in costs.values())
            grants = self._grants(terms.bits, costs) if terms.bits else {}
            for rank in self._agents:
                link.send(rank, GRANT, grants.get(rank, ()))
        if grants:
            self._silence.limit(allowances.Account(grants[FUSION], self._silence.cost))
            _stop_watching(self._explainer)

    def _grants(self, bits: float, costs: dict[int, allowances.RowCost]) -> dict[int, allowances.Grant]:
        """For every party, or none where no frame can be left out."""
        if reason := self._why_no_silence(costs):
            if bits < (least := self._dearest_row()):
                raise InputError(
                    f"{reason}, so this stream has no silence. A row costs {self.row_bits} bits, and more "
                    f"when agents come or go; the least --predict-bits that would do is {least}"
                )
            return {}
        self._speakers = [rank for rank in self._agents if costs[rank].full]
        places = list(map(self._members.index, self._speakers))
        weights = dict(zip(self._speakers, allowances.influences(_outline(self._part), places), strict=True))
        claims = allowances.claims(
            weights, [rank for rank in self._speakers if rank in self._silence.senders]
        )
        claims |= {FUSION: 1.0} if costs[FUSION].full else {}
        spare = min(FOR_GUARD, abs(bits - self.row_bits) / 8, bits / 800) if self.guard and self._chair else 0
        grants = allowances.grants(bits / 8 - spare, claims, costs, self._terms.loss)
        lifetime = max((grant.silent_rows for grant in grants.values()), default=0)
        self.silent_rows = max(lifetime, FEWEST_SILENT_ROWS)
        idle = dict.fromkeys(self._agents, allowances.Grant(0, lifetime))
        return idle | {FUSION: allowances.Grant(int(spare * allowances.PARTS), lifetime)} | grants

    def _why_no_silence(self, costs: dict[int, allowances.RowCost]) -> str | None:
        if is_masked(self._part):
            return "masks cancel only if every agent sends on every row"
        if any(cost.steers for cost in costs.values()):
            return "the protocol's frames steer its exchange"
        return None if self._terms.silence else "--no-silence leaves no frame out"

    def _dearest_row(self) -> int:
        """The bits of a row on which the whole roll call changes, with room for retries."""
        has, wants = 1 + 3 * self._terms.guard, longest_mask(len(self._members) + 1)
        roll = sum(size + (SHORT_HEADER if size <= SHORT_PAYLOAD else HEADER) for size in (has, wants))
        return 8 * needed(self.row_bits / 8 + roll * len(self._agents), self._terms.loss)

    async def begin_row(self) -> None:
        """Let the time between two rows pass. The agents are to be told of the row after this."""
        link = self._link
        if self._silence.account and self._chair and self._chair - 1 in self.unheard:
            for rank in self._agents:  # the others' values went by way of it, so they need a new route
                self._silence.mark(rank, REHEARSE)
            await self.rehearse()
        link.idle(max(self._due - link.now, 0))
        self._came.append(self._due)
        self._behind = link.now - self._due
        self._due += self._terms.seconds_apart

    def ask_about(self, id: str) -> None:
        """In place of the marker of a row. The ID travels, and is counted as part of the prediction."""
        frame = self._link.pack(
            ASKED, encode(self._link.codec_for(ASKED, None), np.frombuffer(id.encode(), np.uint8))
        )
        for rank in self._agents:
            self._link.put(rank, ASKED.name, len(id.encode()), frame)

    @property
    def is_full(self) -> bool:
        return len(self._came) == self._terms.batch_rows

    async def answer(self) -> list[RowAnswer]:
        """For the rows that are waiting: once the batch `is_full`, or the agents know of the end."""
        link, came, self._came = self._link, self._came, []
        if not came:
            return []
        self._late.append(self._behind)
        is_busy = len(self._late) == BUSY_TURNS and min(self._late) > 1e-6
        self.queues |= is_busy and self._late[-1] > self._late[0]
        self._silence.begin_row(self._agents, len(came))
        prediction = await ask(link, self._part, len(came), self._away, self.guard, self._explainer)
        rows = [prediction.take(np.array([at])) for at in range(len(came))] if came[1:] else [prediction]
        waits = [max(link.now - time, 0) for time in came]
        if self._silence.account:
            await self._hear_reports(prediction.contributed[0])
        return list(map(RowAnswer, rows, self._silence.problems, waits))

    async def _hear_reports(self, contributed: np.ndarray) -> None:
        stale, answered = 0, True
        for rank in self._agents:
            report = _Report(cast(bytes, await self._silence.marker_or(rank))[0])
            if _Report.SPOKE in report:
                self._silence.unheard[rank] = 0
            if rank == self._chair and rank in self._speakers:
                answered, report = _Report.COUNTS in report, report if _Report.HAS in report else _Report(0)
            contributed[rank - 1] &= _Report.COUNTS in report
            stale += _Report.STALE in report
        contributed &= answered
        self.is_stale |= 2 * stale > len(self._speakers)  # the least of them are meant to say little

    @property
    def unheard(self) -> set[int]:
        """The agents, from 0, that have not been heard when they must have been."""
        expected = self._agents if self._silence.account is None else self._speakers
        return {rank - 1 for rank in expected if self._silence.unheard[rank] >= self.silent_rows}


def _stop_watching(explainer: Explainer | None) -> None:
    """Values that stand in for silent agents' would look like drift."""
    if explainer:
        explainer.drift.is_on = False


def _stacked(rows: list[Rows]) -> Rows:
    values = np.vstack([row.coded.values for row in rows])
    return Rows(Coded(values, rows[0].coded.widths), np.concatenate([row.present for row in rows]))


def _rehearsed(part: AgentPart | FusionPart) -> tuple[bool, ...]:
    """Whether the agents have each row of a rehearsal. If it `carries_gaps`, they also lack one."""
    return (True, False) if carries_gaps(part) else (True,)
