"""The audit by viewer: how well each party can rebuild each agent's columns, and how well it could before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from colonnade.protocol.session.privacy.onlooker import LEAST_ROWS, Message, Onlooker, travelled
from colonnade.protocol.wire.kinds import FUSION

AGENT_ROWS = 1500  # that an agent's view is scored on; there are many more of those than of the fusion rank's
MOST_TREES = 200  # pairs of a viewing agent and a column, past which agents' views get only the linear model
MOST_AGENTS = 32  # past which an agent's view is scored only for the agents that sent to it


@dataclass(frozen=True, eq=False)
class Evidence:
    """About one sample of rows: those of training, or those that were predicted."""

    messages: Sequence[Message]
    columns: dict[int, list[np.ndarray]]  # by agent, wherever they are at hand
    labels: dict[int, np.ndarray]  # by party, wherever it had them


def by_viewer(
    stages: Sequence[Evidence], parties: int, holder: int | None, seed: int
) -> dict[int, dict[int, dict[str, float]]]:
    """By viewer and agent, the R² of its `median` and `worst` column, and the worst's before any message."""
    found: dict[int, dict[int, dict[str, float]]] = {viewer: {} for viewer in range(parties)}
    for viewer in found:
        site = {FUSION, holder} if holder is not None and viewer in (FUSION, holder) else {viewer}
        scores: dict[int, np.ndarray] = {}  # before and after x columns, the greater over the stages
        for stage in stages:
            for agent, now in _score(stage, viewer, site, parties, stage is stages[0], seed):
                scores[agent] = np.maximum(scores.get(agent, now), now)
        for agent, (before, after) in scores.items():
            figures = {"median": np.median(after), "worst": after.max(), "floor": before.max()}
            found[viewer][agent] = {name: round(float(figure), 4) for name, figure in figures.items()}
    return found


def _score(
    stage: Evidence, viewer: int, site: set[int], parties: int, first: bool, seed: int
) -> Iterator[tuple[int, np.ndarray]]:
    """`site` are the ranks that sit with the viewer.

    A later stage counts only if it shows the viewer anything.
    """
    heard = [message for message in stage.messages if site.intersection(message.receivers)]
    count = len(next(iter(stage.columns.values()))[0])
    rows = np.flatnonzero(travelled(heard, count))
    if len(rows) < LEAST_ROWS:
        heard, rows = [], np.arange(count if first else 0)
    agents = [agent for agent in stage.columns if agent != viewer and len(rows)]
    quick = viewer != FUSION and (parties - 1) * sum(map(len, stage.columns.values())) > MOST_TREES
    if viewer != FUSION:
        rows = rows[:AGENT_ROWS]
        if parties > MOST_AGENTS + 1:
            agents = [agent for agent in agents if any(message.sender == agent for message in heard)]
    views: dict[bool, list[Onlooker | None]] = {}
    for agent in agents:
        if (at_home := agent in site) not in views:
            owners = sorted(site.intersection(stage.columns) - {agent})
            prior = [np.empty((count, 0)), *(column for owner in owners for column in stage.columns[owner])]
            prior += [stage.labels[min(site)]] if min(site) in stage.labels else []
            views[at_home] = [
                Onlooker.at(rows, told, np.hstack(prior), seed, not quick) for told in ([], heard)
            ]
        before, after = views[at_home]
        floor = _rebuilt(before, stage.columns[agent])
        yield (
            agent,
            np.array([floor, np.maximum(floor, _rebuilt(after, stage.columns[agent])) if heard else floor]),
        )


def _rebuilt(view: Onlooker | None, columns: list[np.ndarray]) -> list[float]:
    return [view.r2(column[view.rows]) if view else 0.0 for column in columns]
