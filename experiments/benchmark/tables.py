"""The benchmark's tables."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from colonnade.experiments.benchmark.measured import Measurement
from colonnade.experiments.benchmark.standings import BUDGETS, PLACES, UNLIMITED, Standings, budget_name
from colonnade.experiments.benchmark.targets import TargetCheck
from colonnade.experiments.report import naming
from colonnade.experiments.report.comparison import ShownMean, estimate_columns
from colonnade.experiments.report.table import Heading, ResultTable

HINDSIGHT = f"† The setting that is {naming.HINDSIGHT}, on the test rows: one for each table and budget."
_VERDICTS = {True: "met", False: "MISSED", None: "not measured"}
_ALL = (*BUDGETS, UNLIMITED)
_MEASURES: dict[Heading, Callable[[Measurement], float | None]] = {
    Heading("bytes", "kB sent", lambda size: f"{size / 1000:,.1f}"): lambda entry: fmean(entry.bytes),
    Heading("predict_bytes", "B a row", "{:.1f}".format, "Prediction"): lambda entry: entry.predict_bytes,
    Heading("column_exposure", "Column", "{:.2f}".format, "Exposure"): lambda entry: entry.column_exposure,
    Heading("label_exposure", "Labels", "{:.2f}".format, "Exposure"): lambda entry: entry.label_exposure,
}


def _gaps(standings: Standings, labels_at: str, budget: float, tables: Sequence[str] = ()) -> list[ShownMean]:
    methods = standings.measured.methods
    ran = [method for method in methods if standings.ran(method, budget, tables, labels_at)]
    found = {method: standings.mean(method, labels_at, budget, tables) for method in ran}
    best = max((found[name].gap for name in ran if not methods[name].ships_attributes), default=None)
    every = map(found.get, methods)
    return [ShownMean(each.gap, each.interval, each.gap == best) if each else ShownMean() for each in every]


def by_budget(standings: Standings, labels_at: str) -> ResultTable:
    def mean(
        of: Callable[[Measurement], float | None], entries: Sequence[Measurement | None]
    ) -> float | None:
        found = [of(entry) for entry in entries if entry]
        return None if not found or None in found else fmean(value for value in found if value is not None)

    rows = []
    for budget in _ALL:
        headings, gaps = estimate_columns(
            "gap_closed", "Gap closed (%)", "", _gaps(standings, labels_at, budget), 1
        )
        for method, gap in zip(standings.measured.methods, gaps, strict=True):
            entries = standings.mean(method, labels_at, budget).entries
            measures = [mean(of, entries) for of in _MEASURES.values()]
            measures[2:] = measures[2:] if budget in BUDGETS else [None, None]
            if standings.ran(method, budget):
                rows.append([budget_name(budget), standings.label(method, "†"), *gap, *measures])
    notes = [
        f"{PLACES[labels_at]}. Means over {len(standings.blocks)} tables and {len(standings.measured.seeds)} "
        "seed(s), ± the 95% interval over seeds. The best of those that ship no attributes is in bold.",
        HINDSIGHT,
        "Exposure is a lower bound, from the first seed: the R² of the most exposed column, and the AUC or "
        "R² of the labels. Bytes and exposure are over the tables on which a method sends anything.",
    ]
    columns = [Heading("budget", "Budget"), Heading("method", "Method"), *headings, *_MEASURES]
    return ResultTable(
        f"budgets-{labels_at}", f"{PLACES[labels_at]}: each method by budget.", columns, rows, notes
    )


def by_table(standings: Standings, labels_at: str) -> ResultTable:
    rows: list[list[Any]] = []
    for table in standings.measured.tables:
        columns = [Heading("table", "Table"), Heading("method", "Method")]
        own: list[list[Any]] = [
            [table, standings.label(method, "†")] for method in standings.measured.methods
        ]
        for budget in _ALL:
            name = budget_name(budget)
            headings, cells = estimate_columns(
                name, name, "", _gaps(standings, labels_at, budget, [table]), 0
            )
            columns, own = columns + headings, [row + more for row, more in zip(own, cells, strict=True)]
        rows += own
    caption = f"{PLACES[labels_at]}: the gap closed on each table, in per cent."
    return ResultTable(f"tables-{labels_at}", caption, columns, rows, ["± the 95% interval.", HINDSIGHT])


def chosen(standings: Standings) -> ResultTable:
    rows = []
    for labels_at in PLACES:
        for table in standings.measured.tables:
            for method in standings.measured.methods:
                for budget in _ALL:
                    (entry,) = standings.on(method, table, labels_at, budget).entries
                    if entry and standings.ran(method, budget):
                        place = [labels_at, table, standings.label(method, "†"), budget_name(budget)]
                        facts = [fmean(entry.errors), *(of(entry) for of in _MEASURES.values())]
                        rows.append([*place, naming.settings(entry.settings) or "defaults", *facts])
    names = {"labels_at": "Labels at", "table": "Table", "method": "Method", "budget": "Budget"}
    columns = [Heading(*pair) for pair in (names | {"settings": "Settings"}).items()]
    columns += [Heading("error", "MSE or Brier", naming.number), *_MEASURES]
    return ResultTable("chosen", "The setting behind each figure.", columns, rows, [HINDSIGHT])


def ends(standings: Standings) -> ResultTable:
    rows = [
        [name, *(fmean(errors) / fmean(own.constant) for errors in (own.alone, own.pooled)), own.sha256]
        for name, own in standings.measured.tables.items()
    ]
    columns = [
        Heading("table", "Table"),
        Heading("alone", "Best single agent", "{:.3f}".format),
        Heading("pooled", naming.marked("Pooled", True), "{:.3f}".format),
        Heading("sha256", None),
    ]
    return ResultTable("ends", "The ends of the gap: the squared error over a constant's.", columns, rows)


def targets(verdicts: Sequence[TargetCheck]) -> ResultTable:
    rows = [[PLACES[v.labels_at], v.target, v.found, _VERDICTS[v.met]] for v in verdicts]
    names = {"labels": "Labels", "target": "frugal", "measured": "Measured", "verdict": "Verdict"}
    caption = "The project's targets for frugal. A rival is any other method that ships no attributes."
    return ResultTable("targets", caption, [Heading(*pair) for pair in names.items()], rows)
