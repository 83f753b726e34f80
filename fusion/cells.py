"""The optimal crowd for classification: known outcomes, sorted into cells by the machines' votes.

- A cell is one pattern of votes. A query is answered by the known outcomes in its cell.
- An empty cell pools the outcomes of all filled cells at the least Hamming distance, counted in machines.
- A tie between classes goes to the one with most of the query's own votes, then to the commoner among all
  known outcomes, then to the lowest index.
- An answer never depends on the rest of its batch. The batch only decides which of three exact searches
  finds the nearest cells: a sweep of all patterns, probes at a growing radius, or a scan of the filled cells.
"""

from dataclasses import astuple, dataclass
from functools import cached_property
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from colonnade.errors import InputError
from colonnade.plugins import stored_as

BLOCK = 1 << 18  # Pairs of query and cell that are held at once.
SWEEP = 1 << 22  # The most counts that a table of all patterns may hold.
PROBE = 25  # Looking one pattern up costs about as much as scanning this many cells.


@dataclass(frozen=True, eq=False)
class Answer:
    """One row for each query."""

    probabilities: np.ndarray  # (q, classes): the share of each class among the outcomes behind the answer.
    classes: np.ndarray  # The decision.
    support: np.ndarray  # How many known outcomes are behind it.
    distance: np.ndarray  # On how many machines their cells differ from the query.


