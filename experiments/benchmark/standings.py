"""From errors to the gap closed: on one table, and as a mean and a median over a group of them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from colonnade.experiments.benchmark import studies
from colonnade.experiments.benchmark.limits import Limits
from colonnade.experiments.benchmark.measured import Ends, Measurement, Measurements
from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import gap_closed, half_width

ASIDE, DEVELOPMENT, SENSORS = "Set aside", "Development", "Sensors"


def has_gap(ends: Ends) -> bool:
    kept = 1 - studies.least_gap()
    return all(pooled < kept * alone for alone, pooled in zip(ends.alone, ends.pooled, strict=True))


@dataclass(frozen=True)
class Standing:
    """A method on some tables, all on the same splits."""

    gaps: list[list[float]]  # in per cent, by table and then by seed
    cells: list[Measurement | None]  # by table; None where it cannot run, or does better to send nothing

    @property
    def seeds(self) -> int:
        return len(self.gaps[0])

    @property
    def mean(self) -> float:
        return fmean(map(fmean, self.gaps))

    @property
    def median(self) -> float:
        return median(map(fmean, self.gaps))

    @property
    def interval(self) -> float | None:
        return half_width([fmean(own) for own in zip(*self.gaps, strict=True)])

    @property
    def ran(self) -> list[Measurement]:
        return [cell for cell in self.cells if cell]

    @property
    def bytes(self) -> float | None:
        return self._typical(lambda cell: cell.bytes)

    @property
    def bits(self) -> float | None:
        return self._typical(lambda cell: cell.bits)

    def _typical(self, of: Callable[[Measurement], Sequence[float]]) -> float | None:
        return median(fmean(of(cell)[: self.seeds]) for cell in self.ran) if self.ran else None


class Standings:
    def __init__(self, measured: Measurements) -> None:
        self.measured, self.tables = measured, studies.tables()
        self.counted = [name for name, ends in measured.tables.items() if has_gap(ends)]
        self._cells: dict[tuple[str, str], dict[Limits, Measurement]] = defaultdict(dict)
        for cell in measured.cells:
            self._cells[cell.method, cell.table][cell.limits] = cell

    def groups(self) -> dict[str, list[str]]:
        """The tables that are averaged together. A method of one task adds groups of just that task."""
        found: dict[str, list[str]] = {ASIDE: [], DEVELOPMENT: [], SENSORS: []}
        for table in map(self.tables.__getitem__, self.counted):
            found[ASIDE if table.aside else SENSORS if table.prefix else DEVELOPMENT].append(table.name)
        tasks = sorted({own.tasks[0] for own in self.measured.methods.values() if len(own.tasks) == 1})
        for title, names in list(found.items()):
            for task in tasks:
                if (own := [name for name in names if self.tables[name].task == task]) != names:
                    found[f"{title}, {task} only"] = own
        return {title: names for title, names in found.items() if names}

    def label(self, method: str, mark: str = "†") -> str:
        entrant = self.measured.methods[method]
        return naming.marked(method + mark * entrant.tuned, entrant.ships_attributes)

    def rivals(self, method: str) -> list[str]:
        """The others that ship no attributes and mask nothing."""
        methods = self.measured.methods.items()
        return [name for name, own in methods if name != method and not (own.ships_attributes or own.masked)]

    def cell(self, method: str, table: str, limits: Limits) -> Measurement | None:
        return self._cells[method, table].get(limits)

    def of(
        self, method: str, tables: Sequence[str], limits: Limits, seeds: int | None = None
    ) -> Standing | None:
        """On as many splits as all these tables have, up to `seeds`. None if any table was not measured."""
        if not tables or not all(self.cell(method, table, limits) for table in tables):
            return None
        cells = [self._best(method, table, limits) for table in tables]
        measured = [own for table in tables if (own := self.cell(method, table, limits)) and own.errors]
        count = min(len(self.measured.tables[table].alone) for table in tables)
        count = min([count, seeds or count, *(len(cell.errors) for cell in (*cells, *measured) if cell)])
        gaps = []
        for table, cell in zip(tables, cells, strict=True):
            ends = self.measured.tables[table]
            errors = cell.errors if cell else _unaided(ends, limits)
            gap = fmean(ends.alone[:count]) - fmean(ends.pooled[:count])
            gaps.append([gap_closed(errors[seed], ends.pooled[seed], gap) for seed in range(count)])
        return Standing(gaps, cells)

    def together(self, methods: Sequence[str], tables: Sequence[str], limits: Limits) -> dict[str, Standing]:
        """Those of these methods that were measured, on the splits that they all have."""
        each = [own.seeds for method in methods if (own := self.of(method, tables, limits))]
        return {m: own for m in methods if (own := self.of(m, tables, limits, min(each, default=None)))}

    def _best(self, method: str, table: str, limits: Limits) -> Measurement | None:
        """Hindsight is on the first split. Only a method with settings may use a run made for other limits.

        Agents that have the labels need not use them, so a run that kept them apart serves with shared ones.
        A method with settings, or one that ships attributes, may also do better to send nothing.
        """
        entrant, own = self.measured.methods[method], self._cells[method, table]
        cells = [own[limits]] if own[limits].errors else []
        if entrant.tuned:
            others = [
                cell
                for at, cell in own.items()
                if cell.errors and at.labels_at in (limits.labels_at, "fusion")
            ]
            cells += [cell for cell in others if cell.within(limits)]
        best = min(cells, key=lambda cell: cell.errors[0], default=None)
        floor = _unaided(self.measured.tables[table], limits)[0]
        return (
            None if best and (entrant.tuned or entrant.ships_attributes) and best.errors[0] > floor else best
        )


def _unaided(ends: Ends, limits: Limits) -> list[float]:
    """The errors with nothing sent. Without shared labels, not even the best single agent is free."""
    return ends.alone if limits.labels_at == "all" else ends.constant
