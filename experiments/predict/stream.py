"""A stream from a run folder: one handshake, and then each answer as soon as its row has come.

The answers go to a CSV file as they come, or into memory to be scored.
"""

import csv
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO, cast

import numpy as np
import pandas as pd

from colonnade.agents.one_row import join_fits
from colonnade.errors import InputError
from colonnade.experiments.data.new_rows import OwnRows
from colonnade.experiments.predict.batch import Answers
from colonnade.experiments.predict.feeds import AgentFeed, Feed, FusionFeed, Given, Turn
from colonnade.experiments.predict.lookup import Lookup
from colonnade.experiments.predict.request import (
    STANDARD,
    AgentPredictor,
    FusionPredictor,
    Request,
    drift_notes,
    run_parties,
)
from colonnade.experiments.run.summary import reason_names
from colonnade.experiments.store.disk import inert, writing
from colonnade.experiments.tables import JOINT, STANDARD_INPUT, Row, Table, key_columns, spoken
from colonnade.protocol.network.clock import clocked
from colonnade.protocol.predict.exchange import ready
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.parts import chair_rank, takes_part
from colonnade.protocol.predict.silence import KINDS, Silence
from colonnade.protocol.predict.stream import (
    DAY,
    END,
    LOOK_AHEAD,
    NO_ROW,
    QUEUE,
    ROW,
    SURVEY,
    AgentStream,
    FusionStream,
    RowAnswer,
    StreamTerms,
    worth_asking,
)
from colonnade.protocol.wire import FUSION, Link, mpi, run_in_process
from colonnade.settings import ReadOptions

_COUNT = re.compile(r"(?<!\S)[\d,]+(?!\S)")
_STALE = (
    "silence kept back much of what the agents had to say, as the rows do not follow one another closely "
    "enough; raise --predict-bits, or leave it out"
)


class StreamOutput:
    """Where a stream's answers and messages go, as they come."""

    wanted: Collection[str] = ()  # further columns that one table must have

    def opened(self, row_bits: int, besides: str = "") -> None:
        """Every party has opened its part. A row that all of them have takes about so many bits, at most."""
        self.note(f"a row costs about {row_bits:,} bits{besides}")

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        """`answer` has the columns of a batch's. A bad row's are None, but for its ID."""

    def ended(self, columns: list[str]) -> None:
        """There are no more rows. `columns` are those of an answer, for a stream that had none."""

    def note(self, message: str) -> None:
        pass


def stream(
    request: Request,
    world: mpi.World | None,
    deadline: float,
    output: StreamOutput,
    rows: Iterable[Given] | None = None,
) -> dict[str, Any] | None:
    """Answer the request's files, or else these `rows`. The fusion rank gets the facts at the end."""
    request = replace(request, streams=True)
    feed = Feed(request, bool(world), rows)

    async def party(link: Link) -> Any:
        return await (_agent if link.rank else _fusion)(feed, Silence(link), output)

    if rows is not None:  # the caller's own work goes on meanwhile, so its threads must not be limited
        parties = len(request.run.names) + 1
        return run_in_process(parties, lambda rank, post: party(Link(rank, parties, post, KINDS)))[FUSION]
    # An agent waits for as long as the next row takes to come.
    return run_parties(request, party, world, math.inf if world and world.rank else deadline)


async def _agent(feed: Feed, silence: Silence, output: StreamOutput) -> None:
    link, agent = silence.link, None
    me = await AgentPredictor.configured(feed.request, link)
    if me.takes_part and takes_part(link.rank, me.part):
        join_fits(me.part)
        ready(link, me.schema["classes"], me.part.exchange, me.network)
        batch_rows = feed.request.study.run.batch_rows if me.flags.batched else 1
        explainer = await Explainer.at_agent(link, me.part, feed.request.wanted)
        agent = AgentStream(silence, me.part, me.flags.guard, me.network, batch_rows, explainer)
        await agent.rehearse()

    async def stretch() -> list[str]:
        if not agent:
            return []
        with me.redacting():
            told = output if feed.request.monitor else StreamOutput()
            if feed.request.ask:
                return await _look_up(me, agent, silence, told)
            return await _serve(me, agent, AgentFeed(feed, me, silence), silence, told)

    notes, _ = await clocked(link, me.network, stretch())
    await me.finish(notes)


