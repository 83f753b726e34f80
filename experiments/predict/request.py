"""What `predict` is asked to do, the checks that it makes sense, and each party's side of it.

For a batch or a stream, a party opens its part of the model, answers, and hands in its ledger.
"""

import hashlib
import struct
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from colonnade.errors import InputError
from colonnade.experiments.data.columns import redacted, redacting, redacts
from colonnade.experiments.data.dataset import TableFiles
from colonnade.experiments.data.logs import is_long
from colonnade.experiments.data.new_rows import kinds_in_file, quotable
from colonnade.experiments.launchers import check_ranks
from colonnade.experiments.run.launch import launched_size
from colonnade.experiments.run.summary import answer_columns
from colonnade.experiments.store.folder import SUMMARY, RunFolder, part_name
from colonnade.experiments.study.job import as_deployed, network_of
from colonnade.experiments.tables import PARQUET, UNREAD, WORKBOOKS, Table, file_hash, fold, key_names
from colonnade.migrations.runs import implied_exchange
from colonnade.plugins import suggestion
from colonnade.protocol.network.medium import Usage
from colonnade.protocol.network.setup import Network
from colonnade.protocol.predict import explanation, silence
from colonnade.protocol.predict.guard import SensorFaults
from colonnade.protocol.predict.parts import AgentPart, FusionPart, Prediction, asked_ranks, is_masked
from colonnade.protocol.privacy import LEAST_AGENTS
from colonnade.protocol.session import registry
from colonnade.protocol.session.handshake import WELCOME, collect_totals, hand_in_totals
from colonnade.protocol.wire import FUSION, Link, World, describe, drive
from colonnade.settings import Long, ReadOptions, Study, overlaid, qualified

# The keys of [run] that a prediction may set anew.
CONDITIONS = (
    "predict_bits",
    "guard",
    "fault",
    "graph",
    "patience",
    "link",
    "rows_per_day",
    "batch_rows",
    "sleep_uw",
)
STANDARD = "-"  # in place of a file: standard input, or standard output
# How values are spelt carries over from training. A file's layout does not: to skip a footer that the new
# file lacks would lose a row in silence.
_CARRIED = ("decimal", "thousands", "date_format", "time_zone", "missing", "text", "no_header")
_METHODS = ("known", "ids", "psi", "order", "time")
# After a byte of flags: the start of the part's checksum, the two of `Request.seals`, the agent's source, and
# the method of alignment. The name of an exchange that its part does not hold may follow.
_CONFIGURATION = struct.Struct("<7s2s4sHB")


