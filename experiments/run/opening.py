"""The start of a prediction from a run folder, for a batch or a stream: each party opens its own part.

An agent cannot read the summary, so the fusion rank invites it with the little that it must know.
"""

import contextlib
import os
import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import msgspec
import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.discretion import blanked, discreetly, is_discreet
from colonnade.experiments.data.new_rows import sayable
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.options import overlaid
from colonnade.experiments.run.request import Request, check_layout, check_one_table, check_out
from colonnade.experiments.run.training import check_ranks
from colonnade.experiments.store import parts
from colonnade.experiments.store.folder import RunFolder, part_name, read_verified
from colonnade.experiments.study.resolve import edges_of
from colonnade.plugins import search_folder
from colonnade.protocol import registry
from colonnade.protocol.network.setup import Network
from colonnade.protocol.network.usage import Usage
from colonnade.protocol.session import formats
from colonnade.protocol.session.answers.sensors import Breaker
from colonnade.protocol.session.answers.summed import is_masked
from colonnade.protocol.session.handshake import WELCOME
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.privacy.keys import LEAST_AGENTS
from colonnade.protocol.wire import mpi
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link
from colonnade.settings import ReadOptions, Study
from colonnade.settings.job import network_of
from colonnade.settings.study import qualified

# How values are spelt carries over from training. A file's layout does not: to skip a footer that the new
# file lacks would lose a row in silence.
_CARRIED = ("decimal", "thousands", "date_format", "missing", "text", "no_header")
_LASTING = ("loss", "slow")  # the faults of a stored run that belong to its network, and so carry over
_METHODS = ("known", "ids", "psi", "order")
# After a byte of flags: the start of the part's checksum, the agent's source, and the method of alignment.
# The name of an exchange that its part does not hold may follow.
_INVITATION = struct.Struct("<13sHB")


class Flags(NamedTuple):
    answers_all: bool  # a row that the agent lacks is one whose values are all missing
    discreet: bool  # it may quote no cell
    guard: bool
    networked: bool  # it needs the study, for the network or for faults
    unseen: bool  # some frames will not reach the fusion rank, so each agent must hand in its totals


@dataclass(frozen=True, eq=False)
class Call:
    """One call of `predict` or `evaluate`, as a process sees it. An agent opens the study only if it must."""

    request: Request
    world: mpi.World | None
    streams: bool

    def __post_init__(self) -> None:
        if self.request.trust:
            search_folder(os.getcwd())

    @property
    def agents(self) -> int:
        return self.world.size - 1 if self.world else len(self.names)

    @cached_property
    def run(self) -> RunFolder:
        return RunFolder(self.request.run)

    @cached_property
    def names(self) -> list[str]:
        return [agent["name"] for agent in self.run.summary["agents"]]

    @cached_property
    def trained(self) -> Study:
        return self.run.study()

    @cached_property
    def study(self) -> Study:
        """The run's study under this call's conditions.

        A stream is guarded, and keeps the run's patience. A batch does not, as its frames grow with its rows.
        """
        run, given = self.trained.run, dict(self.request.conditions)
        lasting = tuple(fault for fault in run.fault if fault.partition(":")[0].strip().lower() in _LASTING)
        patience = run.patience if self.streams else None
        run = msgspec.structs.replace(run, fault=lasting, patience=patience, guard=run.guard or self.streams)
        study = msgspec.structs.replace(self.trained, run=run)
        return study.override({qualified(key): value for key, value in given.items()}) if given else study

    @cached_property
    def network(self) -> Network:
        edges = edges_of(self.study) if "graph" in self.request.conditions else self.run.edges()
        network = network_of(self.study, edges)
        if FUSION in network.crashes:
            raise InputError("--fault crash: without the fusion rank there is nobody to give an answer")
        return network


class Invitation:
    """What an agent is told. One that is to stay away gets only the flags."""

    def __init__(self, call: Call, link: Link, told: np.ndarray) -> None:
        self.flags = Flags(*(bool(told[0] >> place & 1) for place in range(len(Flags._fields))))
        self.network = call.network if self.flags.networked else None
        self.guest = Guest(call, link.rank, self, told[1:].tobytes()) if len(told) > 1 else None

    @classmethod
    async def receive(cls, call: Call, link: Link) -> "Invitation":
        return cls(call, link, await link.receive(FUSION, WELCOME))


