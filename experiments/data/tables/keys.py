"""Keys of several columns, such as a store and a day. A row's key is one piece of text, like any ID."""

import csv
from collections.abc import Iterable

Key = str  # a column's name, or several as a line of CSV
JOINT = "\x1f"  # between the cells of a row's key: ASCII's unit separator


def key_columns(key: Key | None, header: Iterable[str] = ()) -> list[str]:
    """A name that the header has is one column, whatever commas it holds."""
    if "," not in (name := key or "") or name.strip().lower() in map(str.lower, header):
        return [name] if name else []
    cells = next(csv.reader(name.splitlines(), skipinitialspace=True))
    return list(dict.fromkeys(cell.strip() for cell in cells if cell.strip())) or [name]


def key_names(key: Key | None) -> list[str]:
    """Every column that a key may mean, before the header is known."""
    return [key, *key_columns(key)] if key else []


def spoken(id: str) -> str:
    """An ID as a message gives it."""
    return id.replace(JOINT, ", ")
