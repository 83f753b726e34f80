"""What a hop takes of a battery.

A real radio draws its power for as long as it sends or listens, whatever the distance. Its figures are those
of a data sheet, and the processor's own work is left out.
"""

import math
from dataclasses import dataclass

LEACH = "LEACH's first-order model"
WINDOW_DELAY = 1.0  # seconds from the end of a class A device's uplink to its first window
_CHIPS = 125e3  # a second: LoRaWAN's bandwidth in Europe


@dataclass(frozen=True)
class FirstOrder:
    """LEACH's model (Heinzelman and others), for links that name no radio. Energies are joules a bit."""

    metres: float = 50.0  # of an edge that has no length of its own
    electronics: float = 50e-9  # to send or to receive
    free_space: float = 10e-12  # times the square of the metres, to send a short way
    multipath: float = 0.0013e-12  # times their fourth power, to send a long way

    battery, sleep = 0.5, 0.0

    def __str__(self) -> str:
        return LEACH

    def sending(self, metres: float) -> float:
        """The two amplifiers' costs cross at 87.7 m by default, and each holds where it is the greater."""
        return self.electronics + max(self.free_space * metres**2, self.multipath * metres**4)


@dataclass(frozen=True)
class Radio:
    """Powers are in watts. The times are the seconds that each packet takes beside its own."""

    chip: str
    tx: float
    rx: float
    sender_listens: float
    receiver_listens: float = 0.0
    acknowledgement: float = 0.0

    battery = 27_000.0  # joules: two AA cells of 2,500 mAh
    sleep = 5e-6  # with a microcontroller that keeps the time

    def __str__(self) -> str:
        return f"{self.chip} ({1e3 * self.tx:.3g} mW to send, {1e3 * self.rx:.3g} mW to receive)"

    def sending(self, seconds: float, packets: float) -> float:
        return self.tx * seconds + packets * self.rx * self.sender_listens

    def receiving(self, seconds: float, packets: float) -> float:
        return (
            self.rx * (seconds + packets * self.receiver_listens) + packets * self.tx * self.acknowledgement
        )


def sx1276(spreading: int) -> Radio:
    """At +13 dBm and 3.3 V. The two empty windows after an uplink are as Casals and others (2017) found."""
    first, second = (8 if spreading > 10 else 12) * 2**spreading / _CHIPS, (2**12 + 32) / _CHIPS
    return Radio("SX1276", 3.3 * 29e-3, 3.3 * 11e-3, first + second)


# At 0 dBm and 3 V. A sender checks the channel for 128 µs, turns round twice in 192 µs, and hears an
# acknowledgement of 352 µs. A receiver knows the schedule, and wakes 1.1 ms early, as under TSCH.
CC2420 = Radio("CC2420", 3 * 17.4e-3, 3 * 18.8e-3, 864e-6, 1292e-6, 352e-6)


def lora_seconds(size: int, spreading: int) -> float:
    """Semtech's time on air (AN1200.13): 8 symbols of preamble, a header, a CRC and a coding rate of 4/5."""
    bits_a_block = 4 * (spreading - 2 * (spreading > 10))  # the slowest two spend some bits on clock drift
    blocks = max(math.ceil((8 * size - 4 * spreading + 44) / bits_a_block), 0)
    return (8 + 4.25 + 8 + 5 * blocks) * 2**spreading / _CHIPS


def lora_bandwidth(spreading: int) -> float:
    """The nominal bits a second."""
    return round(0.8 * spreading * _CHIPS / 2**spreading)
