"""Settings, byte counts and errors as a reader sees them."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from colonnade.experiments.run.network import duration
from colonnade.protocol.network.channels import Links

SHIPS, HINDSIGHT = "ships attributes", "best in hindsight"
_SYMBOLS = {"alpha": "α", "delta": "δ", "label_epsilon": "ε"}
_BARE = ("protocol", "table", "learner", "codec", "topology", "update")  # their values say what they are


def value(setting: Any) -> str:
    if isinstance(setting, bool):
        return str(setting).lower()
    if isinstance(setting, float):
        return f"{setting:.12g}"
    if isinstance(setting, dict):
        rest = ", ".join(f"{key}={value(item)}" for key, item in setting.items() if key != "name")
        return f"{setting.get('name', '')}({rest})" if rest else str(setting.get("name", ""))
    if isinstance(setting, list | tuple):
        return f"[{', '.join(map(value, setting))}]"
    return str(setting)


def settings(given: Mapping[str, Any]) -> str:
    return ", ".join(listed(key, [item]) for key, item in given.items())


def listed(key: str, values: Iterable[Any]) -> str:
    """A setting with all its values, as in α = 1, 4, 16."""
    shown = ", ".join("default" if item is None else _spelt(key, item) for item in values)
    return shown if key in _BARE else f"{_SYMBOLS.get(key, key)} = {shown}"


def _spelt(key: str, item: Any) -> str:
    if key == "fault" and isinstance(item, list | tuple):
        return " + ".join(item) or "none"
    return PurePath(item).name if key == "graph" else value(item)


def marked(name: str, ships: bool) -> str:
    return f"{name} ({SHIPS})" if ships else name


def links(links: Links, parties: Sequence[str]) -> str:
    return "; ".join([str(links.usual), *(f"{parties[rank]} on {link}" for rank, link in links.own.items())])


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path by as few of its last parts as tell them all apart."""
    parts = {path: PurePath(path).parts for path in paths}
    for depth in range(1, max(map(len, parts.values()), default=0)):
        names = {path: "/".join(own[-depth:]) for path, own in parts.items()}
        if len(set(names.values())) == len(names):
            return names
    return {path: path for path in parts}


def size(amount: float) -> str:
    """Decimal units, as `--budget` has them."""
    return _prefixed(amount, (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1)))


def joules(amount: float) -> str:
    return _prefixed(amount, (("kJ", 1e3), ("J", 1), ("mJ", 1e-3), ("µJ", 1e-6))) if amount else "0 J"


def seconds(amount: float) -> str:
    """For an axis, whose decades make no round numbers of minutes."""
    return duration(amount) if amount < 1 else f"{number(amount)} s"


def count(amount: float) -> str:
    return _prefixed(amount, (("billion", 1e9), ("million", 1e6))) if amount >= 1e6 else f"{amount:,.0f}"


def _prefixed(amount: float, units: Sequence[tuple[str, float]]) -> str:
    amount = float(f"{amount:.3g}")
    name, unit = next((pair for pair in units if amount >= pair[1]), units[-1])
    return f"{amount / unit:g} {name}"


def number(amount: float) -> str:
    return f"{amount:,.0f}" if 1e4 <= abs(amount) < 1e9 else f"{amount:.4g}"
