"""The chair's side of the exchange, and how the fusion rank reads its report.

The chair sees every frame from its appointment on, so it alone keeps the budget.
"""

from bisect import bisect_right
from dataclasses import replace
from functools import partial

import numpy as np

from colonnade import FUSION, Agent, Calibration, Code, Consensus, Fusion, Integers, Stepped, WeightedSum
from colonnade.protocol.frugal import merging, messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.combining import OVERLAPS, Combining, Fitted
from colonnade.protocol.frugal.describing import Description, Offer, OwnRows
from colonnade.protocol.frugal.first_fit import guess, origin
from colonnade.protocol.frugal.labels import RowSample
from colonnade.protocol.frugal.prediction import (
    ChairAnswer,
    ChairModel,
    Frame,
    FusionModel,
    Input,
    StandIn,
    fine_step,
)

_EXACT = 2048  # a half holds whole numbers up to this, so the count of rows takes two


class Chair:
    def __init__(
        self,
        me: Agent | Fusion,
        sample: RowSample,
        strengths: dict[int, float],
        allowance: float,
        bits: float | None,
        team: int,
    ) -> None:
        """`strengths` are those of the asked agents and its own, by rank. For `team`, see `Spending`."""
        self._team = team
        self.me, self.sample, self.bits, self.ranks = me, sample, bits, list(strengths)
        self.strengths = _by_agent(me, strengths)
        self.asked = [rank for rank in strengths if rank != me.rank]
        self.short = False  # whether more bytes would have bought more
        self._answer_bytes = messages.answer_bytes(allowance, me.width)
        self._closing = messages.closing_bytes(me, me.rank, len(self.asked), allowance, bits is not None)
        self._reporting = messages.report_bytes(me, len(self.asked), allowance, bits is not None)
        self._end = me.left - allowance if np.isfinite(allowance) else 0.0
        self._room = (allowance - self._closing) / len(self.asked)

    async def lead(self, start: np.ndarray, own: OwnRows | None = None) -> ChairModel | None:
        """None if it has heard nothing, and has no columns."""
        me = self.me
        offers = await messages.from_survivors(self.asked, partial(Offer.receive, me))
        offers = {rank: offer for rank, offer in offers.items() if offer.pairs > 1}
        rows = await self._buy_rows(offers)
        self.rows = count = min([len(self.sample.labels), *(theirs.shape[1] for theirs in rows.values())])
        held = [offers[rank].described(rank, theirs[:, :count])[0] for rank, theirs in rows.items()]
        if own:
            held.insert(0, Description(me.rank, np.arange(count), own.outputs[:count], np.empty((count, 0))))
        leaves = (messages.leaves_for(room, me.n, me.width, False) for room in (self._room, np.inf))
        self.short = bool(offers) and (count < len(self.sample.rows) or len(set(leaves)) > 1)
        if not held:
            me.send(self.asked, messages.VERDICT, [])
            return None
        combining = Combining.of(me, self.sample, count, self.strengths, start, own.ranks if own else None)
        return (
            self._unlimited(combining, held, offers)
            if self.bits is None
            else self._limited(combining, held, self.bits)
        )

    async def _buy_rows(self, offers: dict[int, Offer]) -> dict[int, np.ndarray]:
        """The same rows from every agent: as many as the bytes pay for, with their symbols under a limit."""
        me, rate = self.me, sum(offer.row_bytes for offer in offers.values())
        symbol_bits = min(np.ceil((self.bits or 0) / (len(offers) + 1)) + 2, 8) if self.bits else 0
        room = me.left - self._end - self._closing - messages.ROW_FRAMES * len(offers)

        def symbols(count: int) -> float:
            return sum(min(offer.pairs, count) * symbol_bits / 8 for offer in offers.values())

        every = range(1, len(self.sample.labels) + 1)
        count = max(bisect_right(every, room, key=lambda count: rate * count + symbols(count)), 1)
        for rank, offer in offers.items():
            most = 10 + max(room - symbols(count), 0) * offer.row_bytes / rate if rate else 0
            me.send(rank, messages.ROWS, messages.words(count, most))
        return await messages.from_survivors(
            offers, lambda rank: offers[rank].receive_rows(me, rank, self.sample)
        )

    def _unlimited(
        self, combining: Combining, held: list[Description], offers: dict[int, Offer]
    ) -> ChairModel:
        """Where bits are free an agent sends its output, finely rounded, and its cell if that is read."""
        me, fitted, frames, inputs = self.me, combining.fit(held), {}, []
        read = fitted.corrections.read if fitted.corrections else []
        boxes = [
            offers[held[place].rank].boxes if held[place].rank != me.rank else np.empty((1, 0))
            for place in read
        ]
        located = {place for place, own in zip(read, boxes, strict=True) if own.size}
        for place, each in enumerate(held):
            step = fine_step(self.strengths[each.rank - 1], me.width)
            inputs.append(Input(each.rank, me.width if place in located else -1, 0, None, step))
            if each.rank != me.rank:
                frames[each.rank] = Frame(me.width + (place in located), step)
        for rank in self.asked:
            me.send(rank, messages.VERDICT, [1 + frames[rank].width - me.width] if rank in frames else [])
        stakes = combining.stakes(held, fitted)
        fitted = fitted._replace(corrections=fitted.corrections and replace(fitted.corrections, boxes=boxes))
        stand_in, answer, calibration = self._report(combining, held, fitted)
        # Outputs reach further than a few cells do, and would all seem broken beside them.
        coarse = held[len(held) - len(frames) :] if me.width > 1 and self.short else []
        return ChairModel(
            [*frames.items()],
            inputs,
            fitted.weights,
            fitted.corrections,
            stand_in,
            answer,
            self._consensus(held, rough=me.width > 1),
            calibration,
            stakes,
            [(each.rank, each.table) for each in coarse],
        )

    def _limited(self, combining: Combining, held: list[Description], bits: float) -> ChairModel | None:
        """Under a limit an agent sends a symbol, and the chair learns again from those."""
        me, drawn = self.me, self.sample.drawn(self.rows)
        if len(held) > (team := messages.team_size(bits, self._team)):
            held = [
                held[place]
                for place in combining.most_telling(held, combining.weigh(held).weights, team)[:team]
            ]
        fitted = combining.fit(held)
        answers = merging.roundings(combining, fitted, self._answer_bytes) if me.rank != FUSION else []
        pairs = sum(len(each.table) for each in held if each.rank != me.rank)
        spare = 8 * (me.left - self._end - self._closing) / max(pairs, 1)
        paths = merging.merged(
            combining, held, fitted, bits, min(2 ** int(np.clip(spare, 0, 8)), tuned.MOST_SYMBOLS), answers
        )
        symbols = {held[place].rank: path for place, path in paths.items()}
        held = [
            merging.joined(each, symbols[each.rank].into, drawn) if each.rank in symbols else each
            for each in held
            if each.rank in (*symbols, me.rank)
        ]
        if not held:
            me.send(self.asked, messages.VERDICT, [])
            return None
        fitted, left = combining.fit(held), bits - sum(path.bits for path in paths.values())
        answers = merging.roundings(combining, fitted, self._answer_bytes) if answers else []
        rounding = min(answers, key=lambda each: (max(each.least_bits, left), each.loss), default=None)
        slack = max(left - (rounding.bits if rounding else 0), 0) / len(held)
        frames = {}
        for each in (each for each in held if each.rank in symbols):
            share, into = symbols[each.rank].bits + slack - messages.HEADER_BITS, symbols[each.rank].into
            direct = share + (left - slack * len(symbols)) / len(symbols)
            me.send(
                each.rank,
                messages.VERDICT,
                messages.words(1, self.rows, *np.multiply(messages.PARTS, [share, direct])),
            )
            me.send(each.rank, messages.SYMBOLS, into, codec=Integers(len(each.table), entropy=True))
            frames[each.rank] = Frame.of_code(Code.learn(each.symbols, len(each.table), drawn))
        me.send([rank for rank in self.asked if rank not in frames], messages.VERDICT, [])

        own_bits = left - slack * len(symbols) - messages.HEADER_BITS
        coded = rounding and ChairAnswer.by(rounding.book, bool(me.classes), own_bits)
        stand_in, answer, calibration = self._report(combining, held, fitted, coded)
        if rounding:
            messages.send_book(me, rounding.book)
        stand_in = self._hand_tables(
            stand_in, {each.rank: each.table for each in held if each.rank in frames}
        )
        inputs = [
            Input(each.rank, 0, -1, each.table) if each.rank in frames else Input(each.rank, -1, 0, None)
            for each in held
        ]
        return ChairModel(
            [*frames.items()],
            inputs,
            fitted.weights,
            fitted.corrections,
            stand_in,
            answer,
            self._consensus(held),
            calibration,
            combining.stakes(held, fitted),
        )

    def _consensus(self, held: list[Description], rough: bool = False) -> Consensus | None:
        count = min(self.rows, tuned.JUDGED_ROWS)
        outputs = {each.rank - 1: each.values[:count] for each in held}
        return Consensus.learn(
            outputs, self.sample.rows[:count], self.sample.drawn(count), self.sample.goal(count).y, rough
        )

    def _report(
        self, combining: Combining, held: list[Description], fitted: Fitted, coded: ChairAnswer | None = None
    ) -> tuple[StandIn, ChairAnswer, Calibration]:
        """Tell the weights, and the overlap at which the others make up best for the chair."""
        me, goal, summed = self.me, combining.goal, fitted.weights
        weights = np.zeros(len(me.agents))  # as a half, none that is asked may round to 0
        weights[[each.rank - 1 for each in held]] = np.where(abs(summed.weights) < 1e-4, 1e-4, summed.weights)
        others = {each.rank - 1: each.values for each in held if each.rank != me.rank}

        def loss(overlap: float) -> float:
            similar = guess(self.strengths, combining.start, goal.logistic, overlap).gram
            return goal.loss(WeightedSum(weights, summed.offset - combining.shift, similar).total(others))

        # For classes the answer is a probability's root, which a rare class needs finely.
        step = (
            2.0 ** (-7 if me.width > 1 else -9) if me.classes else 4 * fine_step(goal.loss(fitted.scores), 1)
        )
        head = [self.short + 2 * bool(fitted.corrections), *divmod(self.rows, _EXACT), np.log2(step)]
        overlap = min(OVERLAPS, key=loss) if others else 0
        self.report = np.r_[head, overlap, summed.offset, weights[np.array(self.ranks) - 1]]
        self.report = self.report if me.rank == FUSION else self.report.astype(np.float16).astype(float)
        stand_in, answer, _ = _read(me, self.report, self.ranks, self.strengths)
        answer = coded or answer
        calibration = Calibration.of(
            self.sample.labels[: self.rows],
            stand_in.weights.finish(fitted.scores) if me.rank == FUSION else answer.told(fitted.scores),
            {each.rank - 1: each.values for each in held},
            self.sample.drawn(self.rows),
        )
        if me.rank != FUSION:
            calibration = calibration.chaired(
                me.rank - 1, me.classes, lambda outputs: answer.told(stand_in.weights.total(outputs))
            )
            misses = calibration.without_chair
            misses = misses[: len(misses) * (me.left - self._end - self._reporting >= 2 * len(misses))]
            told = me.send(FUSION, messages.REPORT, np.r_[self.report, misses])
            calibration = replace(calibration, without_chair=told[len(self.report) :])
        return stand_in, answer, calibration

    def _hand_tables(self, stand_in: StandIn, tables: dict[int, np.ndarray]) -> StandIn:
        """Each symbol's output, for the rows that the chair lacks."""
        me, sizes = self.me, np.array([len(tables.get(rank, ())) for rank in self.ranks])
        values = np.vstack(
            [np.empty((0, me.width)), *(tables[rank] for rank in self.ranks if rank in tables)]
        ).ravel()
        if me.rank != FUSION:
            me.send(FUSION, messages.SIZES, sizes)
            room = min(me.left - self._end - me.size(messages.SIZES, 0), messages.LARGEST_WORD)
            codec = Stepped(values.std() / tuned.FINE_STEPS if values.size else 0, int(room))
            values = me.send(FUSION, messages.TABLES, values, codec=codec)
        return _with_tables(me, stand_in, self.ranks, sizes, values)


