"""`--predict-bits`, for every protocol that answers with outputs and a combiner.

When training ends, the fusion rank learns a coding for each agent from outputs on training rows, and sends
it. It uses the outputs that it holds already, or else buys a sample. All that is training traffic, paid from
a reserve that the protocol is not shown. `--guard` buys the same sample, for the agents' consensus.

The measure of a choice is how far it moves the model's scores on a sample of training rows, so it serves any
combiner. Agents are ranked by forward selection. For teams of a few sizes, each further bit then goes to the
codebook in which it buys most, and the team whose scores move least is kept.

Bits are counted for the worst case: every symbol as likely as any other, and "absent" as one symbol more.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice

import numpy as np

from colonnade.agents.model import Rows
from colonnade.protocol.predict.exchange import combined
from colonnade.protocol.predict.parts import AgentPart, FusionPart, outputs_of
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import BATCH, Job
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import F16, F32, FUSION, HEADER, Codebook, Coding, Kind, Link

ALLOWANCE = Kind("sample allowance", "down", "control")  # in bytes
SAMPLE = Kind("sample of outputs", "up", "scalars", width=2**26)  # their width, and then the rows
CODING = Kind("coding", "down", "bytes")  # empty for an agent that will not be asked
KINDS = (ALLOWANCE, SAMPLE, CODING)

MOST_ROWS = 2048  # that codes are learned from
FEWEST_ROWS = 8
SHARE = 0.08  # of the budget, for single values; three times that where a row has one for each class
_ASKING = 2 * HEADER + 4  # bytes of an allowance and its answer, beside the rows
AGENT_BITS = 8 * 32 / BATCH  # three headers, and what a mask of absences takes beyond its entropy
BOOK_BITS = 8 * 6 / BATCH  # a length, a count and the coder's last bytes
LEVELS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 48, 64, 96, *(2**k for k in range(7, 17)))
VECTOR_LEVELS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256, 512)
ROWS_A_POINT = 4  # with fewer, a codebook of vectors only learns its sample by heart
TRIAL_ROWS = 500  # that a choice is measured on
STAKE_ROWS, FEWEST_STAKE_ROWS = 8000, 40  # that measure all pieces' stakes, and one's
AT_ONCE = 32  # pieces
CANDIDATES = 64  # agents that forward selection looks at; the others follow in the order of their own merit
NEGLIGIBLE = 1e-7  # of the scores' variance: a gain that is not worth a bit
Scores = Callable[[dict[int, np.ndarray]], np.ndarray]  # from some agents' outputs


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
    outputs = {i: thinned(z) for i, z in enumerate(held or ()) if len(z)}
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


def thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + (len(rows) - 1) // MOST_ROWS]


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


@dataclass(eq=False)
class _Piece:
    """Columns of one agent's outputs that share a codebook. Its books are learned as they are asked for."""

    agent: int
    columns: slice
    values: np.ndarray
    odds: bool = False
    _books: dict[int, tuple[Codebook, float]] = field(default_factory=dict)

    @cached_property
    def ladder(self) -> tuple[int, ...]:
        if self.values.shape[1] == 1:
            return LEVELS
        return tuple(k for k in VECTOR_LEVELS if k <= max(2, len(self.values) / ROWS_A_POINT))

    def at(self, rung: int) -> tuple[Codebook, float]:
        """The book, and the share of the columns' variance that it loses."""
        if rung not in self._books:
            book = Codebook.learn(self.values, self.ladder[rung], self.odds)
            exact, rounded = book.as_compared(self.values), book.as_compared(book.rounded(self.values))
            self._books[rung] = (
                book,
                float(np.square(rounded - exact).mean() / (exact.var(axis=0).mean() or 1)),
            )
        return self._books[rung]

    def finer(self, rung: int) -> Iterator[int]:
        """The next rungs that lose less."""
        lost = self.at(rung)[1]
        return (up for up in range(rung + 1, len(self.ladder)) if lost > NEGLIGIBLE and self.at(up)[1] < lost)


def most_bits(coding: Coding) -> float:
    """That a row of a batch can take, whatever its values and whether or not the agent has it."""
    return _most_bits(coding.levels)


def allot(outputs: dict[int, np.ndarray], scores: Scores, bits: float, room: float) -> dict[int, Coding]:
    """A coding for each agent that is worth asking. Together they take at most `room` bytes to send."""
    trial = {i: z[:: math.ceil(len(z) / TRIAL_ROWS)] for i, z in outputs.items()}
    exact = scores(trial)

    def moved(said: dict[int, np.ndarray]) -> float:
        return float(np.square(scores(dict(sorted(said.items()))) - exact).mean())

    ranking = _ranked(trial, moved, max(1, int(bits / _most_bits([2]))))
    layouts = [[_Piece(i, slice(j, j + 1), z[:, [j]]) for i, z in outputs.items() for j in range(z.shape[1])]]
    if any(z.shape[1] > 1 for z in outputs.values()):
        odds = all(z.shape[1] == exact.shape[1] for z in outputs.values())  # a value for each class
        layouts.append([_Piece(i, slice(None), z, odds) for i, z in outputs.items()])
    stakes: dict[_Piece, float] = {}
    best, least, size = dict[int, Coding](), math.inf, len(ranking)
    while size and moved(team := {i: trial[i] for i in sorted(ranking[:size])}) <= least:
        for layout in layouts:
            pieces = [piece for piece in layout if piece.agent in team]
            # An agent's stake depends on who else is asked. Those of many columns cost too much to repeat.
            if not (len(pieces) > 2 * len(team) and pieces[0] in stakes):
                stakes.update(zip(pieces, _stakes(pieces, team, scores), strict=True))
            codings = _filled(pieces, [stakes[piece] for piece in pieces], bits, room)
            if codings and (loss := moved({i: c.rounded(trial[i]) for i, c in codings.items()})) <= least:
                best, least = codings, loss
        size = min(size - 1, round(size * 0.75))
    return best


