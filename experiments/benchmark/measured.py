"""The benchmark's results, as they ship in the package and as each run of it writes them."""

from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

from colonnade.errors import InputError

RESULTS = "results.json"


class Measurement(msgspec.Struct, omit_defaults=True):
    """One setting of one method on one table. The lists are by seed."""

    method: str
    table: str
    labels_at: str
    settings: dict[str, Any]  # those that are no defaults; a budget is in bytes
    errors: list[float]  # the MSE or the Brier score
    bytes: list[int]
    predict_bytes: float | None = None  # for each row
    column_exposure: float | None = None  # this and the next: on the first seed, where a table shows them
    label_exposure: float | None = None


class Ends(msgspec.Struct):
    """One table, and the errors between which its gap lies. The lists are by seed."""

    sha256: str
    natural: bool  # its agents are its own, and it is in no mean
    constant: list[float]  # of predicting without any column, which also tells one split from another
    alone: list[float]
    pooled: list[float]


class Entrant(msgspec.Struct):
    version: str  # of Colonnade, when it was measured
    ships_attributes: bool
    tuned: bool  # its settings are chosen in hindsight; otherwise it has one run for each budget
    runs: int
    most: int | None = None  # the largest budget that it was run with, unless it was also run without one


class Measurements(msgspec.Struct):
    seeds: list[int]
    tables: dict[str, Ends]
    methods: dict[str, Entrant]
    entries: list[Measurement]
    format: int = 1

    def text(self) -> str:
        """JSON with a line for each table, method and entry."""

        def lines(items: Any) -> str:
            inner = [{key: items[key]} for key in items] if isinstance(items, dict) else [[i] for i in items]
            return ",\n".join(msgspec.json.encode(item).decode()[1:-1] for item in inner)

        return (
            f'{{"format":{self.format},"seeds":{self.seeds},\n"tables":{{\n{lines(self.tables)}}},\n'
            f'"methods":{{\n{lines(self.methods)}}},\n"entries":[\n{lines(self.entries)}]}}\n'
        )

    def part(self, tables: list[str], seeds: int) -> "Measurements":
        """On these tables and the first so many seeds."""

        def cut(item: Any, *names: str) -> Any:
            return msgspec.structs.replace(item, **{name: getattr(item, name)[:seeds] for name in names})

        ends = {name: cut(self.tables[name], "constant", "alone", "pooled") for name in tables}
        entries = [cut(entry, "errors", "bytes") for entry in self.entries if entry.table in tables]
        return Measurements(self.seeds[:seeds], ends, self.methods, entries)

    def joined(self, fresh: "Measurements") -> "Measurements":
        """With the methods of `fresh` in place of any of the same name."""
        kept = [entry for entry in self.entries if entry.method not in fresh.methods]
        return Measurements(self.seeds, self.tables, self.methods | fresh.methods, kept + fresh.entries)


def shipped() -> Measurements:
    return read(Path(str(resources.files(__package__) / RESULTS)))


def read(path: Path) -> Measurements:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Measurements)
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read the benchmark's results in {path}: {error}") from error
