"""Changes to a table that should leave a protocol's result alone.

A change that floating point carries exactly must give the same scores. Any other may change a protocol's
random draws or its close decisions, and so may move the error, but only by what chance would.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from colonnade.agents.learners import Learner
from colonnade.errors import InputError
from colonnade.experiments.conformance.rules import (
    AGENTS,
    TEST_ROWS,
    Check,
    Trial,
    TrialTable,
    caches,
    require,
)
from colonnade.experiments.run.training import train
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.session.registry import NAMES, name_of, settings_of
from colonnade.protocol.training.driver import Trained
from colonnade.settings import from_tree

CHANCE = 0.1  # of a constant's error, and twice that share of its own: how far an error may move
WILD = 1e12
FLAGS = 40  # useless columns for each agent, far more than a tree is shown at a time
MANY_AGENTS = 20
Tables = list[pd.DataFrame]  # the labels' and then each agent's, by ID
COMPARED = ("train_error", "test_error", "status", "rounds")


def _about_as_good(trial: Trial, changed: Trial) -> None:
    before, after = trial.error(trial.plain), changed.error(changed.plain)
    require(
        after <= before + CHANCE * (1 + 2 * before),
        f"the error rises from {before:.3g} to {after:.3g} of a constant's",
    )


def _same_scores(trial: Trial, changed: Trial) -> None:
    moved = np.abs(trial.scores(trial.plain) - changed.scores(changed.plain)).max()
    require(moved < 1e-4, f"scores move by up to {moved:.3g}")


def _constant_columns(trial: Trial) -> None:
    blocks = [np.c_[np.full(len(block), 7.0), block, np.zeros(len(block))] for block in trial.table.blocks]
    _about_as_good(trial, trial.on(blocks=blocks))


def _useless_columns(trial: Trial) -> None:
    """With the default learner, since its trees draw their columns. Each flag marks one training row."""
    random, table = (
        np.random.default_rng(trial.seed),
        TrialTable.draw(trial.rows, trial.classes, trial.seed, 2, 1),
    )
    plain, places = replace(trial, learner=Learner(), given=table), np.arange(len(table.outcomes))[:, None]
    blocks = [np.c_[block, places == random.integers(trial.rows, size=FLAGS)] for block in table.blocks]
    _about_as_good(plain, plain.on(blocks=blocks))


def _wild_cell(trial: Trial) -> None:
    def with_one(row: int) -> Trial:
        first = trial.table.blocks[0].copy()
        first[row, 0] = WILD
        return trial.on(blocks=[first, *trial.table.blocks[1:]])

    _about_as_good(trial, with_one(0))
    sound, found = trial.scores(trial.plain), trial.scores(trial.plain, with_one(-1).testing)
    require(np.allclose(found[:-1], sound[:-1], atol=1e-5), "one in a new row changes other rows' scores")
    require(
        np.abs(found[-1]).max() < 100, f"one in a new row gives it a score of {np.abs(found[-1]).max():.3g}"
    )


def _rescaled_columns(trial: Trial) -> None:
    _same_scores(trial, trial.on(blocks=[block * [2.0**30, 2.0**-20] for block in trial.table.blocks]))
    _about_as_good(trial, trial.on(blocks=[1e9 - 37 * block for block in trial.table.blocks]))


def _rescaled_target(trial: Trial) -> None:
    if not trial.classes:
        _same_scores(trial, trial.on(outcomes=trial.table.outcomes * 2.0**-40))
        _about_as_good(trial, trial.on(outcomes=1e9 - 37 * trial.table.outcomes))


def _reordered_classes(trial: Trial) -> None:
    if trial.classes:
        _about_as_good(trial, trial.on(outcomes=(trial.table.outcomes + 1) % trial.classes))


def _absent_agents(trial: Trial) -> None:
    teams = np.array(list(product([True, False], repeat=AGENTS)))
    _rows_answer_by_team(trial, trial.plain, teams)
    for team in teams:
        error = trial.error(trial.plain, trial.holding(np.tile(team, (TEST_ROWS, 1))))
        require(error < 1.5, f"with only {_named(team)}, the error is {error:.3g} times a constant's")


def _a_few_of_many_absent(trial: Trial) -> None:
    """Under a budget, so that the protocol has reason to leave some agents out of its model."""
    many = replace(trial, given=TrialTable.draw(trial.rows, trial.classes, trial.seed, MANY_AGENTS, 1))
    try:
        trained = many.train(budget=300 * MANY_AGENTS)
    except InputError:  # too little for this protocol
        trained = many.plain
    _rows_answer_by_team(many, trained, ~np.eye(MANY_AGENTS, dtype=bool), compared=2)


def _rows_answer_by_team(trial: Trial, trained: Trained, teams: np.ndarray, compared: int = 8) -> None:
    """In a batch whose rows have these sets of agents in turn, each is answered as by its set alone."""
    turn = np.arange(TEST_ROWS) % len(teams)
    mixed = trial.scores(trained, trial.holding(teams[turn]))
    require(np.isfinite(mixed).all(), "some predictions are not finite")
    for number, team in enumerate(teams[:compared]):
        alone = trial.scores(trained, trial.holding(np.tile(team, (TEST_ROWS, 1))))
        same = np.allclose(mixed[turn == number], alone[turn == number], atol=1e-5)
        require(same, f"the score of a row with only {_named(team)} depends on who has the other rows")


def _named(team: np.ndarray) -> str:
    return f"the agents {(np.flatnonzero(team) + 1).tolist()}"


def _tables(trial: Trial) -> Tables:
    outcomes = trial.table.outcomes
    labels = pd.DataFrame({"y": np.char.add("class ", outcomes.astype(str)) if trial.classes else outcomes})
    labels["weight"] = 1 + np.arange(len(labels)) % 2
    return [labels, *(pd.DataFrame(b).add_prefix(f"x{i}_") for i, b in enumerate(trial.table.blocks))]


@contextmanager
def _findable(protocol: Protocol) -> Iterator[str]:
    """A name by which a study finds the protocol's class, even one that was defined inside a function."""
    if (name := name_of(protocol)) in NAMES:
        yield name
        return
    vars(sys.modules[__name__])["OnTrial"] = type(protocol)
    try:
        yield f"{__name__}:OnTrial"
    finally:
        del vars(sys.modules[__name__])["OnTrial"]


