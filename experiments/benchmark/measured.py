"""The benchmark's limits and results, as they ship in the package and as each run of it writes them."""

import math
from collections.abc import Iterable
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from colonnade.errors import InputError
from colonnade.experiments.report import naming

BUDGETS = {"1kB": 1000, "10kB": 10_000, "none": math.inf}
PLACES = {"all": "Shared labels", "fusion": "Labels at the fusion rank"}
RESULTS = "results.json"


class Limits(NamedTuple):
    budget: str  # for setup and training, as a study spells it
    bits: int | None = None  # for one prediction
    labels_at: str = "all"

    @property
    def bytes(self) -> float:
        return BUDGETS[self.budget]

    @property
    def training(self) -> str:
        return naming.size(self.bytes) if self.bytes < math.inf else "none"

    @property
    def prediction(self) -> str:
        return f"{self.bits} bits" if self.bits else "free"


BY_BUDGET = [Limits(budget) for budget in BUDGETS]
BY_BITS = [Limits("10kB", bits) for bits in (16, 32, None)]
EVERY = [*dict.fromkeys([*BY_BUDGET, *BY_BITS]), Limits("10kB", None, "fusion")]
HEADLINE = [*BY_BITS, Limits("none")]
AUDITED = Limits("10kB")


class Exposure(msgspec.Struct):
    """The R² of an agent's most exposed column, as a mean over the agents. A floor is what was known."""

    fusion: float
    fusion_floor: float
    anyone: float  # to the party that learns most
    anyone_floor: float
    training: float  # from that stage's messages alone, to the party that learns most from them
    prediction: float


class Measurement(msgspec.Struct, omit_defaults=True):
    """One method on one table within some limits, at the setting that did best on the first split.

    The lists are by seed, from 0, and as long as were measured. They are empty if the method refused to run.
    """

    method: str
    table: str
    limits: Limits
    settings: dict[str, Any] = {}
    errors: list[float] = []  # the MSE or the Brier score
    bytes: list[int] = []  # of setup and training
    bits: list[float] = []  # of one prediction
    exposure: Exposure | None = None  # on the first split
    refusal: str = ""

    @property
    def key(self) -> tuple[str, str, Limits]:
        return self.method, self.table, self.limits

    def within(self, limits: Limits) -> bool:
        """A run that was given a prediction budget keeps it, though on few test rows headers may show."""
        bits = min(max(self.bits), self.limits.bits or max(self.bits))
        return max(self.bytes) <= limits.bytes and bits <= (limits.bits or bits)


class Ends(msgspec.Struct):
    """The errors between which a table's gap lies. The lists are by seed."""

    sha256: str
    constant: list[float]  # of predicting without any column, which also tells one split from another
    alone: list[float]
    pooled: list[float]


class Entrant(msgspec.Struct):
    version: str  # of Colonnade, when it was measured
    tasks: list[str]
    ships_attributes: bool
    masked: bool
    tuned: bool  # it has settings, which are chosen in hindsight


class Measurements(msgspec.Struct):
    tables: dict[str, Ends]
    methods: dict[str, Entrant] = {}
    cells: list[Measurement] = []
    format: int = 2

    @property
    def seeds(self) -> int:
        return min(len(ends.alone) for ends in self.tables.values())

    def text(self) -> str:
        """JSON with a line for each table, method and cell."""

        def lines(items: Any) -> str:
            inner = [{key: items[key]} for key in items] if isinstance(items, dict) else [[i] for i in items]
            return ",\n".join(msgspec.json.encode(item).decode()[1:-1] for item in inner)

        return (
            f'{{"format":{self.format},\n"tables":{{\n{lines(self.tables)}}},\n'
            f'"methods":{{\n{lines(self.methods)}}},\n"cells":[\n{lines(self.cells)}]}}\n'
        )

    def on(self, tables: Iterable[str]) -> "Measurements":
        ends = {name: self.tables[name] for name in tables}
        return Measurements(ends, self.methods, [cell for cell in self.cells if cell.table in ends])

    def joined(self, methods: dict[str, Entrant], cells: list[Measurement]) -> "Measurements":
        """With these methods in place of any of the same name."""
        kept = [cell for cell in self.cells if cell.method not in methods]
        return Measurements(self.tables, self.methods | methods, kept + cells)


def shipped() -> Measurements:
    return read(Path(str(resources.files(__package__) / RESULTS)))


def read(path: Path) -> Measurements:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Measurements)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read the benchmark's results in {path}: {error}") from error
