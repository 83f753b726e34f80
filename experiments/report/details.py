"""What is inside one run: its bytes by link and by kind, its weights, and its crowd's cells."""

from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pandas as pd

from colonnade.experiments.report.panels import Panel, Point
from colonnade.experiments.store.disk import inert
from colonnade.experiments.store.folder import RunFolder
from colonnade.protocol.network.channels import Links
from colonnade.protocol.wire import PHASES, Entry

MOST, ENOUGH = 10, 4  # runs that a page shows in detail: a figure of them all must fit on a printed page


class Cell(NamedTuple):
    votes: list[str]
    counts: list[int]  # by class


@dataclass(eq=False)
class Detail:
    panel: str
    label: str
    id: str
    run: RunFolder
    network: Links

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (self.panel, self.label)))

    @property
    def parties(self) -> list[str]:
        return ["fusion", *(agent["name"] for agent in self.run.summary["agents"])]

    @property
    def classes(self) -> list[str]:
        return list(map(str, self.run.summary["classes"]))

    @property
    def weights(self) -> list[float | None] | None:
        """A plug-in may call anything `weights`; these are a number for each agent."""
        found = self.run.summary.get("weights")
        fits = isinstance(found, list) and len(found) == len(self.parties) - 1
        return (
            found if fits and all(isinstance(weight, int | float | None) for weight in found or ()) else None
        )

    @cached_property
    def ledger(self) -> pd.DataFrame:
        return pd.DataFrame(self.run.ledger(), columns=Entry._fields)

    @cached_property
    def links(self) -> pd.DataFrame:
        """Bytes, with a row for each sender and receiver and a column for each phase."""
        sums = self.ledger.groupby(["sender", "receiver", "phase"])["bytes"].sum()
        return sums.unstack(fill_value=0).reindex(columns=PHASES, fill_value=0)

    @cached_property
    def kinds(self) -> pd.DataFrame:
        """A row for each phase and kind, the largest of a phase first."""
        by_kind = self.ledger.groupby(["phase", "kind"], sort=False, as_index=False)
        sums = by_kind[["messages", "values", "bytes"]].sum()
        return sums.iloc[np.lexsort((-sums["bytes"], sums["phase"].map(PHASES.index)))]

    @cached_property
    def cells(self) -> list[Cell]:
        """The fullest first. A graded vote is followed by the probability at which its band starts."""
        names, cells = {inert(name): name for name in self.classes}, []
        header, *rows = self.run.cells() or [[]]
        for row in rows:
            votes, counts, starts = (
                [cell for title, cell in zip(header, row, strict=True) if title.startswith(prefix)]
                for prefix in ("vote_", "count_", "from_")
            )
            bands = [f" (from {float(start):.2g})" for start in starts] or [""] * len(votes)
            votes = [names.get(vote, vote) + band for vote, band in zip(votes, bands, strict=True)]
            cells.append(Cell(votes, [round(float(count)) for count in counts]))
        return sorted(cells, key=lambda cell: -sum(cell.counts))


def choose(panels: list[Panel]) -> list[Detail]:
    """The first sound seed of each series' most accurate setting. Where that is few, of further settings.

    Panels and methods take turns, and series on the front go first, so that a cut at `MOST` spares them.
    """
    queues = [_candidates(panel) for panel in panels]
    turns = [found for turn in zip_longest(*queues) for found in turn if found]
    firsts = sum(place == 0 for place, _ in turns)
    turns.sort(key=lambda found: found[0])
    chosen = [detail for _, detail in turns[: min(MOST, max(firsts, ENOUGH))]]
    order = [record.id for p in panels for s in p.series for point in s.points for record in point.planned]
    return sorted(chosen, key=lambda detail: order.index(detail.id))


def _candidates(panel: Panel) -> list[tuple[int, Detail]]:
    def merit(point: Point) -> float:
        return point.loss if point.scores else float("inf")

    front, candidates = set(panel.front()), []
    leading = sorted(panel.series, key=lambda series: front.isdisjoint(series.points))
    rivals = {
        series: [other.method for other in leading[:i]].count(series.method)
        for i, series in enumerate(leading)
    }
    for series in sorted(leading, key=rivals.__getitem__):
        settings = series.points[-1:] if series.points[0].step else series.points
        for place, point in enumerate(sorted(settings, key=merit)):
            if record := next((record for record in [*point.runs, *point.planned] if record.folder), None):
                assert record.folder and record.links
                label = series.label if point.step else series.describe(point)
                label = label if record.counts or point.step else f"diverged, {label}"
                candidates.append((place, Detail(panel.title, label, record.id, record.folder, record.links)))
    return candidates