async def _serve(
    predictor: AgentPredictor, agent: AgentStream, feed: AgentFeed, silence: Silence, output: StreamOutput
) -> list[str]:
    """Returns the agent's notes, with their final counts."""
    own, news = OwnRows(predictor.schema, predictor.part.encoder, predictor.options, feed.name), _News()
    lacking = agent.blank if predictor.flags.answers_all else None
    silence.mark(FUSION)
    while (word := await agent.next_word()) != END:
        if word in (LOOK_AHEAD, SURVEY):
            feed.look_ahead() if word == LOOK_AHEAD else feed.survey()
            continue
        row, problem = feed.row(cast(bytes, word)), None
        if predictor.flags.answers_all:
            silence.mark(FUSION, ROW if row else NO_ROW)
        if isinstance(row, bytes):
            await agent.relay(row)
            continue
        try:
            rows = own.read(row) if row else lacking
        except InputError as error:
            rows, problem = None, predictor.redacted(str(error))
        for message in news([*feed.notes(ended=False), *own.notes(ended=False)]):
            output.note(predictor.redacted(message))
        await agent.take(rows and predictor.with_faults(rows), problem)
    await agent.flush()
    return [*feed.notes(), *own.notes()]


async def _look_up(
    predictor: AgentPredictor, agent: AgentStream, silence: Silence, output: StreamOutput
) -> list[str]:
    """Likewise, for IDs that are asked for."""
    table, news = Lookup(predictor), _News()
    lacking = agent.blank if predictor.flags.answers_all else None
    silence.mark(FUSION)
    while True:
        for message in news(list(table.notes)):
            output.note(predictor.redacted(message))
        if not isinstance(id := await agent.next_word(), str):
            break
        row = table.row(id)
        silence.mark(FUSION, ROW if row else NO_ROW)
        await agent.take((rows := row or lacking) and predictor.with_faults(rows))
    await agent.flush()
    return table.notes


async def _fusion(feed: Feed, silence: Silence, output: StreamOutput) -> dict[str, Any]:
    request, link = feed.request, silence.link
    predictor = FusionPredictor(request, link)
    join_fits(predictor.part)
    terms = _terms(predictor, output)
    rows = FusionFeed(feed, predictor, silence, output.wanted)
    predictor.configure_agents()
    ready(link, predictor.part.scale.classes, predictor.part.exchange, request.network)
    explainer = Explainer.at_fusion(link, predictor.part, request.wanted, predictor.members)
    fusion = FusionStream(silence, predictor.part, predictor.members, terms, explainer)
    await fusion.rehearse()
    record = _Record(predictor, fusion, explainer, rows, output)

    async def stretch() -> None:
        for rank in predictor.members:
            await silence.marker_or(rank)
        if request.ask:
            output.opened(fusion.row_bits, ", and its ID")
        elif terms.batch_rows == 1:  # the rehearsal shows nothing of a batch's cost
            _tell_cost(output, fusion.row_bits, terms.bits, request.run.study.run.predict_bits)
        waiting = []
        async for turn in rows.turns():
            if not turn.problem:
                await fusion.begin_row()
                fusion.ask_about(str(turn.id)) if request.ask else rows.announce(turn)
                turn = await rows.with_lacking(turn)
            waiting.append(turn)
            if fusion.is_full or waiting[0].problem:
                record.add_all(waiting, await fusion.answer())
                waiting.clear()
        for rank in predictor.members:
            silence.mark(rank, END)
        record.add_all(waiting, await fusion.answer())
        output.ended(list(record.empty))

    _, usage = await clocked(link, request.network, stretch())
    facts = await predictor.finish(record.rows, usage, [*rows.notes, *record.notes()], record.drifted)
    if usage:
        facts["network"]["latency"] = {
            "mean": record.waited / max(record.rows - record.bad, 1),
            "most": record.longest,
        }
    if terms.bits and facts["predict_bits"] > terms.bits:
        raise InputError(
            f"the protocol's exchange changes from row to row, and took {facts['predict_bits']:.4g} bits for "
            f"each, past --predict-bits {terms.bits:g}; allow that many"
        )
    return facts | {"bad_rows": record.bad, "silent_rows": fusion.silent_rows, "row_bits": fusion.row_bits}


def _tell_cost(output: StreamOutput, row_bits: int, limit: float | None, planned: float | None) -> None:
    output.opened(math.ceil(min(row_bits, limit or math.inf)))
    if not limit and planned and row_bits > planned:
        output.note(
            f"the run's --predict-bits {planned:g} is for batches, and a row of this stream costs about "
            f"{row_bits:,} bits; to limit it, give the stream a --predict-bits of its own"
        )


