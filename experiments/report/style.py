"""What all figures share: their look, grids of panels, scales, legends, and labels of points.

    with look():
        figure = new_figure()
        figure.subplots().plot(x, y, **series(0))

No series is told apart by colour alone: each has its own marker and dashes too, for print and for
colour-blind readers. Figures never pass through pyplot, so they need no display and leave no state.
"""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from colonnade.experiments.report import naming

WIDTH = 6.5  # inches: the text width of a one-column paper, so that type prints at its stated size
HEIGHT = 3.6  # of a lone panel
USUAL = WIDTH, HEIGHT
FAR_APART = 6  # the ratio of errors from which their axis is logarithmic
LEGEND_ROOM = 150  # characters that an entry surely holds
INK, GREY, FAINT = "#1a1a1a", "#666666", "#dddddd"
# Okabe and Ito's colours without their yellow, which vanishes on white, and with two of Paul Tol's.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#332288", "#E69F00", "#56B4E9", "#882255")
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (8, 2)))
FILLS = ("full", "left", "bottom", "right")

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
Size = tuple[float, float]  # width and height, in inches
Note = tuple[Axes, float, float, str, str]  # for the point at x, y: a label and its colour


@contextmanager
def look(size: Size | None = None) -> Iterator[None]:
    """Draw and save inside this. The user's own matplotlibrc has no say.

    `size` is that of a figure of one panel, legend and all. The others are in proportion.
    """
    settings = _SETTINGS | {"font.family": _families(), "figure.figsize": size or USUAL}
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # see `undrawable`
        yield


def new_figure(height: float = HEIGHT, width: float = WIDTH) -> Figure:
    across, up = matplotlib.rcParams["figure.figsize"]
    return Figure(figsize=(width * across / WIDTH, height * up / HEIGHT), layout="constrained")


