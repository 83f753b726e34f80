"""The guard: an agent is set aside while the others, who could stand in for it, keep contradicting it.

The others contradict an agent on a row if its output lies further from what theirs imply than on all but a
thousandth of the training rows. While a column of the agent stands still, it is enough that they have moved
away and it has not followed.

Each such row is a point against the agent, and each other row takes one off. It is set aside at `LASTING`
points, and taken back at none. Standing still is evidence too, so then a few points do, and they fade slowly.
An agent that the others cannot vouch against is kept, and only named: what it alone sees may well be true.

It costs no byte of training. A stream's row is judged by the rows up to it. A batch is read in the same way,
and an agent is then set aside from the first of its points.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from colonnade.agents.coded import Coded
from colonnade.agents.model import Rows
from colonnade.errors import InputError
from colonnade.protocol.network.faults import Fault
from colonnade.protocol.predict.parts import AgentPart
from colonnade.protocol.predict.usual import ColumnRuns, Consensus, Stillness, can_vouch
from colonnade.protocol.seeds import generator

LASTING, LASTING_STILL = 100, 4  # points; the second against an agent that stands still
FADE_STILL = 0.1  # of a point, that a row takes off while it does
LONG_STILL = 40  # rows, from which an agent that stands still and is kept is named
VOUCHED = 0.7  # of an agent's variance in training, that the others must have explained
ORDINARY = 2.0  # standard deviations, within which most agents' outputs and residuals lie
RAMP = 100  # rows


class Guard:
    """It must be shown the rows in their order."""

    _evidence: Points | None = None

    def evidence(self, consensus: Consensus | None) -> Points:
        """For the party that hears the agents' outputs."""
        self._evidence = self._evidence or Points(consensus if can_vouch(consensus) else None)
        return self._evidence


class AgentGuard(Guard):
    def __init__(self, habits: ColumnRuns | None) -> None:
        self.still = Stillness(habits)


