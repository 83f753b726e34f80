"""Telling a sweep's runs apart by their settings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from colonnade.experiments.report import naming
from colonnade.experiments.report.records import Record
from colonnade.settings import Data, ReadOptions

# Who holds what, and what they may know. These leave the test rows as they are, but move the baselines.
PARTIES = (
    *("learner", "agents", "agent", "partition", "only", "weight", "absent"),
    *("labels_at", "label_holder", "align", "label_epsilon", "label_range"),
    *("graph", "fault", "patience", "lifetime", "rows_per_day", "link", "edge_metres"),
    *("battery_joules", "radio_nj", "radio_near_pj", "radio_far_pj"),
)
# These change the test rows or the target, so errors cannot be compared across them.
PROBLEM = {*Data.__struct_fields__, *ReadOptions.__struct_fields__, "test_size", "split"} - set(PARTIES)

T = TypeVar("T")


def groups(items: Iterable[T], name: Callable[[T], str]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for item in items:
        found[name(item)].append(item)
    return found


def keys_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.stated))


def varied(records: Sequence[Record], swept: bool = False) -> list[str]:
    """The settings that differ among these runs. With `swept`, only those that a list gave them all."""
    keys = [key for key in keys_of(records) if not swept or all(key in run.settings for run in records)]
    return [key for key in keys if len({naming.value(record.stated.get(key)) for record in records}) > 1]


def label(record: Record, keys: Iterable[str]) -> str:
    return naming.settings({key: record.stated[key] for key in keys if key in record.stated})
