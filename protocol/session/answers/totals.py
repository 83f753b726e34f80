"""The ledger of a prediction. It keeps totals only, so a stream's takes no more memory for more rows."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from colonnade.protocol.session.driver import COLLECT, EVENTS
from colonnade.protocol.session.handshake import tell, told
from colonnade.protocol.wire.entropy import read_varint, varint
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.ledger import ALIGNMENT, PHASES, Event
from colonnade.protocol.wire.link import Link

_HEADS = (*PHASES, ALIGNMENT)  # the last is a part of `setup`


class Totals:
    """Takes the place of a link's list of events."""

    def __init__(self, link: Link) -> None:
        self.sent, self.received = Counter[str](), Counter[str]()
        self._link, link.events = link, cast(Any, self)

    def append(self, event: Event) -> None:
        totals = self.sent if event.sent else self.received
        totals[event.phase] += event.bytes
        if event.kind.startswith(ALIGNMENT):
            totals[ALIGNMENT] += event.bytes

    async def hand_in(self, notes: list[str], monitor: bool, unseen: bool) -> None:
        """An agent's last act. `unseen` is whether the job has frames that the fusion rank does not get."""
        link, self._link.phase = self._link, "monitor"
        if monitor:
            tell(link, notes)
            await link.receive(FUSION, COLLECT)  # so that it is still there if another party fails
        if unseen:
            link.send(FUSION, EVENTS, b"".join(varint(self.sent[head]) for head in _HEADS))

    async def collect(self, agents: Sequence[int], monitor: bool, unseen: bool) -> dict[str, Any]:
        """The job's `bytes` by phase, its `alignment_bytes`, and the agents' `notes`."""
        link, self._link.phase = self._link, "monitor"
        notes = [note for agent in agents if monitor for note in await told(link, agent)]
        link.send(agents if monitor else [], COLLECT, [])
        theirs = self.received
        if unseen:
            theirs, self.received = Counter(), Counter()
            for agent in agents:
                data, at = (await link.receive(agent, EVENTS)).tobytes(), 0
                for head in _HEADS:
                    size, at = read_varint(data, at)
                    theirs[head] += size
            theirs += self.received  # totals cannot hold the frame that carries them
        totals = self.sent + theirs
        phases = {phase: totals[phase] for phase in PHASES}
        return {
            "bytes": phases | {"total": sum(phases.values())},
            "alignment_bytes": totals[ALIGNMENT],
            "notes": notes,
        }
