"""`--masked`: a protocol runs inside `_Training`, which lets its agents' values leave only through `add_up`.

A lost agent is never unmasked: a sum that lacks it stays closed, and the others start again with new keys.
But the sums that were opened before held its values, so the same sums without it would show them. Where
agents can be lost, each set of agents therefore gets training rows of its own to add up.

Rounds are not monitored, since the difference between two rounds' sums may be mostly one agent's doing.
"""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.model import Model
from colonnade.errors import InputError
from colonnade.fusion.combiners import WeightedSum
from colonnade.protocol import privacy
from colonnade.protocol.predict import summed
from colonnade.protocol.predict.summed import WANTED, Addend, Masked, Total, sending_only
from colonnade.protocol.privacy import Keyring, MaskState
from colonnade.protocol.session import sums
from colonnade.protocol.session.job import BATCH, Job
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.session.planning import LEAST_SAMPLE, BudgetSpent
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.sums import RANGE, STEP, WIDE, Adder, SumGrid
from colonnade.protocol.training.evaluation import spot_rows
from colonnade.protocol.wire import F64, FUSION, Kind, ProtocolError

SHARE = Kind("sum: share of the rows", "down", "control")
LIFETIME_SHARE = 0.85  # of a lifetime's budget, at most, for predictions
FINE_BITS = 11  # of each agent's output, where no budget asks for fewer
COARSE_STEPS = 2.0 ** (np.arange(-2, 5) / 4)  # that are tried, around the range over the levels


def check(protocol: Protocol, agents: int) -> Protocol:
    """The protocol's masked form, or a refusal that says why there is none."""
    if (form := protocol.masked_form()) is None:
        raise InputError(
            "--masked shows only sums over agents, but this protocol needs each agent's "
            "values apart; use averaging, boost or frugal, or a plug-in that sends by `me.add_up` and says "
            "`maskable = True`"
        )
    privacy.require_enough(agents, "the study has only")
    return form


def may_lose_agents(job: Job) -> bool:
    return job.network is not None and job.network.loses_parties


def kept_rows(job: Job, present: np.ndarray) -> np.ndarray:
    """Which rows the job uses, given agents x rows. A row that one agent alone has would be summed alone."""
    holders = present.sum(axis=0)
    if job.keep != "all":
        return np.asarray(holders == len(present))
    return np.asarray(holders >= (min(privacy.LEAST_AGENTS, len(present)) if job.masked else 0))


def encoder_for(job: Job, encoder: Encoder) -> Encoder:
    """An answer for an empty row is a constant, which hides nobody. So under masks the agent is absent."""
    return replace(encoder, saw_empty_rows=False) if job.masked else encoder


def protocol_of(job: Job, classes: int, agents: int) -> Protocol:
    """What the driver runs."""
    protocol = job.protocol_for(classes)
    return _Training(form=check(protocol, agents), job=job) if job.masked else protocol


def exchange_of(protocol: Protocol) -> Protocol | None:
    """What a model keeps of its protocol, to predict by."""
    if isinstance(protocol, _Training):
        return Masked(own=exchange_of(protocol.form))
    return protocol if protocol.predicts_itself() else None


