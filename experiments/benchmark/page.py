"""The benchmark's page, with its figures and tables."""

from colonnade.experiments.benchmark import figures, studies, tables
from colonnade.experiments.benchmark.limits import PLACES
from colonnade.experiments.benchmark.standings import Standings
from colonnade.experiments.report import captions, style
from colonnade.experiments.report.chapter import Chapter

_CAPTION = (
    "The gap runs from the best single agent (0) to one model on all the columns (100), in the MSE or the "
    "Brier score. Where there are several seeds, bars are 95% intervals. What has no mark was not measured, "
    f"and lines below {figures.LOWEST} are cut off."
)
_ROWS = 3  # groups of tables in one figure


def facts(standings: Standings, fresh: list[str]) -> dict[str, str]:
    measured = standings.measured
    earlier = [f"{name} ({own.version})" for name, own in measured.methods.items() if name not in fresh]
    gapless = [name for name in measured.tables if name not in standings.counted]
    found = standings.groups() | {
        f"Left out, as pooling gains under {studies.least_gap():.0%}": gapless,
        "Measured here": fresh,
        "From the shipped results": earlier,
    }
    return {title: ", ".join(names) for title, names in found.items() if names}


def chapters(standings: Standings) -> list[Chapter]:
    first, exposure, each = Chapter("The gap closed"), Chapter("Exposure"), Chapter("Each table")
    groups = standings.groups()
    with style.look():
        for some in captions.pages(list(groups.items()), _ROWS):
            first.draw("gap-budget", _CAPTION, figures.against_budget(standings, dict(some)))
            first.draw(
                "gap-bits", f"With shared labels. {_CAPTION}", figures.against_bits(standings, dict(some))
            )
    for title, names in groups.items():
        first.tabulate(tables.by_limits(standings, title, names))
        exposure.tabulate(tables.exposures(standings, title, names))
    each.tabulate(*(tables.by_table(standings, labels_at) for labels_at in PLACES))
    each.tabulate(tables.ends(standings), tables.chosen(standings))
    return [chapter for chapter in (first, exposure, each) if chapter.pictures or chapter.tables]
