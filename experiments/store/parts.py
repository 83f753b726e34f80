"""Each party's part of a model, as the bytes of its file."""

from collections.abc import Collection
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.store import models
from colonnade.protocol import registry
from colonnade.protocol.session.prediction import AgentPart, FusionPart
from colonnade.protocol.session.protocol import Protocol


def dump_agent(part: AgentPart, about: dict[str, Any]) -> bytes:
    """`about` says how the agent reads its table."""
    return models.dumps(
        about | {"encoder": part.encoder, "model": part.model, "exchange": _named(part.exchange)}
    )


def load_agent(data: bytes, name: str, trust: Collection[str]) -> tuple[AgentPart, dict[str, Any]]:
    about = models.loads(data, name, trust)
    exchange = _opened(about.pop("exchange", None), name, trust)
    return AgentPart(about.pop("encoder"), about.pop("model"), exchange), about


def dump_fusion(part: FusionPart) -> bytes:
    return models.dumps({"combiner": part.combiner, "scale": part.scale, "exchange": _named(part.exchange)})


def load_fusion(data: bytes, name: str, trust: Collection[str]) -> FusionPart:
    stored = models.loads(data, name, trust)
    return FusionPart(stored["combiner"], stored["scale"], _opened(stored.get("exchange"), name, trust))


def _named(exchange: Protocol | None) -> dict[str, Any] | None:
    if exchange is None:
        return None
    return {"protocol": registry.name_of(exchange), "settings": registry.settings_of(exchange)}


def _opened(stored: dict[str, Any] | None, file: str, trust: Collection[str]) -> Protocol | None:
    if stored is None:
        return None
    name = stored["protocol"]
    if name not in (*registry.NAMES, *trust):
        raise InputError(
            f"{file} predicts by the protocol {name}, and opening it would run that code. "
            f"If it is yours, add --trust {name}"
        )
    return registry.protocol_class(name)(**stored["settings"])
