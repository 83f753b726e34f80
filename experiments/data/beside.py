"""Reading the columns beside the target: each labelled row's time, group or weight."""

import numpy as np
import pandas as pd

from colonnade.errors import InputError
from colonnade.experiments.data.tables.options import option
from colonnade.experiments.data.tables.table import Table


def column_beside(table: Table, role: str, name: str) -> np.ndarray:
    """A number or NaN for each of the table's rows."""
    try:
        name = table.find(name)
    except InputError as error:
        raise InputError(f"{error} The {role} column must lie beside the target.") from None
    where = f"{table.name}: the {role} column {name!r}"
    if role == "group":
        values = table.codes(name)
    else:
        frame, kinds = table.features([name])
        values = frame[name].to_numpy()
        if role == "weight" and kinds[name] not in ("number", "duration"):
            raise InputError(f"{where} must hold numbers")
        if kinds[name] in ("text", "ignored"):
            raise InputError(
                f"{where} must hold dates or numbers. If they are dates, give their format, such as "
                f"{option('date_format', '%Y-%m')}."
            )
    return np.asarray(values)


def read_beside(table: Table, role: str, name: str, rows: np.ndarray) -> np.ndarray:
    """A number for each of these rows. Groups are numbered in the rows' order, which is not the file's."""
    values = column_beside(table, role, name)[rows]
    where = f"{table.name}: the {role} column {table.find(name)!r}"
    for wrong, problem in (
        (np.isnan(values), "has no value"),
        ((values < 0) & (role == "weight"), "is negative"),
    ):
        if wrong.any():
            raise InputError(
                f"{where} {problem} in {wrong.sum():,} labelled row(s) ({table.places(name, rows[wrong])}). "
                "Mend them, or remove the rows."
            )
    return np.asarray(pd.factorize(values)[0] if role == "group" else values)
