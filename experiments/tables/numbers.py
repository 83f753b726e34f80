"""Text to numbers.

A column that is mostly numbers is all numbers or an error, unless it holds only a few codes. A comma is taken
unasked as the decimal mark or as a thousands separator only where a cell of that same column proves it, so a
short file may be refused where a long one was read, but it is not read differently.
"""

import contextlib
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from colonnade.agents.columns import are_codes
from colonnade.errors import InputError
from colonnade.experiments.tables.column import AmbiguousError, Column, flags, matches, without
from colonnade.experiments.tables.files import option
from colonnade.settings import ReadOptions

SYMBOL = "[$€£¥₹₩₽%]"
# What a person would call a number, whether or not it can be read as one: "<5", "12 kg", "USD 1.234,5".
NUMBER_LIKE = r"(?:[<>~≈≤≥=']+ ?|[A-Z]{3} |[A-Z]{1,2}\$ ?)?[+-]?[.,]?\d[\d.,' ]*(?:e[+-]?\d+)?[^\d]{0,12}"
DOTTED = r"\d+(?:\.\d+){2,}"  # a time, a version or an address, unless the points group thousands
EITHER_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"


def floats(text: pa.Array) -> np.ndarray:
    numbers = text if pa.types.is_float64(text.type) else text.cast(pa.float64(), safe=False)
    return np.array(numbers.to_numpy(zero_copy_only=False))


