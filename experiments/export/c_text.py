"""Values as C source. A user's text becomes only a string literal, with nothing in it that C could act on."""

import math
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

MARK = "Written by Colonnade."  # in the first line of each file


def literal(value: Any) -> str:
    """Floats are in hexadecimal, which is exact."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        value = value.encode(errors="replace")
    if isinstance(value, bytes):
        return '"' + "".join(map(_character, value)) + '"'
    if isinstance(value, list | tuple):
        return "{" + ", ".join(map(literal, value)) + "}"
    if not isinstance(value, float):
        return str(int(value))
    if math.isnan(value):
        return "COLONNADE_MISSING"
    return min(max(value, -sys.float_info.max), sys.float_info.max).hex()


def _character(byte: int) -> str:
    is_plain = byte < 128 and (chr(byte).isalnum() or chr(byte) in " _-.,:()[]+=<>")
    return chr(byte) if is_plain else f"\\{byte:03o}"


def defines(values: Mapping[str, Any]) -> str:
    return "".join(f"#define {name} {literal(value)}\n" for name, value in values.items())


def array(declaration: str, values: Iterable[Any]) -> str:
    """Nothing if it is empty, since C has no such array."""
    items = [literal(value) + "," for value in values]
    lines = items if items and items[0].startswith("{") else textwrap.wrap(" ".join(items), 104)
    body = "".join(f"    {line}\n" for line in lines)
    return f"\nstatic const {declaration} = {{\n{body}}};\n" if items else ""


def structs(name: str, fields: str, variable: str, rows: Sequence[Sequence[Any]]) -> str:
    return array(f"struct {name} {{ {fields} }} {variable}[]", rows)
