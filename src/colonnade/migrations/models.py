"""Upgrading the parts of a model."""

from dataclasses import replace

from colonnade.agents.columns import NumberColumn, TextColumn
from colonnade.fusion.combiners import Combiner, VotingCrowd
from colonnade.protocol.network.usage import Absence, Usage
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.predict.summed import Masked
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import Event, Ledger
from colonnade.storable import CLASSES

# By a stored class's name, the fields that earlier formats have and nothing reads any more.
RETIRED = {"habits": ("low", "high", "tamed"), "consensus": ("unusual",)}
_RENAMED = {"Habits": "ColumnRuns"}


class Fields:
    """Takes the place of a class that only held an estimator's results."""


def stored_class(name: str) -> type:
    """The one that is stored under this name. Importing a protocol registers those that it stores."""
    if name not in CLASSES:
        _protocols()
    return CLASSES[name]


def class_named(name: str) -> type | None:
    """Today's class for one that a pickle names."""
    if name in ("Result", "Trained", "Judgement"):
        return Fields
    kinds = (
        *_protocols(),
        *CLASSES.values(),
        AgentPart,
        FusionPart,
        Masked,
        Protocol,
        Combiner,
        Absence,
        Usage,
        Event,
        Ledger,
    )
    return next((kind for kind in kinds if kind.__name__ == _RENAMED.get(name, name)), None)


def is_stored_class(path: str) -> bool:
    """Whether a `module.Class` of any release is one of ours that holds only data."""
    return path.startswith("colonnade.") and class_named(path.rpartition(".")[2]) in CLASSES.values()


def upgraded_agent(part: AgentPart) -> AgentPart:
    """Formats 1 and 2 do not say whether training had empty rows. It did not if any column had no gap."""
    if part.encoder.saw_empty_rows is not None:
        return part
    gaps = {_had_gaps(column) for column in part.encoder.columns}
    return replace(part, encoder=replace(part.encoder, saw_empty_rows=True in gaps and False not in gaps))


def implied_exchange(part: FusionPart) -> Protocol | None:
    """Format 1 names no exchange. Only a crowd with a synthetic forest had one, and that names its host."""
    has_forest = isinstance(part.combiner, VotingCrowd) and part.combiner.host is not None
    return registry.protocol_class("crowd")() if has_forest and not part.exchange else None


def _had_gaps(column: NumberColumn | TextColumn) -> bool | None:
    """None if there is no telling: a column with no value at all has that form too."""
    if isinstance(column, TextColumn):
        return "" in (*column.categories, *column.rarer)
    return None if not column.flagged and column.median == 0 else column.flagged


def _protocols() -> list[type[Protocol]]:
    return list(map(registry.protocol_class, registry.NAMES))
