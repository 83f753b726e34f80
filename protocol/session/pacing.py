"""Holding a protocol to a budget when it has not planned for one.

As each round ends the fusion rank says whether there is room for another as costly as the costliest so
far. If not, both halves stop there, and what they passed to `end_round` is the model. These words are
`train` traffic like any other.
"""

from collections.abc import Iterable

from colonnade.protocol.wire.kinds import FUSION, Kind
from colonnade.protocol.wire.ledger import RETRY
from colonnade.protocol.wire.link import Link

TALLY = Kind("budget tally", "up", "control")
ONWARD = Kind("budget verdict", "down", "control")  # empty means stop
KINDS = (TALLY, ONWARD)
_CARRY = 2**20  # a control value is too short for the bytes of a large round


class BudgetSpent(BaseException):
    """Unwinds a protocol's half. It is no `Exception`, so that the half's own handlers let it pass."""

    def __init__(self, model: object) -> None:
        self.model = model


class Pacer:
    def __init__(self, link: Link, kinds: Iterable[Kind]) -> None:
        self.link = link
        # The fusion rank does not see what agents send to each other, nor sums on their way through relays.
        self.across = any(kind.route in ("across", "any") for kind in kinds) or max(link.uplinks or [0]) > 0
        self._told, self._before, self._costliest = len(link.events), link.spent, 0
        link.guarded = True

    async def follow(self) -> bool:
        """An agent's side. Returns whether to go on."""
        link = self.link
        if self.across:
            sent = [e for e in link.events[self._told :] if e.sent and e.phase == "train"]
            unseen = sum(e.bytes for e in sent if e.peer != FUSION and not e.kind.startswith(RETRY))
            self._told = len(link.events)
            link.send(FUSION, TALLY, divmod(unseen, _CARRY))
        return bool((await link.receive(FUSION, ONWARD)).size)

    async def lead(self) -> bool:
        """The fusion rank's side."""
        link, agents = self.link, range(1, self.link.parties)
        for agent in agents if self.across else ():
            high, low = (await link.receive(agent, TALLY)).tolist()
            link.spent += high * _CARRY + low
        after = link.spent + len(agents) * link.size(ONWARD, 1)
        self._costliest = max(self._costliest, after - self._before)
        # A first round is often half price, since the first target is the labels, which all parties know.
        onward = after + self._costliest * (2 if link.round == 1 else 1) <= (link.terms.budget or 0)
        link.send(agents, ONWARD, [1] if onward else [])
        self._before = link.spent
        return onward
