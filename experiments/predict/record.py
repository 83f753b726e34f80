"""The fusion rank's record of a stream: each answer as it is written, and the notes as they arise."""

import re
from collections import Counter
from itertools import zip_longest
from typing import Any

import numpy as np

from colonnade.experiments.predict.feeds import FusionFeed, Turn
from colonnade.experiments.predict.outputs import StreamOutput
from colonnade.experiments.predict.request import (
    FusionPredictor,
    drift_notes,
)
from colonnade.experiments.run.summary import reason_names
from colonnade.experiments.tables import JOINT, key_columns, spoken
from colonnade.protocol.predict.explanation import Explainer
from colonnade.protocol.predict.stream import (
    QUEUE,
    FusionStream,
    RowAnswer,
)

_COUNT = re.compile(r"(?<!\S)[\d,]+(?!\S)")
_STALE = (
    "silence kept back much of what the agents had to say, as the rows do not follow one another closely "
    "enough; raise --predict-bits, or leave it out"
)


class News:
    """Picks the notes that have not been given yet, whatever their counts have since become."""

    def __init__(self) -> None:
        self._last, self._given = list[str](), set[str]()

    def __call__(self, notes: list[str]) -> list[str]:
        if notes == self._last:
            return []
        fresh = {key: note for note in notes if (key := _COUNT.sub("", note)) not in self._given}
        self._last, self._given = notes, self._given | set(fresh)
        return list(fresh.values())


class Record:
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
        self._news = News()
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