@dataclass(frozen=True)
class Request:
    run: RunFolder
    sources: list[str]  # one table, or AGENT=FILE for each agent
    out: Path | None = None
    without: Collection[str] = ()
    ids: Path | None = None  # the rows wanted, where each agent has a file
    read: Mapping[str, Any] = field(default_factory=dict)
    own_read: Sequence[tuple[str, Mapping[str, Any]]] = ()  # agents, and options for their files alone
    align: str | None = None  # how files are matched; by default as in training
    threshold: float | None = None  # the probability from which the second of two classes is predicted
    monitor: bool = True  # whether the agents' notes on their files are gathered
    conditions: Mapping[str, Any] = field(default_factory=dict)  # those that this call sets anew
    silence: bool = True  # whether a stream meets the budget of bits, or gives a batch's answers
    many: str | None = None  # only to be checked: each agent's part says what it does with repeated IDs
    streams: bool = False
    ask: Path | None = None  # the IDs that a stream's agents look up in their tables
    reasons: bool = False
    interval: float | None = None
    files: TableFiles = field(default_factory=TableFiles)

    @cached_property
    def study(self) -> Study:
        """The run's study under this request's conditions. An agent opens it only if it must."""
        study, given = as_deployed(self.run.study, self.streams), dict(self.conditions)
        if (
            self.ask
        ):  # rows that are asked for have no order for the guard to read, and somebody waits for each
            given = {"guard": self.run.study.run.guard, "batch_rows": 1} | given
        return study.override({qualified(key): value for key, value in given.items()}) if given else study

    @property
    def wanted(self) -> explanation.Wanted:
        return explanation.Wanted(self.reasons, self.interval, self.monitor)

    @cached_property
    def network(self) -> Network:
        edges = self.files.edges(self.study) if "graph" in self.conditions else self.run.edges()
        network = network_of(self.study, edges)
        if FUSION in network.crashes:
            raise InputError("--fault crash: without the fusion rank there is nobody to give an answer")
        return network

    def seals(self, method: str) -> tuple[bytes, bytes]:
        """Digests of the flags that ranks must have alike, and of a file whose rows all take in turn."""
        flags = (
            self.streams,
            self.shared,
            self.monitor,
            self.reasons,
            self.interval,
            bool(self.ask),
            bool(self.ids),
        )
        file = self.list_of_rows if launched_size() and (self.streams or method != "psi") else None
        digest = file_hash(file) if file and file.is_file() else ""
        return hashlib.sha256(repr(flags).encode()).digest()[:2], bytes.fromhex(digest).ljust(4)[:4]

    @property
    def list_of_rows(self) -> Path | None:
        """The file that every party reads, if there is one."""
        return None if self.ask else self.file(0) if self.shared else self.ids

    def options(self, trained: Mapping[str, Any] | None = None, agent: str = "") -> ReadOptions:
        """For reading a file. `trained` are the options of training, by default those of the one table."""
        trained = msgspec.to_builtins(self.run.study.data.read) if trained is None else trained
        carried = {key: value for key, value in trained.items() if key in _CARRIED}
        own = [options for name, options in self.own_read if fold(name) == fold(agent)]
        return msgspec.convert(reduce(overlaid, own, overlaid(carried, self.read)), ReadOptions)

    def table(self, file: Path, options: ReadOptions, empty_rows: bool = False) -> Table:
        """No row to predict is left out as a total."""
        return self.files.open(file, options, empty_rows, keep_totals=True)

    def rank(self, name: str) -> int:
        names = self.run.names
        if fold(name) not in (folded := list(map(fold, names))):
            raise InputError(
                f"the run has no agent {name!r}{suggestion(name, names)}; its agents are {', '.join(names)}"
            )
        return folded.index(fold(name)) + 1

    def assign(self) -> dict[int, int]:
        """For each agent's rank, which of the sources is its own, in their order. The absent have none."""
        names, rank = self.run.names, self.rank
        absent = set(map(rank, self.without))
        given = dict.fromkeys(map(rank, names), 0) if self.shared else {}
        for number, source in enumerate(() if self.shared else self.sources):
            name, _, file = source.partition("=")
            if not file or rank(name) in given:
                raise InputError(f"give one table, or AGENT=FILE once for each agent, not {source!r}")
            given[rank(name)] = number
        if len(absent) == len(names):
            raise InputError("--without leaves no agent to answer")
        for name in names:
            if rank(name) not in {*absent, *given}:
                raise InputError(f"{name} has no file; add {name}=FILE, or --without {name}")
        for name, _ in self.own_read:
            rank(name)  # refuses a misspelt agent, whose options would otherwise go unused
        if self.shared and self.own_read:
            raise InputError("--read goes with AGENT=FILE; for one table use the option's own flag")
        if self.shared and self.ids:
            raise InputError("--ids goes with AGENT=FILE; one table is answered row by row")
        inputs = [*map(self.file, given.values()), *filter(None, [self.ids, self.ask])]
        out = self.out
        if out and ((out.exists() and not out.is_file()) or out.resolve() in map(Path.resolve, inputs)):
            raise InputError(f"--out {self.out} is a folder, a device or one of the inputs; name a new file")
        return {agent: source for agent, source in given.items() if agent not in absent}

    def file(self, source: int) -> Path:
        return Path(self.sources[0] if self.shared else self.sources[source].partition("=")[2]).expanduser()

    @property
    def reads_standard_input(self) -> bool:
        return STANDARD in (
            str(self.ids),
            str(self.ask),
            *(str(self.file(source)) for source in range(len(self.sources))),
        )

    @cached_property
    def shared(self) -> bool:
        return is_one_table(self.sources)

    def files_of(self, sources: Mapping[int, int]) -> dict[int, tuple[str, ReadOptions]]:
        """The name and the options of these ranks' sources, and for the fusion rank those of the list.

        Parties on their own disks may have files of one name. Those are told apart by their agents'.
        """
        files, study = {FUSION: (str(self.ids), self.options({}))}, self.run.study
        paths = Counter(map(self.file, sources.values()))
        for rank, source in sources.items():
            agent = study.agent[rank - 1]
            trained = msgspec.to_builtins(agent.read or study.data.read)
            path = self.file(source)
            name = f"{path} of {agent.name}" if paths[path] > 1 else str(path)
            files[rank] = name, self.options(trained, str(agent.name))
        return files

    def at_times_of(self, labels: Path | None) -> "Request":
        """Where rows are matched by time, those that are scored are the labels'."""
        listed = self.ids or self.shared or not labels or not self.run.has_study
        return self if listed or self.run.study.data.align != "time" else replace(self, ids=labels)


