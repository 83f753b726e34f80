"""A summary's `network`, and what recorded frames would have taken on any links.

A run with no clock has its frames replayed through the same medium afterwards: each rank's sends and
receives in their recorded order, with no time for fits. `monitor` frames do not exist there.
"""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from colonnade.protocol.network.channels import Channel, Links
from colonnade.protocol.network.medium import Medium, Transit, Usage
from colonnade.protocol.network.radios import LEACH
from colonnade.protocol.network.setup import Network
from colonnade.protocol.wire import RETRY, Event
from colonnade.settings import Run

TRAINING, PREDICTION = ("setup", "train"), ("predict",)
_FIRST_ORDER = ("radio_nj", "radio_near_pj", "radio_far_pj")
Events = Sequence[Sequence[Event]]  # by rank


def described(links: Links) -> dict[str, Any]:
    """The links, as a summary's `network` has them."""
    usual = links.usual
    return {
        "label": "modelled",
        "link": str(usual),
        "bits_per_second": usual.bandwidth,
        "latency_seconds": usual.latency,
        "own_links": {str(rank): str(link) for rank, link in links.own.items()},
    }


def modelled(events: Events, link: Channel | Links) -> dict[str, Any]:
    """What the frames would take on these links, with no graph. Prediction starts from an idle network."""
    links = link if isinstance(link, Links) else Links(link)
    network = Network(("",) * (len(events) - 1), links=links)
    return _totals(links, replay(events, network, TRAINING), replay(events, network, PREDICTION))


def _totals(links: Links, training: Usage, prediction: Usage) -> dict[str, Any]:
    return described(links) | {
        "training_seconds": training.seconds,
        "prediction_seconds": prediction.seconds,
        "training_bytes": training.hop_bytes + training.overhead_bytes,
        "prediction_bytes": prediction.hop_bytes + prediction.overhead_bytes,
    }


def replay(events: Events, network: Network, phases: Collection[str] = TRAINING) -> Usage:
    """What these frames take on the network's links and routes, without its faults."""
    medium, arrived = Medium(replace(network, faults=())), Counter[tuple[int, int]]()
    ahead = [deque(e for e in own if e.phase in phases and not e.kind.startswith(RETRY)) for own in events]

    def arrive(sender: int, receiver: int) -> None:
        arrived[sender, receiver] += 1
        due.append(receiver)

    def advance(rank: int) -> None:
        own = ahead[rank]
        while own and (own[0].sent or arrived[own[0].peer, rank]):
            event = own.popleft()
            if event.sent:
                medium.send(Transit(rank, event.peer, event.bytes, partial(arrive, rank, event.peer)))
            else:
                arrived[event.peer, rank] -= 1

    due = deque(range(len(ahead)))
    while due or medium.next_time is not None:
        if due:
            advance(due.popleft())
        else:
            medium.step()
    for rank, own in enumerate(ahead):
        if own:
            raise ValueError(f"rank {rank} received a {own[0].kind!r} that rank {own[0].peer} never sent")
    medium.usage.seconds = medium.now
    return medium.usage


def network_summary(
    events: Events, network: Network, training: Usage | None, prediction: Usage | None
) -> dict[str, Any]:
    """A summary's `network`, from the clock's own account of each stretch, or else from a replay."""
    clocked, graph, names = training is not None, network.graph, network.names
    training = training or replay(events, network, TRAINING)
    prediction = prediction or replay(events, network, PREDICTION)
    nodes = list(training.summary(names)["nodes"])
    found = _totals(network.links, training, prediction) | {
        "clock": clocked,
        **training.summary(names),
        "predict": prediction.summary(names),
    }
    if graph:
        found["edges"] = [
            {"from": nodes[one], "to": nodes[other], "metres": metres, "bytes": training.edges[one, other]}
            for (one, other), metres in graph.metres.items()
        ]
        if graph.places is not None:
            found["places"] = dict(zip(nodes, graph.places.round(2).tolist(), strict=True))
    return found


def radio_notes(run: Run, network: Network) -> Iterator[str]:
    """On settings that the radios overrule."""
    if run.graph not in (None, "star") and any(map(network.links.is_class_a, network.agents)):
        yield "LoRaWAN is a star, so its agents speak only to the fusion rank, whatever --graph says"
    unused = all(network.links.of(rank).radio for rank in network.agents)
    if unused and any(getattr(run, key) != getattr(Run(), key) for key in _FIRST_ORDER):
        yield f"the --radio flags are for {LEACH}, which no link uses; add radio=leach to the link"


def duration(seconds: float) -> str:
    """Three digits, in the unit that a reader would choose."""
    if not seconds:
        return "0 s"
    units = (("days", 86400, 2), ("h", 3600, 2), ("min", 60, 2), ("s", 1, 1), ("ms", 1e-3, 1))
    name, size = next(((n, size) for n, size, least in units if seconds >= least * size), ("µs", 1e-6))
    return f"{float(f'{seconds / size:.3g}'):g} {name}"
