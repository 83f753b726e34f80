"""A page of figures and tables, and the folder that it is written to."""

import base64
import contextlib
import gc
import multiprocessing
import re
import signal
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import resources
from itertools import groupby
from pathlib import Path
from typing import Any, ParamSpec

import jinja2
from matplotlib.figure import Figure

from colonnade.errors import InputError
from colonnade.experiments.report import style
from colonnade.experiments.run import launch
from colonnade.experiments.store.disk import csv_text, write_file, writing
from colonnade.version import __version__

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
PAGE = "report.html"
_WRITTEN = ".written"  # lists a page's files, so that the next replaces those and no others
_OURS = re.compile(rf"{re.escape(PAGE)}|(figures|tables)/[a-z0-9-]+\.(pdf|png|csv|tex)")
_pictures: list["Picture"] = []  # a worker's, which it inherits, since closures cannot be pickled
P = ParamSpec("P")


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
    """A table: as text for the page, as CSV with every digit, and as LaTeX."""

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


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    figure: Callable[[], Figure]  # called only as the page is written, so that all cores can draw
    size: style.Size | None = None

    @property
    def family(self) -> str:
        """Its name, without the number that it has if it goes on from an earlier one."""
        return self.name.rstrip("-0123456789")

    def files(self) -> dict[str, bytes]:
        with style.look(self.size):
            return style.render(self.figure())


@dataclass(eq=False)
class Chapter:
    title: str
    words: list[str] = field(default_factory=list)
    pictures: list[Picture] = field(default_factory=list)
    tables: list[ResultTable] = field(default_factory=list)
    folded: bool = False  # on the page, until the reader opens it

    def draw(
        self, name: str, caption: str, figure: Callable[P, Figure], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        earlier = sum(picture.family == name for picture in self.pictures)
        numbered = name + f"-{earlier + 1}" * bool(earlier)
        self.pictures.append(Picture(numbered, caption, partial(figure, *args, **kwargs)))

    def tabulate(self, *made: ResultTable) -> None:
        self.tables += [table for table in made if table.rows]


@dataclass(frozen=True, eq=False)
class Page:
    kind: str
    name: str
    facts: dict[str, str]
    sections: list[Chapter]
    warnings: list[str] = field(default_factory=list)
    size: style.Size | None = None  # of its figures

    def write(self, out: Path, claimed: bool = False) -> Path:
        """An earlier page's figures go, so that none outlives its numbers. A user's own file is never lost.

        In a folder that is `claimed`, every file is ours.
        """
        files, earlier = self._files(), set[str]()
        with contextlib.suppress(OSError):
            earlier = set(filter(_OURS.fullmatch, (out / _WRITTEN).read_text("utf-8", "replace").split()))
        with writing(out):
            foreign = [name for name in files if name not in earlier and (out / name).exists()]
            if foreign and not claimed:
                raise InputError(f"{out / foreign[-1]} exists and is not from a report; choose another --out")
            write_file(out / _WRITTEN, "\n".join(sorted({*earlier, *files})))
            for name in earlier - set(files):
                (out / name).unlink(missing_ok=True)
        for name, content in files.items():
            # A folder's name need not be valid text.
            write_file(out / name, content.encode(errors="replace") if isinstance(content, str) else content)
        write_file(out / _WRITTEN, "\n".join(sorted(files)))
        return out / PAGE

    def _files(self) -> dict[str, bytes | str]:
        pictures = [
            replace(picture, size=self.size) for section in self.sections for picture in section.pictures
        ]
        files: dict[str, bytes | str] = {}
        for picture, forms in zip(pictures, _rendered(pictures), strict=True):
            files |= {f"figures/{picture.name}.{suffix}": data for suffix, data in forms.items()}
            files[f"figures/{picture.name}.tex"] = f"\\caption{{{escape(picture.caption)}}}\n"
        for table in (table for section in self.sections for table in section.tables):
            files |= {f"tables/{table.name}.csv": table.csv(), f"tables/{table.name}.tex": table.latex()}
        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
        template = environment.from_string((resources.files(__package__) / "page.html").read_text("utf-8"))
        return files | {PAGE: template.render(**vars(self), files=files, version=__version__)}


def claim(folder: Path, command: str) -> None:
    """Mark a new or empty folder as this command's, before the work and not after."""
    with writing(folder):
        for path in (folder.parent, folder):
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file, where a folder is needed; choose another --out")
        if folder.exists() and any(folder.iterdir()) and not (folder / f".{command}").exists():
            raise InputError(f"{folder} holds files that are not from this command; choose another --out")
    write_file(folder / f".{command}", "")


def _rendered(pictures: list[Picture]) -> list[dict[str, bytes]]:
    """On all cores, where processes can be forked: this is most of a page's time."""
    workers = min(launch.cores(), len(pictures))
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        return [picture.files() for picture in pictures]
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _inherit, (pictures,)) as pool:
        return list(pool.map(_render, range(len(pictures))))


def _inherit(pictures: list[Picture]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, and without a traceback
    launch.end_with_parent()
    gc.freeze()  # the collector would copy every inherited page by visiting it
    _pictures[:] = pictures


def _render(place: int) -> dict[str, bytes]:
    return _pictures[place].files()
