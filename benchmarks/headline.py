"""Writes the shipped benchmark's tables into the README and docs/benchmark.md, and draws their figures.

    python benchmarks/headline.py

A table stands between `<!-- benchmark: NAME -->` and `<!-- end -->`, and a test holds it to the results.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from colonnade.experiments.benchmark import measured
from colonnade.experiments.benchmark.measured import EVERY, HEADLINE, Limits
from colonnade.experiments.benchmark.standings import (
    ASIDE,
    DEVELOPMENT,
    Standing,
    Standings,
    audited,
    mean_exposure,
)
from colonnade.experiments.report import naming, style

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", ROOT / "docs/benchmark.md")
BLOCK = re.compile(r"(<!-- benchmark: ([a-z-]+) -->\n).*?(<!-- end -->)", re.DOTALL)
OURS, MASKED, SHIPPERS, DASH = "frugal", "masked frugal", ("pooled", "hybrid"), "–"


def markdown(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (titles, *rows)]
    return "".join([lines[0], "|---" * len(titles) + "|\n", *lines[1:]])


def percent(gap: float) -> str:
    return f"{gap:z.0f}".replace("-", "−")


def both(own: Standing | None) -> str:
    return f"{percent(own.mean)} ({percent(own.median)})" if own else DASH


def compared(
    standings: Standings, tables: Sequence[str], limits: Limits
) -> tuple[dict[str, Standing], list[str]]:
    """The methods that were measured, on the same splits, and the rivals among them with the best first."""
    found = standings.together([OURS, *standings.rivals(OURS), *SHIPPERS], tables, limits)
    rivals = [name for name in standings.rivals(OURS) if name in found]
    return found, sorted(rivals, key=lambda name: -found[name].mean)


def headline(standings: Standings) -> str:
    tables, rows = standings.groups()[ASIDE], []
    for method, limits in [*((OURS, each) for each in HEADLINE), (MASKED, Limits("10kB"))]:
        found, rivals = compared(standings, tables, limits)
        seeds = min((each.seeds for each in found.values()), default=None)
        if own := standings.of(method, tables, limits, seeds):
            seen, masked = mean_exposure(standings, method, tables, limits), method == MASKED
            row = [f"{limits.training}, {limits.prediction}" + ", `--masked`" * masked, f"**{both(own)}**"]
            row += [naming.size(own.bytes), f"{own.bits:.0f}", f"{seen.anyone:.2f}" if seen else DASH]
            others = [f"{both(found[rivals[0]])} `{rivals[0]}`" if rivals else DASH]
            others += [both(found.get(name)) for name in SHIPPERS]
            rows.append(row + ([""] * len(others) if masked else others))
    titles = ["Budgets: training, prediction", "`frugal`", "Training bytes", "Bits a prediction", "Exposure"]
    return markdown([*titles, "Best rival measured", *(f"`{name}`" for name in SHIPPERS)], rows)


def by_limits(group: str) -> Callable[[Standings], str]:
    def table(standings: Standings) -> str:
        methods, rows = [OURS, *standings.rivals(OURS), *SHIPPERS], []
        for limits in sorted(EVERY, key=lambda at: (at.labels_at, at.bytes, at.bits or 99)):
            found, _ = compared(standings, standings.groups()[group], limits)
            name = [
                limits.training,
                *[limits.prediction] * bool(limits.bits),
                *["apart"] * (limits.labels_at != "all"),
            ]
            shown = [
                f"{percent(found[m].mean)}/{percent(found[m].median)}" if m in found else DASH
                for m in methods
            ]
            rows += [[", ".join(name), *shown]] * (OURS in found)
        return markdown(["Limits", *(f"`{method}`" for method in methods)], rows)

    return table


def by_table(standings: Standings) -> str:
    rows = []
    for table in (table for tables in standings.groups().values() for table in tables):
        row = [table + "\\*" * standings.tables[table].aside]
        for limits in HEADLINE:
            found, rivals = compared(standings, [table], limits)
            shipper = max(
                (found[name] for name in SHIPPERS if name in found), key=lambda own: own.mean, default=None
            )
            ours, *others = (found.get(OURS), found[rivals[0]] if rivals else None, shipper)
            texts = [percent(own.mean) if own else DASH for own in (ours, *others)]
            wins = [False, *(bool(own and ours and round(own.mean) > round(ours.mean)) for own in others)]
            row.append(
                "/".join(f"**{text}**" if won else text for text, won in zip(texts, wins, strict=True))
            )
        rows += [row] * any(standings.cell(OURS, table, limits) is not None for limits in HEADLINE)
    return markdown(["Table", *(f"{at.training}, {at.prediction}" for at in HEADLINE)], rows)


def exposure(standings: Standings) -> str:
    rows = [
        [
            f"`{method}`",
            f"{limits.training}, {limits.prediction}",
            percent(own.mean),
            naming.size(own.bytes),
            f"{own.bits:.0f}",
            f"{seen.fusion:.2f}/{seen.fusion_floor:.2f}",
            f"{seen.anyone:.2f}/{seen.anyone_floor:.2f}",
        ]
        for limits, method, own, seen in audited(standings, standings.counted)
    ]
    return markdown(["Method", "Budgets", "Gap closed", "Bytes", "Bits", "To fusion", "To anyone"], rows)


TABLES = {
    "headline": headline,
    "set-aside": by_limits(ASIDE),
    "development": by_limits(DEVELOPMENT),
    "each-table": by_table,
    "exposure": exposure,
}


def refreshed(text: str, standings: Standings) -> str:
    return BLOCK.sub(lambda found: found[1] + TABLES[found[2]](standings) + found[3], text)


def main() -> None:
    standings = Standings(measured.shipped())
    for page in PAGES:
        page.write_text(refreshed(page.read_text("utf-8"), standings), "utf-8")
    groups = {title: standings.groups()[title] for title in (ASIDE, DEVELOPMENT)}
    for name, draw in {"benchmark": page.against_budget, "benchmark-bits": page.against_bits}.items():
        with style.look():
            figure = draw(standings, groups)
        (ROOT / f"docs/figures/{name}.png").write_bytes(style.render(figure)["png"])


if __name__ == "__main__":
    main()
