"""The labels as a party holds them: in an agreed order, cut into training and test rows, and read as a task.

Beside the target, columns may have the roles of cutting the rows or of weighing them.

The task and the classes come from the training rows alone, so no test row's label can shape a model.
A row of weight 0 is left out before anything else, as if its file did not have it.
"""

import hashlib
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import pandas as pd
from msgspec.structs import replace

from colonnade.errors import InputError
from colonnade.experiments.data import builtin, misleading
from colonnade.experiments.data.matching import one_row_each
from colonnade.experiments.tables import Ids, Table, Times, fold, option
from colonnade.plugins import suggestion
from colonnade.protocol.seeds import generator, random_test_rows
from colonnade.protocol.session.job import MAX_CLASSES, Split
from colonnade.settings import Study

BALANCED = "balanced"
SPLITS = ("random", "stratified", "time", "group")
FEW_CODES = 10  # up to this many whole numbers, counting from 0 or 1, are taken for classes
LEAST_GROUPS = 5  # one for each fold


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


def id_mark(study: Study) -> str:
    """What goes before a test file's ID when IDs are matched, where it may repeat a training ID.

    A cell is trimmed, so no ID starts with a space.
    """
    return " " if study.data.table or any(agent.test for agent in study.agent) else ""


class Labels:
    """The labelled rows, in the order of their IDs if they have any, so that no file's order matters.

    A test file's rows come last, and are numbered as if that file continued the first.
    """

    def __init__(self, table: Table, study: Study, test: Table | None = None) -> None:
        self._table, self._test, self._study, self._data = table, test, study, study.data
        self.target, self.unlabelled = table.find(str(self._data.target)), 0
        self.void = self._without_weight(table)
        self.weightless = 0 if self.void is None else int(self.void.sum())
        self._table = table = table.voiding(self.void)
        self.lengths = [len(file) for file in (table, test) if file]  # labelled or not
        self.rows, self.values, self.own_ids = self._labelled(table)
        self.unlabelled -= self.weightless
        self.own = len(self.rows)  # those of the first file
        self._beside = {
            role: read_beside(table, role, name, self.rows) for role, name in roles(study).items()
        }
        self.test_ids: Ids | None = None
        if test:
            rows, values, self.test_ids = self._labelled(test, self.values)
            if values.dtype == object:
                spellings = {fold(name): name for name in pd.unique(self.values)}
                codes, names = pd.factorize(values)
                values = np.array([spellings.get(fold(name), name) for name in names], object)[codes]
            self.rows, self.values = np.r_[self.rows, rows + len(table)], np.r_[self.values, values]
            self._check_test_ids(test)

    def _labelled(
        self, table: Table, like: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, Ids | None]:
        values = table.labels(self.target, like).to_numpy()
        labelled = pd.notna(values)
        if not labelled.any():
            raise InputError(f"{table.name}: the target {self.target!r} is empty")
        self.unlabelled += int((~labelled).sum())
        beside, key = roles(self._study) if table is self._table else {}, self._data.id
        ids = table.identifiers(key, repeats=bool(self._data.many)) if key else None
        if key and ids and self._data.many:
            rows, agreed = np.flatnonzero(labelled), {self.target: values}
            for role, name in beside.items():
                agreed[name] = np.zeros(len(table))
                agreed[name][rows] = read_beside(table, role, name, rows)
            labelled = np.isin(np.arange(len(table)), one_row_each(table, key, agreed, rows))
        rows = np.flatnonzero(labelled) if ids is None else ids.order[labelled[ids.order]]
        return rows, values[rows], ids and ids[rows]

    def _without_weight(self, table: Table) -> np.ndarray | None:
        """The rows of weight 0, if there are any."""
        if (name := roles(self._study).get("weight")) is None:
            return None
        void = column_beside(table, "weight", name) == 0
        if (~void).sum() < 2:
            raise InputError(
                f"{table.name}: the weight column {name!r} is above 0 in fewer than 2 training rows"
            )
        return void if void.any() else None

    def _check_test_ids(self, test: Table) -> None:
        lacking = [agent.name for agent in self._study.agent if agent.file and not agent.test]
        if lacking and self._data.align == "order":
            raise InputError(
                f"with --align order and --test, {lacking[0]} needs a test file too; add --test "
                f"{lacking[0]}=FILE"
            )
        if not (lacking and self.own_ids and self.test_ids):
            return
        if repeats := int((self.own_ids.places_of(self.test_ids) >= 0).sum()):
            raise InputError(
                f"{repeats:,} ID(s) of {test.name} are in {self._table.name} too, and {lacking[0]} has no "
                "test file, so it would be tested on rows that it trained on. Remove those rows, or add "
                f"--test {lacking[0]}=FILE."
            )

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> Ids | None:
        """As they are matched with the agents'. For showing them, see `named`."""
        if self.own_ids and self.test_ids:
            return self.own_ids.followed_by(self.test_ids, id_mark(self._study))
        return self.own_ids

    @cached_property
    def times(self) -> list[Times]:
        """Of the labelled rows, and of a test file's, if rows are matched by those."""
        key, (own, tested) = str(self._data.id), np.split(self.rows, [self.own])
        if self._data.align != "time":
            return []
        return [
            self._table.times(key)[own],
            *([self._test.times(key)[tested - len(self._table)]] if self._test else ()),
        ]

    def named(self, test: np.ndarray) -> np.ndarray:
        """These test rows' IDs or, where there are none, their numbers among their file's rows."""
        if self.own_ids is None:
            return np.asarray(self.rows[test] + 1 - (len(self._table) if self._test else 0))
        return np.asarray(self.test_ids[test - self.own] if self.test_ids else self.own_ids[test])

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        digest.update("\0".join(self.values).encode() if self.values.dtype == object else self.values.data)
        for batch in self.ids.batches() if self.ids else ():
            digest.update(("\0" + "\0".join(batch.to_pylist())).encode())
        digest.update(b"" if self.ids else b"\0")
        for values in self._beside.values():
            digest.update(values.data)
        return digest.hexdigest()

    @property
    def file_notes(self) -> list[str]:
        return [*self._table.notes, *(self._test.notes if self._test else ())]

    def notes(self, coded: Iterable[misleading.Coded]) -> list[str]:
        """On labels that will mislead, and on codes for a missing value here or in the agents' columns."""
        if self.values.dtype == object:
            notes = misleading.class_notes(self._table.name, self.target, pd.unique(self.values))
            return notes + misleading.code_notes(coded)
        own = [(self.target, code) for code in misleading.missing_codes(self.values)]
        notes = [] if own else misleading.wild_label_notes(self._table.name, self.target, self.values)
        return notes + misleading.code_notes([*own, *coded])

    def split(self, kept: np.ndarray, test_size: float, seed: int) -> Split:
        rows = np.flatnonzero(kept)
        chosen = self._test_rows(rows, test_size, seed)
        train, test = rows[~chosen], rows[chosen]
        if len(train) < 2:
            how = "--test" if self._test else f"--test-size {test_size:g}"
            raise InputError(f"{len(rows)} labelled row(s) with {how} leave fewer than 2 to train on")
        known, held = self.values[train], self.values[test] if len(test) else None
        distinct = np.unique(pd.unique(known) if known.dtype == object else known)  # text sorts slowly
        classify, reason = self._task(distinct, len(train))
        beside = self._weights(train), self._groups(train)
        if not classify:
            return Split(train, test, known, held, [], reason, *beside)
        number: Callable[[np.ndarray], np.ndarray] = pd.Index(distinct, dtype=distinct.dtype).get_indexer
        outcomes = number(known)
        first = self.rows[train[np.unique(outcomes, return_index=True)[1]]]
        names = list(map(str, distinct if known.dtype == object else self._table.spelled(self.target, first)))
        return Split(train, test, outcomes, None if held is None else number(held), names, reason, *beside)

    def _test_rows(self, rows: np.ndarray, test_size: float, seed: int) -> np.ndarray:
        if self._test:
            if not (rows >= self.own).any():
                raise InputError(
                    f"no row of {self._test.name} is held by every agent. Give an agent's test rows with "
                    "--test AGENT=FILE, or use --keep all."
                )
            return rows >= self.own
        method, column = parse_split(self._study.run.split)
        tested = random_test_rows(len(rows), test_size, seed)
        if method == "random" and self._data.align == "psi" and self._data.keep == "all":
            # Drawn by place, an agent's own test rows would show it where the IDs that it lacks lie.
            digests = [hashlib.sha256(f"{seed}:{id}".encode()).digest() for id in np.asarray(self.ids)[rows]]
            return np.asarray(np.array(digests).argsort().argsort() < tested.sum())
        if method == "random" or not (count := int(tested.sum())):
            return tested
        random = generator(seed, "test rows", method)
        if method == "stratified":
            values = self.values[rows]
            return stratified(pd.factorize(values)[0] if values.dtype == object else values, count, random)
        blocks = np.unique(self._beside[method][rows], return_inverse=True)[1]
        if not blocks.any():
            raise InputError(
                f"{self._table.name}: the {method} column {column!r} has only one value to split by"
            )
        return last_blocks(
            blocks if method == "time" else random.permutation(blocks.max() + 1)[blocks], count
        )

    def test_groups(self, test: np.ndarray) -> np.ndarray | None:
        """A number from 0 for each of these test rows' group, where the split is by group."""
        if self._test or "group" not in self._beside:
            return None
        return np.asarray(pd.factorize(self._beside["group"][test])[0])

    def _weights(self, train: np.ndarray) -> np.ndarray | None:
        if "weight" not in self._beside:
            return None
        weights = self._beside["weight"][train]
        return np.asarray(weights / weights.max())

    def _groups(self, train: np.ndarray) -> np.ndarray | None:
        if "group" not in self._beside:
            return None
        groups = np.asarray(pd.factorize(self._beside["group"][train])[0])
        if groups.max() + 1 < LEAST_GROUPS:
            raise InputError(
                f"{self._table.name}: --split {self._study.run.split} leaves {groups.max() + 1} group(s) to "
                f"train on, and cross-fitting needs {LEAST_GROUPS}; use finer groups, or --test FILE alone"
            )
        return groups

    def _task(self, distinct: np.ndarray, rows: int) -> tuple[bool, str]:
        where, count, task = f"{self._table.name}: the target {self.target!r}", len(distinct), self._data.task
        text = distinct.dtype == object
        if self._study.in_memory and (count > 1 or task == "regression"):  # an estimator has its own checks
            return task == "classification", "as given"
        if count == 1:
            gaps = f"; {self.unlabelled:,} more row(s) have a label that is read as missing, such as NA or ?"
            raise InputError(
                f"{where} has only one class or value, {distinct[0]}, in the training rows"
                + (gaps if self.unlabelled else "")
            )
        if text and task == "regression":
            raise InputError(f"{where} holds text such as {distinct[0]!r}, so the task cannot be regression")
        if not text and np.abs(distinct).max() > 1e100:
            raise InputError(f"{where} holds a value past 1e100, whose squared error cannot be computed")
        if not text and np.ptp(distinct) < 1e-100:
            raise InputError(f"{where} varies by less than 1e-100, so its squared error cannot be computed")
        codes = not text and count <= FEW_CODES and distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
        classify = task == "classification" if task else bool(text or count == 2 or codes)
        if classify and (count > MAX_CLASSES or count > max(20, rows / 2)):
            raise InputError(
                f"{where} has {count:,} classes in {rows:,} training rows; the limit is {MAX_CLASSES:,}, and "
                "half the rows. Is it the right column, and the right --task?"
            )
        found = f"the target is {'text with' if text else 'numeric with'} {count:,} distinct values"
        return classify, "as given" if task else f"inferred: {found}; see --task"
