"""What each agent is worth: its Shapley value, and the loss from leaving it out.

A subset's value is the metric, on the test rows, of a model that those agents train on their own. An interval
adds up three kinds of chance: in the test rows, by the jackknife; in training, by doing everything again on
each half of the training rows; and in the orders of joining, where those are sampled.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from msgspec import structs

from colonnade.agents.caches import FIT_BYTES, FitCache, MemoryCache, Recent
from colonnade.agents.coded import Fit
from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.intervals import Scored, as_interval, deal, jackknife_margin, mean_margin
from colonnade.experiments.launchers import check_ranks
from colonnade.experiments.run.summary import Finished
from colonnade.experiments.run.training import Observer, Training, load
from colonnade.metrics import HIGHER_IS_BETTER, TITLES, has_rare_class
from colonnade.protocol.seeds import generator
from colonnade.protocol.session.job import Job, Scale, Split
from colonnade.protocol.training.attempt import Result
from colonnade.protocol.training.driver import train_lined_up
from colonnade.protocol.wire import FUSION, Ledger, Post, World, drive, within
from colonnade.settings import Run, Study

Subset = tuple[int, ...]  # agents from 0, in order
Step = tuple[int, Subset, float]  # an agent, the subset that it joins, and the weight of what that gains
BLOCKS = 30
OF_A_NETWORK = ("graph", "fault", "patience")  # they are drawn for all the agents, and not for a subset


@dataclass(frozen=True, eq=False)
class Design:
    """Which subsets to train. Every figure is a weighted sum of their values, and so is its uncertainty."""

    subsets: list[Subset]  # the empty one first, and that of all agents last
    draws: list[list[Step]]  # independent estimates of the Shapley values; a single one is exact

    @classmethod
    def of(cls, agents: int, orders: int, seed: int) -> "Design":
        """All subsets where they are no more than `orders` orders of joining could need; else a sample.

        Each order comes with its reverse, so that of two agents that know the same, each is first as often.
        """
        if 2**agents <= orders * (agents - 1) + agents + 2:
            draws = [_all_steps(agents)]
        else:
            random = generator(seed, "orders of joining")
            drawn = (random.permutation(agents).tolist() for _ in range((orders + 1) // 2))
            draws = [[*_steps(order), *_steps(order[::-1])] for order in drawn]
        steps = [step for draw in (*draws, _last_steps(agents)) for step in draw]
        subsets = {subset for agent, before, _ in steps for subset in (before, _with(before, agent))}
        return cls(sorted(subsets, key=lambda subset: (len(subset), subset)), draws)

    @property
    def exact(self) -> bool:
        return len(self.draws) == 1

    def each_draw(self, values: np.ndarray) -> np.ndarray:
        """Each draw's Shapley values, along a new last axis. `values` has a row for each subset."""
        return np.stack([self._gains(draw, values) for draw in self.draws], axis=-1)

    def shapley(self, values: np.ndarray) -> np.ndarray:
        return np.asarray(self.each_draw(values).mean(axis=-1))

    def left_out(self, values: np.ndarray) -> np.ndarray:
        return self._gains(_last_steps(len(self.subsets[-1])), values)

    def _gains(self, steps: list[Step], values: np.ndarray) -> np.ndarray:
        value, gains = dict(zip(self.subsets, values, strict=True)), defaultdict[int, float](float)
        for agent, before, weight in steps:
            gains[agent] += weight * (value[_with(before, agent)] - value[before])
        return np.array([gains[agent] for agent in self.subsets[-1]])


def _with(subset: Subset, agent: int) -> Subset:
    return tuple(sorted((*subset, agent)))


def _others(agents: int, agent: int) -> Subset:
    return tuple(other for other in range(agents) if other != agent)


def _all_steps(agents: int) -> list[Step]:
    return [
        (agent, before, 1 / (agents * comb(agents - 1, size)))
        for agent in range(agents)
        for size in range(agents)
        for before in combinations(_others(agents, agent), size)
    ]


def _steps(order: list[int]) -> list[Step]:
    return [(agent, tuple(sorted(order[:place])), 0.5) for place, agent in enumerate(order)]


def _last_steps(agents: int) -> list[Step]:
    return [(agent, _others(agents, agent), 1.0) for agent in range(agents)]


