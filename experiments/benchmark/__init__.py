"""The standard benchmark: tables and methods that ship in the package, with the results that we measured."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from colonnade.errors import InputError
from colonnade.experiments.benchmark import limits, measured, page, studies
from colonnade.experiments.benchmark.measured import Measurements
from colonnade.experiments.benchmark.measuring import Campaign
from colonnade.experiments.benchmark.standings import Standings, has_gap
from colonnade.experiments.benchmark.studies import Contender
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.report.publish import PAGE, rendered, replace_files
from colonnade.experiments.store.disk import write_file, writing
from colonnade.experiments.sweep.tally import SweepObserver
from colonnade.plugins import search_folder

QUICK = "This is a quick trial on two small tables and one seed. Its numbers are not the benchmark's."
QUICK_TABLES, SEEDS = 2, 3
_MARK = ".benchmark"


@dataclass(frozen=True, eq=False)
class Benchmarked:
    page: Path
    chapters: list[Chapter]
    warnings: list[str]
    crashed: bool


def run_benchmark(
    data: Path,
    out: Path,
    protocols: Sequence[str] = (),
    *,
    quick: bool = False,
    afresh: bool = False,
    jobs: int = 1,
    observer: SweepObserver | None = None,
    seeds: int | None = None,
) -> Benchmarked:
    """Measure `protocols` and draw them among the shipped results. With none, or `afresh`, measure all."""
    afresh = afresh or not protocols
    search_folder(str(Path.cwd()))
    named = (studies.methods() if afresh else {}) | {
        own.label: own for own in map(studies.entered, protocols)
    }
    methods, entrants = list(named.values()), {label: method.entrant() for label, method in named.items()}
    tables = list(studies.tables().values())[: QUICK_TABLES if quick else None]
    if missing := [table.file(data).name for table in tables if not table.file(data).is_file()]:
        raise InputError(
            f"{data} lacks {', '.join(missing)}; --data names the folder of the benchmark's tables"
        )
    earlier = None if afresh else measured.shipped().on(table.name for table in tables)
    seeds = seeds or (1 if quick else earlier.seeds if earlier else SEEDS)
    campaign = Campaign(data, tables, seeds, out, jobs, observer)
    if earlier:
        _check_comparable(earlier, campaign, data)
    _claim(out)
    earlier = earlier or Measurements(campaign.ends())
    gaps = {table: ends for table, ends in earlier.tables.items() if has_gap(ends)}
    if not gaps:
        raise InputError(f"on no table in {data} does pooled data do better than one agent: there is no gap")
    cells = campaign.cells(methods, limits.EVERY, gaps)
    campaign.audit(methods, [cell for cell in cells if cell.limits in limits.HEADLINE])
    results = earlier.joined(entrants, cells)
    write_file(out / measured.RESULTS, results.text())
    warnings = [QUICK] * quick + _warnings(methods, results, campaign.crashes)
    chapters = publish(results, out, list(named), warnings)
    return Benchmarked(out / PAGE, chapters, warnings, bool(campaign.crashes))


def publish(results: Measurements, out: Path, fresh: list[str], warnings: list[str]) -> list[Chapter]:
    standings = Standings(results)
    chapters, facts = page.chapters(standings), page.facts(standings, fresh)
    replace_files(out, rendered("benchmark", "Accuracy for bytes", facts, warnings, chapters))
    return chapters


def _check_comparable(earlier: Measurements, campaign: Campaign, data: Path) -> None:
    if other := [name for name, ends in earlier.tables.items() if ends.sha256 != campaign.sha256[name]]:
        raise InputError(
            f"the shipped results were measured on another {', '.join(other)} than {data} has, so the two "
            "cannot be compared; add --afresh to measure every method on yours"
        )
    if campaign.seeds > earlier.seeds:
        raise InputError(f"the shipped results have {earlier.seeds} seed(s); for more, add --afresh")


def _warnings(methods: Sequence[Contender], results: Measurements, crashes: Sequence[str]) -> list[str]:
    found = [f"{len(crashes):,} run(s) crashed, and the first was {first}" for first in crashes[:1]]
    for label in (method.label for method in methods):
        own = [cell for cell in results.cells if cell.method == label]
        if len(tasks := results.methods[label].tasks) == 1:
            found.append(f"{label} does only {tasks[0]}, so it is compared on those tables alone.")
        ran = {cell.table for cell in own if cell.errors}
        if refused := {cell.table: cell.refusal for cell in own if cell.table not in ran}:
            reason = next(iter(refused.values()))
            found.append(f"{label} has no result on {', '.join(refused)}, and closes nothing there: {reason}")
    return found


def _claim(out: Path) -> None:
    with writing(out):
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file; --out names a folder")
        if out.exists() and any(out.iterdir()) and not (out / _MARK).exists():
            raise InputError(f"{out} holds files that are not from this command; choose another --out")
    write_file(out / _MARK, "")
