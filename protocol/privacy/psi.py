"""Private set intersection between two parties, by OpenMined's library (elliptic-curve Diffie-Hellman).

The asker learns which of its own IDs the other has, and how many the other has in all. The other learns
how many the asker has. Both are trusted to follow the steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.wire import ALIGNMENT, Kind, Link

OWN = Kind(f"{ALIGNMENT}own blinded IDs", "any", "bytes")
QUESTION = Kind(f"{ALIGNMENT}blinded IDs", "any", "bytes")  # empty after the last
REPLY = Kind(f"{ALIGNMENT}twice-blinded IDs", "any", "bytes")
KINDS = (OWN, QUESTION, REPLY)
STEPS = 20  # at most so many batches, between which progress is shown
LEAST_BATCH = 2000

Progress = Callable[[int, int], None]  # IDs done, and in all


def library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError as error:
        raise InputError(
            "--align psi needs the package openmined.psi on every party's host; install it, or "
            "Colonnade with the extra [psi]"
        ) from error
    return psi


async def serve(link: Link, asker: int, ids: np.ndarray) -> None:
    psi = library()
    server = psi.server.CreateWithNewKey(True)
    # The raw set has no false positives, which a Bloom filter's smaller message would bring.
    own = server.CreateSetupMessage(0.0, 1, ids.tolist(), psi.DataStructure.RAW)
    link.send(asker, OWN, own.SerializeToString())
    while (question := await link.receive(asker, QUESTION)).size:
        reply = server.ProcessRequest(psi.Request.FromString(question.tobytes()))
        link.send(asker, REPLY, reply.SerializeToString())


async def ask(link: Link, others: Sequence[int], ids: np.ndarray, progress: Progress) -> np.ndarray:
    """Which of `ids` each of the others has: others x IDs."""
    psi = library()
    client, has = psi.client.CreateWithNewKey(True), np.zeros((len(others), len(ids)), bool)
    progress(0, len(ids))
    theirs = [psi.ServerSetup.FromString((await link.receive(rank, OWN)).tobytes()) for rank in others]
    batch = max(LEAST_BATCH, -(-len(ids) // STEPS))
    for start in range(0, len(ids), batch):
        link.send(
            others, QUESTION, client.CreateRequest(ids[start : start + batch].tolist()).SerializeToString()
        )
        for mask, rank, own in zip(has, others, theirs, strict=True):
            reply = psi.Response.FromString((await link.receive(rank, REPLY)).tobytes())
            mask[start + np.array(client.GetIntersection(own, reply), int)] = True
        progress(min(start + batch, len(ids)), len(ids))
    link.send(others, QUESTION, b"")
    return has