class _Training(Protocol):
    form: Protocol
    job: Job

    def __post_init__(self) -> None:
        self._teams = 0  # that have got as far as a sum; only the fusion rank knows

    @property
    def kinds(self) -> Sequence[Kind]:  # type: ignore[override]
        return (*self.form.kinds, SHARE)

    @property
    def keeps_budget(self) -> bool:  # type: ignore[override]
        return self.form.keeps_budget

    @property
    def keeps_predict_bits(self) -> bool:  # type: ignore[override]
        return self.form.keeps_predict_bits or not self.form.predicts_itself()

    async def agent(self, me: Agent) -> Any:
        await self._begin(me)
        me.send = sending_only(me.send, me.rank, ("control", "scalars"))

        async def settle(model: Any) -> Any:
            if not isinstance(model, Model):
                raise ProtocolError(
                    "under --masked an agent returns a `Model`, or predicts by its own exchange"
                )
            with privacy.about(me._link, me._pool):
                return await self._chooser(me).agent(model, me.outputs(model, me._pool))

        return await self._then(self.form.agent(me), settle)

    async def fusion(self, me: Fusion) -> Any:
        link, chooser = me._link, self._chooser(me)
        kept = 0 if self.form.predicts_itself() else chooser.size()
        if self._lifetime:
            kept += math.ceil(self._lifetime * chooser.row_bits(chooser.bits) / 8)
        telling = may_lose_agents(self.job) * len(me.agents) * me.size(SHARE, 1)
        me.require(privacy.exchange_size(link, len(me.agents)) + telling + kept)
        await self._begin(me)

        async def settle(combiner: Any) -> Any:
            if not summed.adds_alike(combiner):
                raise InputError(
                    "under --masked the fusion rank sees only the sum of the outputs, so it must return a "
                    "`WeightedSum` with equal weights; put each agent's weight into its own model"
                )
            return await self._chooser(me).fusion(combiner)

        async def train() -> Any:
            with link.budget.reserving(kept):
                return await self.form.fusion(me)

        return await self._then(train(), settle)

    async def _then(self, half: Awaitable[Any], settle: Callable[[Any], Awaitable[Any]]) -> Any:
        if self.form.predicts_itself():
            return await half
        try:
            model = await half
        except BudgetSpent as spent:
            raise BudgetSpent(await settle(spent.model)) from None
        return await settle(model)

    def _chooser(self, me: Agent | Fusion) -> GridChooser:
        job = self.job
        chooser = GridChooser(Adder(me._link, me.agents), job.predict_bits, job.absent, job.least_bits)
        if self._lifetime and self.job.budget:
            share = 8 * LIFETIME_SHARE * self.job.budget / self._lifetime
            chooser = replace(chooser, streamed_bits=job.streamed_bits)
            return replace(chooser, predict_bits=max(share, chooser.least))
        return chooser

    @property
    def _lifetime(self) -> int:
        """The predictions that the budget must pay for too."""
        return self.job.lifetime or 0 if self.job.budget_covers_lifetime(self.form) else 0

    async def _begin(self, me: Agent | Fusion) -> None:
        link, me._watch = me._link, None
        privacy.require_enough(len(me.agents), "there remain only")
        link.masks = MaskState(Keyring("setup"), summed=link.masks.summed if link.masks else {})
        await link.masks.working.agree(link, me.agents)
        link.masks.working.phase = None  # any further key is part of the prediction that needs it
        if not may_lose_agents(self.job):
            return
        with link.during("setup"):
            if me.rank == FUSION:
                share, self._teams = self._teams, self._teams + 1
                link.send(me.agents, SHARE, [share])
            else:
                (share,) = await link.receive(FUSION, SHARE)
        me._pool = self._rows(me, int(share))
        if self.form.kinds and isinstance(me, Fusion):
            me.facts["notes"] = [
                "under --masked, each set of agents that a loss may leave has its own rows; these added "
                f"up at most {len(me._pool):,} of the {me.n:,} training rows"
            ]

    def _rows(self, me: Agent | Fusion, share: int) -> np.ndarray:
        """The first set of agents has half of the rows, the next a quarter, and so on.

        None is spot-checked.
        """
        order = me.random("masked shares").permutation(
            np.setdiff1d(np.arange(me.n), spot_rows(self.job, me.n))
        )
        last = len(me.agents) == privacy.LEAST_AGENTS  # so no rows need be left for another
        rows = order[0 if last else len(order) >> (share + 1) : len(order) >> share]
        if len(rows) < LEAST_SAMPLE:
            raise InputError(
                f"under --masked each new set of agents needs training rows that no other has added up, and "
                f"after {share} change(s) too few of the {me.n:,} are left"
            )
        return np.sort(rows)


