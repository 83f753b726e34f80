"""The standard benchmark: a sweep that ships in the package, with the results that we measured on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from colonnade.errors import InputError
from colonnade.experiments.benchmark import measured, page, studies
from colonnade.experiments.benchmark.measuring import Campaign
from colonnade.experiments.benchmark.standings import Standings
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.report.publish import PAGE, rendered, replace_files
from colonnade.experiments.store.disk import file_hash, write_file, writing
from colonnade.experiments.sweep import SweepObserver

QUICK = "This is a quick trial on two small tables and one seed. Its numbers are not the benchmark's."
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
) -> Benchmarked:
    """Measure `protocols` and draw them among the shipped results. With none, or `afresh`, measure all."""
    afresh = afresh or not protocols
    study = studies.benchmark_study(data, protocols, quick, afresh)
    hashes = {table: file_hash(file) for table, file in studies.table_files(data, quick).items()}
    earlier = None if afresh else measured.shipped().part(list(hashes), len(study.sweep["seed"]))
    if earlier and (other := [table for table in hashes if hashes[table] != earlier.tables[table].sha256]):
        raise InputError(
            f"the shipped results were measured on another {', '.join(other)} than {data} has, so the two "
            "cannot be compared; add --afresh to measure every method on yours"
        )
    campaign = Campaign(study, hashes, out, jobs, observer, earlier)
    _claim(out)
    fresh = campaign.measure()
    whole = earlier.joined(fresh) if earlier else fresh
    write_file(out / measured.RESULTS, whole.text())
    warnings = [QUICK] * quick + campaign.warnings(fresh)
    chapters = publish(whole, out, list(fresh.methods), warnings, judged=not quick)
    return Benchmarked(out / PAGE, chapters, warnings, bool(campaign.crashes))


def publish(
    results: measured.Measurements, out: Path, fresh: list[str], warnings: list[str], judged: bool
) -> list[Chapter]:
    standings = Standings(results)
    chapters = page.chapters(standings, judged)
    facts = page.facts(standings, fresh)
    replace_files(out, rendered("benchmark", "Accuracy for bytes", facts, warnings, chapters))
    return chapters


def _claim(out: Path) -> None:
    with writing(out):
        if out.exists() and not out.is_dir():
            raise InputError(f"{out} is a file; --out names a folder")
        if out.exists() and any(out.iterdir()) and not (out / _MARK).exists():
            raise InputError(f"{out} holds files that are not from this command; choose another --out")
    write_file(out / _MARK, "")
