"""Learning from attribute-distributed data, with every byte counted.

The names here, `colonnade.fusion.minimax_weights`, and those in the `__all__` of `colonnade.scores` and
`colonnade.fusion.stack` are all that is public. Each is imported on first use, so that the command line
starts without NumPy or scikit-learn.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from colonnade import moved
from colonnade.errors import InputError
from colonnade.storable import stored_as

__version__ = "0.3.0"

moved.install()

__all__ = [
    "FUSION",
    "Agent",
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
    "FUSION": "protocol.wire.kinds",
    "Agent": "protocol.session.parties",
    "Code": "protocol.session.answers.codes",
    "Codebook": "protocol.session.answers.codes",
    "Coding": "protocol.session.answers.codes",
    "Grouped": "protocol.session.answers.codes",
    "Consensus": "protocol.session.answers.consensus",
    "Coded": "agents.coded",
    "ColonnadeClassifier": "estimators.vertical",
    "ColonnadeRegressor": "estimators.vertical",
    "Codec": "protocol.wire.codecs",
    "Combiner": "fusion.combiners",
    "CrowdClassifier": "estimators.crowd",
    "CrowdRegressor": "estimators.crowd",
    "Fusion": "protocol.session.parties",
    "Integers": "protocol.wire.codecs",
    "Kind": "protocol.wire.kinds",
    "Model": "agents.model",
    "PredictingAgent": "protocol.session.prediction",
    "PredictingFusion": "protocol.session.prediction",
    "Protocol": "protocol.session.protocol",
    "Rounded": "protocol.wire.codecs",
    "Stepped": "protocol.wire.codecs",
    "Verdict": "fusion.combiners",
    "WeightedSum": "fusion.combiners",
    "check_protocol": "experiments.run.conformance",
    "open_run": "experiments.judge.python",
    "run_study": "experiments.judge.python",
    "save_run": "experiments.judge.python",
}

if TYPE_CHECKING:
    from colonnade import fusion as fusion
    from colonnade.agents.coded import Coded
    from colonnade.agents.model import Model
    from colonnade.estimators.crowd import CrowdClassifier, CrowdRegressor
    from colonnade.estimators.vertical import ColonnadeClassifier, ColonnadeRegressor
    from colonnade.experiments.judge.python import open_run, run_study, save_run
    from colonnade.experiments.run.conformance import check_protocol
    from colonnade.fusion.combiners import Combiner, Verdict, WeightedSum
    from colonnade.protocol.session.answers.codes import Code, Codebook, Coding, Grouped
    from colonnade.protocol.session.answers.consensus import Consensus
    from colonnade.protocol.session.parties import Agent, Fusion
    from colonnade.protocol.session.prediction import PredictingAgent, PredictingFusion
    from colonnade.protocol.session.protocol import Protocol
    from colonnade.protocol.wire.codecs import Codec, Integers, Rounded, Stepped
    from colonnade.protocol.wire.kinds import FUSION, Kind
else:  # hidden from type checkers, which would otherwise accept any misspelt name

    def __getattr__(name: str) -> object:
        if name == "fusion":
            return import_module("colonnade.fusion")
        if name not in _HOMES:
            raise AttributeError(f"module 'colonnade' has no attribute {name!r}")
        return getattr(import_module(f"colonnade.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "fusion"]
