"""Failures at every moment. One run lists the frames; then each party crashes at each, and each is lost."""

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from colonnade.experiments.run.conformance.trial import Check, ProtocolTrial, described, require
from colonnade.protocol.network.faults import FUSION_NAME, Fault
from colonnade.protocol.network.setup import Network
from colonnade.protocol.session.job import Job
from colonnade.protocol.session.simulation import Trained
from colonnade.protocol.wire.ledger import RETRY


@dataclass(frozen=True, eq=False)
class _Losing(Network):
    """A network that loses one frame, once."""

    frame: tuple[object, ...] = ()

    def retries(self, frame: tuple[object, ...], hop: int) -> int:
        return int(frame == self.frame)


def _names(trial: ProtocolTrial) -> tuple[str, ...]:
    return tuple(f"agent{rank}" for rank in range(1, len(trial.training) + 1))


def _train(trial: ProtocolTrial, network: Network, moment: str, **terms: object) -> Trained:
    try:
        trained = trial.simulate(replace(Job(copy.deepcopy(trial.protocol), network=network), **terms))  # type: ignore[arg-type]
        trial.answers(trained)
    except Exception as error:
        require(False, f"{moment}: {described(error)}")
    return trained


def crashed_runs(trial: ProtocolTrial, **terms: object) -> Iterator[tuple[int, str, Trained]]:
    """A run for each party and each number of frames that it can crash after. `terms` are the job's."""
    names = _names(trial)
    for rank, name in enumerate((FUSION_NAME, *names)):
        for frames in range(10**6):
            moment = f"with {name} crashed after {frames} frame(s)"
            trained = _train(
                trial, Network(names, faults=(Fault("crash", (rank,), frames),)), moment, **terms
            )
            if trained.result.usage is None or rank not in trained.result.usage.crashed:
                break
            yield rank, moment, trained


def crashes(trial: ProtocolTrial) -> None:
    for rank, moment, trained in crashed_runs(trial):
        result = trained.result
        if result.status == "stopped":
            require(result.notes, f"{moment}, the run stops and does not say why")
        else:
            require([lost.rank for lost in result.lost] == [rank], f"{moment}, the run misses that")


def lost_frames(trial: ProtocolTrial) -> None:
    names, idle = _names(trial), (Fault("loss", (), 0),)
    clean = _train(trial, Network(names, faults=idle), "under the clock")
    sent = Counter(
        (event.phase, rank, event.peer)
        for rank, events in enumerate(clean.ledger.events)
        for event in events
        if event.sent and event.phase != "monitor"
    )
    expected = trial.scores(clean)
    for (phase, sender, receiver), count in sent.items():
        for place in range(count):
            moment = f"with frame {place + 1} of {phase} from rank {sender} to rank {receiver} lost"
            network = _Losing(names, faults=idle, frame=(phase, sender, receiver, place))
            trained = _train(trial, network, moment)
            retries = sum(entry.messages for entry in trained.ledger if entry.kind.startswith(RETRY))
            require(retries == 1, f"{moment}, {retries} retries are counted")
            require(np.array_equal(trial.scores(trained), expected), f"{moment}, the model is another")


CHECKS: dict[str, Check] = {"crashes": crashes, "lost frames": lost_frames}
