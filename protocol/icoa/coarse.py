"""How `--delta auto` sends residuals through a codec of a few bits.

Most of a residual is the label itself. Rounded as it stands, its long tail is clipped and the agent's output
is lost in the rounding. The weights then multiply that error, the agents fit it, and it grows every round.

So only what the receiver cannot know is rounded. Two scalars give the multiples of the labels, and of the
last message about the same rows, that come nearest to the values. The codec carries the difference. Each
message thus makes up for what the one before it lost, with or without `+ef`.
"""

from collections.abc import Iterable
from copy import copy
from typing import Any

import numpy as np

from colonnade import Agent, Fusion, Kind
from colonnade.protocol.icoa.paper import centred

MULTIPLES = Kind("multiples", "any", "scalars")  # of the labels, the last message, and the rounded values


class CoarseParty:
    """Stands in for `me` during the rounds, and differs only in how values for rows travel."""

    def __init__(self, me: Agent | Fusion) -> None:
        self._me, self._y, self._codec = me, centred(me, me.y), copy(me.codec)
        object.__setattr__(self._codec, "feedback", False)  # it would make up for each loss a second time
        self._rows = np.empty(0, int)
        self.lost = np.zeros(1)  # by the values that this party sent last
        self._last: dict[object, np.ndarray] = {}  # as both ends have it, by sender and receivers

    def __getattr__(self, name: str) -> Any:
        return getattr(self._me, name)

    def sample(self, size: int, draw: int) -> np.ndarray:
        self._rows = self._me.sample(size, draw)
        if size < self._me.n:
            self._last.clear()
        return self._rows

    def send(
        self, to: int | Iterable[int], kind: Kind, values: Any, rows: np.ndarray | None = None
    ) -> np.ndarray:
        if kind.form != "rows":
            return self._me.send(to, kind, values)
        route = "to", tuple(to) if isinstance(to, Iterable) else to
        known = self._known(route)
        nearest = np.linalg.lstsq(known.reshape(-1, 2), values.ravel(), rcond=1e-6)[0]
        rest = values - known @ nearest
        rounded = self._me.send(to, kind, rest, rows, self._codec)
        # Rounding shrinks values and clips their tails, and the agents would inflate their models to match.
        agreement = np.vdot(rest, rounded)
        stretch = np.vdot(rest, rest) / agreement if agreement > 0 else 1
        self._last[route] = _rebuilt(known, rounded, self._me.send(to, MULTIPLES, [*nearest, stretch]))
        self.lost = values - self._last[route]
        return self._last[route]

    async def receive(self, source: int, kind: Kind) -> np.ndarray:
        if kind.form != "rows":
            return await self._me.receive(source, kind)
        route = "from", source
        rounded, multiples = await self._me.receive(source, kind), await self._me.receive(source, MULTIPLES)
        self._last[route] = _rebuilt(self._known(route), rounded, multiples)
        return self._last[route]

    async def gather(self, kind: Kind) -> np.ndarray:
        return np.array([await self.receive(agent, kind) for agent in self._me.agents])

    def _known(self, route: object) -> np.ndarray:
        y = self._y[self._rows]
        return np.stack([y, self._last.get(route, 0 * y)], axis=-1)


def _rebuilt(known: np.ndarray, rounded: np.ndarray, multiples: np.ndarray) -> np.ndarray:
    return known @ multiples[:2] + multiples[2] * rounded
