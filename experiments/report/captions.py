"""The sentences that a figure or a table needs in order to stand alone, and how much one can hold."""

import math
from collections.abc import Sequence
from typing import TypeVar

from colonnade.experiments.report.panels import Panel, Point

T = TypeVar("T")


def subject(panels: Sequence[Panel]) -> str:
    titles = {"Error" if panel.measure.is_error else panel.measure.title for panel in panels}
    if len(titles) == 1:
        return titles.pop().removesuffix(" (%)")
    words = " and ".join(dict.fromkeys(panel.measure.word for panel in panels))
    return words[0].upper() + words[1:]


def means(points: Sequence[Point], spread: str | None) -> str:
    """`spread` is what shows the intervals, if anything does."""
    seeds = max((len(point.runs) for point in points), default=0)
    if seeds < 2:
        return "One seed, so no intervals."
    if spread == "±":
        return f"Means over {seeds} seeds, ± the 95% interval."
    return f"Means over {seeds} seeds" + (f"; {spread} are 95% intervals." if spread else ".")


def shared(panels: Sequence[Panel]) -> list[str]:
    """The settings that no legend has, since all of a panel's runs share them."""
    where: dict[str, list[str]] = {}
    for panel in panels:
        where.setdefault(panel.shared, []).append(panel.name)
    if len(where) == 1:
        return [f"All runs: {text}." for text in where if text]
    return [f"{' and '.join(dict.fromkeys(names))}: {text}." for text, names in where.items() if text]


def series(panels: Sequence[Panel], labels: Sequence[str] | None = None) -> list[str]:
    """Every setting in full, for a figure whose legend has no room for them."""
    texts = {s.legend: None for p in panels for s in p.series if labels is None or s.legend in labels}
    return ["Settings: " + ". ".join(texts) + "."] if texts else []


def pages(items: list[T], most: int) -> list[list[T]]:
    """As few pages as hold the items, evenly filled."""
    size = math.ceil(len(items) / math.ceil(len(items) / most)) if items else 1
    return [items[start : start + size] for start in range(0, len(items), size)]
