"""Each party's side of a prediction, for a batch or a stream: it opens its part, and hands in its totals.

An agent cannot read the summary, so the fusion rank starts by telling it the little that it must know.
"""

import struct
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from colonnade.experiments.data.new_rows import quotable
from colonnade.experiments.data.redaction import redacted, redacting, redacts
from colonnade.experiments.launchers import check_ranks
from colonnade.experiments.predict.request import Request, check_layout, check_one_table, check_out
from colonnade.experiments.run.summary import answer_columns
from colonnade.experiments.store.folder import part_name
from colonnade.migrations.models import implied_exchange
from colonnade.protocol.network.usage import Usage
from colonnade.protocol.predict import silence
from colonnade.protocol.predict.parts import AgentPart, FusionPart, Prediction, is_masked
from colonnade.protocol.predict.sensor_faults import SensorFaults
from colonnade.protocol.privacy.keys import LEAST_AGENTS
from colonnade.protocol.session import closing, registry
from colonnade.protocol.session.handshake import WELCOME
from colonnade.protocol.wire import FUSION, Link, World, drive

_METHODS = ("known", "ids", "psi", "order")
# After a byte of flags: the start of the part's checksum, the agent's source, and the method of alignment.
# The name of an exchange that its part does not hold may follow.
_CONFIGURATION = struct.Struct("<13sHB")


class Flags(NamedTuple):
    answers_all: bool  # a row that the agent lacks is one whose values are all missing
    redacts: bool  # it may quote no cell
    guard: bool
    networked: bool  # it needs the study, for the network or for faults
    unseen: bool  # some frames will not reach the fusion rank, so each agent must hand in its totals


def run_parties(request: Request, party: Callable[[Link], Any], world: World | None, deadline: float) -> Any:
    """The fusion rank's result. `party` is a coroutine function."""
    parties = world.size if world else len(request.run.names) + 1
    return drive(lambda rank, post: party(Link(rank, parties, post, silence.KINDS)), parties, world, deadline)


class AgentPredictor:
    """`takes_part` is false for an agent that is to stay away. It then has only its flags and its network."""

    def __init__(self, request: Request, link: Link, told: np.ndarray) -> None:
        self.request, self.link, self.takes_part = request, link, len(told) > 1
        self.flags = Flags(*(bool(told[0] >> place & 1) for place in range(len(Flags._fields))))
        self.network = request.network if self.flags.networked else None
        if not self.takes_part:
            return
        checksum, source, method = _CONFIGURATION.unpack_from(data := told[1:].tobytes())
        self.file, self.method = request.file(source), _METHODS[method]
        part, self.schema = request.run.part(link.rank, checksum.hex())
        if implied := data[_CONFIGURATION.size :].decode():
            part = replace(part, exchange=registry.protocol_class(implied)())
        self.part: AgentPart = part
        self.options = request.options(self.schema["read"], self.schema["name"])
        faults, seed = (self.network.sensor_faults, self.network.seed) if self.network else ((), 0)
        self.with_faults = SensorFaults(faults, link.rank, seed, part)

    @classmethod
    async def configured(cls, request: Request, link: Link) -> "AgentPredictor":
        return cls(request, link, await link.receive(FUSION, WELCOME))

    def redacting(self) -> AbstractContextManager[None]:
        return redacting(quotable(self.schema)) if self.flags.redacts else nullcontext()

    def redacted(self, message: str) -> str:
        return redacted(message, quotable(self.schema)) if self.flags.redacts else message

    async def finish(self, notes: list[str]) -> None:
        told = list(map(self.redacted, notes)) if self.request.monitor else None
        await closing.hand_in_totals(self.link, told, self.flags.unseen)


class FusionPredictor:
    """The fusion rank, with its part open and the request checked."""

    def __init__(self, request: Request, link: Link) -> None:
        run, data = request.run, request.run.study.data
        check_ranks(len(run.names), link.parties)
        self.request, self.link, self.sources = request, link, request.assign()
        part = run.part(FUSION)[0]
        self._implied = implied_exchange(part)
        self.part: FusionPart = replace(part, exchange=part.exchange or self._implied)
        method = request.align or (data.align if data.align in ("psi", "order") else None)
        self.method = "known" if request.shared or (request.ids and not method) else method or "ids"
        check_layout(request, self.method == "order")
        if request.shared and not request.streams:  # a stream in Python may yet be given a row for each party
            check_one_table(run, self.sources)
        check_out(request)
        network, kinds = request.network, self.part.exchange.kinds if self.part.exchange else ()
        sideways = is_masked(self.part) or any(kind.route in ("across", "any") for kind in kinds)
        self.flags = Flags(
            answers_all=data.keep == "all",
            redacts=redacts(run.study),
            guard=request.study.run.guard,
            networked=network.timed or bool(network.faults),
            unseen=request.monitor or network.timed or sideways or self.method == "psi",
        )

    @property
    def members(self) -> list[int]:
        """The ranks that have a source, and that the model ever asks."""
        part = self.part
        ranks = range(1, self.link.parties) if part.members is None else part.members
        asked = (rank for i, rank in enumerate(ranks) if not part.codings or part.codings[i].books)
        return [rank for rank in asked if rank in self.sources and rank not in part.away]

    def configure_agents(self) -> None:
        """Those that have no source are told to stay away."""
        implied = registry.name_of(self._implied).encode() if self._implied else b""
        flags = sum(flag << place for place, flag in enumerate(self.flags))
        for rank in range(1, self.link.parties):
            checksum = bytes.fromhex(self.request.run.summary["files"].get(part_name(rank), ""))
            told = (
                _CONFIGURATION.pack(checksum, self.sources.get(rank, 0), _METHODS.index(self.method))
                + implied
            )
            self.link.send(rank, WELCOME, bytes([flags]) + told * (rank in self.sources))

    def columns(self, prediction: Prediction) -> dict[str, np.ndarray]:
        """As they are written. From a threshold's probability up, the second of two classes is predicted."""
        run, threshold = self.request.run, self.request.threshold
        if threshold is not None:
            outcomes = self.part.scale.probabilities(prediction.scores)[:, 1] >= threshold
            prediction = replace(prediction, outcomes=outcomes.astype(int))
        return answer_columns(prediction, self.part.scale, run.summary["classes"], run.names)

    def nobody_notes(self, rows: int) -> list[str]:
        few = f"fewer than {LEAST_AGENTS} agents, which a masked sum needs" if is_masked(self.part) else ""
        note = (
            f"{rows:,} row(s) had {few or 'no agent to answer'}, and got the training mean or commonest class"
        )
        return [note] if rows else []

    async def finish(self, rows: int, usage: Usage | None, notes: list[str]) -> dict[str, Any]:
        """What `--json` prints."""
        totals = await closing.collect_totals(self.link, self.request.monitor, self.flags.unseen)
        facts = {"rows": rows, **totals, "predict_bits": 8 * totals["bytes"]["predict"] / max(rows, 1)}
        facts["notes"] = list(dict.fromkeys([*totals["notes"], *notes]))
        return facts | ({"network": usage.summary(self.request.run.names)} if usage else {})
