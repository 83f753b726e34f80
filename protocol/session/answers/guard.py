"""The guard: an agent whose sensors seem broken counts as absent, until they seem sound again.

There are two checks, and neither costs a byte of training.

- At home, each agent compares its columns with their `Habits` in training. A row is doubted if a value lies
  far outside its range; in a stream, also while a value has stood still for longer than it ever does.
- The fusion rank compares each agent's output with what the others' imply, by the `Consensus` of the
  outputs that it held in training. A row is doubted if they are further apart than they ever were; in a
  stream, also while they are unusually far apart on most recent rows.

In a batch, a row is judged by itself. In a stream it is judged by itself and the rows before it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from colonnade.agents.model import Rows
from colonnade.protocol.session.answers.consensus import FEWEST_AGENTS, Consensus
from colonnade.protocol.session.answers.habits import IDLE_RUN, NEAR_MEDIAN, Habits, fingerprints

MEMORY = 200  # rows of a stream, about, that count as recent; sound sensors have odd spells of dozens
PROBATION = 25  # the same for an agent that is set aside, so that it is soon taken back
SET_ASIDE, TAKEN_BACK = 0.6, 0.3  # shares of the recent rows that were unusual

NAMED_SHARE, NAMED_ROWS, NAMED_RUN = 0.1, 3, 24  # set aside on fewer rows, an agent met only odd ones


class AgentGuard:
    """An agent's side. With `stream`, it must be shown the rows in their order."""

    def __init__(self, habits: Habits | None, stream: bool = False) -> None:
        self._habits, self._stream = habits, stream
        self._last, self._run = np.array(math.nan), np.array(0)
        self._of_others: FusionGuard | None = None

    def of_others(self, consensus: Consensus | None) -> FusionGuard:
        """For an agent that hears the others' outputs in the fusion rank's place."""
        self._of_others = self._of_others or FusionGuard(consensus, self._stream)
        return self._of_others

    def doubts(self, rows: Rows) -> np.ndarray:
        if (habits := self._habits) is None:
            return np.zeros(len(rows), bool)
        values = rows.coded.values
        numbers = values.take(habits.places, axis=1)
        doubted = ((numbers < habits.low) | (numbers > habits.high)).any(axis=1)
        doubted |= (numbers[:, None] == habits.tamed).any(axis=(1, 2))
        if self._stream:
            readings = np.concatenate([numbers, fingerprints(values)[:, None]], axis=1)
            for row in rows.present.nonzero()[0].tolist():
                doubted[row] |= self._stands_still(habits, readings[row])
        return doubted & rows.present

    def _stands_still(self, habits: Habits, reading: np.ndarray) -> bool:
        self._last, self._run = reading, self._run * (reading == self._last) + 1
        if not (self._run > habits.longest_run).any():
            return False
        allowed = np.where(reading == habits.commonest, habits.longest_rest, habits.longest_run)
        idle = np.abs(reading[:-1] - habits.filler[:-1]) < NEAR_MEDIAN * habits.spread
        still = (self._run > allowed) & (reading != habits.filler)
        return bool((still & (~np.append(idle, idle.any() & idle.all()) | (self._run > IDLE_RUN))).any())


class FusionGuard:
    """The fusion rank's side. It also keeps the tally of who was set aside, by either check."""

    def __init__(self, consensus: Consensus | None, stream: bool = False) -> None:
        self._consensus, self._stream = consensus, stream
        agents = 0 if consensus is None else len(consensus.agents)
        self._recent, self._suspect = np.zeros(agents), np.zeros(agents, bool)
        self._rows = 0
        self._counts, self._runs, self._lasting = dict[int, int](), dict[int, int](), set[int]()

    def doubts(self, outputs: Mapping[int, np.ndarray], heard: np.ndarray) -> np.ndarray:
        """`heard` and the result are rows x members. Each agent's outputs have a row for every row."""
        doubted = np.zeros_like(heard)
        if (consensus := self._consensus) is None:
            return doubted
        agents, widths = consensus.agents, np.bincount(consensus.owners)
        Z = np.hstack(
            [outputs[i] if i in outputs else np.zeros((len(heard), widths[i])) for i in agents.tolist()]
        )
        present = heard[:, agents]
        # In a batch, rows with the same agents go together, since each set has a regression of its own.
        for row in range(len(Z)) if self._stream else np.lexsort(present.T):
            doubted[row, agents] = self._doubts_of_row(consensus, Z[row], present[row])
        return doubted

    def _doubts_of_row(self, consensus: Consensus, Z: np.ndarray, present: np.ndarray) -> np.ndarray:
        """A broken agent makes the others look odd too, so they are judged again without the oddest."""
        trusted = present & ~self._suspect
        distances = consensus.distances(Z, trusted)
        while trusted.sum() >= FEWEST_AGENTS and (far := distances > consensus.limit).any():
            oddest = np.where(far, distances, 0).argmax()
            trusted[oddest] = False
            distances = consensus.distances(Z, trusted)
        if self._stream:
            self._remember(consensus, Z, present, trusted, distances)
        return present & ~trusted if trusted.any() else np.zeros_like(present)

    def _remember(
        self,
        consensus: Consensus,
        Z: np.ndarray,
        present: np.ndarray,
        trusted: np.ndarray,
        distances: np.ndarray,
    ) -> None:
        for agent in np.flatnonzero(present & ~trusted):
            distances[agent] = consensus.distances(Z, trusted | (np.arange(len(trusted)) == agent))[agent]
        memory = np.where(self._suspect, PROBATION, MEMORY)
        self._recent += present * ((distances > consensus.unusual) - self._recent) / memory
        self._suspect &= self._recent > TAKEN_BACK
        oddest = np.where(self._suspect, 0, self._recent).argmax()
        # If most agents are unusual, it is the world that has changed.
        if self._recent[oddest] > SET_ASIDE and 2 * (self._suspect.sum() + 1) < len(trusted):
            self._suspect[oddest] = True
            self._recent[~self._suspect] /= 2

    def tally(self, rows: int, set_aside: Mapping[int, int]) -> None:
        """So many more rows were answered, and these agents, from 0, were set aside on so many of them."""
        self._rows += rows
        self._runs = {agent: self._runs.get(agent, 0) + count for agent, count in set_aside.items() if count}
        for agent, run in self._runs.items():
            self._counts[agent] = self._counts.get(agent, 0) + set_aside[agent]
            if self._stream and run >= NAMED_RUN:
                self._lasting.add(agent)

    @property
    def aside(self) -> set[int]:
        """The agents of a stream that have been set aside for a while, and still are."""
        return {agent for agent, run in self._runs.items() if run >= NAMED_RUN}

    def notes(self, names: Sequence[str]) -> list[str]:
        least = max(NAMED_ROWS, NAMED_SHARE * self._rows)
        return [
            f"the guard set {names[agent]} aside on {count:,} of {self._rows:,} rows, where it was far from "
            "what training and the other agents imply; check its sensors"
            for agent, count in sorted(self._counts.items())
            if count >= least or agent in self._lasting
        ]