async def take_over(me: Fusion, chair: int, strengths: dict[int, float], coded: bool) -> FusionModel:
    """The fusion rank's side, where an agent is the chair."""
    report, ranks = await me.receive(chair, messages.REPORT), list(strengths)
    stand_in, answer, misses = _read(me, report, ranks, _by_agent(me, strengths))
    if coded:
        book = await messages.receive_book(me, chair)
        answer, sizes = ChairAnswer.by(book, bool(me.classes)), await me.receive(chair, messages.SIZES)
        stand_in = _with_tables(
            me, stand_in, ranks, sizes, await me.receive(chair, messages.TABLES, Stepped())
        )
    note(me, report)
    asked = np.flatnonzero(stand_in.weights.weights).tolist()
    calibration = Calibration(asked, chair=chair - 1, without_chair=misses)
    return replace(FusionModel.of(stand_in, me.prior, chair, answer), calibration=calibration)


async def take_chair(me: Fusion, chair: Chair) -> FusionModel:
    start = origin(np.average(me.y, axis=0, weights=me.weights), bool(me.classes))
    if (model := await chair.lead(start)) is None:
        return FusionModel.of(StandIn(WeightedSum(np.zeros(len(me.agents)))), me.prior)
    note(me, chair.report)
    return replace(FusionModel.of(model.stand_in, me.prior), as_chair=model)


