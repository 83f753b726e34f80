"""Whether the benchmark's results meet the project's targets for `frugal`. Exits with 1 if any is missed.

python benchmarks/targets.py [RESULTS.json]
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from colonnade.experiments.benchmark import measured
from colonnade.experiments.benchmark.measured import Limits
from colonnade.experiments.benchmark.standings import Standings

OURS = "frugal"
FIRST = [
    "concrete",
    "churn",
    "power_plant",
    "spambase",
    "california_housing",
    "bike_hourly",
    "adult",
    "satellite",
]
HARD = ["storms", "email", "flights", "baseball"]  # columns of few values, which interact across agents
LEAST = {  # per cent of the gap, on the first tables and on the hard ones
    Limits("10kB"): (88, 75),
    Limits("none"): (96, 88),
    Limits("none", 32): (90, 80),
    Limits("10kB", 16): (78, 68),
}
MASKED = ["california_housing", "adult", "concrete"]
Verdict = tuple[str, str, bool | None]  # the target, what was found, and None where it was not measured


def within(limits: Limits) -> str:
    return f"training {limits.training}, prediction {limits.prediction}"


def closed(standings: Standings) -> Iterator[Verdict]:
    for limits, floors in LEAST.items():
        for name, tables, least in zip(("first eight", "four hard"), (FIRST, HARD), floors, strict=True):
            own, target = (
                standings.of(OURS, tables, limits),
                f"Closes {least}% on the {name} tables, {within(limits)}",
            )
            yield (
                (target, f"{own.mean:.1f}%, {own.seeds} seed(s)", own.mean >= least)
                if own
                else (target, "", None)
            )


def leads(standings: Standings) -> Iterator[Verdict]:
    for group, tables in standings.groups().items():
        for limits in (Limits(budget, bits) for budget in ("10kB", "none") for bits in (16, 32)):
            target = f"{group}: leads every rival, {within(limits)}"
            found = standings.together([OURS, *standings.rivals(OURS)], tables, limits)
            if (own := found.pop(OURS, None)) and found:
                best, rival = max((each.mean, name) for name, each in found.items())
                yield target, f"{own.mean - best:+.1f} on {rival}, the best of {len(found)}", own.mean > best
            else:
                yield target, "", None


def near_pooled(standings: Standings) -> Iterator[Verdict]:
    target = "At 10 kB, no table leaves it more than 15 points behind pooled"
    each = {
        table: standings.together([OURS, "pooled"], [table], Limits("10kB")) for table in standings.counted
    }
    if any(len(found) < 2 for found in each.values()):
        yield target, "", None
        return
    lead, table = min((found[OURS].mean - found["pooled"].mean, table) for table, found in each.items())
    yield target, f"at worst {lead:+.1f} ({table})", lead >= -15


def masked(standings: Standings) -> Iterator[Verdict]:
    method, limits = f"masked {OURS}", Limits("none")
    target, own = f"Masked, closes 80% on {', '.join(MASKED)}", standings.of(method, MASKED, limits)
    yield (target, f"{own.mean:.1f}%", own.mean >= 80) if own else (target, "", None)
    target = "There, exposure to the fusion rank is within 0.15 of the floor"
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