def for_each_sensor(run: RunFolder, sources: list[str]) -> list[str]:
    """A long log stands for all its agents: given alone, or as NAME=FILE with the name of its old file."""
    agents = run.study.agent if run.has_study else ()
    logs = {str(own.name): Path(str(own.file)).name.partition(".")[0] for own in agents if own.long}
    if logs and len(logs) == len(agents) and len(set(logs.values())) == 1 and is_one_table(sources):
        return [f"{name}={sources[0]}" for name in logs]
    spelt = []
    for name, equals, file in (source.partition("=") for source in sources):
        named = not equals or fold(name) in (fold(str(own.name)) for own in agents)
        sensors = [own for own, log in logs.items() if not named and fold(log) == fold(name)]
        spelt += [own + equals + file for own in sensors or [name]]
    return spelt


def is_one_table(sources: list[str]) -> bool:
    return len(sources) == 1 and ("=" not in sources[0] or Path(sources[0]).exists())


def check_layout(request: Request, by_order: bool) -> None:
    summary, study = request.run.summary, request.run.study
    if request.align and (request.align == "time") != (study.data.align == "time"):
        trained = "with" if study.data.align == "time" else "without"
        raise InputError(f"--align time is settled in training, and this run was trained {trained} it")
    if not request.streams and request.conditions.get("batch_rows"):
        raise InputError("--batch-rows goes with --stream; without it, all the rows are one batch")
    if request.many and not study.data.many:
        raise InputError("--many summarize is settled in training, and this run was trained without it")
    if by_order and request.ids:
        raise InputError("--ids names rows by their IDs, and --align order has none; give one or the other")
    if request.ask and (by_order or not study.data.id or study.data.align == "time"):
        advice = (
            "this run matches times; give those to --stream --ids FILE"
            if study.data.id and not by_order
            else ""
        )
        raise InputError(
            f"--ask looks rows up by their IDs, and {advice or 'this run has none; train with --id'}"
        )
    if request.ask and request.ids:
        raise InputError("--ask and --ids both name the rows; give one or the other")
    if request.reasons and "base" in request.run.names:
        raise InputError("--reasons has a column reason_base of its own, so no agent can be called 'base'")
    if request.align in ("ids", "psi") and request.shared:
        raise InputError("--align goes with AGENT=FILE; one table is answered row by row")
    if request.threshold is not None and len(summary["classes"]) != 2:
        raise InputError("--threshold is for a run with two classes")
    if request.threshold is not None and not 0 <= request.threshold <= 1:
        raise InputError(f"--threshold is a probability, from 0 to 1, not {request.threshold:g}")
    if not (request.shared or by_order or study.data.id):
        raise InputError(
            "the run was trained without --id, so files cannot be matched; give one table or --align order"
        )


def check_one_table(run: RunFolder, sources: dict[int, int]) -> None:
    summary, study = run.summary, run.study
    held = [name for rank in sources for name in set(map(fold, summary["agents"][rank - 1]["columns"]))]
    if study.data.labels and (twice := sorted(name for name in held if held.count(name) > 1)):
        raise InputError(
            f"two agents' files had a column {twice[0]!r}, so one table cannot serve; use AGENT=FILE"
        )


def check_out(request: Request) -> None:
    if request.out is None:
        return
    summary, study = request.run.summary, request.run.study
    trained_on = [study.data.table, study.data.labels, study.data.test]
    trained_on += [file for agent in study.agent for file in (agent.file, agent.test)]
    kept = [Path(name) for name in trained_on if name]
    kept += [request.run.path / name for name in (SUMMARY, *summary["files"])]
    if request.out.resolve() in map(Path.resolve, kept):
        raise InputError(f"--out {request.out} is part of the run or of its training data; name a new file")
    if (suffix := request.out.suffix.lower()) in (*PARQUET, *WORKBOOKS, *UNREAD, ".gz", ".tsv"):
        raise InputError(f"predictions are written as CSV, so --out cannot end in {suffix}; use .csv")


class Flags(NamedTuple):
    answers_all: bool  # a row that the agent lacks is one whose values are all missing
    redacts: bool  # it may quote no cell
    guard: bool
    networked: bool  # it needs the study, for the network or for faults
    unseen: bool  # some frames will not reach the fusion rank, so each agent must hand in its totals
    batched: bool  # it needs the study, for the rows that a stream sends together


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
        checksum, flags, rows, source, method = _CONFIGURATION.unpack_from(data := told[1:].tobytes())
        own = request.seals(_METHODS[method])
        if flags != own[0]:
            raise InputError(
                f"{describe(link.rank)} has other flags than the fusion rank; give all one command"
            )
        if rows != own[1]:
            raise InputError(
                f"{request.list_of_rows} is another file at {describe(link.rank)} than at the fusion rank, "
                "so their rows would be mixed up; give every party the same one, or use --ask"
            )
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

    def table(self, by_position: bool) -> Table:
        """Its rows of its file."""
        request, schema = self.request, self.schema
        table = request.table(self.file, self.options, by_position)
        long = schema.get("long") and Long(**schema["long"])
        others = [at for at in range(len(request.sources)) if request.file(at) == self.file][1:]
        if long and (is_long(table.columns, long) or (others and long.agent)):
            return request.files.log(table, long, schema["id"]).table(long.of, self.method == "time")
        table.want([*kinds_in_file(schema), *key_names(schema["id"])])
        return table

    def redacting(self) -> AbstractContextManager[None]:
        return redacting(quotable(self.schema)) if self.flags.redacts else nullcontext()

    def redacted(self, message: str) -> str:
        return redacted(message, quotable(self.schema)) if self.flags.redacts else message

    async def finish(self, notes: list[str]) -> None:
        told = list(map(self.redacted, notes)) if self.request.monitor else None
        await hand_in_totals(self.link, told, self.flags.unseen)


