"""Each party's part of a model, as the bytes of its file."""

import dataclasses
from collections.abc import Collection
from typing import Any, TypeVar

from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.protocol import registry
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.privacy.masking import Masked
from colonnade.protocol.session.protocol import Protocol

Part = TypeVar("Part", AgentPart, FusionPart)


def dump_agent(part: AgentPart, about: dict[str, Any]) -> bytes:
    """`about` says how the agent reads its table."""
    fields = _fields(part)
    assert not fields.keys() & about.keys()
    return models.dumps(about | fields)


def load_agent(data: bytes, name: str, trust: Collection[str]) -> tuple[AgentPart, dict[str, Any]]:
    about = models.loads(data, name, trust)
    return _taken(AgentPart, about, name, trust), about


def dump_fusion(part: FusionPart) -> bytes:
    return models.dumps(_fields(part))


def load_fusion(data: bytes, name: str, trust: Collection[str]) -> FusionPart:
    return _taken(FusionPart, models.loads(data, name, trust), name, trust)


def _fields(part: AgentPart | FusionPart) -> dict[str, Any]:
    fields = {field.name: getattr(part, field.name) for field in dataclasses.fields(part) if field.init}
    return fields | {"exchange": _named(part.exchange)}


def _taken(kind: type[Part], stored: dict[str, Any], file: str, trust: Collection[str]) -> Part:
    """The part, whose fields are taken out of `stored`. One that is newer than the file gets its default."""
    fields = {
        field.name: stored.pop(field.name) for field in dataclasses.fields(kind) if field.name in stored
    }
    fields["exchange"] = _opened(fields.get("exchange"), file, trust)
    return kind(**fields)


def _named(exchange: Protocol | None) -> dict[str, Any] | None:
    if exchange is None:
        return None
    if isinstance(exchange, Masked):
        return {"masked": _named(exchange.own)}
    return {"protocol": registry.name_of(exchange), "settings": registry.settings_of(exchange)}


def _opened(stored: dict[str, Any] | None, file: str, trust: Collection[str]) -> Protocol | None:
    if stored is None:
        return None
    if "masked" in stored:
        return Masked(own=_opened(stored["masked"], file, trust))
    name = stored["protocol"]
    if name not in (*registry.NAMES, *trust):
        raise InputError(
            f"{file} predicts by the protocol {name}, and opening it would run that code. "
            f"If it is yours, add --trust {name}"
        )
    return registry.protocol_class(name)(**stored["settings"])
