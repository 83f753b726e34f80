"""Writes the shipped benchmark's tables into the README and docs/benchmark.md, and draws their figure.

    python benchmarks/headline.py

A table stands between `<!-- benchmark: NAME -->` and `<!-- end -->`, and a test holds it to the results.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import astuple

from colonnade.experiments.benchmark import measured
from colonnade.experiments.benchmark.measured import EVERY, HEADLINE, Limits
from colonnade.experiments.benchmark.page import against_limits
from colonnade.experiments.benchmark.standings import ASIDE, Standing, Standings, audited
from colonnade.experiments.report import naming, style

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/benchmark.md")
BLOCK = re.compile(r"(<!-- benchmark: ([a-z-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
OURS, MASKED, DASH = "frugal", "masked frugal", "–"


def markdown(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (titles, *rows)]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]])


def percent(gap: float) -> str:
    return f"{gap:z.0f}".replace("-", "−")


def shown(own: Standing | None) -> str:
    return percent(own.mean) + (f" ± {own.interval:.0f}" if own.interval else "") if own else DASH


def compared(standings: Standings, tables: Sequence[str], limits: Limits) -> tuple[dict[str, Standing], str]:
    """The methods that were measured, on the same splits, and the best of those that are not ours."""
    found = standings.together(
        [name for name in standings.measured.methods if name != MASKED], tables, limits
    )
    return found, max((name for name in found if name != OURS), key=lambda name: found[name].mean, default="")


def named(limits: Limits) -> str:
    parts = [
        limits.training,
        *[limits.prediction] * bool(limits.bits),
        *["apart"] * (limits.labels_at != "all"),
    ]
    return ", ".join(parts)


def headline(standings: Standings) -> str:
    rows = []
    for limits in HEADLINE:
        found, best = compared(standings, standings.groups()[ASIDE], limits)
        own, rival = found[OURS], f"{shown(found[best])} `{best}`"
        rows.append([named(limits), f"**{shown(own)}**", naming.size(own.bytes), f"{own.bits:.0f}", rival])
    return markdown(
        ["Limits", "`frugal`", "Training bytes", "Bits a prediction", "Best rival measured"], rows
    )


def by_limits(standings: Standings) -> str:
    methods, rows = [name for name in standings.measured.methods if name != MASKED], []
    for group, tables in standings.groups().items():
        rows.append([f"**{group}**", *[""] * len(methods)])
        for limits in sorted(EVERY, key=lambda at: (at.labels_at, at.bytes, at.bits or 99)):
            found, _ = compared(standings, tables, limits)
            rows.append([named(limits), *(shown(found.get(name)) for name in methods)])
    return markdown(["Limits", *(f"`{method}`" for method in methods)], rows)


def by_table(standings: Standings) -> str:
    def cell(table: str, limits: Limits) -> str:
        found, best = compared(standings, [table], limits)
        ours, theirs = (percent(found[name].mean) if name else DASH for name in (OURS, best))
        won = best and round(found[best].mean) > round(found[OURS].mean)
        return f"{ours}/**{theirs}** `{best}`" if won else f"{ours}/{theirs}"

    tables = [table for tables in standings.groups().values() for table in tables]
    rows = [[table, *(cell(table, limits) for limits in HEADLINE)] for table in tables]
    return markdown(["Table", *map(named, HEADLINE)], rows)


def exposure(standings: Standings) -> str:
    rows = []
    for method, own, seen in audited(standings, standings.in_blocks(standings.groups()[ASIDE])):
        rows.append([f"`{method}`", percent(own.mean), *(f"{figure:.2f}" for figure in astuple(seen))])
    titles = ["To fusion", "Its floor", "To anyone", "Its floor", "In training", "In prediction"]
    return markdown(["Method", "Gap closed", *titles], rows)


TABLES = {"headline": headline, "means": by_limits, "each-table": by_table, "exposure": exposure}


def refreshed(text: str, standings: Standings) -> str:
    return BLOCK.sub(lambda found: found[1] + TABLES[found[2]](standings) + found[3], text)


def main() -> None:
    standings = Standings(measured.shipped())
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8"), standings), "utf-8")
    with style.look():
        figure = against_limits(standings, {ASIDE: standings.groups()[ASIDE]})
    (ROOT / "docs/figures/benchmark.png").write_bytes(style.render(figure)["png"])


if __name__ == "__main__":
    main()