class FusionPredictor:
    """The fusion rank, with its part open and the request checked."""

    def __init__(self, request: Request, link: Link) -> None:
        run, data = request.run, request.run.study.data
        check_ranks(len(run.names), link.parties)
        self.request, self.link, self.sources = request, link, request.assign()
        part = run.part(FUSION)[0]
        self._implied = implied_exchange(part)
        self.part: FusionPart = replace(part, exchange=part.exchange or self._implied)
        method = request.align or (data.align if data.align in ("psi", "order", "time") else None)
        self.method = "known" if request.shared or (request.ids and not method) else method or "ids"
        check_layout(request, self.method == "order")
        if request.shared and not request.streams:  # a stream in Python may yet be given a row for each party
            check_one_table(run, self.sources)
        check_out(request)
        explanation.check(request.wanted, self.part, len(run.names))
        network, kinds = request.network, self.part.exchange.kinds if self.part.exchange else ()
        sideways = is_masked(self.part) or any(kind.route in ("across", "any") for kind in kinds)
        self.flags = Flags(
            answers_all=data.keep == "all",
            redacts=redacts(run.study),
            guard=request.study.run.guard,
            networked=network.timed or bool(network.faults),
            unseen=request.monitor or network.timed or sideways or self.method == "psi",
            batched=request.streams and request.study.run.batch_rows > 1,
        )

    @property
    def skews(self) -> dict[int, float]:
        """By rank, where rows are matched by time."""
        agents = self.request.run.summary["agents"]
        return {rank: agents[rank - 1]["window"]["skew"] for rank in self.sources}

    @property
    def members(self) -> list[int]:
        """The ranks that have a source, and that the model ever asks."""
        return [rank for rank in asked_ranks(self.part, self.link.parties - 1) if rank in self.sources]

    def configure_agents(self) -> None:
        """Those that have no source are told to stay away."""
        implied = registry.name_of(self._implied).encode() if self._implied else b""
        flags = sum(flag << place for place, flag in enumerate(self.flags))
        seals = self.request.seals(self.method)
        for rank in range(1, self.link.parties):
            checksum = bytes.fromhex(self.request.run.summary["files"].get(part_name(rank), ""))
            told = (
                _CONFIGURATION.pack(checksum, *seals, self.sources.get(rank, 0), _METHODS.index(self.method))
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
        if self.flags.answers_all:
            return [f"no agent has a record of {rows:,} row(s), so their answers rest on nothing"] * (
                rows > 0
            )
        few = f"fewer than {LEAST_AGENTS} agents, which a masked sum needs" if is_masked(self.part) else ""
        note = (
            f"{rows:,} row(s) had {few or 'no agent to answer'}, and got the training mean or commonest class"
        )
        return [note] if rows else []

    def drifted(self, explainer: explanation.Explainer) -> dict[str, int]:
        """The agents that have, by name, each with the answered row from which."""
        ranks, names = self.part.members or range(1, self.link.parties), self.request.run.names
        return {names[ranks[agent] - 1]: row for agent, row in explainer.drift.found.items()}

    async def finish(
        self, rows: int, usage: Usage | None, notes: list[str], drifted: dict[str, int]
    ) -> dict[str, Any]:
        """What `--json` prints."""
        totals = await collect_totals(self.link, self.request.monitor, self.flags.unseen)
        facts = {"rows": rows, **totals, "predict_bits": 8 * totals["bytes"]["predict"] / max(rows, 1)}
        facts["notes"] = list(dict.fromkeys([*totals["notes"], *notes, *drift_notes(drifted)]))
        facts["drift"] = [{"name": name, "from_row": row} for name, row in drifted.items()]
        return facts | ({"network": usage.summary(self.request.run.names)} if usage else {})


def drift_notes(drifted: Mapping[str, int]) -> list[str]:
    return [
        f"drift: from row {row:,}, what {name} sends is unlike what it sent in training, so the answers "
        "may be worse; check its data, or train again"
        for name, row in drifted.items()
    ]
