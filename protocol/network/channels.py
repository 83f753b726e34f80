"""The links on which time is modelled: what one does to a frame, and how a user states it.

A frame that is lost and sent again whole may take several times its length, so a protocol of a few large
frames could plan on little of its budget. Under a limit, frames are therefore lost and sent again in short
segments, whose retries average out.
"""

import math
import re
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.protocol.network.radios import CC2420, Radio, lora_bandwidth, lora_seconds, sx1276
from colonnade.protocol.wire import FUSION

DEFAULT = "wan"
_NUMBER = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*"
_LINK = re.compile(rf"{_NUMBER}([kKmMgG]?)((?i:bits?|bytes?)|b|B)(?:/s|ps)\s*,{_NUMBER}([muµμ]?)s\s*")
_LORA = re.compile(r"lora(?:wan)?(?:\s*:\s*(?:sf)?\s*(.*))?")
_LORA_PAYLOADS = {7: 242, 8: 242, 9: 115, 10: 51, 11: 51, 12: 51}  # bytes, by spreading factor
_MOST_LOSS = 0.99
SEGMENT = 16  # bytes, at most
RISK = 1e-4  # that the retries take more than was kept back for them


@dataclass(frozen=True)
class Channel:
    """One kind of link."""

    bandwidth: float  # bits a second
    latency: float  # seconds, one way
    name: str | None = None
    packet: int | None = None  # bytes at most, with its header; without a limit a frame is one packet
    header: int = 0  # bytes a packet
    loss: float = 0.0  # the chance that a packet is lost
    duty: float = 1.0  # the share of the time for which a sender may send
    radio: Radio | None = None  # without one, energy follows LEACH's model
    spreading: int | None = None  # LoRa's factor. Such a link joins a class A device to the gateway

    def __str__(self) -> str:
        terms = [
            _scaled(self.bandwidth, {"Gbit/s": 1e9, "Mbit/s": 1e6, "kbit/s": 1e3, "bit/s": 1}),
            _scaled(self.latency, {"s": 1, "ms": 1e-3}),
            self.packet and f"{self.packet} B packets",
            self.header and f"{self.header} B headers",
            self.loss and f"{100 * self.loss:g}% loss",
            self.duty < 1 and f"{100 * self.duty:g}% duty cycle",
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
        if not self.spreading:
            return 8 * self.expected_bytes(size) / self.bandwidth
        full, room = self.packets(size) - 1, self.packet or 0
        last = size + self.header - full * (room - self.header)
        return (full * self._on_air(room) + self._on_air(last)) / (1 - self.loss)

    def _on_air(self, packet: int) -> float:
        return lora_seconds(packet, self.spreading) if self.spreading else 8 * packet / self.bandwidth

    def delay(self, size: int) -> float:
        """The latency, and a round trip for each time that some of the frame's packets are sent again."""
        return self.latency * (1 + 2 * _resendings(self.packets(size), self.loss)) + self.pauses(size)

    def pauses(self, size: int) -> float:
        """The silence that the duty cycle imposes after each packet but the last."""
        full = (self.packets(size) - 1) * self._on_air(self.packet or 0) / (1 - self.loss)
        return full * (1 / self.duty - 1)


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

    usual: Channel
    own: Mapping[int, Channel] = field(default_factory=dict)  # by rank
    holder: int | None = None  # the rank of the agent that sits with the fusion rank

    def site(self, rank: int) -> int:
        return FUSION if rank == self.holder else rank

    def of(self, rank: int) -> Channel:
        return self.own.get(rank, self.usual)

    def is_class_a(self, rank: int) -> bool:
        """Whether this party speaks only to the gateway, and hears it only after speaking."""
        return self.site(rank) != FUSION and bool(self.of(rank).spreading)

    def between(self, sender: int, receiver: int, size: int) -> Channel | None:
        """The link on which a frame travels, if it leaves the house."""
        ends = [self.of(rank) for rank in (sender, receiver) if self.site(rank) != FUSION]
        return max(ends, key=lambda link: link.delay(size) + link.length(size), default=None)


def _lorawan(spreading: int) -> Channel:
    """As in Europe."""
    name, packet = "lora" + f":SF{spreading}" * (spreading > 7), _LORA_PAYLOADS[spreading] + 13
    return Channel(lora_bandwidth(spreading), 0.1, name, packet, 13, 0, 0.01, sx1276(spreading), spreading)


PRESETS = {
    channel.name: channel
    for channel in (
        _lorawan(7),
        Channel(250e3, 0.01, "802.15.4", packet=133, header=17, radio=CC2420),
        Channel(250e3, 0.01, "sensor"),
        Channel(10e6, 0.05, "mobile"),
        Channel(100e6, 0.02, "wan"),
        Channel(1e9, 0.0001, "lan"),
    )
    if channel.name
}


def parse_link(text: str | None, what: str = "--link") -> Channel:
    """A preset or a bandwidth and a latency, then any of `packet=127B,loss=5%,tx=96mW` and so on."""
    text = DEFAULT if text is None else text
    base, *options = re.split(r",(?=[^,]*=)", text)
    channel = _named(base.strip().lower(), what) or _stated(base, text, what)
    given: dict[str, Any] = {}
    for option in options:
        key, _, value = (part.strip() for part in option.partition("="))
        if key in ("packet", "header") and (match := re.fullmatch(r"(\d{1,9})\s*(B|bytes?)?", value)):
            amount: Any = int(match[1])
        elif key in ("loss", "duty") and (match := re.fullmatch(rf"{_NUMBER}(%?)", value)):
            amount = float(match[1]) / (100 if match[2] else 1)
        elif (
            key in ("tx", "rx")
            and (match := re.fullmatch(rf"{_NUMBER}(m?)W", value))
            and float(match[1]) < 1e9
        ):
            amount = float(match[1]) / (1000 if match[2] else 1)
        elif key == "radio" and value.lower() == "leach":
            amount = None
        else:
            raise InputError(
                f"{what} can end in such as packet=127B, header=25B, loss=5%, duty=1%, tx=96mW, rx=36mW and "
                f"radio=leach, not {option.strip()!r}"
            )
        if given.setdefault(key, amount) != amount:
            raise InputError(f"{what} gives {key} twice, in {text!r}")
    powers = {key: given.pop(key) for key in ("tx", "rx") if key in given}
    channel = replace(channel, **given)
    if powers and not (channel.radio or len(powers) == 2):
        raise InputError(f"{what} names no radio, so it needs both tx and rx, not {text!r}")
    if powers:
        channel = replace(channel, radio=replace(channel.radio or Radio("a radio", 0, 0, 0), **powers))
    if channel.loss > _MOST_LOSS:
        raise InputError(f"{what} needs a loss from 0 to {_MOST_LOSS:.0%}, as in 5% or 0.05, not {text!r}")
    if not 0 < channel.duty <= 1:
        raise InputError(f"{what} needs a duty cycle above 0 and up to 100%, not {text!r}")
    if channel.packet is not None and channel.packet <= channel.header:
        raise InputError(f"{what} needs packets that are larger than their header, not {text!r}")
    return channel


def _named(name: str, what: str) -> Channel | None:
    if not (match := _LORA.fullmatch(name)):
        return PRESETS.get(name)
    if (factor := "7" if match[1] is None else match[1]) not in map(str, _LORA_PAYLOADS):
        raise InputError(f"{what} takes a spreading factor from lora:SF7 to lora:SF12, not {name!r}")
    return _lorawan(int(factor))


def _stated(base: str, text: str, what: str) -> Channel:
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
    return Channel(bandwidth, latency)


def _scaled(value: float, units: dict[str, float]) -> str:
    name = next((name for name, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[name]:g} {name}"


def resent_segments(size: int, loss: float, seed: int) -> list[int]:
    """The bytes of each retry of a frame: its segments that are still missing."""
    random, sizes = np.random.default_rng(seed), []
    missing = segments = math.ceil(size / SEGMENT)
    while missing := int(np.count_nonzero(random.random(missing) < loss)):
        sizes.append(round(size * missing / segments))
    return sizes


def arriving(total: float, loss: float) -> int:
    """The bytes that can be planned, if with their retries they must not pass the total.

    By Chernoff's bound, fewer than a share `a` of n tries succeed with a chance below exp(-n KL(a, 1 -
    loss)).
    """

    def is_risky(planned: int) -> bool:
        share = planned / total
        divergence = share * math.log(share / (1 - loss)) + (1 - share) * math.log((1 - share) / loss)
        return divergence * total / SEGMENT < -math.log(RISK)

    return bisect_left(range(1, math.ceil(total * (1 - loss))), True, key=is_risky) if loss else int(total)


def needed(planned: float, loss: float) -> int:
    """The least total of which so many bytes can be planned."""
    return bisect_left(range(2**50), planned, key=lambda total: arriving(total, loss))
