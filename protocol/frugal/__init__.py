"""The best model that a budget of bytes, and of bits for a prediction, can buy.

Every agent fits the labels, which costs no bytes, and the strongest takes the chair. Each of the others sorts
its rows into the cells of a small tree, fitted to its model's outputs, and sends the cells of a sample. The
chair learns the labels from those cells and its own columns. If bytes are left once the sample has every row,
agents fit what the chair still gets wrong, and describe those fits in the same way. If a prediction has few
bits, the chair merges the cells that gain least for theirs.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from colonnade import (
    FUSION,
    Agent,
    Fusion,
    Grouped,
    Integers,
    PredictingAgent,
    PredictingFusion,
    Protocol,
    Stepped,
)
from colonnade.migrations import former_class
from colonnade.protocol.frugal import handover, messages
from colonnade.protocol.frugal import tuning as tuned
from colonnade.protocol.frugal.combining import Combining, Merging, bits_of
from colonnade.protocol.frugal.describing import COLUMNS, OUTPUT, Describer, Description
from colonnade.protocol.frugal.first_fit import FirstFit
from colonnade.protocol.frugal.labels import Known, RowSample, Teacher, all_informed
from colonnade.protocol.frugal.masked import MaskedFrugal
from colonnade.protocol.frugal.prediction import AgentModel, FusionModel

_NAMING = 5  # bytes of the words that name a description's signals, at the end
_SIXTEENTHS = 16


class Frugal(Protocol):
    kinds = messages.KINDS
    keeps_budget = keeps_predict_bits = True
    reads_labels = False  # it decides for itself who gets which
    takes_codec = False  # it picks its own for each message

    async def agent(self, me: Agent) -> AgentModel:
        known, own = Known.at_first(me), None
        while True:
            if own is not None or not all_informed(me):
                kind, words = await me.receive_any(FUSION, [messages.LABELS_FOLLOW, messages.CHAIR])
                if kind == messages.CHAIR and own is not None:
                    break
                await known.learn(me, *messages.read(words, 3))
            own = FirstFit.fit(me, known)
            own = own._replace(strength=me.send(FUSION, messages.STRENGTH, [own.strength])[0])
        chair, amount, sixteenths = messages.read(words, 3)
        if not chair:
            return handover.guessed_agent_model(me, own, amount)
        strengths = await me.receive(FUSION, messages.STRENGTHS) if chair == me.rank else None
        await me.end_round(handover.guessed_agent_model(me, own))
        describer = Describer(me, RowSample(me, known), own)
        if strengths is None:
            model = await serve(describer, chair, coded=bool(amount))
        else:
            combining = Combining(me, describer.sample, strengths, own.start)
            bits = sixteenths / _SIXTEENTHS or None
            model = await Chair(describer, combining, amount or np.inf, bits).lead()
        await me.end_round(model)
        return model

    async def fusion(self, me: Fusion) -> FusionModel:
        teacher = None if all_informed(me) else Teacher(me)
        taken, bits = messages.divide(
            me, teacher.least if teacher else len(me.agents) * me.size(messages.STRENGTH, 1)
        )
        if teacher:
            strengths = await teacher.teach_all(me.left - taken - messages.naming_bytes(me, 0, bits))
        else:
            strengths = (await me.gather(messages.STRENGTH))[:, 0]
        chair = max(me.agents, key=lambda rank: (me.knows_labels(rank), strengths[rank - 1]))
        taken += messages.naming_bytes(me, chair, bits)
        if teacher and (spare := messages.spare(me, me.left - taken, bits)) > 0:
            strengths[chair - 1] = await teacher.teach_chair(chair, strengths[chair - 1], spare)
        labelled = teacher.sent if teacher and not me.knows_labels(chair) else me.n
        wanted = (
            len(me.agents) > 1 and labelled >= tuned.LEAST_ROWS and (bits or np.inf) >= tuned.GUESSED_BITS
        )
        paid = messages.spare(me, allowance := me.left - taken, bits) >= 0
        me.status = "budget" if (wanted and not paid) or (teacher and teacher.sent < me.n) else "converged"
        me.facts |= {"chair": chair if wanted and paid else None, "sample_rows": 0, "combiner": "weights"}
        if wanted and paid:
            me.send(
                [rank for rank in me.agents if rank != chair],
                messages.CHAIR,
                messages.words(chair, bits is not None),
            )
            amount = allowance if np.isfinite(allowance) else 0
            me.send(chair, messages.CHAIR, messages.words(chair, amount, _SIXTEENTHS * (bits or 0)))
            me.send(chair, messages.STRENGTHS, strengths)
            await me.end_round(handover.guessed_fusion_model(me, strengths, np.zeros(len(strengths))))
            model = await handover.take_over(me, chair, strengths, coded=bits is not None)
            await me.end_round(model)
        else:
            counts = handover.guessed_counts(strengths, me.width, bits)
            for rank in me.agents:
                me.send(rank, messages.CHAIR, messages.words(0, counts[rank - 1]))
            model = handover.guessed_fusion_model(me, strengths, counts)
        me.facts["weights"] = model.outline.weights.tolist()
        return model

    async def predict_agent(self, me: PredictingAgent, model: Any) -> None:
        await model.answer(me)

    async def predict_fusion(self, me: PredictingFusion, model: Any) -> np.ndarray:
        return await model.ask(me)

    def masked_form(self) -> Protocol:
        return MaskedFrugal()


async def serve(describer: Describer, chair: int, coded: bool) -> AgentModel:
    """An agent's side of all that `Chair` asks."""
    me, sample, sent = describer.me, describer.sample, dict[int, int]()
    while True:
        order, words = await me.receive_any(chair, [messages.DESCRIBE, messages.REFIT, messages.DONE])
        if order == messages.DONE:
            return describer.model(handover.wanted_of(words), chair, sent if coded else None)
        if order == messages.REFIT:
            target = await me.receive(chair, messages.TARGET, _target_codec(sample))
            residual, hessian = (
                sample.goal(len(sample)).newton(target) if me.classes else (target, np.ones(len(target)))
            )
            me.send(
                chair, messages.FOUND, [len(describer.fits) - 1] if describer.refit(residual, hessian) else []
            )
            continue
        stop, count, number, most = messages.read(words, 4)
        if number not in describer.trees:
            tree, table = describer.grow(number, count)
            me.send(chair, messages.TABLE, table.ravel(), codec=messages.table_codec(table))
            if (count := len(table)) == 1:
                continue
            if coded:
                me.send(chair, messages.BIRTHS, tree.births, codec=Integers(count))
        start = sent.get(number, 0)
        cells, codec = describer.cells(number, count)[start:stop], Grouped(count, sample.groups[start:])
        while most and len(cells) and (size := len(codec.encode(cells))) > most:
            cells = cells[: int(0.99 * len(cells) * most / size)]
        sent[number] = start + len(cells)
        me.send(chair, messages.CELLS, cells, sample.rows[start : sent[number]], codec)


