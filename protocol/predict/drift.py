"""Drift, without labels: whoever combines compares what each agent sends with what it sent in training.

Each sign of the guard's consensus has a cumulative sum (Page, 1954) of how far it lies beyond training's own
swings. An agent has drifted once the sum of one of its signs passes a limit, and it did so from the row at
which that sum last left zero. The agents' discord is a sign of whichever has been furthest from the others.

Rows that follow one another closely are less evidence than as many fresh ones, and a repeated row is none.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from colonnade.protocol.predict.usual import BLOCK, FEWEST_AGENTS, SAMPLE, Consensus, Swings

OWN_LIMIT, DISCORD_LIMIT = 30, 16  # standard deviations, summed; an agent has many signs, and discord is one
MOST_PATIENCE = 3  # times those limits, where the swings were learned from few of the table's rows
FROZEN = 50  # rows on which a restless agent repeats itself exactly, while others do not
LEAST_FRESH = 0.05


class Drift:
    """It must be shown the rows in their order. Agents count from 0."""

    def __init__(self) -> None:
        self.found: dict[int, int] = {}  # by agent, the row from which
        self.is_on = True
        self._waiting: list[np.ndarray] = []
        self._sums: _Sums | None = None
        self._exchanged = self._told = 0

    def see(
        self,
        consensus: Consensus | None,
        outputs: Mapping[int, np.ndarray],
        heard: np.ndarray,
        numbers: np.ndarray,
    ) -> None:
        """Each agent's outputs have a row for each of the rows so numbered. `heard` says which count."""
        if not (self.is_on and consensus and consensus.swings):
            return
        sums = self._sums = self._sums or _Sums(consensus, consensus.swings)
        for start in range(0, len(numbers), SAMPLE):
            some = slice(start, start + SAMPLE)
            columns = [
                outputs[agent][some] if agent in outputs else np.zeros((len(numbers[some]), width))
                for agent, width in sums.widths
            ]
            self._waiting.append(np.hstack([numbers[some, None], heard[some, consensus.agents], *columns]))
            if (count := sum(map(len, self._waiting))) >= BLOCK:
                rows, rest = np.split(np.vstack(self._waiting), [count - count % BLOCK])
                self._waiting = [rest]
                sums.add(rows, self.found)

    def is_due(self, rows: int) -> bool:
        """Whether a chair reports after an exchange about so many more rows. Both ends ask this."""
        before, self._exchanged = self._exchanged, self._exchanged + rows
        return self._exchanged // BLOCK > before // BLOCK

    def news(self) -> list[int]:
        """The chair's report."""
        fresh, self._told = list(self.found.items())[self._told :], len(self.found)
        return [number for agent, row in fresh for number in (agent, *divmod(row, 2**24))]

    def hear(self, news: np.ndarray) -> None:
        self.found |= {agent: high * 2**24 + low for agent, high, low in news.reshape(-1, 3).tolist()}


class _Sums:
    def __init__(self, consensus: Consensus, swings: Swings) -> None:
        self._consensus, self._swings = consensus, swings
        agents, places = len(consensus.agents), consensus.places
        self.widths = list(zip(consensus.agents.tolist(), np.bincount(places).tolist(), strict=True))
        # Of each sum but the last. The first ones count repeats.
        self._owners = np.r_[:agents, places, places, :agents]
        patience = np.clip(np.sqrt(swings.thinning / 2), 1, MOST_PATIENCE)
        self._limits = np.repeat(
            [FROZEN, patience * OWN_LIMIT, patience * DISCORD_LIMIT], [agents, len(self._owners) - agents, 1]
        )
        self._sums, self._since = np.zeros(len(self._limits)), np.zeros(len(self._limits))
        self._blame = np.zeros(agents)  # each one's distances, since the sum of discord left zero
        self._last = np.full(len(places), np.nan)

    def add(self, rows: np.ndarray, found: dict[int, int]) -> None:
        """Whole blocks of rows, each with its number, who was heard, and the outputs."""
        agents = self._consensus.agents
        numbers, heard, Z = np.split(rows, [1, 1 + len(agents)], axis=1)
        signs, distances = self._consensus.signs(Z)
        steps = self._steps(Z, signs, heard > 0)
        totals = self._sums + steps.cumsum(axis=0)
        sums = totals - np.minimum.accumulate(totals).clip(max=0)
        # For each row and sign, where the sum left zero: among these rows, or else before them, at -1.
        left = np.vstack([self._sums, sums[:-1]]) <= 0
        starts = np.maximum.accumulate(np.where(left, np.arange(len(rows))[:, None], -1))
        blame = np.vstack([np.zeros(len(agents)), (distances * (steps[:, -1:] != 0)).cumsum(axis=0)])

        def since(row: int, signs: np.ndarray | int) -> np.ndarray:
            return np.where(starts[row, signs] < 0, self._since[signs], numbers[starts[row, signs], 0])

        def blamed(row: int) -> np.ndarray:
            return np.asarray(
                blame[row + 1] - (blame[starts[row, -1]] if starts[row, -1] >= 0 else -self._blame)
            )

        passed = sums > self._limits
        for row, sign in sorted(
            (passed[:, sign].argmax(), sign) for sign in passed.any(axis=0).nonzero()[0].tolist()
        ):
            if sign < len(self._owners):
                found.setdefault(int(agents[self._owners[sign]]), int(since(row, sign)))
            elif not found:  # afterwards it would only make the others look odd too
                found[int(agents[blamed(row).argmax()])] = int(since(row, sign))
        self._sums, self._since, self._blame = (
            sums[-1],
            since(-1, np.arange(len(self._limits))),
            blamed(len(rows) - 1),
        )

    def _steps(self, Z: np.ndarray, signs: np.ndarray, heard: np.ndarray) -> np.ndarray:
        """What each row adds to each sum. An agent that stands still while others move is fresh."""
        moved, self._last = self._consensus.means(np.vstack([self._last, Z[:-1]]) != Z) > 0, Z[-1]
        repeats = np.where(moved, -FROZEN, 1) * heard * self._swings.restless
        fresh = self._consensus.freshness(signs)
        fresh = np.maximum(fresh, np.median(fresh, axis=1, keepdims=True)).clip(LEAST_FRESH, 1)
        own = (fresh.repeat(BLOCK, axis=0) * heard)[:, self._owners[heard.shape[1] :]]
        whole = heard.all(axis=1) & (heard.shape[1] >= FEWEST_AGENTS)
        steps = np.hstack([repeats, self._swings.excess(signs) * np.column_stack([own, whole])])
        return np.asarray(steps * moved.any(axis=1, keepdims=True))
