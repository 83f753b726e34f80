"""Changes to a table that should leave a protocol's result alone.

A change that floating point carries exactly must give the same scores. Any other may change a protocol's
random draws or its close decisions, and so may move the error, but only by what chance would.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from colonnade.agents.learners.learner import Learner
from colonnade.errors import InputError
from colonnade.experiments.run.conformance.trial import (
    AGENTS,
    TEST_ROWS,
    Check,
    ProtocolTrial,
    TrialTable,
    require,
)
from colonnade.protocol.session.simulation import Trained

CHANCE = 0.1  # of a constant's error, and twice that share of its own: how far an error may move
WILD = 1e12
FLAGS = 40  # useless columns for each agent, far more than a tree is shown at a time
MANY_AGENTS = 20


def _about_as_good(trial: ProtocolTrial, changed: ProtocolTrial) -> None:
    before, after = trial.error(trial.plain), changed.error(changed.plain)
    require(
        after <= before + CHANCE * (1 + 2 * before),
        f"the error rises from {before:.3g} to {after:.3g} of a constant's",
    )


def _same_scores(trial: ProtocolTrial, changed: ProtocolTrial) -> None:
    moved = np.abs(trial.scores(trial.plain) - changed.scores(changed.plain)).max()
    require(moved < 1e-4, f"scores move by up to {moved:.3g}")


def _constant_columns(trial: ProtocolTrial) -> None:
    blocks = [np.c_[np.full(len(block), 7.0), block, np.zeros(len(block))] for block in trial.table.blocks]
    _about_as_good(trial, trial.on(blocks=blocks))


def _useless_columns(trial: ProtocolTrial) -> None:
    """With the default learner, since its trees draw their columns. Each flag marks one training row."""
    random, table = (
        np.random.default_rng(trial.seed),
        TrialTable.draw(trial.rows, trial.classes, trial.seed, 2, 1),
    )
    plain, places = replace(trial, learner=Learner(), given=table), np.arange(len(table.outcomes))[:, None]
    blocks = [np.c_[block, places == random.integers(trial.rows, size=FLAGS)] for block in table.blocks]
    _about_as_good(plain, plain.on(blocks=blocks))


def _wild_cell(trial: ProtocolTrial) -> None:
    def with_one(row: int) -> ProtocolTrial:
        first = trial.table.blocks[0].copy()
        first[row, 0] = WILD
        return trial.on(blocks=[first, *trial.table.blocks[1:]])

    _about_as_good(trial, with_one(0))
    sound, found = trial.scores(trial.plain), trial.scores(trial.plain, with_one(-1).testing)
    require(np.allclose(found[:-1], sound[:-1], atol=1e-5), "one in a new row changes other rows' scores")
    require(
        np.abs(found[-1]).max() < 100, f"one in a new row gives it a score of {np.abs(found[-1]).max():.3g}"
    )


def _rescaled_columns(trial: ProtocolTrial) -> None:
    _same_scores(trial, trial.on(blocks=[block * [2.0**30, 2.0**-20] for block in trial.table.blocks]))
    _about_as_good(trial, trial.on(blocks=[1e9 - 37 * block for block in trial.table.blocks]))


def _rescaled_target(trial: ProtocolTrial) -> None:
    if not trial.classes:
        _same_scores(trial, trial.on(outcomes=trial.table.outcomes * 2.0**-40))
        _about_as_good(trial, trial.on(outcomes=1e9 - 37 * trial.table.outcomes))


def _reordered_classes(trial: ProtocolTrial) -> None:
    if trial.classes:
        _about_as_good(trial, trial.on(outcomes=(trial.table.outcomes + 1) % trial.classes))


def _absent_agents(trial: ProtocolTrial) -> None:
    teams = np.array(list(product([True, False], repeat=AGENTS)))
    _rows_answer_by_team(trial, trial.plain, teams)
    for team in teams:
        error = trial.error(trial.plain, trial.holding(np.tile(team, (TEST_ROWS, 1))))
        require(error < 1.5, f"with only {_named(team)}, the error is {error:.3g} times a constant's")


def _a_few_of_many_absent(trial: ProtocolTrial) -> None:
    """Under a budget, so that the protocol has reason to leave some agents out of its model."""
    many = replace(trial, given=TrialTable.draw(trial.rows, trial.classes, trial.seed, MANY_AGENTS, 1))
    try:
        trained = many.train(budget=300 * MANY_AGENTS)
    except InputError:  # too little for this protocol
        trained = many.plain
    _rows_answer_by_team(many, trained, ~np.eye(MANY_AGENTS, dtype=bool), compared=2)


def _rows_answer_by_team(
    trial: ProtocolTrial, trained: Trained, teams: np.ndarray, compared: int = 8
) -> None:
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


CHECKS: dict[str, Check] = {
    "constant columns": _constant_columns,
    "useless columns": _useless_columns,
    "a wild cell": _wild_cell,
    "rescaled columns": _rescaled_columns,
    "a rescaled target": _rescaled_target,
    "reordered classes": _reordered_classes,
    "absent agents": _absent_agents,
    "a few of many agents absent": _a_few_of_many_absent,
}