@dataclass(eq=False)
class Retraining:
    """One party's hold on a run's rows, on which any subset of the agents can be trained again."""

    job: Job
    learners: list[Learner]
    split: Split | None  # among those rows; an agent has it only if it reads the labels
    frame: pd.DataFrame | int  # an agent's columns; the fusion rank has only the count of the rows
    cache: FitCache  # an agent's fits to the labels recur in every subset, and so must the labels' noise
    rank: int
    post: Post

    async def train(self, subset: Subset) -> Any:
        """The fusion rank gets the `Result`."""
        ranks, learners = [FUSION, *(agent + 1 for agent in subset)], [self.learners[i] for i in subset]
        if self.rank not in ranks:
            return None
        job = replace(self.job, holder=ranks.index(self.job.holder) if self.job.holder in ranks else None)
        if self.is_holder_alone(subset):
            job = replace(job, label_epsilon=None, label_range=None)
        party = partial(train_lined_up, job, learners, self.split, self.frame, self.cache)
        return await within(ranks, party, self.rank, self.post)

    def is_holder_alone(self, subset: Subset) -> bool:
        """The label holder needs no noise to keep its labels from itself."""
        return self.job.label_epsilon is not None and subset == ((self.job.holder or 0) - 1,)

    def half(self, side: int, cache: FitCache) -> "Retraining":
        """The same on one half of the training rows, with a seed of its own."""
        if split := self.split:
            rows = np.flatnonzero(self._sides(split) == side)
            split = replace(
                split,
                train=split.train[rows],
                outcomes=split.outcomes[rows],
                weights=None if split.weights is None else split.weights[rows],
                groups=None if split.groups is None else pd.factorize(split.groups[rows])[0],
            )
        job = replace(self.job, seed=int(generator(self.job.seed, "half", side).integers(2**31)))
        return replace(self, job=job, split=split, cache=cache)

    def _sides(self, split: Split) -> np.ndarray:
        random = generator(self.job.seed, "halves")
        if split.groups is not None:
            return np.asarray(random.permutation(split.groups.max() + 1)[split.groups] % 2)
        order = random.permutation(len(split.outcomes))
        if split.classes and self.job.label_epsilon is None:  # under noise, no label may choose rows
            order = order[split.outcomes[order].argsort(kind="stable")]
        return np.asarray(order.argsort() % 2)


def contributions(
    study: Study, orders: int, observer: Observer | None = None, world: World | None = None
) -> dict[str, Any] | None:
    """Under MPI every rank calls this, and opens only its own file. Agents get None."""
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
    study = structs.replace(study, run=structs.replace(study.run, monitor=False, audit=False, **usual))
    fits = Recent[Fit](FIT_BYTES)

    @cache
    def prepared() -> Training:
        dataset = load(study, world)
        check_ranks(agents := len(dataset.study.agent), world.size if world else None)
        caches = [FitCache() for _ in range(agents + 1)]
        return Training(dataset, None, world, observer=observer or Observer(), caches=caches, keeps_rows=True)

    async def party(rank: int, post: Post) -> dict[str, Any] | None:
        training = prepared()
        run, design = await training.party(rank, post), Design.of(training.agents, orders, study.run.seed)
        if isinstance(run, Finished):
            split: Split | None = training.split.among_its_rows()
            frame: pd.DataFrame | int
            frame, caches = (
                len(run.split.train) + len(run.split.test),
                [training.caches[-1], FitCache(), FitCache()],
            )
        else:
            (frame, split), caches = (
                training.rows.pop(rank),
                [MemoryCache(fits, (rank, at)) for at in range(3)],
            )
        whole = Retraining(training.job, training.learners, split, frame, caches[0], rank, post)
        halves = [whole.half(side, caches[1 + side]) for side in (0, 1)]
        tally = Tally(training, run, design, halves) if isinstance(run, Finished) else None
        for subset in design.subsets[1:]:
            is_trained = subset == design.subsets[-1] and not whole.is_holder_alone(subset)
            result = None if is_trained else await whole.train(subset)
            try:
                on_halves = [await half.train(subset) for half in halves]
            except InputError as error:
                raise InputError(
                    f"the intervals need training on half of the rows, but then {error}"
                ) from error
            if tally:
                tally.add(result, on_halves)
        return tally.found(unused) if tally else None

    return drive(party, world.size if world else prepared().agents + 1, world, study.run.deadline)


