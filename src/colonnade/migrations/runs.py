"""Upgrading what a run stores: its model's parts and its summary. What was not measured then is None."""

from dataclasses import replace
from importlib import import_module
from typing import Any, TypeVar

from colonnade.agents.columns import NumberColumn, TextColumn
from colonnade.fusion.combiners import Combiner, VotingCrowd
from colonnade.metrics import NAMES
from colonnade.plugins import CLASSES
from colonnade.protocol.network.medium import Absence, Usage
from colonnade.protocol.network.radios import LEACH
from colonnade.protocol.predict.parts import AgentPart, FusionPart
from colonnade.protocol.predict.summed import Masked
from colonnade.protocol.session import registry
from colonnade.protocol.session.protocol import Protocol
from colonnade.protocol.wire import Event, Ledger

# By a stored class's name, the fields that earlier formats have and nothing reads any more.
RETIRED = {"habits": ("low", "high", "tamed"), "consensus": ("unusual",)}
RETIRED |= dict.fromkeys(("tree on columns", "tree on outputs"), ("births",))
EXCHANGES = "colonnade.migrations.exchanges"
Part = TypeVar("Part", AgentPart, FusionPart)
_RENAMED = {"Habits": "ColumnRuns", "OutputTree": "Centres"}
_UNMEASURED = """
metrics constant class_shares baseline label_holder align label_epsilon exposure predict_bits_budget graph
patience lifetime
"""
_OF_NETWORK = "own_links training_bytes prediction_bytes clock virtual_seconds hop_bytes joules radio retries"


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


def upgraded_part(part: Part) -> Part:
    model = part.model if isinstance(part, AgentPart) else part.combiner
    part = replace(part, exchange=_exchange(part.exchange, model))
    if isinstance(part, FusionPart) or part.encoder.saw_empty_rows is not None:
        return part
    # Formats 1 and 2 do not say whether training had empty rows. It did not if any column had no gap.
    gaps = {_had_gaps(column) for column in part.encoder.columns}
    return replace(part, encoder=replace(part.encoder, saw_empty_rows=True in gaps and False not in gaps))


def _exchange(named: Protocol | None, model: object) -> Protocol | None:
    name = named and registry.name_of(named)
    if named and (name == "splitnet" or (name == "frugal" and type(model).__module__ == EXCHANGES)):
        return registry.protocol_class(f"{EXCHANGES}:Earlier{type(named).__name__}")(
            **registry.settings_of(named)
        )
    return named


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
    import_module(EXCHANGES)
    return list(map(registry.protocol_class, registry.NAMES))


def upgraded_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """It has every key of today's format. `format` and `checksum` still speak of the file."""
    for seen in (summary.get("exposure") or {}).get("viewers", {}).values():
        seen |= {agent: {"training": None, "prediction": None} | own for agent, own in seen.items()}
    if summary["format"] == 3:
        summary["network"]["radio"] = LEACH
    if summary["format"] == 3 and (life := summary["lifetime"]):  # all the test rows were one batch
        rows = summary["rows"]["test"] or None
        life |= {"rows": rows, "batch_rows": rows, "radio": LEACH, "sleep_uw": 0.0}
        life |= {key: summary[key] for key in ("test_error", "metrics")}
        life |= dict.fromkeys(("in_budget", "overhead_bytes", "latency", "queues"))
    if summary["format"] > 2:
        return summary
    protocol, row_bytes = registry.built_in(summary["protocol"]), summary["predict_bytes_per_row"]
    implied: dict[str, Any] = dict.fromkeys(_UNMEASURED.split()) | {
        "metric": NAMES[summary["task"]][0],
        "cost": summary["bytes"]["setup"] + summary["bytes"]["train"],
        "bytes_apart": {},
        "label_bytes": 0,
        "predict_bits": row_bytes and 8 * row_bytes,
        "labels_at": "all",
        "reference": protocol and protocol.reference,
        "absent": 0.0,
        "faults": [],
        "lost": [],
        "guard": False,
        "masked": False,
    }
    network = dict.fromkeys(_OF_NETWORK.split()) | {"busiest": dict.fromkeys(("name", "bytes", "joules"))}

    def scored(agent: dict[str, Any] | None) -> dict[str, Any] | None:
        return agent and {"metrics": None} | agent

    return (implied | summary) | {
        "network": network | summary["network"],
        "best_agent": scored(summary["best_agent"]),
        "agents": list(map(scored, summary["agents"])),
    }


def upgraded_step(step: dict[str, float | None]) -> dict[str, float | None]:
    """A row of the history. In format 1 the metric is always the error."""
    return {"train_metric": step["train_error"], "test_metric": step["test_error"]} | step
