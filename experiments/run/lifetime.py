"""A summary's `lifetime`: training, and so many rows at the cost of those that were streamed."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from colonnade.metrics import NAMES, TITLES
from colonnade.protocol.network.setup import Network
from colonnade.protocol.predict.stream import DAY, QUEUE
from colonnade.protocol.training.evaluation import Evaluation
from colonnade.settings import Run

MEASURED = "rows bytes hop_bytes overhead_bytes joules days first_flat test_error metrics latency queues"
CLEARLY = 1.01  # times another squared error, from which one is worse


def lifetime(
    summary: dict[str, Any], run: Run, network: Network, evaluation: Evaluation, in_budget: bool
) -> dict[str, Any]:
    """Without test rows a prediction's cost is unknown."""
    assert run.lifetime
    training, names = summary["network"], network.names

    def terms(rank: int) -> dict[str, Any]:
        return {
            "predictions": run.lifetime,
            "rows_per_day": run.rows_per_day,
            "batch_rows": run.batch_rows,
            "in_budget": in_budget,
            "radio": str(network.radio(rank)),
            "battery_joules": run.battery_joules or network.radio(rank).battery,
            "sleep_uw": round(1e6 * network.asleep(rank), 9),
        }

    if not (streamed := evaluation.streamed):
        return terms(max(network.agents, default=1)) | dict.fromkeys(MEASURED.split())
    usage, times = streamed.usage, run.lifetime / streamed.rows
    daily = [
        joules / streamed.rows * run.rows_per_day + watts * DAY
        for joules, watts in zip(usage.joules, usage.asleep, strict=True)
    ]
    days = {}
    for rank in network.agents:  # the fusion rank's site has mains power
        left = terms(rank)["battery_joules"] - training["nodes"][names[rank - 1]]["joules"]
        if left <= 0 or daily[rank]:
            days[rank] = left / daily[rank] if left > 0 else 0.0
    first = min(days, key=days.__getitem__, default=None)
    return terms(first or 1) | {
        "rows": streamed.rows,
        "bytes": round(summary["cost"] + times * streamed.bytes),
        "hop_bytes": round(training["hop_bytes"] + times * usage.hop_bytes),
        "overhead_bytes": round(training["overhead_bytes"] + times * usage.overhead_bytes),
        "joules": training["joules"] + sum(daily) * run.lifetime / run.rows_per_day,
        "days": first and days[first],
        "first_flat": first and names[first - 1],
        "test_error": evaluation.streamed_test[NAMES[summary["task"]][0]],
        "metrics": evaluation.streamed_test,
        "latency": {"mean": fmean(streamed.latencies), "most": max(streamed.latencies)},
        "queues": streamed.queues,
    }


def lifetime_notes(summary: dict[str, Any]) -> Iterator[str]:
    life, alone = summary["lifetime"], summary["best_agent"]
    if not (life and life["rows"]):
        return
    if life["queues"]:
        yield f"over the lifetime, {QUEUE}"
    if life["in_budget"] and life["bytes"] > summary["budget"]:
        yield f"as streamed, the lifetime's rows take the total past --budget, to {life['bytes']:,} bytes"
    squared = "brier" if summary["classes"] else "mse"
    if life["in_budget"] and alone and life["metrics"][squared] > CLEARLY * alone["metrics"][squared]:
        yield (
            f"the budget also pays for {life['predictions']:,} predictions, and left the model worse than "
            f"{alone['name']} alone ({TITLES[squared]} {life['metrics'][squared]:.4g} against "
            f"{alone['metrics'][squared]:.4g}); raise --budget or --batch-rows"
        )
