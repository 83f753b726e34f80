"""The benchmark's tables."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from colonnade.experiments.benchmark.limits import EVERY, HEADLINE, PLACES, Limits
from colonnade.experiments.benchmark.measured import Exposure
from colonnade.experiments.benchmark.standings import Standing, Standings
from colonnade.experiments.report import naming
from colonnade.experiments.report.comparison import ShownMean, estimate_columns
from colonnade.experiments.report.table import Heading, ResultTable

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
]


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


def mean_exposure(
    standings: Standings, method: str, tables: Sequence[str], limits: Limits
) -> Exposure | None:
    """Over those of the tables that are audited, if it was on them all."""
    cells = [standings.cell(method, table, limits) for table in tables if not standings.tables[table].prefix]
    found = [cell.exposure for cell in cells if cell and cell.exposure]
    if not found or len(found) < len(cells):
        return None
    return Exposure(*(fmean(getattr(own, key) for own in found) for key in Exposure.__struct_fields__))


def exposures(standings: Standings, title: str, tables: Sequence[str]) -> ResultTable:
    tables, rows = [table for table in tables if not standings.tables[table].prefix], []
    for limits in HEADLINE:
        for method in standings.measured.methods:
            own, seen = (
                standings.of(method, tables, limits, 1),
                mean_exposure(standings, method, tables, limits),
            )
            if own and seen:
                figures = [
                    own.mean,
                    own.bytes,
                    own.bits,
                    *(getattr(seen, str(each.key)) for each in _EXPOSURES),
                ]
                rows.append([*_named(limits)[1:], standings.label(method), *figures])
    columns = [
        *_LIMITS[1:],
        Heading("method", "Method"),
        Heading("gap_closed", "Gap closed (%)", "{:z.0f}".format),
    ]
    notes = [
        f"On the first split of {', '.join(tables)}. Exposure is a lower bound: the R² with which an agent's "
        "most exposed column can be told, as a mean over agents and tables. Its floor is what the viewer "
        f"could tell before it received anything. {UNMEASURED}",
        HINDSIGHT,
    ]
    caption = f"{title}: exposure beside error and bytes."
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


def chosen(standings: Standings) -> ResultTable:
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


def ends(standings: Standings) -> ResultTable:
    rows = []
    for name, own in standings.measured.tables.items():
        group = next(
            (title for title, tables in standings.groups().items() if name in tables), "Left out: no gap"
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
