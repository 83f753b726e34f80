"""The columns beside the target that cut or weigh the rows, and the ways to choose test rows."""

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.experiments.tables import Table, fold, option
from colonnade.plugins import suggestion
from colonnade.settings import Study

BALANCED = "balanced"
SPLITS = ("random", "stratified", "time", "group")


def parse_split(split: str) -> tuple[str, str]:
    """The method, and its column if it has one."""
    method, _, column = split.partition(":")
    method = method.strip().lower()
    if method not in SPLITS or bool(column.strip()) != (method in ("time", "group")):
        raise InputError(
            f"--split cannot be {split!r}{'' if method in SPLITS else suggestion(method, SPLITS)}: "
            "choose random, stratified, time:COL or group:COL"
        )
    return method, column.strip()


def roles(study: Study) -> dict[str, str]:
    """The column for each of `time`, `group` and `weight`. It is a feature only where an agent names it."""
    method, column = parse_split(study.run.split)
    found = {method: column} if column else {}
    if study.data.weight and study.data.weight.lower() != BALANCED:
        found["weight"] = study.data.weight
    return found


def with_test_rows(study: Study) -> Study:
    """The study checked, and with the labels' test file given to any agent whose file is the labels'."""
    data, (method, column) = study.data, parse_split(study.run.split)
    for role, name in roles(study).items():
        if fold(name) == fold(data.target or builtin.TARGET):
            raise InputError(f"{name!r} cannot be both the target and the {role} column")
    if method == "stratified" and data.label_epsilon is not None:
        raise InputError(
            "--split stratified would tell the agents of the true labels, which --label-epsilon hides; "
            "use a random split, or one by time or group"
        )
    if data.test and method in ("stratified", "time"):
        raise InputError(f"--test and --split {method} both choose the test rows; give one of them")
    if data.test and data.test == (data.table or data.labels):
        raise InputError(f"--test {data.test} is the file that is trained on")
    if any(agent.test for agent in study.agent) and not (data.test and data.labels):
        raise InputError(
            "an agent's `test` file needs `labels` and `test` in [data]: add --test FILE, with the test "
            "rows' IDs and labels"
        )
    agents = (
        replace(agent, test=agent.test or data.test) if data.labels and agent.file == data.labels else agent
        for agent in study.agent
    )
    split = f"{method}:{column}" if column else method
    return replace(study, agent=tuple(agents), run=replace(study.run, split=split))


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


def stratified(values: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Evenly spaced rows in the order of their labels, so every class or range of values gets its share."""
    shuffled = random.permutation(len(values))
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    tested = np.zeros(len(values), bool)
    tested[order[(np.arange(count) * len(values) + random.integers(len(values))) // count]] = True
    return tested


def last_blocks(blocks: np.ndarray, count: int) -> np.ndarray:
    """The rows of the highest-numbered times or groups, as near to `count` as whole ones come."""
    after = len(blocks) - np.bincount(blocks).cumsum()[:-1]
    return np.asarray(blocks > np.abs(after - count).argmin())
