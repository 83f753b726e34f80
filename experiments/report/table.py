"""A table of a report, as text for the page, as CSV with every digit, and as LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from colonnade.experiments.store.disk import csv_text

_ONE_PAGE = 40  # rows
_ONE_LINE = 45  # characters; a column with longer text wraps
_ESCAPES = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # at the start of a row, these would be arguments of \\
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    "µ": r"$\mu$",
    "ο": "o",
    "λ": r"$\lambda$",
    "ς": r"$\varsigma$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
}


@dataclass(frozen=True)
class Heading:
    key: str  # its name in the CSV file
    title: str | None  # None keeps it to the CSV file
    show: Callable[[Any], str] | None = None  # for a column of numbers


@dataclass(frozen=True)
class ResultTable:
    name: str
    caption: str
    columns: Sequence[Heading]
    rows: Sequence[Sequence[Any]]

    def shown(self, most: int | None = None) -> tuple[list[Heading], list[list[str]]]:
        """What a reader sees. A column with nothing in it is dropped, but the CSV file keeps its shape."""
        kept = [
            i
            for i, column in enumerate(self.columns)
            if column.title is not None and any(row[i] not in (None, "") for row in self.rows)
        ]
        cells = [
            ["–" if row[i] is None else (self.columns[i].show or str)(row[i]) for i in kept]
            for row in self.rows[:most]
        ]
        return [self.columns[i] for i in kept], cells

    def csv(self) -> str:
        return csv_text([column.key for column in self.columns], self.rows)

    def latex(self) -> str:
        """For \\input. It needs no package, unless it is too long for a page."""
        columns, rows = self.shown()
        long = len(rows) > _ONE_PAGE
        environment = "longtable" if long else "tabular"

        sides = "".join(
            "r" if column.show else "l" if all(len(row[i]) <= _ONE_LINE for row in rows) else r"p{13em}"
            for i, column in enumerate(columns)
        )

        def line(cells: Iterable[str]) -> str:
            return " & ".join(cells) + r" \\"

        lines = [
            f"% {' '.join(self.caption.split())}",
            *[r"% Needs \usepackage{longtable}."] * long,
            rf"\begin{{{environment}}}{{{sides}}}",
            r"\hline",
            line(escape(column.title or "") for column in columns),
            r"\hline" + r"\endhead" * long,
            *(
                line(
                    (_typeset if column.show else escape)(cell)
                    for column, cell in zip(columns, row, strict=True)
                )
                for row in rows
            ),
            r"\hline",
            rf"\end{{{environment}}}",
        ]
        return "\n".join(lines) + "\n"


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    plain = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", unicodedata.normalize("NFC", text))
    return re.sub(r"([-,])(?=\1)", r"\1{}", "".join(_ESCAPES.get(letter, letter) for letter in plain))


def _typeset(number: str) -> str:
    if match := re.fullmatch(r"(-?[\d.]+)e([+-]\d+)", number):
        return rf"${match[1]}\times10^{{{int(match[2])}}}$"
    return re.sub("^-", "$-$", escape(number))