@stored_as("cells")
@dataclass(frozen=True, eq=False)
class Cells:
    """The filled cells. Make them with `fill`."""

    words: np.ndarray  # (cells, words): the packed patterns, in the order of their keys.
    counts: np.ndarray  # (cells, classes): the known outcomes.
    machines: int
    classes: int

    @classmethod
    def fill(cls, votes: ArrayLike, outcomes: ArrayLike, classes: int) -> "Cells":
        """Sort n known outcomes by their (n, machines) votes. Both are class indices."""
        if not isinstance(classes, int | np.integer) or classes < 1:
            raise ValueError(f"classes must be a positive integer, not {classes!r}")
        classes = int(classes)
        votes, outcomes = _indices("votes", votes, 2, classes), _indices("outcomes", outcomes, 1, classes)
        if len(votes) != len(outcomes):
            raise ValueError(f"there are {len(votes)} rows of votes but {len(outcomes)} outcomes")
        if not len(votes):
            raise ValueError("a crowd needs at least one known outcome")
        words, cell = _distinct(_pack(votes, classes))
        return cls(words, _tally(cell, outcomes, len(words), classes), votes.shape[1], classes)

    def patterns(self) -> np.ndarray:
        """The (cells, machines) votes that name the rows of `counts`."""
        return _unpack(self.words, self.machines, self.classes)

    def among(self, machines: ArrayLike) -> "Cells":
        """The crowd of only the machines in a boolean mask. It is asked with only their votes."""
        mask = np.asarray(machines)
        if mask.shape != (self.machines,) or (mask.size and mask.dtype != bool):
            raise ValueError(f"machines must be a mask of {self.machines} booleans")
        words, cell = _distinct(_pack(self.patterns()[:, np.flatnonzero(mask)], self.classes))
        counts = self._pool(cell, np.arange(len(cell)), len(words))
        return Cells(words, counts, int(mask.sum()), self.classes)

    def ask(self, votes: ArrayLike) -> Answer:
        """Answer (q, machines) votes."""
        votes = _indices("votes", votes, 2, self.classes)
        if votes.shape[1] != self.machines:
            raise ValueError(f"expected the votes of {self.machines} machines, not {votes.shape[1]}")
        words, row = _distinct(_pack(votes, self.classes))
        cell, filled = self._find(words)
        counts, distance = self.counts[cell].astype(np.int64, copy=False), np.zeros(len(words), np.int64)
        if not filled.all():
            counts[~filled], distance[~filled] = self._nearest(words[~filled])
        support = counts.sum(axis=1)
        decision = self._decide(words, counts)
        return Answer((counts / support[:, None])[row], decision[row], support[row], distance[row])

    def _decide(self, words: np.ndarray, counts: np.ndarray) -> np.ndarray:
        decision = counts.argmax(axis=1)
        top = counts == counts.max(axis=1, keepdims=True)
        tied = np.flatnonzero(top.sum(axis=1) > 1)
        votes = _unpack(words[tied], self.machines, self.classes)
        own = _tally(np.arange(len(tied))[:, None], votes, len(tied), self.classes)
        merit = np.where(top[tied], own, -1)[:, self._commonest]
        decision[tied] = self._commonest[merit.argmax(axis=1)]
        return decision

    @cached_property
    def _commonest(self) -> np.ndarray:
        return np.argsort(-self.counts.sum(axis=0, dtype=np.int64), kind="stable")

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`counts` in compressed sparse rows: with many classes, nearly all of it is zero."""
        cell, outcome = np.nonzero(self.counts)
        return np.searchsorted(cell, np.arange(len(self.counts) + 1)), outcome, self.counts[cell, outcome]

    def _pool(self, row: np.ndarray, cell: np.ndarray, rows: int) -> np.ndarray:
        """Add the counts of each `cell` to its `row` of an empty table."""
        starts, outcome, count = self._entries
        length = starts[cell + 1] - starts[cell]
        entry = np.arange(length.sum()) + np.repeat(starts[cell + 1] - length.cumsum(), length)
        return _tally(np.repeat(row, length), outcome[entry], rows, self.classes, count[entry])

    def _find(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A cell for each pattern, and whether it is the pattern's own."""
        known, keys = _keys(self.words), _keys(words)
        cell = np.minimum(np.searchsorted(known, keys), len(known) - 1)
        return cell, known[cell] == keys

    def _nearest(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pooled counts and the distance for patterns whose cells are empty."""
        table = self.classes ** (self.machines + 1)
        if table <= SWEEP and 3 * table * self.machines < len(words) * len(self.words):
            return self._sweep(words)
        counts, distance = np.zeros((len(words), self.classes), np.int64), np.zeros(len(words), np.int64)
        left = np.arange(len(words))
        others = (1 << _bits(self.classes)) - 1
        changes = np.zeros((1, self.machines), np.min_scalar_type(others))
        for radius in range(1, self.machines + 1):
            if not len(left) or PROBE * comb(self.machines, radius) * others**radius > len(self.words):
                break
            changes = _one_more(changes, others)
            counts[left] = found = self._probe(words[left], _pack(changes, self.classes))
            distance[left] = radius
            left = left[~found.any(axis=1)]
        counts[left], distance[left] = self._scan(words[left])
        return counts, distance

    def _sweep(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Answer every possible pattern, by letting one more machine disagree at each step."""
        place = self.classes ** np.arange(self.machines)
        size = self.classes**self.machines
        counts, distance = np.zeros((self.classes, size), np.int64), np.full(size, self.machines + 1, np.int8)
        filled = self.patterns() @ place
        counts[:, filled], distance[filled] = self.counts.T, 0
        for stride in place:
            distance = distance.reshape(-1, self.classes, stride)
            counts = counts.reshape(self.classes, *distance.shape)
            least = distance.min(axis=1, keepdims=True)
            nearest = distance == least
            pooled = (counts * nearest).sum(axis=2, keepdims=True)
            counts = counts * (distance <= least + 1) + pooled * ~nearest
            distance = np.minimum(distance, least + 1)
        asked = _unpack(words, self.machines, self.classes) @ place
        return counts.reshape(self.classes, size)[:, asked].T, distance.ravel()[asked]

    def _probe(self, words: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Pool the filled cells that `changes` lead to from each pattern."""
        counts = np.zeros((len(words), self.classes), np.int64)
        step = max(1, BLOCK // len(changes))
        for start in range(0, len(words), step):
            block = words[start : start + step]
            cell, filled = self._find((changes[:, None] ^ block).reshape(-1, words.shape[1]))
            counts[start : start + step] = self._pool(
                np.flatnonzero(filled) % len(block), cell[filled], len(block)
            )
        return counts

    def _scan(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, distance = np.zeros((len(words), self.classes), np.int64), np.zeros(len(words), np.int64)
        bits = _bits(self.classes)
        lowest = sum(1 << shift for shift in range(0, 64 - bits + 1, bits))
        high = np.uint64(lowest << (bits - 1))
        rest = high - np.uint64(lowest)
        step = max(1, BLOCK // len(self.words))
        for start in range(0, len(words), step):
            block = words[start : start + step]
            apart = np.zeros((len(block), len(self.words)), np.min_scalar_type(self.machines))
            for asked, known in zip(block.T, self.words.T, strict=True):
                differ = asked[:, None] ^ known
                if bits > 1:  # Carry any difference within a vote into its high bit, so that it counts once.
                    differ = (((differ & rest) + rest) | differ) & high
                apart += np.bitwise_count(differ)
            distance[start : start + step] = least = apart.min(axis=1)
            row, cell = np.divmod(np.flatnonzero(apart == least[:, None]), len(self.words))
            counts[start : start + step] = self._pool(row, cell, len(block))
        return counts, distance


def _indices(name: str, values: ArrayLike, dimensions: int, classes: int) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != dimensions:
        raise ValueError(f"{name} must be {dimensions}-dimensional, not of shape {array.shape}")
    if array.size and (array.dtype.kind not in "biu" or array.min() < 0 or int(array.max()) >= classes):
        raise ValueError(f"{name} must be integers from 0 to {classes - 1}")
    return array


def _tally(
    row: np.ndarray, column: np.ndarray, rows: int, columns: int, weights: np.ndarray | None = None
) -> np.ndarray:
    flat = (row * columns + column.astype(np.int64, copy=False)).ravel()
    return np.bincount(flat, weights, rows * columns).astype(np.int64, copy=False).reshape(rows, columns)


def _bits(classes: int) -> int:
    return max(1, (classes - 1).bit_length())


def _pack(votes: np.ndarray, classes: int) -> np.ndarray:
    """Votes as 64-bit words. No vote straddles two words, and there is always one word."""
    bits = _bits(classes)
    each = 64 // bits
    words = np.zeros((len(votes), max(1, -(-votes.shape[1] // each))), np.uint64)
    place = np.uint64(1) << np.arange(0, each * bits, bits, dtype=np.uint64)
    for start in range(0, len(votes), 8192):  # Widening all rows at once would take eight bytes a vote.
        for word in range(words.shape[1]):
            block = votes[start : start + 8192, word * each : (word + 1) * each].astype(np.uint64)
            words[start : start + 8192, word] = block @ place[: block.shape[1]]
    return words


def _unpack(words: np.ndarray, machines: int, classes: int) -> np.ndarray:
    bits = _bits(classes)
    word, slot = np.divmod(np.arange(machines), 64 // bits)
    votes = words[:, word]
    votes >>= (slot * bits).astype(np.uint64)
    votes &= np.uint64((1 << bits) - 1)
    return votes.view(np.int64)


def _keys(words: np.ndarray) -> np.ndarray:
    """One sortable scalar for each pattern."""
    return (
        words[:, 0]
        if words.shape[1] == 1
        else np.ascontiguousarray(words).view(f"V{8 * words.shape[1]}")[:, 0]
    )


def _distinct(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys, inverse = np.unique(_keys(words), return_inverse=True)
    return keys.view(np.uint64).reshape(-1, words.shape[1]), inverse


def _one_more(changes: np.ndarray, others: int) -> np.ndarray:
    """From all ways to change r votes, all ways to change r + 1: each gains a machine before its first."""
    row, machine = np.nonzero(~np.logical_or.accumulate(changes != 0, axis=1))
    grown = np.repeat(changes[row], others, axis=0)
    grown[np.arange(len(grown)), np.repeat(machine, others)] = np.tile(np.arange(1, others + 1), len(row))
    return grown


def check_support(least: object) -> None:
    if not isinstance(least, int | np.integer) or least < 0:
        raise InputError(f"min_support must be a whole number from 0 up, not {least!r}")


def ask_widened(cells: Cells, votes: np.ndarray, least: int) -> Answer:
    """Not the paper's rule, unless `least` is 0. An answer's `distance` counts the votes set aside.

    Every machine multiplies the cells, and a cell of a few outcomes mostly repeats their luck. A row whose
    cell is too thin sets aside the vote of the machine that was least often right, which merges cells, and so
    on until its cell holds enough known outcomes or only the best machine is left.
    """
    answer = cells.ask(votes)
    if not least:
        return answer
    right = np.take_along_axis(cells.counts, cells.patterns(), axis=1).sum(axis=0, dtype=np.int64)
    columns, heeded = astuple(answer), np.ones(cells.machines, bool)
    thin = np.flatnonzero((answer.distance > 0) | (answer.support < least))
    for aside, machine in enumerate(np.argsort(-right, kind="stable")[:0:-1], 1):
        if not thin.size:
            break
        heeded[machine] = False
        wider = cells.among(heeded).ask(votes[thin][:, heeded])
        found = (wider.probabilities, wider.classes, wider.support, wider.distance + aside)
        for column, values in zip(columns, found, strict=True):
            column[thin] = values
        thin = thin[(wider.distance > 0) | (wider.support < least)]
    return Answer(*columns)
