"""Whether the benchmark's results meet the project's targets for `frugal`. Exits with 1 if any is missed.

python benchmarks/targets.py [RESULTS.json]
"""

import argparse
import sys
from collections.abc import Iterator, Sequence
from itertools import product
from operator import sub
from pathlib import Path
from statistics import fmean

from headline import MASKED, OURS, compared, named

from colonnade.experiments.benchmark import measured
from colonnade.experiments.benchmark.measured import AUDITED, BY_BITS, Limits
from colonnade.experiments.benchmark.standings import Standings

FIRST = "concrete churn power_plant spambase california_housing bike_hourly adult satellite"
HARD = "storms email flights baseball"  # columns of few values, which interact across agents
LEAST = {  # per cent of the gap: on the twelve, on the first tables and on the hard ones
    Limits("10kB"): (84, 88, 75),
    Limits("10kB", 16): (78, 78, 68),
    Limits("none"): (95, 96, 88),
}
UNDER_MASKS = ["california_housing", "adult", "concrete"]
Verdict = tuple[str, str, bool]  # the target, what was found, and whether it is met


def mean(standings: Standings, method: str, tables: Sequence[str], limits: Limits) -> float:
    own = standings.of(method, [table for table in tables if table in standings.counted], limits)
    return (
        own.mean if own else sys.exit(f"the results lack {method} at {named(limits)} on {', '.join(tables)}")
    )


def closed(standings: Standings) -> Iterator[Verdict]:
    groups = {"twelve": standings.groups()["The twelve"], "first eight": FIRST.split(), "hard": HARD.split()}
    for limits, floors in LEAST.items():
        for (name, tables), least in zip(groups.items(), floors, strict=True):
            own = mean(standings, OURS, tables, limits)
            yield f"Closes {least}% on the {name} tables, {named(limits)}", f"{own:.1f}%", own >= least


def leads(standings: Standings) -> Iterator[Verdict]:
    """Every group's mean, and within five points on each table that has its own agents."""
    lone = {table: [table] for table in standings.counted if standings.tables[table].prefix}
    for (group, tables), limits in product((standings.groups() | lone).items(), BY_BITS):
        slack, (found, rival) = 5 * (group in lone), compared(standings, tables, limits)
        target = f"{group}: {'is within five points of' if slack else 'leads'} every rival, {named(limits)}"
        lead = found[OURS].mean - found[rival].mean
        yield target, f"{lead:+.1f} on {rival}", lead > -slack


def near_pooled(standings: Standings) -> Iterator[Verdict]:
    ours, theirs = (
        [mean(standings, method, [table], AUDITED) for table in standings.counted]
        for method in (OURS, "pooled")
    )
    lead, table = min(zip(map(sub, ours, theirs), standings.counted, strict=True))
    yield "At 10 kB, no table leaves it 15 points behind pooled", f"{lead:+.1f} ({table})", lead >= -15


def masked(standings: Standings) -> Iterator[Verdict]:
    own = mean(standings, MASKED, UNDER_MASKS, Limits("none"))
    yield f"Masked, closes 80% on {', '.join(UNDER_MASKS)}", f"{own:.1f}%", own >= 80
    cells = [standings.cell(MASKED, table, AUDITED) for table in UNDER_MASKS]
    excess = fmean(c.exposure.fusion - c.exposure.fusion_floor for c in cells if c and c.exposure)
    yield "There, exposure to the fusion rank is within 0.15 of the floor", f"{excess:+.2f}", excess <= 0.15


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", help="by default, those that ship")
    path = parser.parse_args().results
    standings = Standings(measured.read(path) if path else measured.shipped())
    verdicts = [each for check in (closed, leads, near_pooled, masked) for each in check(standings)]
    for target, found, met in verdicts:
        print(f"{'met' if met else 'MISSED':8}{target}: {found}")
    return not all(met for _, _, met in verdicts)


if __name__ == "__main__":
    sys.exit(main())
