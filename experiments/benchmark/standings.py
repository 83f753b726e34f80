"""From errors to the gap closed, and from all of a method's settings to its figure within a budget."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from colonnade.experiments.benchmark.measured import Measurement, Measurements
from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import gap_closed, half_width

PLACES = {"all": "Shared labels", "fusion": "Labels at the fusion rank"}
BUDGETS = (1000, 10_000, 100_000)  # those of the tables
UNLIMITED = math.inf


@dataclass(frozen=True)
class Standing:
    """The gap closed on each seed, in per cent, and the settings that closed it: one for each table."""

    gaps: list[float]
    entries: list[
        Measurement | None
    ]  # None where the method does better to send nothing, or has nothing to send

    @property
    def gap(self) -> float:
        return fmean(self.gaps)

    @property
    def interval(self) -> float | None:
        return half_width(self.gaps)


class Standings:
    def __init__(self, measured: Measurements) -> None:
        self.measured = measured
        self.blocks = [name for name, ends in measured.tables.items() if not ends.natural]
        self.natural = [name for name, ends in measured.tables.items() if ends.natural]
        self._entries: dict[tuple[str, str, str], list[Measurement]] = defaultdict(list)
        for entry in measured.entries:
            self._entries[entry.method, entry.table, entry.labels_at].append(entry)

    def label(self, method: str, mark: str = f", {naming.HINDSIGHT}") -> str:
        entrant = self.measured.methods[method]
        return naming.marked(method + mark * entrant.tuned, entrant.ships_attributes)

    def gaps(self, table: str, errors: Sequence[float]) -> list[float]:
        ends = self.measured.tables[table]
        gap = fmean(ends.alone) - fmean(ends.pooled)
        return [gap_closed(error, pooled, gap) for error, pooled in zip(errors, ends.pooled, strict=True)]

    def settings(self, method: str, table: str, labels_at: str) -> list[Measurement]:
        """Agents that have the labels need not use them, so a run that kept them apart serves there too."""
        own, apart = self._entries[method, table, labels_at], self._entries[method, table, "fusion"]
        return own + apart if labels_at == "all" and (self.measured.methods[method].tuned or not own) else own

    def ran(self, method: str, budget: float, tables: Sequence[str] = (), labels_at: str = "all") -> bool:
        """Whether it was measured with so large a budget, and on any of these tables."""
        somewhere = any(self.settings(method, table, labels_at) for table in tables or self.blocks)
        return somewhere and budget <= (self.measured.methods[method].most or UNLIMITED)

    def on(self, method: str, table: str, labels_at: str, budget: float) -> Standing:
        """A tuned method's best setting that keeps within the budget on every seed, or another's run at it.

        With shared labels a rival may leave all to the best single agent, and so never closes less than
        nothing. Without them that is not free, and a method that cannot run is left with a constant.
        """
        entrant, settings = self.measured.methods[method], self.settings(method, table, labels_at)
        if entrant.tuned:
            within = [entry for entry in settings if max(entry.bytes) <= budget]
        else:
            within = [entry for entry in settings if entry.settings.get("budget", UNLIMITED) == budget]
        options = [Standing(self.gaps(table, entry.errors), [entry]) for entry in within]
        if not options or entrant.tuned or entrant.ships_attributes:
            ends = self.measured.tables[table]
            options.append(
                Standing(self.gaps(table, ends.alone if labels_at == "all" else ends.constant), [None])
            )
        return max(options, key=lambda option: option.gap)

    def mean(self, method: str, labels_at: str, budget: float, tables: Sequence[str] = ()) -> Standing:
        """Over the tables in blocks, unless others are named."""
        each = [self.on(method, table, labels_at, budget) for table in tables or self.blocks]
        by_seed = zip(*(standing.gaps for standing in each), strict=True)
        return Standing(list(map(fmean, by_seed)), [standing.entries[0] for standing in each])

    def error(self, method: str, table: str, labels_at: str, budget: float) -> float:
        (entry,), ends = self.on(method, table, labels_at, budget).entries, self.measured.tables[table]
        return fmean(entry.errors if entry else ends.alone if labels_at == "all" else ends.constant)

    def curve(self, method: str, table: str, labels_at: str) -> list[tuple[float, float]]:
        """The mean bytes and the gap closed of its setting for each budget."""
        budgets = [budget for budget in self.ladder() if self.ran(method, budget, [table])]
        each = [self.on(method, table, labels_at, budget) for budget in budgets]
        return sorted({(fmean(entry.bytes), own.gap) for own in each for entry in own.entries if entry})

    def ladder(self) -> list[float]:
        """The budgets at which the figures compare: those that every untuned method was run at."""
        untuned = [name for name, entrant in self.measured.methods.items() if not entrant.tuned]
        stated = [
            {
                entry.settings.get("budget", UNLIMITED)
                for entry in self.measured.entries
                if entry.method == name
            }
            for name in untuned
        ]
        return sorted({*BUDGETS, UNLIMITED}.union(set.intersection(*stated) if stated else ()))

    def useful(self) -> list[Measurement]:
        """The entries without the tuned settings that a cheaper one of the same method does as well as."""
        kept = []
        for (method, table, _), entries in list(self._entries.items()):
            best = -math.inf
            for entry in sorted(entries, key=lambda entry: (max(entry.bytes), fmean(entry.errors))):
                gap = fmean(self.gaps(table, entry.errors))
                if gap > best or not self.measured.methods[method].tuned:
                    kept.append(entry)
                    best = gap
        return kept


def budget_name(budget: float) -> str:
    return "no budget" if budget == UNLIMITED else naming.size(budget)
