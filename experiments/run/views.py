"""A summary's exposure by viewer, in few enough figures for a line of a table."""

from statistics import fmean
from typing import Any

from colonnade.protocol.network.faults import FUSION_NAME

FIGURES = ("median", "worst", "floor")


def chief_views(summary: dict[str, Any]) -> dict[str, tuple[str, dict[str, float]]]:
    """Under "fusion" that rank, and under "agents" the one that sees most, if the audit measured them.

    Each has its name, and its figures as means over the agents that it sees.
    """
    views = {}
    for viewer, agents in ((summary.get("exposure") or {}).get("viewers") or {}).items():
        if seen := [own for own in agents.values() if own and None not in map(own.get, FIGURES)]:
            views[viewer] = {figure: fmean(own[figure] for own in seen) for figure in FIGURES}
    chief = {"fusion": (FUSION_NAME, views.pop(FUSION_NAME))} if FUSION_NAME in views else {}
    if views:
        chief["agents"] = max(views.items(), key=lambda view: view[1]["worst"] - view[1]["floor"])
    return chief