def _most_bits(levels: list[int]) -> float:
    told = [count for count in levels if count > 1]
    return math.log2(math.prod(told) + 1) + AGENT_BITS + BOOK_BITS * len(told) if told else 0.0


def _ranked(
    trial: dict[int, np.ndarray], moved: Callable[[dict[int, np.ndarray]], float], most: int
) -> list[int]:
    alone = sorted(trial, key=lambda i: moved({i: trial[i]}))
    ranking, waiting = alone[:1], alone[1:CANDIDATES]
    while waiting and len(ranking) < most:
        ranking.append(min(waiting, key=lambda i: moved({j: trial[j] for j in (*ranking, i)})))
        waiting.remove(ranking[-1])
    return (ranking + alone[CANDIDATES:])[:most]


def _stakes(pieces: list[_Piece], team: dict[int, np.ndarray], scores: Scores) -> list[float]:
    """How far the scores move when each piece is another row's, as a share of their variance."""
    count = len(next(iter(team.values())))
    random, rows = np.random.default_rng(0), min(count, max(STAKE_ROWS // len(pieces), FEWEST_STAKE_ROWS))
    some, others = random.permutation(count)[:rows], random.permutation(count)[:rows]
    usual, stakes = scores({i: z[some] for i, z in team.items()}), []
    for start in range(0, len(pieces), AT_ONCE):
        lot = pieces[start : start + AT_ONCE]
        mixed = {i: np.tile(z[some], (len(lot), 1, 1)) for i, z in team.items()}
        for place, piece in enumerate(lot):
            mixed[piece.agent][place, :, piece.columns] = team[piece.agent][others, piece.columns]
        changed = scores({i: z.reshape(len(lot) * rows, -1) for i, z in mixed.items()})
        stakes += np.square(changed.reshape(len(lot), rows, -1) - usual).mean(axis=(1, 2)).tolist()
    return [stake / float(usual.var(axis=0).mean() or 1) for stake in stakes]


def _joined(books: list[Codebook]) -> list[Codebook]:
    """Neighbouring columns of one point each share a book, to be sent in less. Whole ones stay whole."""
    kinds = groupby(books, lambda book: id(book) if book.code.levels > 1 else not (book.points % 1).any())
    runs = [list(run) for _, run in kinds]
    return [
        Codebook.learn(np.hstack([book.points for book in run]), 1) if run[1:] else run[0] for run in runs
    ]


def _filled(pieces: list[_Piece], stakes: list[float], bits: float, room: float) -> dict[int, Coding]:
    """Make one piece finer at a time, always where that gains most for a bit, until nothing more fits."""
    rungs, own = [0] * len(pieces), dict[int, list[int]]()
    for place, piece in enumerate(pieces):
        own.setdefault(piece.agent, []).append(place)
    steps: list[tuple[float, int, int, int]] = []

    def books(agent: int, changed: int = -1, rung: int = 0) -> list[Codebook]:
        return _joined([pieces[p].at(rung if p == changed else rungs[p])[0] for p in own[agent]])

    def cost(books: list[Codebook]) -> np.ndarray:
        coding = Coding(books)
        return np.array([most_bits(coding), len(coding.to_bytes()) * (max(coding.levels) > 1)])

    def offer(place: int) -> None:
        piece, rung = pieces[place], rungs[place]
        book, lost = piece.at(rung)
        for up in islice(piece.finer(rung), 2) if stakes[place] * lost > NEGLIGIBLE else ():
            finer, left = piece.at(up)
            more = max(finer.bits - book.bits, BOOK_BITS)
            heapq.heappush(steps, (-stakes[place] * (lost - left) / more, place, rung, up))

    spent, costs = np.zeros(2), {agent: np.zeros(2) for agent in own}
    for place in np.argsort(stakes, kind="stable")[::-1][: math.ceil(2 * bits)].tolist():  # each takes a bit
        offer(place)
    while steps:
        _, place, rung, up = heapq.heappop(steps)
        agent = pieces[place].agent
        if rungs[place] == rung:
            more = cost(books(agent, place, up)) - costs[agent]
            if (spent + more <= (bits, room)).all():
                rungs[place], spent, costs[agent] = up, spent + more, costs[agent] + more
                offer(place)
    return {agent: Coding(books(agent)) for agent in own if costs[agent].any()}
