"""The two ends of the gap: the best single agent, and one model on the pooled columns."""

from collections.abc import Callable
from statistics import fmean

from colonnade.experiments.report import naming
from colonnade.experiments.report.grouping import PARTIES, groups, label, varied
from colonnade.experiments.report.measures import Measure, gap_closed, squared_error
from colonnade.experiments.report.panels import Baseline
from colonnade.experiments.report.records import Record
from colonnade.protocol.network.faults import OF_SENSORS


def alone(records: list[Record], measure: Measure) -> Baseline | None:
    """Each seed counts once, however many runs share it. Of several learners, the best stands."""
    keys, candidates = [key for key in varied(records) if key in PARTIES], []
    for which, runs in groups(records, lambda record: label(record, keys)).items():
        # With agents absent, a run that relies on one of them is not that agent's score.
        ends = [run for run in runs if run.reference == "alone" and not run.summary.get("absent")]
        best = {run.seed: agent for run in runs if (agent := run.summary.get("best_agent"))}
        scores = _scores(ends, measure)
        scores |= {seed: score for seed, agent in best.items() if (score := measure.of(agent)) is not None}
        names = ", ".join(dict.fromkeys(agent["name"] for agent in best.values()))
        if scores:
            candidates.append(Baseline(scores, "; ".join(filter(None, (which, names)))))
    return _best(candidates, measure)


def pooled(records: list[Record], measure: Measure) -> Baseline | None:
    """Pooled data of which nothing held back a row or a bit. Of several learners, the best stands."""
    ends = [record for record in records if record.reference == "pooled" and record.counts]
    keys, candidates = varied(ends), []
    for runs in groups(ends, lambda record: f"{record.method} {label(record, keys)}").values():
        if all(map(_whole, runs)) and (scores := _scores(runs, measure)):
            which = ", ".join(filter(None, (runs[0].method, label(runs[0], keys))))
            candidates.append(Baseline(scores, naming.marked(which, True)))
    return _best(candidates, measure)


def _whole(run: Record) -> bool:
    summary = run.summary
    held_back = run.status == "budget" or any(map(summary.get, ("bits", "absent", "label_epsilon", "lost")))
    held_back |= run.stated.get("predict_bits", "none") != "none"
    held_back |= any(fault.lower().startswith(OF_SENSORS) for fault in run.faults)
    sampled = (summary.get("settings") or {}).get("alpha", 1) != 1
    return not held_back and not sampled and summary.get("codec", "f32") in ("f32", "f64")


def _scores(runs: list[Record], measure: Measure) -> dict[int, float]:
    return {run.seed: score for run in runs if (score := measure.of(run.summary)) is not None}


def _best(candidates: list[Baseline], measure: Measure) -> Baseline | None:
    return min(candidates, key=lambda b: (-len(b.scores), measure.sign * b.score), default=None)


def gaps(records: list[Record]) -> Callable[[Record], float | None]:
    """The gap that a run among these closes, where pooling gains at least a hundredth."""
    measure = squared_error([record.summary for record in records if record.folder])
    worst, best = alone(records, measure), pooled(records, measure)

    seeds = sorted(worst.scores.keys() & best.scores.keys()) if worst and best else []
    if not (worst and best and seeds):
        return lambda run: None
    gap = fmean(worst.scores[seed] - best.scores[seed] for seed in seeds)

    def of(run: Record) -> float | None:
        error = measure.of(run.summary)
        if error is None or run.seed not in seeds or gap <= worst.score / 100:
            return None
        return gap_closed(error, best.scores[run.seed], gap)

    return of