@dataclass(frozen=True, eq=False)
class GridChooser:
    """The end of masked training: the parties agree on the grid of every later prediction."""

    adder: Adder
    predict_bits: float | None
    absent: float  # the share of rows that each agent is expected to lack
    least_stated: Callable[[float], float]  # see `Job.least_bits`
    streamed_bits: Callable[[float, bool], float] | None = None  # if a row is costed as a lifetime sends it

    @property
    def bits(self) -> int:
        fine = sums.sum_bits(FINE_BITS, len(self.adder.team))
        if self.predict_bits is None:
            return fine
        if self.predict_bits < self.row_bits(len(self.adder.team).bit_length()):
            raise self._too_few()
        return max(bits for bits in range(fine + 1) if self.row_bits(bits) <= self.predict_bits)

    @property
    def least(self) -> float:
        """The fewest bits that are sure to do. With under three levels each, all agents may round to zero."""
        return self.row_bits((2 * len(self.adder.team)).bit_length())

    def _too_few(self) -> InputError:
        return InputError(
            f"a masked sum cannot be compressed, and each of {len(self.adder.team)} agents sends all its "
            f"bits; the least --predict-bits that would do is {math.ceil(self.least_stated(self.least))}"
        )

    def row_bits(self, bits: int) -> float:
        """Each agent has three frames. Two hold a mask, which packs to well within twice its entropy."""
        link = self.adder.link
        if self.streamed_bits:
            return len(self.adder.team) * self.streamed_bits(link.terms.width * bits, False)
        entropy = -sum(share * math.log2(share) for share in (self.absent, 1 - self.absent) if share)
        around = 8 * 3 * link.size(WANTED, 1) / BATCH + 2 * min(2 * entropy, 1.05)
        return len(self.adder.team) * (around + link.terms.width * bits)

    @property
    def _coarse(self) -> bool:
        """Whether the levels are so few that each agent's rounding matters."""
        return 2**self.bits < 8 * len(self.adder.team)

    def size(self) -> int:
        second = self.adder.link.size(RANGE, 2 * len(COARSE_STEPS), WIDE.codec)
        second += self.adder.link.size(STEP, 1, F64)
        return self.adder.fitting_size() + self._coarse * len(self.adder.team) * second

    async def agent(self, model: Model, outputs: np.ndarray) -> Addend:
        """`outputs` are for training rows.

        A fine grid leaves room beyond them; a tight one cuts their tails.
        """
        if self.bits < sums.sum_bits(FINE_BITS, len(self.adder.team)):
            tail = len(self.adder.team) / 2 ** (self.bits + 3)
            low, high = np.quantile(outputs, [tail, 1 - tail])
        else:
            low, high = outputs.min() - np.ptp(outputs), outputs.max() + np.ptp(outputs)
        low, high = min(float(low), 0), max(float(high), 0)
        return Addend(model, await self._grid(low, high), low, high)

    async def fusion(self, combiner: WeightedSum) -> Total:
        return Total(combiner, await self._grid(0, 0))

    async def _grid(self, low: float, high: float) -> SumGrid:
        adder, link, bits = self.adder, self.adder.link, self.bits
        if not self._coarse:
            return await adder.fit_grid(low, high, bits)
        # A grid with many levels gives the range. Each agent then counts its levels at each step.
        steps = (await adder.fit_grid(low, high, 20)).step * 2**20 / (2**bits - 1) * COARSE_STEPS
        if link.rank != FUSION:
            await adder.on_grid(RANGE, WIDE, np.rint(np.r_[low / steps, high / steps]))
            return SumGrid(float((await link.receive(FUSION, STEP))[0]), bits)
        least, most = (await adder.on_grid(RANGE, WIDE, None)).reshape(2, -1)
        finest = int(np.argmax(most - least < 2**bits))  # the last fits, as rounding at most doubles a number
        if most[finest] == least[finest] and self.row_bits(bits) < self.least:
            raise self._too_few()
        link.send(adder.team, STEP, [steps[finest]], codec=F64)
        return SumGrid(float(steps[finest]), bits, int(least[finest]))
