"""The links on which time is modelled: what one does to a frame, and how a user states it."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.study.schema import Study
from colonnade.plugins import suggestion
from colonnade.protocol.wire.kinds import FUSION


@dataclass(frozen=True)
class Network:
    bandwidth: float  # bits a second
    latency: float  # seconds, one way
    name: str | None = None
    packet: int | None = None  # bytes at most, with its header; without a limit a frame is one packet
    header: int = 0  # bytes a packet
    loss: float = 0.0  # the chance that a packet is lost

    def __str__(self) -> str:
        terms = [
            _scaled(self.bandwidth, {"Gbit/s": 1e9, "Mbit/s": 1e6, "kbit/s": 1e3, "bit/s": 1}),
            _scaled(self.latency, {"s": 1, "ms": 1e-3}),
            self.packet and f"{self.packet} B packets",
            self.header and f"{self.header} B headers",
            self.loss and f"{100 * self.loss:g}% loss",
        ]
        text = ", ".join(str(term) for term in terms if term)
        return f"{self.name} ({text})" if self.name else text

    def packets(self, size: int) -> int:
        return max(1, math.ceil(size / (self.packet - self.header))) if self.packet else 1

    def expected_bytes(self, size: int) -> float:
        """Of a frame, with its headers and all that is sent again."""
        return (size + self.header * self.packets(size)) / (1 - self.loss)

    def length(self, size: int) -> float:
        """The seconds for which a frame occupies each end."""
        return 8 * self.expected_bytes(size) / self.bandwidth

    def delay(self, size: int) -> float:
        """The latency, and a round trip for each time that some of the frame's packets are sent again."""
        return self.latency * (1 + 2 * _resendings(self.packets(size), self.loss))


@lru_cache(maxsize=4096)
def _resendings(packets: int, loss: float) -> float:
    """There is a jth unless every packet came through within j tries, so the mean is a sum over j."""
    total, lost = 0.0, loss
    while lost * packets > 1e-15:
        total, lost = total - math.expm1(packets * math.log1p(-lost)), lost * loss
    return total


@dataclass(frozen=True)
class Links:
    """The links of one job."""

    usual: Network
    own: Mapping[int, Network] = field(default_factory=dict)  # by rank
    holder: int | None = None  # the rank of the agent that sits with the fusion rank

    def site(self, rank: int) -> int:
        return FUSION if rank == self.holder else rank

    def between(self, sender: int, receiver: int, size: int) -> Network | None:
        """The link on which a frame travels, if it leaves the house."""
        ends = [self.own.get(rank, self.usual) for rank in (sender, receiver) if self.site(rank) != FUSION]
        return max(ends, key=lambda link: link.delay(size) + link.length(size), default=None)


PRESETS = {
    network.name: network
    for network in (
        Network(5e3, 0.1, "lora"),
        Network(250e3, 0.01, "sensor"),
        Network(10e6, 0.05, "mobile"),
        Network(100e6, 0.02, "wan"),
        Network(1e9, 0.0001, "lan"),
    )
    if network.name
}
DEFAULT = "wan"

_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
_LINK = re.compile(rf"{_NUMBER}([kKmMgG]?)((?i:bits?|bytes?)|b|B)(?:/s|ps)\s*,{_NUMBER}([muµμ]?)s\s*")
_MOST_LOSS = 0.99


def links_of(study: Study, link: str | None = None) -> Links:
    """`link` takes the place of the run's. An agent with a link of its own keeps it."""
    own, holder = {}, None
    for rank, agent in enumerate(study.agent, 1):
        if agent.link is not None:
            own[rank] = parse_link(agent.link, f"the link of {agent.name or f'agent {rank}'}")
        if agent.name and agent.name.lower() == (study.data.label_holder or "").lower():
            holder = rank
    return Links(parse_link(study.run.link if link is None else link), own, holder)


def parse_link(text: str | None, what: str = "--link") -> Network:
    """A preset or a bandwidth and a latency, then any of `packet=127B,header=25B,loss=5%`."""
    text = DEFAULT if text is None else text
    base, *options = re.split(r",(?=[^,]*=)", text)
    network = PRESETS.get(base.strip().lower()) or _stated(base, text, what)
    given: dict[str, Any] = {}
    for option in options:
        key, _, value = (part.strip() for part in option.partition("="))
        if key in ("packet", "header") and (match := re.fullmatch(r"(\d{1,9})\s*(B|bytes?)?", value)):
            amount: float = int(match[1])
        elif key == "loss" and (match := re.fullmatch(rf"{_NUMBER}(%?)", value)):
            amount = float(match[1]) / (100 if match[2] else 1)
        else:
            raise InputError(
                f"{what} can end in such as packet=127B, header=25B and loss=5%, not {option.strip()!r}"
            )
        if given.setdefault(key, amount) != amount:
            raise InputError(f"{what} gives {key} twice, in {text!r}")
    network = replace(network, **given)
    if network.loss > _MOST_LOSS:
        raise InputError(f"{what} needs a loss from 0 to {_MOST_LOSS:.0%}, as in 5% or 0.05, not {text!r}")
    if network.packet is not None and network.packet <= network.header:
        raise InputError(f"{what} needs packets that are larger than their header, not {text!r}")
    return network


def _stated(base: str, text: str, what: str) -> Network:
    if not (match := _LINK.fullmatch(base)):
        raise InputError(
            f"{what} must be one of {', '.join(PRESETS)}, or a bandwidth and a latency such as "
            f"250kbit/s,10ms, not {text!r}{suggestion(base, PRESETS)}"
        )
    rate, prefix, unit, delay, fraction = match.groups()
    bits = 8 if unit == "B" or unit.lower().startswith("byte") else 1
    bandwidth = float(rate) * {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}[prefix.lower()] * bits
    latency = float(delay) / {"": 1, "m": 1e3}.get(fraction, 1e6)
    if not (1e-3 <= bandwidth < math.inf and latency <= 1e9):
        raise InputError(f"{what} needs a finite bandwidth above zero and a finite latency, not {text!r}")
    return Network(bandwidth, latency)


def _scaled(value: float, units: dict[str, float]) -> str:
    name = next((name for name, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[name]:g} {name}"
