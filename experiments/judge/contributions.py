"""What each agent is worth: its Shapley value, and the loss from leaving it out.

A subset's value is the metric, on the test rows, of a model that those agents train on their own. An interval
adds up three kinds of chance: in the test rows, by the jackknife; in training, by doing everything again on
each half of the training rows; and in the orders of joining, where those are sampled.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from colonnade.agents.fitter import Journal
from colonnade.errors import InputError
from colonnade.experiments.data.sources import Sources
from colonnade.experiments.judge.intervals import as_interval, deal, jackknife_margin, mean_margin
from colonnade.experiments.judge.rarity import has_rare_class
from colonnade.experiments.judge.retraining import OneSecret, Retraining
from colonnade.experiments.judge.shapley import Design
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.training import Observer, run_study
from colonnade.experiments.study.resolve import resolve
from colonnade.metrics import HIGHER_IS_BETTER, TITLES
from colonnade.protocol.wire.ledger import Ledger
from colonnade.settings import Run, Study

BLOCKS = 30
OF_A_NETWORK = ("graph", "fault", "patience")  # they are drawn for all the agents, and not for a subset


class Follower(Observer):
    """Told of the run with all agents, and then of each training again."""

    def finished(self, run: Finished) -> None:
        self.run = run

    def retrained(self, done: int, total: int) -> None:
        pass


def contributions(study: Study, orders: int, follower: Follower | None = None) -> dict[str, Any]:
    if orders < 4:
        raise InputError(f"--orders must be at least 4, not {orders}")
    if not (study.run.test_size or study.data.test):
        raise InputError("contributions are measured on test rows; give --test FILE or a --test-size above 0")
    if study.run.masked:
        raise InputError(
            "contributions trains agents alone and in pairs, which --masked cannot hide; leave it out"
        )
    unused = [f"--{key}" for key in OF_A_NETWORK if getattr(study.run, key)]
    usual = {key: getattr(Run(), key) for key in OF_A_NETWORK}
    study = replace(study, run=replace(study.run, monitor=False, audit=False, **usual))
    follower = follower or Follower()
    sources, secret = Sources(resolve(study)), OneSecret()
    names = [str(agent.name) for agent in sources.study.agent]
    journals = [*(Journal() for _ in names), secret]
    summary = run_study(study, observer=follower, journals=journals, sources=lambda _: sources)
    assert summary
    run, design = follower.run, Design.of(len(names), orders, study.run.seed)
    metric = "auc" if not study.run.metric and has_rare_class(summary["class_shares"]) else summary["metric"]
    if (summary["metrics"] or {}).get(metric) is None:
        raise InputError(
            f"the {TITLES[metric]} is undefined on these {len(run.split.test):,} test rows; hold out more "
            "of them, try --split stratified, or choose another --metric"
        )

    whole, sign = Retraining.of(run, sources, secret), 1 if metric in HIGHER_IS_BETTER else -1
    values, without_blocks, on_halves = _values(run, whole, design, metric, follower)
    if not np.isfinite(values).all():
        lost = ", ".join(names[agent] for agent in design.subsets[np.isfinite(values).argmin()])
        raise InputError(f"with only {lost}, the predictions are not finite; try another protocol or codec")
    merits = sign * values, without_blocks, sign * on_halves
    sampling = np.zeros(len(names)) if design.exact else mean_margin(design.each_draw(values))
    shapley = _estimates("shapley", design.shapley, *merits, sampling)
    left_out = _estimates("left_out", design.left_out, *merits, np.zeros(len(names)))
    return {
        "metric": metric,
        "protocol": summary["protocol"],
        "rows": summary["rows"],
        "constant": float(values[0]),
        "all_agents": float(values[-1]),
        "gain": float(sign * (values[-1] - values[0])),
        "exact": design.exact,
        "agents": [
            {"name": name} | shapley[i] | left_out[i] | _bytes(run.report.ledger, i + 1, len(run.split.test))
            for i, name in enumerate(names)
        ],
        "subsets": [
            {"agents": [names[agent] for agent in subset], "value": float(value)}
            for subset, value in zip(design.subsets, values, strict=True)
        ],
        "notes": [*summary["notes"], *_notes(run, whole, unused)],
    }


def _values(
    run: Finished, whole: Retraining, design: Design, metric: str, follower: Follower
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row for each subset: its metric, that without each block of test rows, and that from each half."""
    groups = run.labels.test_groups(run.split.test)
    blocks = deal(np.arange(len(run.split.test)) if groups is None else groups, BLOCKS, run.job.seed)
    halves, values, without_blocks, on_halves = list(whole.halves()), [], [], []
    for done, subset in enumerate(design.subsets):
        everyone = subset == design.subsets[-1] and not whole.is_holder_alone(subset)
        scored = whole.scored_by(run.report.result) if everyone else whole.scored(subset)
        values.append(scored.measure(metric))
        without_blocks.append(scored.jackknife(metric, blocks))
        try:
            on_halves.append([half.scored(subset).measure(metric) for half in halves])
        except InputError as error:
            raise InputError(f"the intervals need training on half of the rows, but then {error}") from error
        follower.retrained(done, len(design.subsets) - 1)
    return np.array(values), np.array(without_blocks), np.array(on_halves)


def _estimates(
    name: str,
    of: Callable[[np.ndarray], np.ndarray],
    merits: np.ndarray,
    without_blocks: np.ndarray,
    on_halves: np.ndarray,
    sampling: np.ndarray,
) -> list[dict[str, Any]]:
    """Each agent's figure with its interval. `merits` are the subsets' values, with higher better."""
    # A learner that overfits makes noise look harmful, but nobody would use a model worse than a constant.
    found, forgiven = of(merits), of(np.maximum(merits, merits[0]))
    # A half strays from the whole about as far as the whole does from what other rows would have given.
    strays = of(np.maximum(on_halves, on_halves[0])) - forgiven[:, None]
    training = 2 * np.sqrt(np.square(strays).mean(axis=1))
    margin = np.linalg.norm([jackknife_margin(of(without_blocks)), training, sampling], axis=0)
    ends = np.column_stack([np.minimum(found, forgiven) - margin, np.maximum(found, forgiven) + margin])
    return [
        {name: float(value) + 0.0, f"{name}_interval": as_interval(own)}
        for value, own in zip(found, ends, strict=True)
    ]


def _bytes(ledger: Ledger, rank: int, test_rows: int) -> dict[str, float]:
    """What an agent sent, and what the fusion rank sent it. Over the agents these add up to the run's."""
    own = [entry for entry in ledger if (entry.sender or entry.receiver) == rank]
    return {
        "bytes": sum(entry.bytes for entry in own if ledger.charges(entry)),
        "predict_bytes_per_row": sum(entry.bytes for entry in own if entry.phase == "predict") / test_rows,
    }


def _notes(run: Finished, whole: Retraining, unused: list[str]) -> list[str]:
    notes = [f"contributions are measured on a sound star, without {' or '.join(unused)}"] if unused else []
    if whole.diverged:
        notes.append(
            f"training diverged for {whole.diverged} subset(s), and that distorts every agent's value"
        )
    if epsilon := run.job.label_epsilon:
        notes.append(
            "all subsets share one randomization of the labels, and the intervals take one more, so this "
            f"command spends 2ε = {2 * epsilon:g}; its figures come from the true test labels"
        )
        if run.job.holder:
            notes.append("the label holder alone is trained on its true labels, which it need not hide")
    return notes
