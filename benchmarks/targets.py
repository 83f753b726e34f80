"""Whether the benchmark's results meet the project's targets for `frugal`. Exits with 1 if any is missed.

python benchmarks/targets.py [RESULTS.json]
"""

import argparse
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

from colonnade.experiments.benchmark import measured
from colonnade.experiments.benchmark.measured import AUDITED, BY_BITS, Limits
from colonnade.experiments.benchmark.standings import Standings

OURS = "frugal"
FIRST = "concrete churn power_plant spambase california_housing bike_hourly adult satellite"
HARD = "storms email flights baseball"  # columns of few values, which interact across agents
LEAST = {  # per cent of the gap: on the twelve, on the first tables and on the hard ones
    Limits("10kB"): (84, 88, 75),
    Limits("10kB", 16): (78, 78, 68),
    Limits("none"): (95, 96, 88),
}
MASKED = ["california_housing", "adult", "concrete"]
Verdict = tuple[str, str, bool | None]  # the target, what was found, and None where it was not measured


def within(limits: Limits) -> str:
    return f"training {limits.training}, prediction {limits.prediction}"


def closed(standings: Standings) -> Iterator[Verdict]:
    groups = {
        "twelve": standings.groups().get("The twelve", []),
        "first eight": FIRST.split(),
        "hard": HARD.split(),
    }
    for limits, floors in LEAST.items():
        for (name, tables), least in zip(groups.items(), floors, strict=True):
            own = standings.of(OURS, [table for table in tables if table in standings.counted], limits)
            found = f"{own.mean:.1f}%, {own.seeds} seed(s)" if own else ""
            yield (
                f"Closes {least}% on the {name} tables, {within(limits)}",
                found,
                own.mean >= least if own else None,
            )


def leads(standings: Standings) -> Iterator[Verdict]:
    """Every group's mean, and within five points on each table that has its own agents."""
    others = [name for name, own in standings.measured.methods.items() if name != OURS and not own.masked]
    lone = {table: [table] for table in standings.counted if standings.tables[table].prefix}
    for (group, tables), limits in product((standings.groups() | lone).items(), BY_BITS):
        slack, found = 5 * (group in lone), standings.together([OURS, *others], tables, limits)
        target = f"{group}: {'is within five points of' if slack else 'leads'} every rival, {within(limits)}"
        if (own := found.pop(OURS, None)) and found:
            best, rival = max((each.mean, name) for name, each in found.items())
            yield (
                target,
                f"{own.mean - best:+.1f} on {rival}, the best of {len(found)}",
                own.mean > best - slack,
            )
        else:
            yield target, "", None


def near_pooled(standings: Standings) -> Iterator[Verdict]:
    each = {name: standings.together([OURS, "pooled"], [name], Limits("10kB")) for name in standings.counted}
    leads = [(own[OURS].mean - own["pooled"].mean, table) for table, own in each.items() if len(own) == 2]
    lead, table = min(leads, default=(0, ""))
    met = lead >= -15 and (len(leads) == len(each) or None)
    yield "At 10 kB, no table leaves it more than 15 points behind pooled", f"{lead:+.1f} ({table})", met


def masked(standings: Standings) -> Iterator[Verdict]:
    method, limits = f"masked {OURS}", Limits("none")
    target, own = f"Masked, closes 80% on {', '.join(MASKED)}", standings.of(method, MASKED, limits)
    yield (target, f"{own.mean:.1f}%", own.mean >= 80) if own else (target, "", None)
    target, own = (
        "There, exposure to the fusion rank is within 0.15 of the floor",
        standings.of(method, MASKED, AUDITED),
    )
    seen = [cell.exposure for cell in own.ran if cell.exposure] if own else []
    if len(seen) < len(MASKED):
        yield target, "", None
        return
    excess = fmean(each.fusion - each.fusion_floor for each in seen)
    yield target, f"{excess:+.2f}", excess <= 0.15


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", help="by default, those that ship")
    path = parser.parse_args().results
    standings = Standings(measured.read(path) if path else measured.shipped())
    verdicts = [each for check in (closed, leads, near_pooled, masked) for each in check(standings)]
    for target, found, met in verdicts:
        word = {True: "met", False: "MISSED", None: "not measured"}[met]
        print(f"{word:13}{target}: {found}")
    return int(any(met is False for _, _, met in verdicts))


if __name__ == "__main__":
    sys.exit(main())