class Tally:
    """The fusion rank's. Each subset's metric: as it is, without each block of test rows, and by halves."""

    def __init__(self, training: Training, run: Finished, design: Design, halves: list[Retraining]) -> None:
        self._training, self._run, self._design, self._diverged = training, run, design, 0
        summary = self._summary = training.publish(run)
        rare = not training.study.run.metric and has_rare_class(summary["class_shares"])
        metric = self._metric = "auc" if rare else summary["metric"]
        if (summary["metrics"] or {}).get(metric) is None:
            raise InputError(
                f"the {TITLES[metric]} is undefined on these {len(run.split.test):,} test rows; hold out "
                "more of them, try --split stratified, or choose another --metric"
            )
        groups = run.labels.test_groups(run.split.test) if run.labels else None
        self._blocks = deal(
            np.arange(len(run.split.test)) if groups is None else groups, BLOCKS, run.job.seed
        )
        self._rows: list[tuple[float, np.ndarray, list[float]]] = []
        self._add(self._constant(run.split), [self._constant(half.split) for half in halves if half.split])

    def add(self, result: Result | None, on_halves: list[Result]) -> None:
        """The next subset's. None is the run itself."""
        back = self._training.back
        self._diverged += (result or self._run.result).status == "diverged"
        scored = self._scored_by(result, back) if result else self._scored_by(self._run.result, None)
        self._add(scored, [self._scored_by(half, back) for half in on_halves])

    def _add(self, scored: Scored, on_halves: list[Scored]) -> None:
        metric = self._metric
        figures = scored.measure(metric), scored.jackknife(metric, self._blocks)
        self._training.observer.retrained(len(self._rows), len(self._design.subsets) - 1)
        self._rows.append((*figures, [half.measure(metric) for half in on_halves]))

    def _constant(self, split: Split) -> Scored:
        scale = Scale.fit(split.outcomes, len(split.classes))
        scores = np.tile(scale.prior, (len(split.test), 1))
        return self._scored(scale, scale.decode(scores), scores)

    def _scored_by(self, result: Result, back: np.ndarray | None) -> Scored:
        said = result.evaluation.prediction
        assert said
        said = said if back is None else said.take(back)
        return self._scored(result.part.scale, said.outcomes, said.scores)

    def _scored(self, scale: Scale, outcomes: np.ndarray, scores: np.ndarray) -> Scored:
        shares = scale.probabilities(scores) if scale.classes else None
        return Scored(np.asarray(self._run.split.test_outcomes), outcomes, shares)

    def found(self, unused: list[str]) -> dict[str, Any]:
        run, design, summary, metric = self._run, self._design, self._summary, self._metric
        names, sign = [agent["name"] for agent in summary["agents"]], 1 if metric in HIGHER_IS_BETTER else -1
        values, without_blocks, on_halves = map(np.array, zip(*self._rows, strict=True))
        if not np.isfinite(values).all():
            lost = ", ".join(names[agent] for agent in design.subsets[np.isfinite(values).argmin()])
            raise InputError(
                f"with only {lost}, the predictions are not finite; try another protocol or codec"
            )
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
                {"name": name}
                | shapley[i]
                | left_out[i]
                | _bytes(run.result.ledger, i + 1, len(run.split.test))
                for i, name in enumerate(names)
            ],
            "subsets": [
                {"agents": [names[agent] for agent in subset], "value": float(value)}
                for subset, value in zip(design.subsets, values, strict=True)
            ],
            "notes": [*summary["notes"], *_notes(run, self._diverged, unused)],
        }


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


def _notes(run: Finished, diverged: int, unused: list[str]) -> list[str]:
    notes = [f"contributions are measured on a sound star, without {' or '.join(unused)}"] if unused else []
    if diverged:
        notes.append(f"training diverged for {diverged} subset(s), and that distorts every agent's value")
    if epsilon := run.job.label_epsilon:
        notes.append(
            "all subsets share one randomization of the labels, and the intervals take one more, so this "
            f"command spends 2ε = {2 * epsilon:g}; its figures come from the true test labels"
        )
        if run.job.holder:
            notes.append("the label holder alone is trained on its true labels, which it need not hide")
    return notes
