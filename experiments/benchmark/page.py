"""The benchmark's page, with its figures and tables."""

from colonnade.experiments.benchmark import figures, tables, targets
from colonnade.experiments.benchmark.standings import PLACES, Standings
from colonnade.experiments.report import style
from colonnade.experiments.report.chapter import Chapter

_GAP = (
    "The gap runs from the best single agent (0) to one model on all the columns (100), in the MSE or the "
    "Brier score."
)
_CUT = f"Lines below {figures.LOWEST} are cut off."


def facts(standings: Standings, fresh: list[str]) -> dict[str, str]:
    measured = standings.measured
    earlier = [
        f"{name} ({entrant.version})" for name, entrant in measured.methods.items() if name not in fresh
    ]
    found = {
        "In four blocks": ", ".join(standings.blocks),
        "In natural splits": ", ".join(standings.natural),
        "Seeds": ", ".join(map(str, measured.seeds)),
        "Measured here": ", ".join(fresh),
        "From the shipped results": ", ".join(earlier),
    }
    return {name: text for name, text in found.items() if text}


def chapters(standings: Standings, judged: bool) -> list[Chapter]:
    """`judged` adds the project's targets, which mean something only on the whole benchmark."""
    seeds = f"Means over {len(standings.measured.seeds)} seed(s)."
    first, each = Chapter("The mean gap closed"), Chapter("Each table")
    natural, goals = Chapter("Natural splits"), Chapter("Targets")
    with style.look():
        first.draw("mean-gap", f"{_GAP} {seeds} Bars are 95% intervals. {_CUT}", figures.mean(standings))
        for labels_at, place in PLACES.items():
            first.tabulate(tables.by_budget(standings, labels_at))
            figure = figures.panels(standings, [(table, labels_at) for table in standings.blocks])
            each.draw(f"tables-{labels_at}", f"{place}. {_GAP} {seeds} Low values are cut off.", figure)
            each.tabulate(tables.by_table(standings, labels_at))
        if cases := [(table, labels_at) for table in standings.natural for labels_at in PLACES]:
            caption = f"An agent for each station or view, and in no mean. {seeds} Low values are cut off."
            natural.draw("natural", caption, figures.panels(standings, cases))
    each.tabulate(tables.ends(standings), tables.chosen(standings))
    if judged:
        goals.tabulate(tables.targets(list(targets.verdicts(standings))))
    return [chapter for chapter in (first, goals, each, natural) if chapter.pictures or chapter.tables]
