"""From a sweep's runs to panels, series and points.

- Each table, and each swept setting that changes the problem, makes panels: their errors cannot be compared.
- A setting of the parties, swept for all methods, moves the baselines. So it makes panels too, unless it is
  all that there is to compare.
- For each method, the reader's choice or else the first of `_ALONG` that varies runs along a line. Whatever
  else varies makes series.
- A series is named with every setting that is not a default, but for the parties' settings that its whole
  panel shares: those are for the caption.

A single run is one series, whose points are its rounds.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from colonnade.errors import InputError
from colonnade.experiments.report import naming
from colonnade.experiments.report.measures import GAP, Measure, gap_closed, leading, squared_error
from colonnade.experiments.report.panels import Baseline, Panel, Point, Series
from colonnade.experiments.report.records import (
    PARTIES,
    PROBLEM,
    Record,
    Results,
    groups,
    keys_of,
    label,
    varied,
)
from colonnade.protocol.network.faults import OF_SENSORS

_ALONG = (
    *("budget", "predict_bits", "alpha", "rounds", "steps", "trees", "codec"),
    *("label_epsilon", "absent", "agents", "fault", "patience", "lifetime", "batch_rows"),
)
_IN_BUDGET = ", with the lifetime in its budget"
Scorer = Callable[[Record], float | None]


def arrange(results: Results, metrics: Sequence[str] = (), along: str | None = None) -> list[Panel]:
    """A panel takes the first of `metrics` that it has, or else the study's. `along` runs along all lines."""
    along = along or results.along
    tables, panels = groups(results.records, lambda record: record.table), []
    for table, records in tables.items():
        facets = _facets(records, along)
        for facet, members in groups(records, lambda run, keys=facets: label(run, keys)).items():  # type: ignore[misc]
            measure, scorer = _measure(members, metrics)
            title = ", ".join(filter(None, (table if len(tables) > 1 else "", facet)))
            panels.append(panel := Panel(table, facet, title, measure))
            _fill(panel, members, facets, scorer, along)
    if not results.swept:
        _by_round(panels[0], results.records[0])
    _give_looks([series for panel in panels for series in panel.series], results.methods)
    return panels


def _give_looks(every: list[Series], methods: list[str]) -> None:
    """Each method has a colour and a marker. Where there is only one, each of its series has."""
    for method, own in groups(every, lambda series: series.method).items():
        for variant, same in enumerate(groups(own, lambda series: series.name).values()):
            for series in same:
                series.look = (methods.index(method), variant) if methods[1:] else (variant, 0)


def along_named(results: Results, name: str) -> str:
    """The setting that `--along` means."""
    key, swept = name.strip().lower().replace("-", "_"), varied(results.records)
    if key in PROBLEM or key in ("table", "seed", "protocol"):
        raise InputError(
            f"--along {name}: a line stays within one method and one problem, and averages seeds"
        )
    if key not in swept:
        choices = ", ".join(key for key in swept if key not in PROBLEM)
        advice = f"choose from {choices}" if choices else "no setting does"
        raise InputError(f"--along {name}: that does not vary among these runs; {advice}")
    return key


def _facets(records: list[Record], along: str | None) -> list[str]:
    listed = [key for key in varied(records) if any(key in record.settings for record in records)]
    others = [key for key in listed if key not in PROBLEM and key not in PARTIES]
    parties = [key for key in varied(records, swept=True) if key in PARTIES and key != along]
    crowded = len({record.method for record in records}) > 1 or others[1:] or set(others) - set(_ALONG)
    return [key for key in listed if key in PROBLEM or (crowded and key in parties)]


def _measure(records: list[Record], metrics: Sequence[str]) -> tuple[Measure, Scorer]:
    sound = [record for record in records if record.folder]
    if not sound:
        return Measure("error"), lambda run: None
    own = leading([record.summary for record in sound if record.counts] or [sound[0].summary])
    for name in metrics:
        measure = Measure(name, own.tested)
        scorer = _gaps(records) if name == GAP else _reader(measure)
        other_task = measure.is_error and (name == "error") != bool(sound[0].summary["classes"])
        if not other_task and any(scorer(record) is not None for record in sound):
            return measure, scorer
    return own, _reader(own)


