"""From errors to the gap closed, on one table and over a group of them, and the benchmark's tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median, stdev
from typing import Any

from msgspec.structs import astuple

from colonnade.experiments.benchmark import studies
from colonnade.experiments.benchmark.measured import (
    AUDITED,
    EVERY,
    PLACES,
    Ends,
    Exposure,
    Limits,
    Measurement,
    Measurements,
)
from colonnade.experiments.report import naming
from colonnade.experiments.report.comparison import ShownMean, estimate_columns
from colonnade.experiments.report.measures import gap_closed, half_width
from colonnade.experiments.report.page import Heading, ResultTable
from colonnade.protocol.training.exposure import STAGES

ASIDE = "Set aside"
HINDSIGHT = f"† The setting that is {naming.HINDSIGHT}, on the first split's test rows: one for each table."
UNMEASURED = "What is missing or a dash was not measured."
_LIMITS = [
    Heading("labels_at", "Labels at"),
    Heading("budget", "Training"),
    Heading("predict_bits", "Prediction"),
]
_COSTS = [
    Heading("bytes", "Training bytes", naming.size),
    Heading("bits", "Bits a prediction", "{:,.0f}".format),
]
_EXPOSURES = [
    Heading(key, title, "{:.2f}".format, group)
    for viewer, group in (("fusion", "To the fusion rank"), ("anyone", "To any party"))
    for key, title in ((viewer, "Exposure"), (f"{viewer}_floor", "Floor"))
] + [Heading(stage, f"In {stage}", "{:.2f}".format, "To any party") for stage in STAGES]


def has_gap(ends: Ends) -> bool:
    """Whether pooling gains enough on every split, and by twice the standard deviation over the splits."""
    gaps = [alone - pooled for alone, pooled in zip(ends.alone, ends.pooled, strict=True)]
    wide = all(gap > studies.least_gap() * alone for gap, alone in zip(gaps, ends.alone, strict=True))
    return wide and (len(gaps) < 2 or fmean(gaps) > 2 * stdev(gaps))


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
        found: dict[str, list[str]] = {ASIDE: []} | {table.group: [] for table in self.tables.values()}
        for table in map(self.tables.__getitem__, self.counted):
            found[table.group].append(table.name)
        tasks = sorted({own.tasks[0] for own in self.measured.methods.values() if len(own.tasks) == 1})
        for title, names in list(found.items()):
            for task in tasks:
                if (own := [name for name in names if self.tables[name].task == task]) != names:
                    found[f"{title}, {task} only"] = own
        return {title: names for title, names in found.items() if names}

    def in_blocks(self, tables: Sequence[str]) -> list[str]:
        """Those of them that four agents share, which are the ones that are audited."""
        return [table for table in tables if not self.tables[table].prefix]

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


def slug(title: str) -> str:
    return "-".join(title.lower().replace(",", "").split())


def _named(limits: Limits) -> list[str]:
    return [limits.labels_at, limits.training, limits.prediction]


def _gaps(standings: Standings, found: Sequence[tuple[str, Standing | None]]) -> list[ShownMean]:
    rivals = standings.rivals("")
    best = max((own.mean for method, own in found if own and method in rivals), default=None)
    return [ShownMean(own.mean, own.interval, own.mean == best) if own else ShownMean() for _, own in found]


def by_limits(standings: Standings, title: str, tables: Sequence[str]) -> ResultTable:
    rows, headings = [], list[Heading]()
    for limits in EVERY:
        found = standings.together(list(standings.measured.methods), tables, limits)
        headings, gaps = estimate_columns(
            "gap_closed", "Mean", "Gap closed (%)", _gaps(standings, [*found.items()]), 1
        )
        for (method, own), gap in zip(found.items(), gaps, strict=True):
            facts = [own.median, own.bytes, own.bits, len(own.ran), own.seeds]
            rows.append([*_named(limits), standings.label(method), *gap, *facts])
    columns = [*_LIMITS, Heading("method", "Method"), *headings]
    columns += [Heading("median", "Median", "{:z.1f}".format, "Gap closed (%)"), *_COSTS]
    columns += [Heading("tables", "Tables used", str), Heading("seeds", "Seeds", str)]
    notes = [
        f"On {', '.join(tables)}. ± is the 95% interval over seeds. The best of those that ship no "
        f"attributes is in bold. {UNMEASURED}",
        HINDSIGHT,
        "A table is not used where a method cannot run or does better to send nothing. It then counts as the "
        "best single agent, or without shared labels as a constant. Bytes and bits are medians over the "
        "tables used.",
    ]
    return ResultTable(
        f"limits-{slug(title)}", f"{title}: each method within each limit.", columns, rows, notes
    )


def audited(standings: Standings, tables: Sequence[str]) -> Iterator[tuple[str, Standing, Exposure]]:
    """The standing and mean exposure, on the first split, of each method that has one on all these tables."""
    for method in standings.measured.methods:
        if own := standings.of(method, tables, AUDITED, 1):
            cells = [standings.cell(method, table, AUDITED) for table in tables]
            if len(found := [astuple(cell.exposure) for cell in cells if cell and cell.exposure]) == len(
                cells
            ):
                yield method, own, Exposure(*map(fmean, zip(*found, strict=True)))


def exposures(standings: Standings, title: str, tables: Sequence[str]) -> ResultTable:
    tables, rows = standings.in_blocks(tables), []
    for method, own, seen in audited(standings, tables):
        rows.append([standings.label(method), own.mean, own.bytes, own.bits, *astuple(seen)])
    columns = [
        Heading("method", "Method"),
        Heading("gap_closed", "Gap closed (%)", "{:z.0f}".format),
    ]
    notes = [
        f"On the first split of {', '.join(tables)}. Exposure is a lower bound: the R² with which an agent's "
        "most exposed column can be told, as a mean over agents and tables. Its floor is what the viewer "
        f"could tell before it received anything. {UNMEASURED}",
        HINDSIGHT,
    ]
    caption = f"{title}: exposure beside error and bytes, at {AUDITED.training}."
    return ResultTable(f"exposure-{slug(title)}", caption, [*columns, *_COSTS, *_EXPOSURES], rows, notes)


def by_table(standings: Standings, labels_at: str) -> ResultTable:
    methods, rows = list(standings.measured.methods), []
    places = [
        (table, limits) for table in standings.counted for limits in EVERY if limits.labels_at == labels_at
    ]
    columns = [Heading("table", "Table"), *_LIMITS[1:]]
    for table, limits in places:
        if found := standings.together(methods, [table], limits):
            rows.append(
                ([table, *_named(limits)[1:]], _gaps(standings, [(m, found.get(m)) for m in methods]))
            )
    cells = [named for named, _ in rows]
    for place, method in enumerate(methods):
        headings, gaps = estimate_columns(
            method, standings.label(method), "", [own[place] for _, own in rows], 0
        )
        columns, cells = columns + headings, [row + more for row, more in zip(cells, gaps, strict=True)]
    caption = f"{PLACES[labels_at]}: the gap closed on each table, in per cent."
    return ResultTable(f"tables-{labels_at}", caption, columns, cells, [HINDSIGHT, UNMEASURED])


def chosen_table(standings: Standings) -> ResultTable:
    rows: list[list[Any]] = []
    for cell in standings.measured.cells:
        settings = (
            f"refused: {cell.refusal}" if cell.refusal else naming.settings(cell.settings) or "defaults"
        )
        figures = [fmean(own) if own else None for own in (cell.errors, cell.bytes, cell.bits)]
        rows.append([cell.table, standings.label(cell.method), *_named(cell.limits), settings, *figures])
    columns = [
        Heading("table", "Table"),
        Heading("method", "Method"),
        *_LIMITS,
        Heading("settings", "Settings"),
    ]
    columns += [Heading("error", "MSE or Brier", naming.number), *_COSTS]
    return ResultTable("chosen", "The best setting that was run for each limit.", columns, rows, [HINDSIGHT])


def ends_table(standings: Standings) -> ResultTable:
    rows = []
    for name, own in standings.measured.tables.items():
        group = next(
            (title for title, tables in standings.groups().items() if name in tables),
            "Left out: no clear gap",
        )
        rows.append(
            [
                name,
                group,
                *(fmean(each) / fmean(own.constant) for each in (own.alone, own.pooled)),
                own.sha256,
            ]
        )
    columns = [
        Heading("table", "Table"),
        Heading("group", "Group"),
        Heading("alone", "Best single agent", "{:.3f}".format),
        Heading("pooled", naming.marked("Pooled", True), "{:.3f}".format),
        Heading("sha256", None),
    ]
    return ResultTable("ends", "The ends of the gap: the squared error over a constant's.", columns, rows)
