"""`--masked`: a protocol runs inside `_Training`, which lets its agents' values leave only through `add_up`.

A lost agent is never unmasked: a sum that lacks it stays closed, and the others start again with new keys.
But the sums that were opened before held its values, so the same sums without it would show them. Where
agents can be lost, each set of agents therefore gets training rows of its own to add up.

Rounds are not monitored, since the difference between two rounds' sums may be mostly one agent's doing.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from colonnade.agents.columns import Encoder
from colonnade.agents.model import Model
from colonnade.errors import InputError
from colonnade.protocol.session.answers import summed
from colonnade.protocol.session.budget import LEAST_SAMPLE
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.judging import spot_rows
from colonnade.protocol.session.pacing import BudgetSpent
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.session.prediction import PredictingAgent, PredictingFusion
from colonnade.protocol.session.privacy import keys
from colonnade.protocol.session.privacy.keys import Keyring, MaskState
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.sums import Adder
from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.link import ProtocolError, describe

SHARE = Kind("sum: share of the rows", "down", "control")
LIFETIME_SHARE = 0.85  # of a lifetime's budget, at most, for predictions


def check(protocol: Protocol, agents: int) -> Protocol:
    """The protocol's masked form, or a refusal that says why there is none."""
    if (form := protocol.masked_form()) is None:
        raise InputError(
            "--masked shows only sums over agents, but this protocol needs each agent's "
            "values apart; use averaging, boost or frugal, or a plug-in that sends by `me.add_up` and says "
            "`maskable = True`"
        )
    keys.require_enough(agents, "the study has only")
    return form


def may_lose_agents(job: Job) -> bool:
    return job.network is not None and job.network.loses_parties


def kept_rows(job: Job, present: np.ndarray) -> np.ndarray:
    """Which rows the job uses, given agents x rows. A row that one agent alone has would be summed alone."""
    holders = present.sum(axis=0)
    if job.keep != "all":
        return np.asarray(holders == len(present))
    return np.asarray(holders >= (min(keys.LEAST_AGENTS, len(present)) if job.masked else 0))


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


class Masked(Protocol):
    """A masked model's exchange: the protocol's `own` with masks on, or else the one sum of `summed`."""

    own: Protocol | None = None

    masks_sums: ClassVar[bool] = True

    @property
    def kinds(self) -> Sequence[Kind]:  # type: ignore[override]
        return self.own.kinds if self.own else ()

    async def predict_agent(self, me: PredictingAgent, model: Any) -> None:
        assert self.own is not None
        me._link.masks = me._link.masks or MaskState()
        me.send = _refusing(me.send, me.rank, ("control",))  # type: ignore[method-assign]
        await self.own.predict_agent(me, model)

    async def predict_fusion(self, me: PredictingFusion, model: Any) -> Any:
        assert self.own is not None
        me._link.masks = me._link.masks or MaskState()
        return await self.own.predict_fusion(me, model)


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
        me.send = _refusing(me.send, me.rank, ("control", "scalars"))

        async def settle(model: Any) -> Any:
            if not isinstance(model, Model):
                raise ProtocolError(
                    "under --masked an agent returns a `Model`, or predicts by its own exchange"
                )
            with keys.about(me._link, me._pool):
                return await self._settling(me).agent(model, me.outputs(model, me._pool))

        return await self._then(self.form.agent(me), settle)

    async def fusion(self, me: Fusion) -> Any:
        link, settling = me._link, self._settling(me)
        kept = 0 if self.form.predicts_itself() else settling.size()
        if self._lifetime:
            kept += math.ceil(self._lifetime * settling.row_bits(settling.bits) / 8)
        telling = may_lose_agents(self.job) * len(me.agents) * me.size(SHARE, 1)
        me.require(keys.exchange_size(link, len(me.agents)) + telling + kept)
        await self._begin(me)
        link.spent += kept  # out of the protocol's reach, until it is needed

        async def settle(combiner: Any) -> Any:
            if not summed.adds_alike(combiner):
                raise InputError(
                    "under --masked the fusion rank sees only the sum of the outputs, so it must return a "
                    "`WeightedSum` with equal weights; put each agent's weight into its own model"
                )
            return await self._settling(me).fusion(combiner)

        async def train() -> Any:
            try:
                return await self.form.fusion(me)
            finally:
                link.spent -= kept

        return await self._then(train(), settle)

    async def _then(self, half: Awaitable[Any], settle: Callable[[Any], Awaitable[Any]]) -> Any:
        if self.form.predicts_itself():
            return await half
        try:
            model = await half
        except BudgetSpent as spent:
            raise BudgetSpent(await settle(spent.model)) from None
        return await settle(model)

    def _settling(self, me: Agent | Fusion) -> summed.Settling:
        job = self.job
        settling = summed.Settling(Adder(me._link, me.agents), job.predict_bits, job.absent, job.least_bits)
        if self._lifetime and self.job.budget:
            share = 8 * LIFETIME_SHARE * self.job.budget / self._lifetime
            return replace(settling, predict_bits=max(share, settling.least))
        return settling

    @property
    def _lifetime(self) -> int:
        """The predictions that the budget must pay for too."""
        job = self.job
        divided = getattr(self.form, "divides_lifetime", False) and job.budget and job.predict_bits is None
        return job.lifetime or 0 if divided else 0

    async def _begin(self, me: Agent | Fusion) -> None:
        link, me._watch = me._link, None
        keys.require_enough(len(me.agents), "there remain only")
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
        last = len(me.agents) == keys.LEAST_AGENTS  # so no rows need be left for another
        rows = order[0 if last else len(order) >> (share + 1) : len(order) >> share]
        if len(rows) < LEAST_SAMPLE:
            raise InputError(
                f"under --masked each new set of agents needs training rows that no other has added up, and "
                f"after {share} change(s) too few of the {me.n:,} are left"
            )
        return np.sort(rows)


def _refusing(
    send: Callable[..., np.ndarray], rank: int, forms: tuple[str, ...]
) -> Callable[..., np.ndarray]:
    """An agent's `send`, for only these forms."""

    def checked(to: Any, kind: Kind, *values: Any, **named: Any) -> np.ndarray:
        if kind.form not in forms:
            raise InputError(
                f"--masked shows only sums over agents, but {describe(rank)} sends {kind.name!r} on its own; "
                "the protocol must give it to `me.add_up`"
            )
        return send(to, kind, *values, **named)

    return checked
