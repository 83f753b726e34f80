"""What `contributions` shows: its progress, and each agent's worth beside its bytes."""

import sys
from typing import Any

from colonnade.cli.display import Watcher
from colonnade.cli.terminal import aligned, printable
from colonnade.experiments.contributions import Follower
from colonnade.metrics import TITLES


class SubsetWatcher(Watcher, Follower):
    def retrained(self, done: int, total: int) -> None:
        if self._bar:
            if not done:
                self._bar.reset(self._task, total=total, description="subsets", note="")
            self._bar.update(self._task, completed=done)
        elif done:
            print(f"subset {done} of {total}", file=sys.stderr, flush=True)


def show_contributions(found: dict[str, Any]) -> None:
    agents, trained = found["agents"], len(found["subsets"]) - 1
    # All figures get the decimals that show the largest to three digits, so that they compare at a glance.
    largest = max(abs(agent[key]) for agent in agents for key in ("shapley", "left_out"))
    exponent = int(f"{largest:e}".partition("e")[2])
    form = f"+,.{max(2 - exponent, 0)}f" if -6 < exponent < 9 else "+.2e"

    def cells(agent: dict[str, Any], key: str) -> tuple[str, str]:
        ends = agent[f"{key}_interval"]
        return format(agent[key], form), f"{ends[0]:{form}} to {ends[1]:{form}}" if ends else "-"

    table = [("Agent", "Shapley", "95% interval", "Left out", "95% interval", "Bytes")] + [
        (agent["name"], *cells(agent, "shapley"), *cells(agent, "left_out"), f"{agent['bytes']:,}")
        for agent in agents
    ]
    how = f"all {trained} subsets" if found["exact"] else f"a sample of {trained} subsets (see --orders)"
    lines = [
        f"\n{TITLES[found['metric']]} of {found['protocol']} on {found['rows']['test']:,} test rows: "
        f"{found['all_agents']:.4g} with all agents, {found['constant']:.4g} with a constant\n",
        *aligned(table, "<>>>>>"),
        f"\nShapley: the agent's share of the whole gain, {found['gain']:{form}}, from {how}.",
        "Left out: what is lost when the others train without it. Both are positive where it helps.",
    ]
    print(printable("\n".join(lines)))
