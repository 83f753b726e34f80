"""Keys of several columns. A key has one name, such as `store,day`, and one piece of text in each row."""

import csv
import io
from collections.abc import Iterable, Sequence

JOINT = "\x1f"  # between the cells of a row's key: ASCII's unit separator


def key_name(columns: str | Sequence[str]) -> str:
    """The columns as `--id` takes them: a line of CSV."""
    if isinstance(columns, str) or len(columns) == 1:
        return "".join(columns)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(columns)
    return line.getvalue()


def key_columns(name: str | None, header: Iterable[str] = ()) -> list[str]:
    """The columns of a key. A name that the header has is one column, whatever commas it holds."""
    if not name or "," not in name or name.strip().lower() in map(str.lower, header):
        return [name] if name else []
    cells = next(csv.reader(name.splitlines(), skipinitialspace=True))
    return list(dict.fromkeys(cell.strip() for cell in cells if cell.strip())) or [name]


def spoken(id: str) -> str:
    """An ID as a message gives it."""
    return id.replace(JOINT, ", ")
