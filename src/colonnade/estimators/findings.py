"""What a job found, by names and not by ranks. An estimator's attributes and a summary have the same."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from colonnade.protocol.network.faults import FUSION_NAME
from colonnade.protocol.network.usage import Absence


def named_absences(lost: Iterable[Absence], agents: Sequence[str]) -> list[dict[str, Any]]:
    """Only an agent that was taken back has a time for that."""
    return [
        {"name": agents[rank - 1], "at": at} | ({} if back is None else {"back": back})
        for rank, at, back in lost
    ]


def named_exposure(found: Mapping[str, Any], columns: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """`columns` are each agent's."""
    parties, pairs = [FUSION_NAME, *columns], zip(columns.items(), found["columns"], strict=True)
    return {
        "columns": {agent: dict(zip(names, scores, strict=True)) for (agent, names), scores in pairs},
        "labels": dict(zip(columns, found["labels"], strict=True)),
        "viewers": {
            parties[viewer]: {parties[rank]: figures for rank, figures in seen.items()}
            for viewer, seen in found.get("viewers", {}).items()
        },
    }