def _terms(predictor: FusionPredictor, output: StreamOutput) -> StreamTerms:
    request, members = predictor.request, predictor.members
    run, silence = request.study.run, request.silence
    bits = run.predict_bits if "predict_bits" in request.conditions else None
    if bits and run.batch_rows > 1:
        raise InputError(
            "a stream meets its own --predict-bits by silence, row by row; add --batch-rows 1, or train with "
            "the limit, whose codes then serve its batches"
        )
    if bits and request.ask:
        raise InputError("--ask has no silence to meet --predict-bits by; train with the limit instead")
    if bits and silence and (request.interval or (request.reasons and chair_rank(predictor.part))):
        flag = "--interval" if request.interval else "--reasons from a chair"
        raise InputError(f"{flag} needs each row's own outputs, which silence keeps back; add --no-silence")
    asked = (
        worth_asking(predictor.part, members, len(request.run.names), bits) if bits and silence else members
    )
    if len(asked) < len(members):
        for rank in set(members) - set(asked):
            del predictor.sources[rank]
        output.note(
            f"to meet --predict-bits, only {len(predictor.members):,} of the {len(members):,} agents are "
            "asked"
        )
    if not predictor.members:
        raise InputError("none of the agents that the model asks is left, so every answer would be the same")
    return StreamTerms(bits, silence, run.guard, DAY / run.rows_per_day, request.network.loss, run.batch_rows)


class _News:
    """Picks the notes that have not been given yet, whatever their counts have since become."""

    def __init__(self) -> None:
        self._last, self._given = list[str](), set[str]()

    def __call__(self, notes: list[str]) -> list[str]:
        if notes == self._last:
            return []
        fresh = {key: note for note in notes if (key := _COUNT.sub("", note)) not in self._given}
        self._last, self._given = notes, self._given | set(fresh)
        return list(fresh.values())


class _Record:
    """Passes each answer on, says at once what is amiss, and keeps counts for the end."""

    def __init__(
        self,
        predictor: FusionPredictor,
        fusion: FusionStream,
        explainer: Explainer,
        feed: FusionFeed,
        output: StreamOutput,
    ) -> None:
        self._explainer, request = explainer, predictor.request
        self._predictor, self._fusion, self._feed, self._output = predictor, fusion, feed, output
        self._news = _News()
        self._names, self._classes = predictor.request.run.names, predictor.request.run.summary["classes"]
        self._timed, self._key = predictor.request.network.timed, predictor.request.run.study.data.id
        columns = ["prediction", *(f"probability_{name}" for name in self._classes)]
        columns += (["plausible"] if self._classes else ["lower", "upper"]) if request.interval else []
        columns += [
            *(reason_names(self._names) if request.reasons else ()),
            *getattr(predictor.part.combiner, "details", ()),
            "contributors",
            *["latency"] * self._timed,
        ]
        self.empty = dict.fromkeys(columns)
        self.rows = self.bad = self._nobody = 0
        self.waited = self.longest = 0.0
        self.drifted: dict[str, int] = {}
        self._skipped: list[int] = []  # the rows that no agent was told of
        self._lacking, self._aside, self._unheard = Counter[int](), set[int](), set[int]()

    def add_all(self, turns: list[Turn], answers: list[RowAnswer]) -> None:
        """A turn that had a problem has no answer."""
        said = iter(answers)
        for turn in turns:
            self._add(turn, None if turn.problem else next(said))

    def _add(self, turn: Turn, said: RowAnswer | None) -> None:
        self.rows += 1
        self._lacking.update(turn.lacking)
        if said is None:
            self._skipped.append(self.rows)
        elif turn.lacking:  # under `keep = "all"`, they answered without a record
            said.prediction.contributed[0, np.array(list(turn.lacking)) - 1] = False
        if problems := [turn.problem] if said is None else said.problems:
            self.bad += 1
            for problem in dict.fromkeys(problems):
                self._output.note(f"{problem}".removesuffix(".") + "; its answer is left empty")
        answer = self._columns(said) if said and not problems else self.empty
        self._watch(turn)
        self._output.answered(self._ids(turn.id, answer) | answer if self._feed.keyed else dict(answer), turn)

    def _ids(self, id: str | None, answer: dict[str, Any]) -> dict[str, Any]:
        names = key_columns(self._key)
        cells = id.split(JOINT) if id else []
        return {
            f"{name}_" if name in answer else name: cell
            for name, cell in zip_longest(names, cells[: len(names)])
        }

    def _columns(self, said: RowAnswer) -> dict[str, Any]:
        columns = self._predictor.columns(said.prediction)
        answer = {name: column.tolist()[0] for name, column in columns.items()}
        self._nobody += not answer["contributors"]
        self.waited, self.longest = self.waited + said.latency, max(self.longest, said.latency)
        # The header is written first, so a plug-in's details count from the first row or not at all.
        self.empty = dict.fromkeys([*answer, *["latency"] * self._timed]) if self.rows == 1 else self.empty
        answer["latency"] = round(said.latency, 6)
        return {name: answer.get(name, 0) for name in self.empty}

    def _watch(self, turn: Turn) -> None:
        guard, unheard = self._fusion.guard, self._fusion.unheard
        aside = set(guard.aside if guard else ())
        changes = (
            (aside - self._aside, "the guard has set {} aside, as the other agents keep contradicting it"),
            (self._aside - aside, "the guard no longer sets {} aside"),
            (unheard - self._unheard, f"{{}} has not been heard for {self._fusion.silent_rows} rows"),
            (self._unheard - unheard, "{} is heard again"),
        )
        self._aside, self._unheard = aside, unheard
        notes = [note.format(self._names[agent]) for agents, note in changes for agent in sorted(agents)]
        lasting = [
            *self._feed.notes,
            *self._predictor.nobody_notes(0 if self._predictor.request.ask else self._nobody),
            *[_STALE] * self._fusion.is_stale,
            *[QUEUE] * self._fusion.queues,
        ]
        lasting += (
            [guard.doubt(agent, self._names[agent]) for agent in sorted(guard.doubted)] if guard else []
        )
        if len(self._explainer.drift.found) > len(self.drifted):
            drifted = self._predictor.drifted(self._explainer).items()
            fresh = {name: self._among_all(row) for name, row in drifted if name not in self.drifted}
            self.drifted |= fresh
            notes += drift_notes(fresh)
        if self._predictor.request.ask and len(turn.lacking) == len(self._predictor.members):
            notes.append(f"no agent has the ID {spoken(str(turn.id))!r}")
        elif (
            turn.lead is None or self._predictor.request.ask
        ):  # in Python, the caller knows whom it has left out
            lasting += [
                f"{self._names[rank - 1]} lacks a row, and the others answer" for rank in turn.lacking
            ]
        for note in notes + self._news(lasting):
            self._output.note(f"row {self.rows:,}: {note}")

    def _among_all(self, answered: int) -> int:
        for row in self._skipped:
            answered += row <= answered
        return answered

    def notes(self) -> list[str]:
        notes = self._fusion.guard.notes(self._names) if self._fusion.guard else []
        notes += [_STALE] * self._fusion.is_stale + [QUEUE] * self._fusion.queues
        notes += [
            f"{self._names[rank - 1]} lacks {count:,} of the {self.rows:,} rows"
            for rank, count in sorted(self._lacking.items())
        ]
        notes += [f"{self.bad:,} bad row(s) got an empty answer"] * (self.bad > 0)
        return notes + self._predictor.nobody_notes(self._nobody)


