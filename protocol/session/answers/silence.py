"""When an agent of a stream stays silent, so that the stream keeps to its budget of bits.

Each agent has an allowance of bytes for a row, and an account into which that is paid. Every frame that it
sends, or that the fusion rank sends it, is taken out. It repeats nothing that has moved little, and how
little follows from the account: a full one lowers the bar, and an empty one forbids speaking at all.
Nothing here looks at a later row.

A few fresh outputs serve better than many stale ones. So where the budget is thin, and the combiner can
make up for absent agents, only the most telling ones are asked at all.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from colonnade.fusion.combiners import Combiner, WeightedSum
from colonnade.protocol.wire.frames import SHORT_HEADER

HEARTBEAT, GRANT = SHORT_HEADER, SHORT_HEADER + 2  # bytes
FEWEST_SILENT_ROWS, MOST_SILENT_ROWS = 32, 10**9
HEARTBEAT_SHARE = 1 / 8  # of the budget, at most
EVEN_SHARE = 0.25  # of the rest, which the agents get whatever their weights
ENOUGH = 1.1  # times what it costs an agent to speak on every row: any more goes to the others first
AMPLE = 20  # rows' worth in the account, from which values are sent in full precision
ROWS_APART = 2.5  # agents are asked up to the number that can each speak once in so many rows
FEWEST_ASKED = 4
MEMORY = 100  # rows, about, over which a value's usual step and spread are taken
SAVINGS = 2.0  # frames' worth in the account, at which the bar is the one that a random walk would need
HALVING = 2.0  # further frames' worth that halve the bar


def silent_rows(bits: float | None, agents: int) -> int:
    """Within so many rows, every agent that is alive is heard. A small budget affords fewer heartbeats."""
    needed = 8 * HEARTBEAT * agents / HEARTBEAT_SHARE / bits if bits else 0
    return math.ceil(min(max(FEWEST_SILENT_ROWS, needed), MOST_SILENT_ROWS))


def most_telling(combiner: Any, agents: list[int], bits: float, width: int) -> list[int]:
    """Whom to ask, numbered as in the combiner. Each in turn explains most of what the sum still lacks."""
    count = max(math.ceil(ROWS_APART * bits / 8 / (SHORT_HEADER + 2 * width)), FEWEST_ASKED)
    if (
        not isinstance(combiner, WeightedSum)
        or combiner.gram is None
        or count >= len(combiner.choose(agents))
    ):
        return agents
    left, floor, chosen = combiner.gram.astype(float), 1e-9 * np.diag(combiner.gram), list[int]()
    for _ in range(count):
        fresh = [agent for agent in agents if left[agent, agent] > floor[agent]]
        if not fresh:  # the outputs are taken to be alike, so nothing says which to choose
            return agents
        gains = np.square(left[fresh] @ combiner.weights) / np.diag(left)[fresh]
        chosen.append(best := fresh[gains.argmax()])
        left = left - np.outer(left[best], left[best]) / left[best, best]
    return sorted(chosen)


def influences(combiner: Any, agents: list[int]) -> list[float]:
    """How far the answer moves with each of these agents' outputs, as far as the combiner says."""
    if isinstance(combiner, WeightedSum) and combiner.gram is not None and agents:
        steps = np.eye(len(agents) + 1)[:, :-1] * np.sqrt(np.diag(combiner.gram)[agents])
        totals = combiner.total(dict(zip(agents, steps.T[:, :, None], strict=True)))[:, 0]
        return np.abs(totals[:-1] - totals[-1]).tolist()
    stated = combiner.describe().get("weights") if isinstance(combiner, Combiner) else None
    known = dict(enumerate(stated)) if isinstance(stated, list) else {}
    return [float(np.abs(known.get(agent, 1)).sum()) for agent in agents]


def allowances(
    bits: float, weights: Mapping[int, float], costs: Mapping[int, float], agents: list[int]
) -> dict[int, float]:
    """Bytes a row for each agent. Those with `weights` answer, and the others only have heartbeats to pay.

    `costs` are the bytes of a row's frames to the fusion rank, of the agents that send it any. An error that
    is held for 1/r rows adds about w²/r² to the squared error, which is least where r goes as w^(2/3).
    """
    heartbeat = HEARTBEAT / silent_rows(bits, len(agents))
    granted, left = dict.fromkeys(agents, heartbeat), bits / 8 - heartbeat * len(agents)
    claims = {agent: weight ** (2 / 3) for agent, weight in weights.items()}
    total, direct = sum(claims.values()) or 1, [agent for agent in claims if agent in costs]
    claims = {
        agent: (1 - EVEN_SHARE) * own / total + EVEN_SHARE / len(claims) for agent, own in claims.items()
    }
    if len(direct) < len(claims):  # these speak for the others too
        claims |= {agent: claims[agent] + 1 / len(direct) for agent in direct}
    total = sum(claims.values())
    for agent in sorted(claims, key=lambda agent: costs.get(agent, math.inf) / claims[agent]):
        share = min(left * claims[agent] / total, ENOUGH * costs.get(agent, math.inf))
        granted[agent], left, total = granted[agent] + share, left - share, total - claims[agent]
    return {agent: share + (left / len(claims) if agent in claims else 0) for agent, share in granted.items()}


class Movement:
    """How the values in one place of the exchange move from row to row."""

    def __init__(self, values: np.ndarray) -> None:
        self._last, self._mean, self._rows = values, values, 0
        self._step = self._variance = np.zeros_like(values)
        self.staleness = 0.0  # the sum over rows of the squared error that silence left, over the variance

    def see(self, values: np.ndarray) -> None:
        self._rows += 1
        rate, apart = 1 / min(self._rows, MEMORY), values - self._mean
        self._step = self._step + rate * (np.square(values - self._last) - self._step)
        self._variance = self._variance + rate * (apart * apart - self._variance)
        self._last, self._mean = values, self._mean + rate * apart

    def since(self, held: np.ndarray) -> float:
        """The squared distance from the held values, in their usual steps."""
        return self._distance(held, self._step)

    def withhold(self, held: np.ndarray) -> None:
        self.staleness += min(self._distance(held, self._variance), 4)

    def _distance(self, held: np.ndarray, unit: np.ndarray) -> float:
        return float(np.square(self._last - held) @ ((unit > 0) / (unit + 1e-300))) / max(len(held), 1)


class Account:
    """An agent's bytes. Its first row is on credit, since the receivers hold nothing yet."""

    def __init__(self) -> None:
        self.balance = 0.0
        self._allowance: float | None = None
        self._asked = self._asking = 0  # what the last row, and this one so far, would cost with no silence

    def grant(self, allowance: float) -> None:
        """The first grant belongs to the handshake, and pays for the first row. A later one is paid for."""
        self.balance += allowance if self._allowance is None else -GRANT
        self._allowance = allowance

    def begin_row(self) -> None:
        self.balance += self._allowance or 0
        self._asked, self._asking = self._asking, 0

    @property
    def ample(self) -> bool:
        """Whether it can say everything, and in full precision."""
        return self.balance >= AMPLE * self._asked > 0 and (self._allowance or 0) >= self._asked

    def is_worth(self, moved: float, cost: int, on_credit: bool) -> bool:
        """A random walk that is sent whenever it has moved by √k steps is sent once in k rows."""
        self._asking += cost
        if self.balance < cost + HEARTBEAT and not on_credit:
            return False
        if not self._allowance:
            return True
        rows_apart = max(self._asked, cost) / self._allowance
        savings = min(max(self.balance / cost, 0), 100) - SAVINGS
        return rows_apart <= 1 or moved > rows_apart * 2 ** (-savings / HALVING)