def note(me: Fusion, report: np.ndarray) -> None:
    corrected, short = divmod(int(report[0]), 2)
    me.status = "budget" if short else me.status
    me.facts |= {
        "sample_rows": int(report[1] * _EXACT + report[2]),
        "combiner": "chair" if corrected else "weights",
    }


def _by_agent(me: Agent | Fusion, by_rank: dict[int, float]) -> np.ndarray:
    return np.array([by_rank.get(rank, 0.0) for rank in me.agents])


def _read(
    me: Agent | Fusion, report: np.ndarray, ranks: list[int], strengths: np.ndarray
) -> tuple[StandIn, ChairAnswer, np.ndarray]:
    (*_, doublings, overlap), offset, weights, misses = np.split(
        report, messages.REPORT_HEAD + np.cumsum([0, me.width, len(ranks)])
    )
    logistic, weights = bool(me.classes), _by_agent(me, dict(zip(ranks, weights, strict=True)))
    summed = WeightedSum(weights, offset, guess(strengths, offset, logistic, overlap).gram, logistic)
    return StandIn(summed), ChairAnswer(Frame(me.width, float(2**doublings)), logistic), misses


def _with_tables(
    me: Agent | Fusion, stand_in: StandIn, ranks: list[int], sizes: np.ndarray, values: np.ndarray
) -> StandIn:
    tables = dict(zip(ranks, np.split(values.reshape(-1, me.width), np.cumsum(sizes)[:-1]), strict=True))
    return replace(stand_in, tables=[tables.get(rank, np.empty((0, me.width))) for rank in me.agents])
