"""The `setup` phase: check that all parties hold the same labels, and agree on the rows to use.

Each agent has aligned itself to the labels already, so what travels is a mask of them and never an ID.
"""

import json
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.session.driver import HELLO, NEWS, WELCOME
from colonnade.protocol.session.masks import pack_mask, unpack_mask
from colonnade.protocol.wire.kinds import FUSION
from colonnade.protocol.wire.link import Link, describe

SEAL = 4  # bytes of a digest of the labels and settings


async def greet(link: Link, seal: bytes, present: np.ndarray, profile: Any) -> np.ndarray:
    """Say which labelled rows this agent has, and learn which are kept: none, if there is nothing to do.

    The profile is for the user's eyes only, so it is `monitor` traffic.
    """
    link.send(FUSION, HELLO, seal[:SEAL] + pack_mask(present))
    with link.during("monitor"):
        link.send(FUSION, NEWS, json.dumps(profile).encode())
    return unpack_mask(await link.receive(FUSION, WELCOME), len(present))


async def hear(link: Link, seal: bytes, rows: int) -> tuple[np.ndarray, list[Any]]:
    """Which rows each agent has (agents x rows), and their profiles."""
    masks, profiles = [], []
    for agent in range(1, link.parties):
        hello = await link.receive(agent, HELLO)
        if hello[:SEAL].tobytes() != seal[:SEAL]:
            raise InputError(
                f"{describe(agent)} has other labels or settings than the fusion rank; "
                "give every rank the same command, study file and labels"
            )
        masks.append(unpack_mask(hello[SEAL:], rows))
        with link.during("monitor"):
            profiles.append(json.loads((await link.receive(agent, NEWS)).tobytes()))
    return np.array(masks), profiles


def welcome(link: Link, kept: np.ndarray) -> None:
    link.send(range(1, link.parties), WELCOME, pack_mask(kept))