def _reader(measure: Measure) -> Scorer:
    return lambda run: measure.of(run.summary)


def _fill(panel: Panel, records: list[Record], facets: list[str], scorer: Scorer, along: str | None) -> None:
    differing = varied(records)
    shared = [key for key in keys_of(records) if key in (*PARTIES, *PROBLEM) and key not in differing]
    panel.shared = label(records[0], [key for key in shared if key not in facets])
    for method, runs in groups(records, lambda record: record.method).items():
        own = [key for key in keys_of(runs) if key not in shared]
        axis = [key for key in ([along] if along else _ALONG) if key in varied(runs)][:1]
        rest = [key for key in own if key not in axis]
        for name, line in groups(runs, lambda run, keys=rest: _name(run, keys)).items():  # type: ignore[misc]
            at = groups(line, lambda run, keys=axis: label(run, keys))  # type: ignore[misc]
            points = [Point(text, seeds, panel.measure, scorer) for text, seeds in at.items()]
            values = [naming.listed(key, [seeds[0].stated.get(key) for seeds in at.values()]) for key in axis]
            panel.series.append(
                series := Series(method, name, any(r.ships for r in runs), points, "".join(values))
            )
            if method != runs[0].protocol:
                telling = label(line[0], [key for key in rest if key in varied(runs)])
                series.own_label = ", ".join(filter(None, (method, telling)))
            if any(run.lifetime.get("in_budget") for run in line):
                series.name += _IN_BUDGET
                series.own_label += _IN_BUDGET * bool(series.own_label)
    if panel.measure.name == GAP:
        seeds = [record.seed for record in records if record.counts]
        panel.alone, panel.pooled = (Baseline(dict.fromkeys(seeds, end), "by definition") for end in (0, 100))
    else:
        panel.alone = _alone(records, panel.measure)
        panel.pooled = _pooled(records, panel.measure)
    panel.alone, panel.pooled = _tied(panel, panel.alone, "alone"), _tied(panel, panel.pooled, "pooled")


def _name(run: Record, keys: list[str]) -> str:
    """A label of the user's own is followed by what it stands for."""
    settings = label(run, keys)
    if run.method == run.protocol:
        return ", ".join(filter(None, (run.method, settings)))
    hidden = run.protocol if run.protocol.lower() != run.method.lower() else ""
    meaning = ", ".join(filter(None, (hidden, settings)))
    return f"{run.method} ({meaning})" if meaning else run.method


def _tied(panel: Panel, baseline: Baseline | None, end: str) -> Baseline | None:
    """With the lone point that is this very baseline, so that a figure can show the two as one thing."""
    for method in panel.methods if baseline else ():
        for point in method.rivals if not method.tuned else ():
            assert baseline
            same = math.isclose(
                point.score, baseline.score, rel_tol=1e-6, abs_tol=1e-4 * (panel.measure.name == GAP)
            )
            if same and point.runs[0].reference == end:
                return replace(baseline, point=point)
    return baseline


def _by_round(panel: Panel, record: Record) -> None:
    series = panel.series[0]
    if not record.counts:  # a figure must say so when it leaves the page
        series.name, series.own_label = f"{series.name}, {record.status}", ""
    if record.folder and (steps := record.steps(panel.measure)):
        series.points = [replace(series.points[0], label=f"round {step.round}", step=step) for step in steps]
    panel.pooled = None
    panel.alone = panel.alone and replace(panel.alone, point=None)


def _alone(records: list[Record], measure: Measure) -> Baseline | None:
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


def _pooled(records: list[Record], measure: Measure) -> Baseline | None:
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


def _gaps(records: list[Record]) -> Scorer:
    """The gap that a run among these closes, where pooling gains at least a hundredth."""
    measure = squared_error([record.summary for record in records if record.folder])
    worst, best = _alone(records, measure), _pooled(records, measure)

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