class Guest:
    """An agent that takes part, with its part open."""

    def __init__(self, call: Call, rank: int, invitation: Invitation, told: bytes) -> None:
        request, self.flags, self.network = call.request, invitation.flags, invitation.network
        checksum, source, method = _INVITATION.unpack_from(told)
        self.file, self.method = request.file(source), _METHODS[method]
        path = request.run / part_name(rank)
        part, self.about = parts.load_agent(read_verified(path, checksum.hex()), str(path), request.trust)
        if implied := told[_INVITATION.size :].decode():
            part = replace(part, exchange=registry.protocol_class(implied)())
        self.part: AgentPart = part
        self.options = reading_options(self.about["read"], request, self.about["name"])
        faults, seed = (self.network.sensor_faults, self.network.seed) if self.network else ((), 0)
        self.breaker = Breaker(faults, rank, seed, part)

    def discreetly(self) -> contextlib.AbstractContextManager[None]:
        return discreetly(sayable(self.about)) if self.flags.discreet else contextlib.nullcontext()

    def said(self, message: str) -> str:
        return blanked(message, sayable(self.about)) if self.flags.discreet else message


class Host:
    """The fusion rank, with its part open and the request checked."""

    def __init__(self, call: Call) -> None:
        request, run, data = call.request, call.run, call.trained.data
        check_ranks(len(call.names), call.world)
        self.call, self.sources = call, request.assign(call.names)
        part = parts.load_fusion(
            run.read(part_name(FUSION)), str(run.path / part_name(FUSION)), request.trust
        )
        self._implied = None if part.exchange else formats.implied_exchange(part.combiner)
        self.part: FusionPart = replace(part, exchange=part.exchange or self._implied)
        method = request.align or (data.align if data.align in ("psi", "order") else None)
        self.method = "known" if request.shared or (request.ids and not method) else method or "ids"
        check_layout(request, run.summary, call.trained, self.method == "order")
        if request.shared and not call.streams:  # a stream in Python may yet be given a row for each party
            check_one_table(run.summary, self.sources, call.trained)
        check_out(request, run.summary, call.trained)
        network, kinds = call.network, self.part.exchange.kinds if self.part.exchange else ()
        sideways = is_masked(self.part) or any(kind.route in ("across", "any") for kind in kinds)
        self.flags = Flags(
            answers_all=data.keep == "all",
            discreet=is_discreet(call.trained),
            guard=call.study.run.guard,
            networked=network.timed or bool(network.faults),
            unseen=request.monitor or network.timed or sideways or self.method == "psi",
        )

    @property
    def members(self) -> list[int]:
        """The ranks that have a source, and that the model ever asks."""
        part = self.part
        ranks = range(1, self.call.agents + 1) if part.members is None else part.members
        asked = (rank for i, rank in enumerate(ranks) if not part.codings or part.codings[i].books)
        return [rank for rank in asked if rank in self.sources and rank not in part.away]

    def facts(
        self, rows: int, totals: dict[str, Any], usage: Usage | None, notes: list[str]
    ) -> dict[str, Any]:
        """What `--json` prints. `totals` are the ledger's, with the agents' notes."""
        facts = {"rows": rows, **totals, "predict_bits": 8 * totals["bytes"]["predict"] / max(rows, 1)}
        facts["notes"] = list(dict.fromkeys([*totals["notes"], *notes]))
        return facts | ({"network": usage.summary(self.call.names)} if usage else {})

    def spare(self, ranks: Collection[int]) -> None:
        self.sources = {rank: source for rank, source in self.sources.items() if rank not in ranks}

    def invite(self, link: Link) -> None:
        """Those that have no source are told to stay away."""
        implied = registry.name_of(self._implied).encode() if self._implied else b""
        flags = sum(flag << place for place, flag in enumerate(self.flags))
        for rank in range(1, link.parties):
            checksum = bytes.fromhex(self.call.run.summary["files"][part_name(rank)])
            terms = self.sources.get(rank, 0), _METHODS.index(self.method)
            told = _INVITATION.pack(checksum, *terms) + implied
            link.send(rank, WELCOME, bytes([flags]) + told * (rank in self.sources))

    def nobody_notes(self, rows: int) -> list[str]:
        few = f"fewer than {LEAST_AGENTS} agents, which a masked sum needs" if is_masked(self.part) else ""
        note = (
            f"{rows:,} row(s) had {few or 'no agent to answer'}, and got the training mean or commonest class"
        )
        return [note] if rows else []


def reading_options(trained: Mapping[str, Any], request: Request, agent: str = "") -> ReadOptions:
    carried = {key: value for key, value in trained.items() if key in _CARRIED}
    own = [options for name, options in request.own_read if fold(name) == fold(agent)]
    return msgspec.convert(reduce(overlaid, own, overlaid(carried, request.read)), ReadOptions)
