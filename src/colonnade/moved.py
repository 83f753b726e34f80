"""Where the classes of earlier releases live now.

Pickled estimators name modules, and so do users' combiners that are stored with skops. Importing a module
that is gone gives a stand-in, which finds its names by the table below.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# An old module or `module.Class`, and its new one. All are within `colonnade`.
MOVED = {
    "agents.basis": "agents.learners.basis",
    "agents.boosted": "agents.learners.boosted",
    "agents.forest": "agents.learners.forest",
    "agents.learners": "agents.learners.learner",
    "fusion.cells": "fusion.crowd.cells",
    "fusion.crowd.smoothed": "fusion.graded_crowd",
    "fusion.neighbours": "fusion.crowd.neighbours",
    "protocol.averaging": "protocol.rivals.averaging",
    "protocol.base": "protocol.session.protocol",
    "protocol.boost": "protocol.rivals.boost",
    "protocol.crowd": "protocol.crowd.paper",
    "protocol.frugal": "protocol.frugal.protocol",
    "protocol.frugal.parts": "protocol.frugal.released",
    "protocol.icoa": "protocol.icoa.protocol",
    "protocol.labels": "protocol.session.scale",
    "protocol.pooled": "protocol.rivals.pooled",
    "protocol.refit": "protocol.rivals.refit",
    "protocol.session": "protocol.session.driver",
    "protocol.simulation": "protocol.session.simulation",
    "protocol.solo": "protocol.rivals.solo",
    "protocol.stacking": "protocol.rivals.stacking",
}
# By a stored class's name, the fields that earlier formats have and nothing reads any more.
RETIRED = {"habits": ("low", "high", "tamed"), "consensus": ("unusual",)}
_PREFIX = "colonnade."


def current_path(path: str) -> str:
    """Today's `module.Class` for one that a stored file names."""
    inner = path.removeprefix(_PREFIX)
    module, _, name = inner.rpartition(".")
    if inner == path or module not in MOVED:
        return path
    return _PREFIX + MOVED.get(inner, f"{MOVED[module]}.{name}")


def former_classes(module: str) -> Callable[[str], object]:
    """The `__getattr__` of a module that is gone, or has become a package."""

    def find(name: str) -> object:
        if not name[:1].isupper():
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, name = current_path(f"{module}.{name}").rpartition(".")
        return getattr(import_module(home), name)

    return find


class _StandIns:
    """A finder and loader. It is asked last, so only for modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        known = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, self) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_classes(module.__name__)


def install() -> None:
    sys.meta_path.append(_StandIns())
