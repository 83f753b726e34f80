"""What every command's display is made of: a progress bar, aligned columns, and harmless text."""

import os
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Self

from colonnade.experiments.launchers import TERMINAL

if TYPE_CHECKING:
    from rich.progress import Progress


def progress_bar() -> "Progress | None":
    """A bar on standard error if that ends at a terminal. Its tasks have a `description` and a `note`."""
    if not (sys.stderr.isatty() or TERMINAL in os.environ):
        return None
    from rich import progress
    from rich.console import Console

    width = int(os.environ[TERMINAL]) if TERMINAL in os.environ else None
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True, force_terminal=True, width=width),
        transient=True,
        redirect_stdout=False,
    )


class Barred:
    """Takes its bar, if it started one, off the screen as its `with` block ends."""

    _bar: "Progress | None" = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()


def aligned(rows: list[Any], sides: str) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "   ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def printable(text: str) -> str:
    """Users' names cannot steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(
            printable(f"note: {note}") + "\n", end="", file=sys.stderr, flush=True
        )  # in one piece, under MPI


def number(value: float | None, sign: str = "") -> str:
    return "-" if value is None else f"{value:{sign}.4g}"


def span(interval: list[float] | None) -> str:
    return "-" if interval is None else " to ".join(map(number, interval))
