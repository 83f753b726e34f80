"""A table of a report, as text for the page, as CSV with every digit, and as LaTeX."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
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
    "±": r"$\pm$",
    "×": r"$\times$",
    "−": "$-$",
    "≤": r"$\le$",
    "²": r"$^2$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
    "ο": "o",
    "λ": r"$\lambda$",
    "ς": r"$\varsigma$",
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].lower()}$" for letter in "αβγδεζηθικμνξπρστυφχψω"},
    **{letter: f"$\\{unicodedata.name(letter).split()[-1].title()}$" for letter in "ΓΔΘΞΠΣΦΨΩ"},
}


@dataclass(frozen=True)
class Heading:
    key: str | None  # its name in the CSV file; None keeps it out
    title: str | None  # None keeps it to the CSV file
    show: Callable[[Any], str] | None = None  # for a column of numbers
    group: str = ""  # a title above, which neighbouring columns share


class Bold(str):
    """A cell that is the best of its column."""


@dataclass(frozen=True)
class ResultTable:
    name: str
    caption: str
    columns: Sequence[Heading]
    rows: Sequence[Sequence[Any]]
    notes: Sequence[str] = ()  # set beneath it, so that they go wherever it goes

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

    def groups(self) -> list[tuple[str, int]]:
        """The titles above the shown columns, each with the number that it spans. None without any."""
        titles = [column.group for column in self.shown(0)[0]]
        return [(title, len(list(own))) for title, own in groupby(titles)] if any(titles) else []

    def csv(self) -> str:
        keys = {i: column.key for i, column in enumerate(self.columns) if column.key is not None}
        return csv_text(list(keys.values()), ([row[i] for i in keys] for row in self.rows))

    def latex(self) -> str:
        """For \\input. It needs no package, unless it is too long for a page."""
        columns, rows = self.shown()
        long = len(rows) > _ONE_PAGE
        wrapped = r"p{0.36\linewidth}" if self.notes else "p{13em}"
        widest = _ONE_LINE // 2 if self.notes else _ONE_LINE
        sides = "".join(
            "r" if column.show else "l" if all(len(row[i]) <= widest for row in rows) else wrapped
            for i, column in enumerate(columns)
        )

        def line(cells: Iterable[str]) -> str:
            return " & ".join(cells) + r" \\"

        def cell(column: Heading, text: str) -> str:
            set_out = (_typeset if column.show else escape)(text)
            if self.notes and column is columns[0]:
                return rf"\raggedright\hangindent=1em {set_out}" if sides[0] == "p" else set_out
            return rf"\textbf{{\boldmath {set_out}}}" if isinstance(text, Bold) else set_out

        above = [rf"\multicolumn{{{span}}}{{c}}{{{escape(title)}}}" for title, span in self.groups()]
        body = [
            r"\hline",
            *[line(above)] * bool(above),
            line(escape(column.title or "") for column in columns),
            r"\hline" + r"\endhead" * long,
            *(line(map(cell, columns, row)) for row in rows),
            r"\hline",
        ]
        notes = [rf"\par\smallskip\noindent{{\footnotesize {escape(' '.join(self.notes))}\par}}"]
        if long:
            lines = [r"% Needs \usepackage{longtable}.", rf"\begin{{longtable}}{{{sides}}}", *body]
            lines += [r"\end{longtable}", *notes * bool(self.notes)]
        elif self.notes:
            lines = [
                r"\noindent\begin{minipage}{\linewidth}\footnotesize\setlength{\tabcolsep}{3pt}",
                r"\renewcommand{\arraystretch}{1.15}\vspace*{4pt}",
                rf"\begin{{tabular*}}{{\linewidth}}{{@{{\extracolsep{{\fill}}}}{sides}@{{}}}}",
                *body,
                r"\end{tabular*}",
                *notes,
                r"\end{minipage}",
            ]
        else:
            lines = [rf"\begin{{tabular}}{{{sides}}}", *body, r"\end{tabular}"]
        return "\n".join([f"% {' '.join(self.caption.split())}", *lines]) + "\n"


def escape(text: str) -> str:
    """Text that LaTeX prints as it stands."""
    plain = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", unicodedata.normalize("NFC", text))
    escaped = "".join(_ESCAPES.get(letter, letter) for letter in plain)
    return re.sub(r"([-,])(?=\1)", r"\1{}", escaped).replace(" = ", "~=~")


def _typeset(number: str) -> str:
    if match := re.fullmatch(r"(-?[\d.]+)e([+-]\d+)", number):
        return rf"${match[1]}\times10^{{{int(match[2])}}}$"
    return re.sub("^-", "$-$", escape(number))