class Points:
    """The points against each agent, kept by whoever combines their outputs."""

    def __init__(self, consensus: Consensus | None) -> None:
        self._consensus = consensus
        agents, columns = (0, 0) if consensus is None else (len(consensus.agents), len(consensus.owners))
        self._points, self._aside = np.zeros(agents), np.zeros(agents, bool)
        self._was_still = np.zeros(agents, bool)
        # Of each column since its agent stood still: the rows, and the sums of its residuals and values,
        # and of their squares.
        self._still_rows, self._still_sums = np.zeros(columns), np.zeros((2, 2, columns))

    def weigh(
        self, outputs: Mapping[int, np.ndarray], heard: np.ndarray, still: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Who is set aside, and who is kept in spite of lasting evidence. All masks are rows x members.

        Each agent's outputs have a row for every row.
        """
        aside, doubted = np.zeros_like(heard), np.zeros_like(heard)
        if (consensus := self._consensus) is None:
            return aside, doubted
        agents, widths = consensus.agents, np.bincount(consensus.owners)
        Z = np.hstack([outputs.get(i, np.zeros((len(heard), widths[i]))) for i in agents.tolist()])
        clear = np.zeros(len(agents), int)  # the first row since each agent had no points
        for row, (present, standing) in enumerate(zip(heard[:, agents], still[:, agents], strict=True)):
            contradicted = self._contradicted(consensus, Z[row], present, standing)
            if contradicted.any() or self._points.any():
                before, lasting = self._aside.copy(), self._count(contradicted, present, standing)
                self._set_aside(lasting & (consensus.explained >= VOUCHED), present)
                for place in np.flatnonzero(self._aside & ~before):
                    aside[clear[place] : row, agents[place]] = True
                aside[row, agents], doubted[row, agents] = self._aside, lasting & ~self._aside
            clear[self._points == 0] = row + 1
        most = 2 * (aside & heard).sum(axis=1, keepdims=True) >= heard.sum(axis=1, keepdims=True)
        return aside & heard & ~most, doubted & heard

    def _contradicted(
        self, consensus: Consensus, Z: np.ndarray, present: np.ndarray, still: np.ndarray
    ) -> np.ndarray:
        residuals, trusted = _judged(consensus, Z, present, self._aside)
        far = present & (consensus.distances(residuals) > consensus.limit)
        behind = self._left_behind(consensus, Z, residuals, present, still)
        if not ((far | behind).any() and trusted.any()):
            return np.zeros_like(present)
        # Where the others are far from their training too, it is the world that has changed.
        deviations = consensus.means(np.square(Z - consensus.mean) / consensus.variances)
        usual = np.median(deviations[trusted]) <= ORDINARY**2
        # Agents that move may bear one another out, and of several classes one may rightly see another.
        alone = np.count_nonzero(far & ~still & ~self._aside) <= 1
        return np.asarray(usual & (behind | (far & (still | alone) & (np.bincount(consensus.places) == 1))))

    def _left_behind(
        self,
        consensus: Consensus,
        Z: np.ndarray,
        residuals: np.ndarray,
        present: np.ndarray,
        still: np.ndarray,
    ) -> np.ndarray:
        """Of those that stand still, whose residual is large, and has varied more than its own outputs."""
        self._still_rows *= (still | ~present)[consensus.places]
        if not (counted := (still & present)[consensus.places]).any():
            return np.zeros_like(present)
        now = counted * np.array([residuals, (Z - consensus.mean) / np.sqrt(consensus.unexplained)])
        self._still_sums = self._still_sums * (self._still_rows > 0) + [now, np.square(now)]
        self._still_rows += counted
        means, squares = self._still_sums / self._still_rows.clip(1)
        moved, followed = map(consensus.means, squares - np.square(means))
        large = consensus.means(np.square(now[0])) > ORDINARY**2
        return np.asarray(large & (moved > ORDINARY * followed + 1e-6))

    def _count(self, contradicted: np.ndarray, present: np.ndarray, still: np.ndarray) -> np.ndarray:
        """Returns against whom the evidence is lasting."""
        points = self._points + present * np.where(contradicted, 1, -np.where(still, FADE_STILL, 1))
        freed = present & self._was_still & ~still  # and so soon taken back
        self._points = points.clip(0, np.where(freed, LASTING_STILL, LASTING))
        self._was_still = np.where(present, still, self._was_still)
        return self._points >= np.where(still, LASTING_STILL, LASTING)

    def _set_aside(self, against: np.ndarray, present: np.ndarray) -> None:
        self._aside &= self._points > 0
        for place in np.flatnonzero(against & ~self._aside):
            self._aside[place] = 2 * (np.count_nonzero(self._aside & present) + 1) < present.sum()


def _judged(
    consensus: Consensus, Z: np.ndarray, present: np.ndarray, aside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each agent's residuals, given a majority that agrees; and that majority, or nobody if there is none.

    A broken agent makes the others look odd too, so they are judged again without the oddest.
    """
    trusted = present & ~aside
    while (
        (distances := consensus.distances(residuals := consensus.residuals(Z, trusted))) > consensus.limit
    ).any():
        trusted[distances.argmax()] = False
        if 2 * trusted.sum() <= present.sum():
            return residuals, np.zeros_like(present)
    for place in np.flatnonzero(present & ~trusted):
        own = consensus.places == place
        residuals[own] = consensus.residuals(Z, trusted | (np.arange(len(present)) == place))[own]
    return residuals, trusted


class FusionGuard(Guard):
    """The fusion rank's side. It keeps the tally for the notes. Agents count from 0."""

    def __init__(self) -> None:
        self._rows, self._doubted = 0, set[int]()
        self._set_aside, self._still = Counter[int](), Counter[int]()
        self.aside = set[int]()  # as of the latest row that each had

    def tally(
        self,
        agents: Sequence[int],
        has: np.ndarray,
        still: np.ndarray,
        aside: np.ndarray,
        doubted: np.ndarray,
    ) -> None:
        """So many more rows were answered. The masks are rows x these `agents`."""
        self._rows += len(has)
        self.aside -= {agents[place] for place in np.flatnonzero(has[-1]).tolist()}
        for place in np.flatnonzero((aside | doubted | still).any(axis=0)).tolist():
            agent = agents[place]
            self._set_aside[agent] += int(aside[:, place].sum())
            self._still[agent] += int(still[:, place].sum())
            self.aside |= {agent} if aside[-1, place] else set()
            self._doubted |= {agent} if doubted[:, place].any() or self._still[agent] >= LONG_STILL else set()

    @property
    def doubted(self) -> set[int]:
        """Those that seem broken, and have never been set aside."""
        return {agent for agent in self._doubted if not self._set_aside[agent]}

    def doubt(self, agent: int, name: str) -> str:
        sign = (
            "has a column that stood still" if self._still[agent] else "was far from its outputs in training"
        )
        return (
            f"{name} {sign} for a long time. The guard keeps it, since the other agents cannot vouch against "
            "it; if that is not as it should be, check its sensors"
        )

    def notes(self, names: Sequence[str]) -> list[str]:
        return [
            f"the guard set {names[agent]} aside on {count:,} of {self._rows:,} rows, where the other agents "
            "kept contradicting it; check its sensors"
            for agent, count in sorted(self._set_aside.items())
            if count
        ] + [self.doubt(agent, names[agent]) for agent in sorted(self.doubted)]


class SensorFaults:
    """Broken sensors: what `--fault stuck`, `drift` and `noisy` do to an agent's columns on rows to predict.

    `stuck` holds every column at its value in the first row, or every column of numbers at V. `drift` moves
    the numbers by SD standard deviations of training, evenly over the first `RAMP` rows. `noisy` adds that
    much Gaussian noise. A row is broken the same way in a batch as in a stream.

    Call it with an agent's rows in their order, all at once or a few at a time.
    """

    def __init__(self, faults: Sequence[Fault], rank: int, seed: int, part: AgentPart) -> None:
        self._faults = [fault for fault in faults if rank in fault.ranks]
        self._numbers = part.encoder.number_places if self._faults else np.zeros(0, int)
        self._noise = [generator(seed, "sensor noise", rank, k) for k in range(len(self._faults))]
        self._spread = np.zeros(0) if part.habits is None else part.habits.spread
        self._first: np.ndarray | None = None
        self._seen = 0
        for fault in self._faults:
            if fault.kind != "stuck" and part.habits is None:
                raise InputError(
                    f"--fault {fault.kind} is in standard deviations of training, which this model was "
                    "stored without; train it again, or use stuck"
                )
            if fault.amount is not None and not len(self._numbers):
                raise InputError(f"--fault {fault.kind} changes numbers, and agent {rank} has only text")

    def __call__(self, rows: Rows) -> Rows:
        if not self._faults:
            return rows
        values, places = rows.coded.values.astype(float), self._seen + np.arange(1, len(rows) + 1)
        self._seen += len(rows)
        for fault, noise in zip(self._faults, self._noise, strict=True):
            if fault.amount is None:
                if self._first is None and rows.present.any():
                    self._first = values[rows.present.argmax()].copy()
                values[:] = values if self._first is None else self._first
            elif fault.kind == "stuck":
                values[:, self._numbers] = fault.amount
            elif fault.kind == "drift":
                values[:, self._numbers] += fault.amount * np.outer(
                    places.clip(max=RAMP) / RAMP, self._spread
                )
            else:
                values[:, self._numbers] += fault.amount * noise.normal(
                    0, self._spread, (len(rows), len(self._spread))
                )
        return Rows(Coded(values, rows.coded.widths), rows.present)
