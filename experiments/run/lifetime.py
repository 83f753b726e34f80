"""What a model costs over its life: training, and then so many predictions like those of the test rows."""

from typing import Any

from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.settings import Run


def lifetime(summary: dict[str, Any], run: Run) -> dict[str, Any] | None:
    """The summary's `lifetime`, from its other figures. Without test rows a prediction's cost is unknown."""
    if run.lifetime is None:
        return None
    terms = {
        "predictions": run.lifetime,
        "rows_per_day": run.rows_per_day,
        "battery_joules": run.battery_joules,
    }
    if not (tested := summary["rows"]["test"]):
        return terms | dict.fromkeys(("bytes", "hop_bytes", "joules", "days", "first_flat"))
    training, testing, times = summary["network"], summary["network"]["predict"], run.lifetime / tested
    days = {
        name: _days(
            run.battery_joules - node["joules"], testing["nodes"][name]["joules"] / tested * run.rows_per_day
        )
        for name, node in training["nodes"].items()
        if name != FUSION_NAME  # the base station has mains power
    }
    lasting = {name: count for name, count in days.items() if count is not None}
    first = min(lasting, key=lasting.__getitem__, default=None)
    return terms | {
        "bytes": round(summary["cost"] + times * summary["bytes"]["predict"]),
        "hop_bytes": round(training["hop_bytes"] + times * testing["hop_bytes"]),
        "joules": training["joules"] + times * testing["joules"],
        "days": first and lasting[first],
        "first_flat": first,
    }


def _days(left: float, daily: float) -> float | None:
    """None for a battery that predictions do not drain."""
    return 0.0 if left <= 0 else left / daily if daily else None