def _run(trial: Trial, tables: Tables) -> dict[str, Any]:
    settings = {key: value for key, value in settings_of(trial.protocol).items() if value is not None}
    # A study names its learner, so an estimator gives way to the simplest.
    learner = trial.learner.source if isinstance(trial.learner.source, str) else "linear"
    with TemporaryDirectory() as folder, _findable(trial.protocol) as name:
        paths = [str(Path(folder, f"party{number}.csv")) for number in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index_label="id")
        tree = {
            "data": {"labels": paths[0], "id": "id", "target": "y", "weight": "weight", "learner": learner},
            "agent": [{"file": path} for path in paths[1:]],
            "protocol": {"name": name} | settings,
            "run": {"monitor": False},
        }
        summary = train(from_tree(tree, "the trial"), caches=caches(len(tables) - 1)) or {}
    return {key: summary[key] for key in COMPARED} | {"training bytes": summary["bytes"]["train"]}


@lru_cache(1)
def _usual(trial: Trial) -> dict[str, Any]:
    return _run(trial, _tables(trial))


def _unchanged(trial: Trial, tables: Tables) -> None:
    usual, found = _usual(trial), _run(trial, tables)
    for key, value in usual.items():
        same = np.isclose(value, found[key], rtol=1e-6) if isinstance(value, float) else value == found[key]
        require(same, f"its {key.replace('_', ' ')} goes from {value} to {found[key]}")


def _weightless_rows(trial: Trial) -> None:
    tables = _tables(trial)
    junk = [table[:30].set_axis(len(table) + np.arange(30)) for table in tables]
    junk[0] = junk[0].assign(weight=0, y=junk[0]["y"].iloc[0] if trial.classes else 1e6)
    junk[1:] = [3 * table + 5 for table in junk[1:]]
    _unchanged(trial, [pd.concat([a[:50], b, a[50:]]) for a, b in zip(tables, junk, strict=True)])


def _shuffled_files(trial: Trial) -> None:
    labels, *agents = _tables(trial)
    random = np.random.default_rng(trial.seed)
    _unchanged(trial, [labels, *(table.sample(frac=1, random_state=random) for table in agents)])


def _renamed_classes(trial: Trial) -> None:
    if trial.classes:
        labels, *agents = _tables(trial)
        _unchanged(trial, [labels.assign(y=labels["y"].str.replace("class ", "Sorte ü, ")), *agents])


INVARIANCES: dict[str, Check] = {
    "constant columns": _constant_columns,
    "useless columns": _useless_columns,
    "a wild cell": _wild_cell,
    "rescaled columns": _rescaled_columns,
    "a rescaled target": _rescaled_target,
    "reordered classes": _reordered_classes,
    "absent agents": _absent_agents,
    "a few of many agents absent": _a_few_of_many_absent,
    # These go the command line's way, through files, and must leave a run exactly as it was.
    "rows of weight 0": _weightless_rows,
    "shuffled party files": _shuffled_files,
    "renamed classes": _renamed_classes,
}
