"""What `predict` is asked to do, and the checks that it makes sense for the run."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data.tables.column import fold
from colonnade.experiments.data.tables.files import PARQUET, UNREAD, WORKBOOKS
from colonnade.experiments.store.folder import SUMMARY
from colonnade.plugins import suggestion
from colonnade.settings import Study

CONDITIONS = ("predict_bits", "guard", "fault", "graph", "patience", "link", "rows_per_day")  # keys of [run]
STANDARD = "-"  # in place of a file: standard input, or standard output


@dataclass(frozen=True)
class Request:
    run: Path
    sources: list[str]  # one table, or AGENT=FILE for each agent
    out: Path | None = None
    without: Collection[str] = ()
    ids: Path | None = None  # the rows wanted, where each agent has a file
    read: Mapping[str, Any] = field(default_factory=dict)
    trust: Collection[str] = ()
    own_read: Sequence[tuple[str, Mapping[str, Any]]] = ()  # agents, and options for their files alone
    align: str | None = None  # how files are matched; by default as in training
    threshold: float | None = None  # the probability from which the second of two classes is predicted
    monitor: bool = True  # whether the agents' notes on their files are gathered
    conditions: Mapping[str, Any] = field(default_factory=dict)  # those that this call sets anew
    silence: bool = True  # whether a stream meets the budget of bits, or gives a batch's answers
    many: str | None = None  # only to be checked: each agent's part says what it does with repeated IDs

    def assign(self, names: list[str]) -> dict[int, int]:
        """For each agent's rank, which of the sources is its own, in their order. The absent have none."""

        def rank(name: str) -> int:
            if fold(name) not in (folded := list(map(fold, names))):
                raise InputError(
                    f"the run has no agent {name!r}{suggestion(name, names)}; its agents are "
                    f"{', '.join(names)}"
                )
            return folded.index(fold(name)) + 1

        absent, given = (
            set(map(rank, self.without)),
            dict.fromkeys(map(rank, names), 0) if self.shared else {},
        )
        if len(absent) == len(names):
            raise InputError("--without leaves no agent to answer")
        for number, source in enumerate(() if self.shared else self.sources):
            name, _, file = source.partition("=")
            if not file or rank(name) in given:
                raise InputError(f"give one table, or AGENT=FILE once for each agent, not {source!r}")
            given[rank(name)] = number
        for name in names:
            if rank(name) not in {*absent, *given}:
                raise InputError(f"{name} has no file; add {name}=FILE, or --without {name}")
        for name, _ in self.own_read:
            rank(name)  # refuses a misspelt agent, whose options would otherwise go unused
        if self.shared and self.own_read:
            raise InputError("--read goes with AGENT=FILE; for one table use the option's own flag")
        if self.shared and self.ids:
            raise InputError("--ids goes with AGENT=FILE; one table is answered row by row")
        inputs = [*map(self.file, given.values()), *filter(None, [self.ids])]
        out = self.out
        if out and ((out.exists() and not out.is_file()) or out.resolve() in map(Path.resolve, inputs)):
            raise InputError(f"--out {self.out} is a folder, a device or one of the inputs; name a new file")
        return {agent: source for agent, source in given.items() if agent not in absent}

    def file(self, source: int) -> Path:
        return Path(self.sources[0] if self.shared else self.sources[source].partition("=")[2]).expanduser()

    @property
    def reads_standard_input(self) -> bool:
        return STANDARD in (str(self.ids), *(str(self.file(source)) for source in range(len(self.sources))))

    @cached_property
    def shared(self) -> bool:
        return len(self.sources) == 1 and ("=" not in self.sources[0] or Path(self.sources[0]).exists())


def check_layout(request: Request, summary: dict[str, Any], study: Study, by_order: bool) -> None:
    if request.many and not study.data.many:
        raise InputError("--many summarize is settled in training, and this run was trained without it")
    if by_order and request.ids:
        raise InputError("--ids names rows by their IDs, and --align order has none; give one or the other")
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


def check_one_table(summary: dict[str, Any], sources: dict[int, int], study: Study) -> None:
    held = [name for rank in sources for name in set(map(fold, summary["agents"][rank - 1]["columns"]))]
    if study.data.labels and (twice := sorted(name for name in held if held.count(name) > 1)):
        raise InputError(
            f"two agents' files had a column {twice[0]!r}, so one table cannot serve; use AGENT=FILE"
        )


def check_out(request: Request, summary: dict[str, Any], study: Study) -> None:
    if request.out is None:
        return
    trained_on = [study.data.table, study.data.labels, study.data.test]
    trained_on += [file for agent in study.agent for file in (agent.file, agent.test)]
    kept = [Path(name) for name in trained_on if name]
    kept += [request.run / name for name in (SUMMARY, *summary["files"])]
    if request.out.resolve() in map(Path.resolve, kept):
        raise InputError(f"--out {request.out} is part of the run or of its training data; name a new file")
    if (suffix := request.out.suffix.lower()) in (*PARQUET, *WORKBOOKS, *UNREAD, ".gz", ".tsv"):
        raise InputError(f"predictions are written as CSV, so --out cannot end in {suffix}; use .csv")
