"""What the project asks of its own method on this benchmark, and whether each is met."""

from collections.abc import Iterator
from itertools import combinations
from statistics import fmean
from typing import NamedTuple

from colonnade.experiments.benchmark.standings import PLACES, UNLIMITED, Standings, budget_name

OURS, POOLED, TREES = "frugal", "pooled", "trees"  # labels in the benchmark's study
_LEAST = {1000: 65, 10_000: 85, 100_000: 94, UNLIMITED: 96}  # per cent of the gap, with shared labels
_LEADS = {"all": {1000: 10, 10_000: 15, 100_000: 10}, "fusion": {1000: 0, 10_000: 10, 100_000: 10}}


class TargetCheck(NamedTuple):
    labels_at: str
    target: str
    found: str
    met: bool | None  # None where the runs that would tell are lacking


def verdicts(standings: Standings) -> Iterator[TargetCheck]:
    methods = standings.measured.methods
    rivals = [name for name, entrant in methods.items() if name != OURS and not entrant.ships_attributes]
    for labels_at in PLACES:
        checks = [_closed(standings)] if labels_at == "all" else []
        checks += [_leads(standings, labels_at, rivals), _against_trees(standings, labels_at)]
        checks += [_steady(standings, labels_at), _natural(standings, labels_at, rivals)]
        yield from (TargetCheck(labels_at, *found) for check in checks for found in check)


Found = Iterator[tuple[str, str, bool | None]]


def _closed(standings: Standings) -> Found:
    for budget, least in _LEAST.items():
        gap = standings.mean(OURS, "all", budget).gap
        yield f"Closes {least}% with {budget_name(budget)}", f"{gap:.1f}%", gap >= least
    gap, table = min((standings.on(OURS, table, "all", UNLIMITED).gap, table) for table in standings.blocks)
    yield "Closes 88% on each table with no budget", f"at worst {gap:.1f}% ({table})", gap >= 88


def _leads(standings: Standings, labels_at: str, rivals: list[str]) -> Found:
    for budget, least in _LEADS[labels_at].items():
        gap, rival = max((standings.mean(rival, labels_at, budget).gap, rival) for rival in rivals)
        lead = standings.mean(OURS, labels_at, budget).gap - gap
        target = f"Leads the best rival by {least} points" if least else "Is not behind the best rival"
        yield f"{target} at {budget_name(budget)}", f"{lead:+.1f} ({rival})", lead >= least


def _against_trees(standings: Standings, labels_at: str) -> Found:
    shares = {}
    for table in standings.blocks:
        (ours,) = standings.on(OURS, table, labels_at, UNLIMITED).entries
        level = [
            fmean(entry.bytes)
            for entry in standings.settings(TREES, table, labels_at)
            if not ours or fmean(entry.errors) <= fmean(ours.errors)
        ]
        if level:
            shares[table] = fmean(ours.bytes) / min(level) if ours else UNLIMITED
    found = f"trees reaches that error on {len(shares)} of {len(standings.blocks)} tables"
    most = standings.measured.methods[TREES].most
    found += f" within {budget_name(most)}" if most else ""
    if shares:
        worst = max(shares, key=shares.__getitem__)
        found += f"; over a tenth on {sum(share > 0.1 for share in shares.values())}"
        found += f", at worst {shares[worst]:.2f} ({worst})"
    target = "With no budget, sends at most a tenth of what trees needs for the same error"
    met = all(share <= 0.1 for share in shares.values())
    yield target, found, None if met and most and len(shares) < len(standings.blocks) else met


def _steady(standings: Standings, labels_at: str) -> Found:
    ladder = standings.ladder()
    lead, budget = min(
        (standings.mean(OURS, labels_at, at).gap - standings.mean(POOLED, labels_at, at).gap, at)
        for at in ladder
    )
    found = f"at worst {lead:+.1f} ({budget_name(budget)})"
    yield "Is within 2 points of pooled (ships attributes) at every budget", found, lead >= -2
    changes = [
        (
            standings.on(OURS, table, labels_at, more).gap - standings.on(OURS, table, labels_at, less).gap,
            table,
            more,
        )
        for table in standings.measured.tables
        if standings.ran(OURS, UNLIMITED, [table], labels_at)
        for less, more in combinations(ladder, 2)
    ]
    change, table, budget = min(changes)
    found = f"at worst {change:+.1f} ({table}, {budget_name(budget)})"
    yield "On no table does more budget cost over 3 points", found, change >= -3


def _natural(standings: Standings, labels_at: str, rivals: list[str]) -> Found:
    for table in standings.natural:
        for budget in (10_000, 100_000):
            target = f"Is within 2% of the best rival's error on {table} at {budget_name(budget)}"
            ran = [rival for rival in rivals if standings.ran(rival, budget, [table], labels_at)]
            if not (ran and standings.ran(OURS, budget, [table], labels_at)):
                yield target, "", None
                continue
            least, rival = min((standings.error(rival, table, labels_at, budget), rival) for rival in ran)
            excess = standings.error(OURS, table, labels_at, budget) / least - 1
            among = f", the best of {len(ran)} run" * (ran != rivals)
            yield target, f"{excess:+.1%} ({rival}{among})", excess <= 0.02
