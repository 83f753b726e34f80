"""The look that all figures share, and how they are saved.

    with look():
        figure = new_figure()
        figure.subplots().plot(x, y, **series(0))
        save(figure, out / "name")

No series is told apart by colour alone: each has its own marker and dashes too, for print and for
colour-blind readers. Figures never pass through pyplot, so they need no display and leave no state.
"""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.figure import Figure

from colonnade.experiments.store.disk import write_file

WIDTH = 6.5  # inches: the text width of a one-column paper, so that type prints at its stated size
LEGEND_ROOM = 150  # characters that an entry surely holds
INK, GREY, FAINT = "#1a1a1a", "#666666", "#dddddd"
# Okabe and Ito's colours without their yellow, which vanishes on white, and with two of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#332288", "#E69F00", "#56B4E9", "#882255")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)))

_FONT = "DejaVu Sans"  # ships with matplotlib, so a figure is the same on every machine
_FALLBACKS = ("Droid Sans Fallback", "WenQuanYi Zen Hei", "Arial Unicode MS")  # for the scripts that it lacks
_SETTINGS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "figure.labelsize": 8.5,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "grid.linewidth": 0.4,
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "hatch.linewidth": 0.5,
    "pdf.fonttype": 42,  # TrueType: publishers refuse matplotlib's default, Type 3
    "savefig.dpi": 300,
}


@contextmanager
def look() -> Iterator[None]:
    """Draw and save inside this. The user's own matplotlibrc has no say."""
    settings = _SETTINGS | {"font.family": _families()}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # see `undrawable`
        yield


def new_figure(height: float = 3.6, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def series(number: int) -> dict[str, Any]:
    """Arguments of `plot` for a figure's nth series. The three cycles are coprime, so 360 series differ."""
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[number % len(DASHES)],
    }


def text(name: object, width: int = 60, lines: int = 1) -> str:
    """A user's name as matplotlib will show it: no mathematics, and at most `lines` lines of `width`.

    A name that is too long loses its middle, since names that are alike tend to differ at an end.
    """
    plain = " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(name)).split())
    room = width * lines
    while True:
        cut = plain if len(plain) <= room else f"{plain[: (room - 1) // 2]}…{plain[-(room // 2) :]}"
        if len(wrapped := textwrap.wrap(cut, width)) <= lines:
            break
        room -= 1
    shown = "\n".join(wrapped).replace("$", r"\$")
    # A legend drops a label that starts with an underscore, so a space of no width goes first.
    return f"\u200b{shown}" if shown.startswith("_") else shown


def render(figure: Figure) -> dict[str, bytes]:
    """The figure as `pdf` and as `png`: the same bytes for the same figure."""
    metadata: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}
    contents = {suffix: io.BytesIO() for suffix in metadata}
    with look():
        for suffix, content in contents.items():
            figure.savefig(content, format=suffix, metadata=metadata[suffix])
            figure.set_layout_engine("none")  # both files get one layout, and it is paid for once
    return {suffix: content.getvalue() for suffix, content in contents.items()}


def save(figure: Figure, stem: Path) -> bytes:
    """Write `stem.pdf` and `stem.png`, and return the PNG."""
    contents = render(figure)
    for suffix, content in contents.items():
        write_file(stem.with_name(f"{stem.name}.{suffix}"), content)
    return contents["png"]


def undrawable(names: str) -> str:
    """The characters that none of the figures' fonts has, and that come out as boxes."""
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in _families()]
    letters = sorted(letter for letter in set(names) if letter.isprintable())
    return "".join(letter for letter in letters if not any(f.get_char_index(ord(letter)) for f in fonts))


def _families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [_FONT, *(name for name in _FALLBACKS if name in installed)]
