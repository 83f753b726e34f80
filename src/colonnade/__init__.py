"""Learning from attribute-distributed data, with every byte counted.

The names here, `colonnade.fusion.minimax_weights`, and those in the `__all__` of `colonnade.scores` and
`colonnade.fusion.stack` are all that is public. Each is imported on first use, so that the command line
starts without NumPy or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from colonnade import migrations
from colonnade.errors import InputError
from colonnade.plugins import stored_as
from colonnade.version import __version__ as __version__

migrations.install()

__all__ = [
    "FUSION",
    "Agent",
    "AgentLost",
    "Calibration",
    "Code",
    "Codebook",
    "Codec",
    "Coded",
    "Coding",
    "ColonnadeClassifier",
    "ColonnadeRegressor",
    "Combiner",
    "Consensus",
    "CrowdClassifier",
    "CrowdRegressor",
    "Forest",
    "Fusion",
    "Grouped",
    "InputError",
    "Integers",
    "Kind",
    "Model",
    "PredictingAgent",
    "PredictingFusion",
    "Protocol",
    "Rounded",
    "Stepped",
    "Verdict",
    "WeightedSum",
    "check_protocol",
    "open_run",
    "run_study",
    "save_run",
    "stored_as",
]

_HOMES = {
    "agents.coded": "Coded",
    "agents.model": "Model",
    "estimators.crowd": "CrowdClassifier CrowdRegressor",
    "estimators.vertical": "ColonnadeClassifier ColonnadeRegressor save_run",
    "experiments.conformance": "check_protocol",
    "experiments.predict.python": "open_run",
    "experiments.sweep": "run_study",
    "fusion.combiners": "Combiner Verdict WeightedSum",
    "agents.learners.frozen": "Forest",
    "protocol.network.clock": "AgentLost",
    "protocol.predict.intervals": "Calibration",
    "protocol.predict.usual": "Consensus",
    "protocol.predict.parties": "PredictingAgent PredictingFusion",
    "protocol.session.parties": "Agent Fusion",
    "protocol.session.protocol": "Protocol",
    "protocol.wire": "FUSION Code Codebook Codec Coding Grouped Integers Kind Rounded Stepped",
}

if TYPE_CHECKING:
    from colonnade import fusion as fusion
    from colonnade.agents.coded import Coded
    from colonnade.agents.learners.frozen import Forest
    from colonnade.agents.model import Model
    from colonnade.estimators.crowd import CrowdClassifier, CrowdRegressor
    from colonnade.estimators.vertical import ColonnadeClassifier, ColonnadeRegressor, save_run
    from colonnade.experiments.conformance import check_protocol
    from colonnade.experiments.predict.python import open_run
    from colonnade.experiments.sweep import run_study
    from colonnade.fusion.combiners import Combiner, Verdict, WeightedSum
    from colonnade.protocol.network.clock import AgentLost
    from colonnade.protocol.predict.intervals import Calibration
    from colonnade.protocol.predict.parties import PredictingAgent, PredictingFusion
    from colonnade.protocol.predict.usual import Consensus
    from colonnade.protocol.session.parties import Agent, Fusion
    from colonnade.protocol.session.protocol import Protocol
    from colonnade.protocol.wire import (
        FUSION,
        Code,
        Codebook,
        Codec,
        Coding,
        Grouped,
        Integers,
        Kind,
        Rounded,
        Stepped,
    )
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "fusion":
            return import_module("colonnade.fusion")
        for home, names in _HOMES.items():
            if name in names.split():
                return getattr(import_module(f"colonnade.{home}"), name)
        raise AttributeError(f"module 'colonnade' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "fusion"]
