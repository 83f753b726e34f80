"""Opening what earlier releases stored. It is upgraded as it is loaded, so other code knows one format.

Pickled estimators name modules, and so do users' combiners that are stored with skops. Importing such a
module that is gone gives a stand-in, which finds each class by its name. That much is here, and imports
nothing slow.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# Within `colonnade`, the modules of earlier releases that had classes which could be stored.
_FORMER = """
agents.basis agents.boosted agents.columns agents.fences agents.forest agents.learners agents.learners.basis
agents.learners.boosted agents.learners.forest agents.learners.learner agents.learners.lightgbm_trees
agents.model fusion.cells fusion.combiners fusion.crowd fusion.crowd.cells fusion.crowd.neighbours
fusion.crowd.smoothed fusion.graded_crowd fusion.neighbours protocol.averaging protocol.base protocol.boost
protocol.crowd protocol.crowd.graded protocol.crowd.paper protocol.frugal protocol.frugal.cells
protocol.frugal.masked protocol.frugal.parts protocol.frugal.prediction protocol.frugal.protocol
protocol.frugal.released protocol.frugal.surface protocol.icoa protocol.icoa.protocol protocol.labels
protocol.network.usage protocol.pooled protocol.refit protocol.rivals.averaging protocol.rivals.boost
protocol.rivals.hybrid protocol.rivals.pooled protocol.rivals.pooled_parts protocol.rivals.refit
protocol.rivals.solo protocol.rivals.splitnet protocol.rivals.splitnet_network protocol.rivals.stacking
protocol.rivals.trees protocol.session protocol.session.answers protocol.session.answers.codes
protocol.session.answers.consensus protocol.session.answers.habits protocol.session.answers.summed
protocol.session.driver protocol.session.judging protocol.session.prediction protocol.session.privacy
protocol.session.privacy.blend protocol.session.privacy.masking protocol.session.protocol
protocol.session.result protocol.session.scale protocol.session.simulation protocol.session.sums
protocol.simulation protocol.solo protocol.stacking protocol.wire.ledger
"""


def former_class(name: str) -> type:
    """The `__getattr__` of a module that is gone, or that has lost a class."""
    found = import_module(f"{__name__}.runs").class_named(name) if name[:1].isupper() else None
    if found is None:
        raise AttributeError(name)
    return found


class _StandIns:
    """A finder and loader. It is asked last, so only for modules that have no file."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        known = name.startswith("colonnade.") and name.removeprefix("colonnade.") in _FORMER.split()
        return ModuleSpec(name, self, is_package=True) if known else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = former_class


def install() -> None:
    sys.meta_path.append(_StandIns())