class CsvOutput(StreamOutput):
    """Each answer is flushed. A file is opened for the first, so a refusal leaves an old one as it was."""

    def __init__(self, out: Path | TextIO, files: ExitStack, note: Callable[[str], None]) -> None:
        self._out, self._files, self._note = out, files, note
        self._file: TextIO | None = None

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self._write(answer, answer.values())

    def ended(self, columns: list[str]) -> None:
        self._write(columns)

    def _write(self, header: Iterable[str], *rows: Iterable[Any]) -> None:
        with writing(self._out if isinstance(self._out, Path) else Path("standard output")):
            if self._file is None:
                self._file, rows = self._open(), (header, *rows)
                self._csv = csv.writer(self._file, lineterminator="\n")
            self._csv.writerows(map(inert, row) for row in rows)
            self._file.flush()

    def note(self, message: str) -> None:
        self._note(message)

    def _open(self) -> TextIO:
        if not isinstance(self._out, Path):
            return self._out
        self._out.parent.mkdir(parents=True, exist_ok=True)
        return self._files.enter_context(open(self._out, "w", encoding="utf-8", newline=""))


class KeptOutput(StreamOutput):
    """Keeps the answers, and the labels that came with the rows, since a pipe cannot be read again."""

    def __init__(self, labels: Collection[str], note: Callable[[str], None]) -> None:
        self.wanted, self._note = labels, note
        self._columns, self._labels = defaultdict[str, list[Any]](list), defaultdict[str, list[Any]](list)
        self._ids: list[str | None] = []

    def answered(self, answer: dict[str, Any], turn: Turn) -> None:
        self._ids.append(turn.id)
        for name, value in answer.items():
            self._columns[name].append(value)
        for name in self.wanted:
            self._labels[name].append(turn.lead.get(name) if isinstance(turn.lead, Row) else None)

    def note(self, message: str) -> None:
        self._note(message)

    def answers(self, facts: dict[str, Any]) -> Answers:
        columns = {name: np.array(values, object) for name, values in self._columns.items()}
        ids = np.array([id or "" for id in self._ids], object) if any(self._ids) else None
        return Answers(columns, ids, facts)

    def labels(self, file: Path, options: ReadOptions) -> Table | None:
        """Those that came with the rows of this file."""
        name = STANDARD_INPUT if str(file) == STANDARD else str(file)
        return Table.from_frame(pd.DataFrame(self._labels), name, options) if self.wanted else None