def _target_codec(sample: RowSample, step: float = 0) -> Stepped:
    """For two classes the scores travel, given the labels: rounded residuals lose a rare class's odds."""
    most = Stepped.LEAST + len(sample) * tuned.TARGET_BITS // 8
    return Stepped(step, most, groups=sample.groups[: len(sample)])


class Chair:
    """The chair sees every frame from its appointment on, so it alone keeps the budget."""

    def __init__(
        self, describer: Describer, combining: Combining, allowance: float, bits: float | None
    ) -> None:
        self.me, self.sample = describer.me, describer.sample
        self.describer, self.combining, self.bits = describer, combining, bits
        self.held = [self._own(0)]
        self.short = False  # whether more bytes would have bought more
        self._answer_bytes = messages.answer_bytes(allowance, self.me.width)
        self._end = self.me.left - allowance if np.isfinite(allowance) else 0.0
        self._end += messages.closing_bytes(self.me, allowance, bits is not None)
        self._rates: dict[
            tuple[int, int], float
        ] = {}  # bytes for each bit of a cell's number, by rank and tree
        strongest = np.argsort(-combining.strengths, kind="stable") + 1
        self.others = [rank for rank in strongest.tolist() if rank != self.me.rank]

    async def lead(self) -> AgentModel:
        most = messages.most_cells(len(self.sample), self.me.width, self.bits)
        await self._first_trees(most)
        if self.bits is not None and not self._has_every_row():
            self._fit_the_bits()
        await self._more_rows()
        if self._has_every_row() and await self._second_trees(most):
            await self._refits(max(most // 2, 2))
        self.short |= not self._has_every_row()
        self._fit_the_bits()
        model, wanted = handover.hand_over(
            self.combining, self.held, self.bits, self._answer_bytes, self.short
        )
        own = self.describer.model(wanted, self.me.rank)
        return replace(own, as_chair=model)

    async def _first_trees(self, most: int) -> None:
        """A tree from each agent. Under a budget of bits both, on few rows, to choose among them."""
        coded, rows = self.bits is not None, len(self.sample)
        if self.bits is not None:
            self.others = self.others[: int(self.bits)]

        def trees(asked: int) -> list[tuple[int, int]]:
            return [(rank, kind) for rank in self.others[:asked] for kind in self._kinds(rank)[: 1 + coded]]

        def plan(asked: int) -> tuple[int, int]:
            room = self.left / len(trees(asked)) - _NAMING * (coded or asked <= tuned.MOST_READ)
            return messages.cells_and_rows(
                self.me, room, most, max(tuned.LEAST_ROWS, tuned.ROWS_AN_AGENT * asked), rows, coded
            )

        if plan(len(self.others))[1] < rows:  # one that knows nothing alone is asked only if bytes abound
            self.others = [rank for rank in self.others if self.combining.strengths[rank - 1]] or self.others
        asked = len(self.others)
        while asked > 1 and plan(asked)[1] < min(max(tuned.LEAST_ROWS, tuned.ROWS_AN_AGENT * asked), rows):
            asked = int(tuned.FEWER_ASKED * asked)
        count, stop = plan(asked)
        self.short = count < most
        if coded and stop < rows:
            stop = max(int(tuned.PILOT_SHARE * stop), min(stop, tuned.JUDGED_ROWS // 2))
        for rank, kind in trees(len(self.others)) if stop >= min(tuned.LEAST_ROWS, rows) else ():
            if (
                messages.tree_bytes(self.me, count, stop, coded) + _NAMING * (coded or kind == COLUMNS)
                <= self.left
            ):
                self.held += await self._tree(rank, kind, count, stop)

    async def _more_rows(self) -> None:
        """As many as the rest of the bytes buy, at what a row has cost so far."""
        bought = [each for each in self.held if each.rank != self.me.rank]
        start, rows = min(len(each.cells) for each in self.held), len(self.sample)
        each_exchange = 2 * self.me.size(messages.DESCRIBE, 0) + messages.word_bytes(rows, 255, 1, self.left)
        rates = [self._rates[each.rank, each.number] * np.log2(len(each.table)) for each in bought]
        stop = int(min(start + (self.left - len(bought) * each_exchange) / (sum(rates) + 1e-9), rows))
        if stop <= start or (stop < rows and stop - start < max(tuned.LEAST_ROWS, tuned.MORE_ROWS * start)):
            return
        for done, each in enumerate(bought):
            room = self.left - (len(bought) - done) * each_exchange
            room -= tuned.LATER_SHARE * (stop - start) * sum(rates[done + 1 :])
            if room < Stepped.LEAST:
                return
            self.me.send(
                each.rank, messages.DESCRIBE, messages.words(stop, len(each.table), each.number, room)
            )
            more = await self._cells(each.rank, len(each.table), start)
            self.held[self.held.index(each)] = replace(each, cells=np.r_[each.cells, more])
            stop = start + len(more)

    async def _second_trees(self, most: int) -> bool:
        """The other tree of each agent's fit. Returns whether there was room for them at their finest."""
        trees = [
            (rank, kind)
            for rank in self.others
            for kind in self._kinds(rank)
            if (rank, kind) not in self._rates
        ]
        if trees:
            rows, coded = len(self.sample), self.bits is not None
            room = self.left / len(trees) - _NAMING
            fits = (
                count
                for count in range(most, 1, -1)
                if messages.tree_bytes(self.me, count, rows, coded) <= room
            )
            count = next(fits, 0)
            self.short |= count < most
            for rank, kind in trees if count >= min(tuned.FEWEST_FURTHER, most) else ():
                self.held += await self._tree(rank, kind, count, rows)
        return not self.short

    async def _refits(self, count: int) -> None:
        """Sweeps in which one agent after another fits what the weighted sum gets wrong.

        Among many agents the noise of their earlier fits adds up, so there a new fit replaces the old.
        """
        me, rows = self.me, len(self.sample)
        if me.width > 1 or not self.sample.shared or not me.regresses:
            return
        goal, before, afresh = self.sample.goal(rows), np.inf, len(self.others) > tuned.MOST_READ
        price: float = me.size(messages.TARGET, 0, _target_codec(self.sample)) + 2 * me.size(
            messages.FOUND, 1
        )
        price += 2 * (messages.tree_bytes(me, count, rows, self.bits is not None) + _NAMING)
        for _ in range(tuned.MOST_REFITS):
            summed, scores = self.combining.weigh(self.held)
            weights = dict(zip(self.held, summed.weights, strict=True))
            crowded = self.bits is not None and bits_of(self._bought()) > tuned.SPARE_BITS * self.bits
            if crowded or goal.loss(scores) > (1 - tuned.REFIT_GAIN) * before:
                return
            before = goal.loss(scores)
            for rank in [me.rank, *self.others]:
                if rank != me.rank and price > self.left:
                    self.short = True
                    return
                old = [each for each in self.held if afresh and each.rank == rank]
                rest = scores - sum(weights[each] * each.values for each in old)
                residual, hessian = goal.newton(rest)
                if new := await self._refit(rank, rest, residual, hessian, count):
                    values, counted = new[-1].values, goal.weights * hessian
                    rest = rest + values * np.vdot(counted, residual * values) / (
                        np.vdot(counted, values**2) + 1e-100
                    )
                    if goal.loss(rest) < goal.loss(scores):
                        self.held, scores = [each for each in self.held if each not in old] + new, rest

    async def _refit(
        self, rank: int, scores: np.ndarray, residual: np.ndarray, hessian: np.ndarray, count: int
    ) -> list[Description]:
        """The descriptions of that agent's new fit, if it found anything. The last is of its output."""
        me, rows = self.me, len(self.sample)
        if rank == me.rank:
            return (
                [self._own(len(self.describer.fits) - 1)] if self.describer.refit(residual, hessian) else []
            )
        target, step = (scores, 1) if me.classes else (residual, residual.std())
        me.send(rank, messages.REFIT, [])
        me.send(
            rank,
            messages.TARGET,
            target,
            self.sample.rows,
            _target_codec(self.sample, tuned.TARGET_STEP * step),
        )
        (fit,) = messages.read(await me.receive(rank, messages.FOUND), 1)
        return [
            each
            for kind in self._kinds(rank)
            if fit
            for each in await self._tree(rank, 2 * fit + kind, count, rows)
        ]

    async def _tree(self, rank: int, number: int, count: int, stop: int) -> list[Description]:
        """A new tree's description; or none, if the agent found nothing to cut."""
        me = self.me
        me.send(rank, messages.DESCRIBE, messages.words(stop, count, number))
        table = (await me.receive(rank, messages.TABLE, Stepped())).reshape(-1, me.width)
        self._rates[rank, number] = 0.0
        if len(table) == 1:
            return []
        births = await me.receive(rank, messages.BIRTHS) if self.bits is not None else None
        cells = await self._cells(rank, len(table), 0)
        if stop < len(self.sample):
            size = len(Grouped(len(table), self.sample.groups).encode(cells))
            self._rates[rank, number] = size / stop / np.log2(len(table))
        return [Description(rank, number, cells, table, births)]

    async def _cells(self, rank: int, count: int, start: int) -> np.ndarray:
        return (
            await self.me.receive(rank, messages.CELLS, Grouped(count, self.sample.groups[start:]))
        ).astype(int)

    def _fit_the_bits(self) -> None:
        """Merge cells, if they and the finest answer would take more bits than a prediction has."""
        if self.bits is None:
            return
        most = messages.most_answers(self._answer_bytes, self.me.width, self.bits / 2)
        if bits_of(self._bought()) + np.log2(most + 1) > self.bits:
            self.held = Merging(self.combining, self.held).within(self.bits, most)

    def _kinds(self, rank: int) -> list[int]:
        """The trees worth having of an agent's fit, the better first. Few agents' cells can be read."""
        if self.me.width > (1 if self.bits is not None else tuned.MANY_CLASSES):
            return [OUTPUT]
        if self.others.index(rank) >= tuned.MOST_READ // 2:
            return [OUTPUT]
        return [COLUMNS, OUTPUT] if self.me.width == 1 else [OUTPUT, COLUMNS]

    def _own(self, fit: int) -> Description:
        outputs = self.describer.fits[fit].outputs[: len(self.sample)]
        return Description(self.me.rank, 2 * fit + OUTPUT, np.arange(len(outputs)), outputs)

    def _bought(self) -> list[Description]:
        return [each for each in self.held if each.rank != self.me.rank]

    def _has_every_row(self) -> bool:
        return len(self.held) > 1 and all(len(each.cells) == len(self.sample) for each in self.held)

    @property
    def left(self) -> float:
        """Bytes, with those of the last messages set aside."""
        bought = self._bought()
        plain = 0 if self.bits is not None else sum(each.number == OUTPUT for each in bought)
        return self.me.left - self._end - _NAMING * (len(bought) - plain)


__getattr__ = former_class  # earlier releases stored classes from here
