"""What a run shows before its result: the survey of the data, notes and progress."""

import sys
from collections.abc import Sequence
from typing import Any

from colonnade.cli.terminal import Barred, aligned, printable, progress_bar, show_notes
from colonnade.experiments.run.training import Observer
from colonnade.settings import Study


class Watcher(Barred, Observer):
    told: Sequence[str] = ()  # the notes that it has shown

    def begun(self, survey: dict[str, Any]) -> None:
        self.told = list(survey["notes"])
        print(printable("\n".join(_opening(survey))), file=sys.stderr, flush=True)
        self._bar = progress_bar()
        if self._bar:
            self._task = self._bar.add_task(f"{survey['protocol']} rounds", total=None, note="")
            self._bar.start()

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        note = "" if error is None else f"training error {error:.4g}"
        if self._bar:
            self._bar.update(self._task, completed=round, total=rounds, note=note)
        else:
            line = f"round {round}{f' of {rounds}' if rounds else ''}{note and ': '}{note}"
            print(line, file=sys.stderr, flush=True)


def show_survey(survey: dict[str, Any]) -> None:
    lines, labelled = _opening(survey), survey["rows"]["labelled"]
    for agent in survey["agents"]:
        rows = agent["rows"]
        lines += [
            f"\n{agent['name']}: {rows['file']:,} rows; overlap {rows['labelled']:,} of the {labelled:,} "
            f"labelled; {rows['used']:,} used",
            *aligned(
                [("  column", "type", "missing")]
                + [
                    (f"  {name}", kind, f"{agent['missing'][name]:,}")
                    for name, kind in agent["columns"].items()
                ],
                "<<>",
            ),
        ]
    print(printable("\n".join([*lines, "\nThe data is ready to train on."])))


def note_ignored_sweep(study: Study) -> None:
    if study.sweep:
        show_notes(["the study's [sweep] is ignored; `colonnade sweep` runs it"])


def _opening(survey: dict[str, Any]) -> list[str]:
    rows = survey["rows"]
    return [
        f"Task: {survey['task']} of {survey['target']!r} ({survey['reason']})",
        f"Rows: {rows['train']:,} to train, {rows['test']:,} to test; {len(survey['agents'])} agent(s)",
        *(f"note: {note}" for note in survey["notes"]),
    ]