def series(number: int, variant: int = 0) -> dict[str, Any]:
    """Arguments of `plot` for the nth method or series. The three cycles are coprime, so 360 differ.

    A method's variants keep its colour and marker, and differ in their dashes and in how that is filled.
    """
    return {
        "color": COLOURS[number % len(COLOURS)],
        "marker": MARKERS[number % len(MARKERS)],
        "linestyle": DASHES[(number + variant) % len(DASHES)],
        "fillstyle": FILLS[variant % len(FILLS)],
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


def undrawable(names: str) -> str:
    """The characters that none of the figures' fonts has, and that come out as boxes."""
    fonts = [font_manager.get_font(font_manager.findfont(family)) for family in _families()]
    letters = sorted(letter for letter in set(names) if letter.isprintable())
    return "".join(letter for letter in letters if not any(f.get_char_index(ord(letter)) for f in fonts))


def _families() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [_FONT, *(name for name in _FALLBACKS if name in installed)]


def grid(titles: Sequence[Sequence[str]], row: float, single: float) -> tuple[Figure, list[Axes]]:
    """A panel for each title, two abreast. `row` and `single` are heights: of a row, and of a lone panel.

    The parts of a title are shortened apart, so that a long one cannot crowd out another.
    """
    columns = min(2, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = new_figure(single if columns == 1 else rows * row)
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        parts, width = [part for part in title if part], 64 if columns == 1 else 32
        lines = (name(part, width, 2 // len(parts)) for part in parts)
        axes.set_title("\n".join(lines), fontsize=9 if columns == 1 else 8)
    return figure, panels


def name(label: str, width: int, lines: int) -> str:
    """As `text`, but however much is cut, the mark of shipping attributes stays."""
    mark = naming.marked("", True)
    head, _, values = label.partition("; ")
    if values and len(label) > width and lines > 2:  # the values along a line start a line of their own
        return f"{text(head, width, lines - 1)}\n{name(values, width, 2)}"
    if not label.endswith(mark) or len(label) <= width:
        return text(label, width, lines)
    return f"{text(label.removesuffix(mark), width, lines)}\n{mark.strip()}"


def log_scale(
    axes: Axes,
    which: Literal["x", "y"],
    values: Iterable[float],
    show: Callable[[float], str],
    ticks: int = 7,
) -> None:
    """With at least two decades marked. Zero, which a logarithm lacks, gets a place of its own below them."""
    values = list(values)
    positive = [value for value in values if value > 0] or [1]
    low, high = math.floor(math.log10(min(positive))), math.ceil(math.log10(max(positive)))
    high, zero = max(high, low + 1), len(positive) < len(values) or not any(values)
    stride = math.ceil((high - low + 1) / ticks)
    axis, margin = getattr(axes, f"{which}axis"), 10 ** (0.03 * (high - low))
    if zero:
        getattr(axes, f"set_{which}scale")("symlog", linthresh=10.0**low, linscale=0.8 * stride)
    else:
        getattr(axes, f"set_{which}scale")("log")
    least, most = min(positive) / margin**2, max(positive) * margin**2
    if stride > 1 or math.floor(math.log10(most)) <= math.ceil(math.log10(least)):
        least, most = 10.0**low / margin, 10.0**high * margin
    getattr(axes, f"set_{which}lim")(-0.25 * 10.0**low if zero else least, most)
    axis.set_major_locator(FixedLocator([0] * zero + [10.0**power for power in range(low, high + 1, stride)]))
    axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))
    steps = range(2, 10) if stride == 1 else (1,)
    axis.set_minor_locator(FixedLocator([step * 10.0**power for power in range(low, high) for step in steps]))
    axis.set_minor_formatter(NullFormatter())


def error_scale(axes: Axes, errors: Sequence[float]) -> None:
    """Logarithmic where the errors lie far apart, so that the low ones can be told apart."""
    if errors and 0 < FAR_APART * min(errors) < max(errors):
        axes.set_yscale("log")
        span = max(errors) / min(errors)
        steps = (1, 2, 3, 5, 7) if span < 15 else (1, 2, 5) if span < 200 else (1,)
        axes.yaxis.set_major_locator(LogLocator(subs=steps, numticks=12 if steps[1:] else 6))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: naming.number(value)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif axes.get_ylim()[0] < 0 <= min(errors, default=0):
        axes.set_ylim(bottom=-0.03 * axes.get_ylim()[1])


def score_scale(axes: Axes, scores: Sequence[float], errors: bool) -> None:
    """Limits that hold these scores, whatever else is drawn. Only `errors` may get a logarithm."""
    if not scores:
        return
    low, high = min(scores), max(scores)
    margin = 0.07 * (high - low or abs(high) or 1)
    axes.set_ylim(low - margin, high + margin)
    if errors:
        if 0 < FAR_APART * low < high:
            axes.set_ylim(low / (high / low) ** 0.07, high * (high / low) ** 0.07)
        error_scale(axes, scores)


def edge_note(axes: Axes, words: str, above: bool, make_room: bool) -> None:
    """Names something that lies beyond the top or the bottom."""
    if make_room:
        limit = (axes.transAxes + axes.transData.inverted()).transform((0, 1.1 if above else -0.1))[1]
        axes.set_ylim(*((None, limit) if above else (limit, None)))
    arrow = "↑" if above else "↓"
    inset = 0.01 + 0.07 * sum(note.get_text().startswith(arrow) for note in axes.texts)
    sides: dict = {"ha": "right", "va": "top" if above else "bottom", "transform": axes.transAxes}
    axes.text(0.99, 1 - inset if above else inset, f"{arrow} {words}", fontsize=7, in_layout=False, **sides)


def stairs(
    axes: Axes,
    x: Sequence[float],
    y: Sequence[float],
    intervals: Sequence[float | None],
    look: dict,
    bands: bool,
) -> Line2D:
    """A line that holds each value until the next, and the last until the right edge."""
    x, y, intervals = [*x, max(axes.get_xlim()[1], x[-1])], [*y, y[-1]], [*intervals, intervals[-1]]
    if bands and any(intervals):
        low, high = (
            [at + side * (half or 0) for at, half in zip(y, intervals, strict=True)] for side in (-1, 1)
        )
        axes.fill_between(x, low, high, step="post", color=look["color"], alpha=0.11, linewidth=0, zorder=1.4)
    marked = list(range(0, len(x) - 1, math.ceil(len(x) / 10)))
    return axes.plot(x, y, drawstyle="steps-post", markevery=marked, **look)[0]


def legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Below the panels, where it hides no data. The figure grows to make room, unless it was given a size."""
    width = min(52, int(12 * figure.get_figwidth()))
    handles, labels = [handle for handle, _ in entries], [name(label, width, 4) for _, label in entries]
    for columns in (4, 3, 2, 1):
        made = figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.4)
        box = made.get_window_extent()
        if box.width < figure.bbox.width or columns == 1:
            break
        made.remove()
    tall, height = box.height / figure.dpi, figure.get_figheight()
    given = tuple(matplotlib.rcParams["figure.figsize"]) != USUAL
    figure.set_figheight(max(height, tall + 1.2) if given else height + tall)  # a panel needs about an inch


def annotate(figure: Figure, notes: Sequence[Note], marks: Sequence[tuple[Axes, float, float]]) -> None:
    """Put each note by its point, clear of every line, of other `marks` and of earlier notes. Do this last.

    A note that could be taken for another point's is left out: the tables have what it says.
    """
    if not notes:
        return
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    reach = 5 * figure.dpi / 72
    zones = [(mark, Bbox([mark[0].transData.transform(mark[1:])] * 2).padded(reach)) for mark in marks]
    taken: list[Bbox] = []
    for axes, x, y, label, colour in notes:
        others = [zone for mark, zone in zones if mark != (axes, x, y)]
        # Darkened, since the lighter colours are too faint for small type.
        ink = [0.7 * part for part in to_rgb(colour)]
        note = axes.annotate(label, (x, y), (0, 0), textcoords="offset points", fontsize=7, color=ink)
        lines = [line for line in axes.lines if line.get_linestyle() != "None"]
        paths = [line.get_transform().transform_path(line.get_path()) for line in lines]
        for across, up in ((1, 1), (-1, -1), (-1, 1), (1, -1), (0, 1.6), (0, -1.6)):
            sides = {"ha": {1: "left", -1: "right", 0: "center"}[across], "va": "bottom" if up > 0 else "top"}
            note.set(position=(2.8 * across, 2.8 * up), **sides)
            box = note.get_window_extent()
            inside = all(axes.bbox.contains(*corner) for corner in box.corners())
            crossed = any(path.intersects_bbox(box, filled=False) for path in paths)
            if inside and not crossed and not box.count_overlaps(taken + others):
                taken.append(box.padded(reach / 2))
                break
        else:
            note.remove()