def bare(text: pa.Array) -> pa.Array:
    """The cells without currency or percent signs, and with any minus sign in front."""
    text = pc.utf8_normalize(text, "NFKC")
    for pattern, replacement in (
        ("[−–]", "-"),
        (rf"^([+(-]?) ?{SYMBOL} ?| ?{SYMBOL}(\)?)$", r"\1\2"),
        (r"^\((\d[\d.,' ]*)\)$|^(\d[\d.,' ]*)-$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def plain(text: pa.Array, decimal: str, thousands: str | None = None) -> pa.Array:
    """Bare cells with a decimal point and no grouping; null where they are not numbers with this mark."""
    point = re.escape(decimal)
    group = f"[{thousands or (',' if decimal == '.' else '.')} '’]"
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if "," in group else ""  # 12,34,567
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+{lakhs})"
    number = rf"[+-]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?|inf|infinity)"
    text = pc.replace_substring_regex(without(text, ~matches(text, number)), group, "")
    return pc.replace_substring(text, decimal, ".")


def loosely(text: pa.Array, options: ReadOptions) -> np.ndarray:
    """The values under whichever mark reads more, NaN elsewhere. For judging rows, not for results."""
    with contextlib.suppress(pa.ArrowInvalid):
        if options.decimal != ",":
            return floats(text)
    text = bare(text)
    readings = [plain(text, mark, options.thousands) for mark in options.decimal or ".,"]
    return floats(min(readings, key=lambda reading: reading.null_count))


def points_in_doubt(cells: pa.Array, separator: str | None) -> bool:
    """Whether 1.234 may be a thousand: a file's cells have decimal commas, or semicolons and no proof."""
    if separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
        return False
    cells = bare(cells)
    clear = ~matches(cells, EITHER_WAY)
    commas = (clear & matches(cells, r"[+-]?[\d. ]*,\d+|[+-]?\d{1,3}(\.\d{3}){2,}")).any()
    points = (clear & matches(cells, r"[+-]?[\d, ]*\.\d+")).any()
    return bool(commas or (separator == ";" and not points))


def read_numbers(column: Column, trained: bool, in_doubt: Callable[[], bool]) -> pa.Array | None:
    """The column as cells that cast to float64, or None if it is not numeric and need not be."""
    options = column.options
    if column.typed:
        return column.cells
    result = None
    if options.decimal != ",":
        with contextlib.suppress(pa.ArrowInvalid):
            column.values[:50].cast(pa.float64())  # failing on a whole column of words is slow
            column.values.cast(pa.float64())
            result = column.values
    if result is None:
        result = _mended(column, trained)
    if result is None:
        return None
    if options.decimal is None and in_doubt() and pc.any(pc.match_substring(column.values, ".")).as_py():
        cells = bare(column.values)
        if pc.all(pc.match_substring_regex(cells, rf"^({EITHER_WAY}|[+-]?\d{{1,3}})$")).as_py():
            raise _ambiguous(column, matches(cells, EITHER_WAY))
    column.note_placeholders()
    return result


def truth_values(column: Column) -> pa.Array | None:
    """A column of only true and false as 1 and 0, which is how a model from Python knows it."""
    if column.typed:
        return None
    values = pc.index_in(pc.utf8_lower(column.text), pa.array(["false", "true"], column.text.type))
    return values if values.null_count == column.text.null_count else None


def _mended(column: Column, trained: bool) -> pa.Array | None:
    options = column.options
    coded = column.values.dictionary_encode()  # judging each distinct cell once keeps categories quick
    cells = bare(coded.dictionary)

    def rows(distinct: np.ndarray) -> np.ndarray:
        return flags(pa.array(distinct, pa.bool_()).take(coded.indices))

    readings = {mark: plain(cells, mark, options.thousands) for mark in options.decimal or ".,"}
    read = {mark: flags(reading.is_valid()) for mark, reading in readings.items()}
    decimal = max(read, key=lambda mark: rows(read[mark]).sum())
    if not read[decimal].all():
        readable = np.logical_or.reduce(list(read.values()))
        like = readable | (matches(cells, NUMBER_LIKE) & ~matches(cells, DOTTED))
        filled = len(coded) - coded.null_count
        mostly = 2 * rows(readable).sum() >= filled or (readable.sum() >= 3 and readable.mean() > 0.5)
        # A few values such as "1st" or "36 months" are fair categories; many are measurements with a unit.
        variety = like.sum() if 2 * rows(like).sum() > filled else 0
        numbers, words = floats(readings[decimal].drop_null()), int(rows(~read[decimal]).sum())
        if not trained and mostly and are_codes(numbers, len(cells), words, filled):
            word = coded.dictionary[int((~read[decimal]).argmax())].as_py()
            column.note(
                f"has whole numbers and words such as {word!r}, read as categories. If the word means a "
                f"missing value, use {option('missing', word)}."
            )
            return None
        if trained or mostly or variety > min(12, max(3, filled // 2)):
            raise _not_a_number(column, rows(~read[decimal]), trained)
        if variety > 2:
            column.note(
                f"has values such as {coded.dictionary[int(like.argmax())].as_py()!r}, read as categories"
            )
        return None

    grouping = "," if decimal == "." else "."
    grouped = flags(pc.match_substring(cells, grouping))
    if options.decimal is None and grouped.any() and matches(cells.filter(grouped), EITHER_WAY).all():
        raise _ambiguous(column, rows(grouped))
    if options.decimal is None and grouped.any() and grouping == ".":
        # Even when proven: a later file that holds only 1.200 would be read as 1.2 without the option.
        raise AmbiguousError(
            f"{column.first(rows(grouped))} seems to separate thousands with a point. If so, use "
            f"{option('thousands', '.')}."
        )
    _check_symbols(column, coded.dictionary, rows)
    result = readings[decimal]
    if (changed := flags(pc.not_equal(result, coded.dictionary))).any():
        at = int(changed.argmax())
        column.note(f"has numbers such as {coded.dictionary[at].as_py()!r}, read as {result[at].as_py()}")
    return result.take(coded.indices)


def _check_symbols(column: Column, cells: pa.Array, rows: Callable[[np.ndarray], np.ndarray]) -> None:
    """Dropping a sign is harmless only if it is the same throughout: 5% beside 0.05 is two scales."""
    symbols = pc.extract_regex(cells, f"(?P<symbol>{SYMBOL})").flatten()[0]
    if not (found := symbols.drop_null().unique().to_pylist()):
        return
    other = flags(pc.not_equal(symbols.fill_null("" if found[0] == "%" else found[0]), found[0]))
    if other.any():
        raise InputError(
            f"{column.first(rows(other))} is not in {found[0]} as other cells are. Write the column in one "
            f"unit or, if it holds categories, use {option('text', column.name)}."
        )


def _ambiguous(column: Column, rows: np.ndarray) -> AmbiguousError:
    mark = "," if "," in column.written[int(rows.argmax())].as_py() else "."
    return AmbiguousError(
        f"{column.first(rows)} is ambiguous. If {mark!r} is the decimal mark, use {option('decimal', mark)}; "
        f"if it separates thousands, use {option('thousands', mark)}."
    )


def _not_a_number(column: Column, bad: np.ndarray, trained: bool) -> InputError:
    cell = bare(column.values.slice(int(bad.argmax()), 1))
    why = "the model was trained on numbers here" if trained else "the column is mostly numeric"
    cause = ""
    if marks := [mark for mark in ".," if plain(cell, mark).null_count == 0]:
        cause = (
            "Its decimal mark or thousands separator differs from the one in use: write every number "
            f"one way and, if it is this way, use {option('decimal', marks[0])}. "
        )
    elif matches(cell, NUMBER_LIKE)[0]:
        cause = "Remove any unit or other sign from the cells. "
    return InputError(
        f"{column.first(bad)} is not a number, but {why} ({bad.sum()} such cell(s) in {len(bad)} rows). "
        f"{cause}{column.remedies(bad, trained)}"
    )
