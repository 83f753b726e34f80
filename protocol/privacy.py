"""The cryptography: masks, label noise by randomized response, and private set intersection.

Masks are pairwise and cancel in a sum, among few neighbours (after Bonawitz and others, and Bell and others).

Two agents agree on a key by X25519, with the fusion rank passing their public keys on. HKDF and ChaCha20 turn
it into one stream of masks, which one of them adds and the other subtracts. Keys are drawn afresh for every
run and call, and never stored, and a stream is only ever read onwards. So no mask is used twice.
"""

import hashlib
import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from colonnade.errors import InputError
from colonnade.protocol.wire import ALIGNMENT, FUSION, Kind, Link

PUBLIC_KEY = Kind("keys: own", "up", "bytes")
NEIGHBOURS_KEYS = Kind("keys: neighbours'", "down", "bytes")
KEY_KINDS = (PUBLIC_KEY, NEIGHBOURS_KEYS)

KEY_BYTES = 32
LEAST_AGENTS = 3  # in a masked sum
MOST_LEVELS = 256
OWN = Kind(f"{ALIGNMENT}own blinded IDs", "any", "bytes")
QUESTION = Kind(f"{ALIGNMENT}blinded IDs", "any", "bytes")  # empty after the last
REPLY = Kind(f"{ALIGNMENT}twice-blinded IDs", "any", "bytes")
PSI_KINDS = (OWN, QUESTION, REPLY)
STEPS = 20  # at most so many batches, between which progress is shown
LEAST_BATCH = 2000
Progress = Callable[[int, int], None]  # IDs done, and in all


def require_enough(agents: int, where: str) -> None:
    if agents < LEAST_AGENTS:
        raise InputError(
            f"--masked needs at least {LEAST_AGENTS} agents in every sum, but {where} {agents}: "
            "one agent's sum is its output, and either of two can subtract its own"
        )


def neighbours(team: Sequence[int], place: int) -> list[int]:
    """The nearest on either side of a place in a ring. All of them must collude to unmask that agent."""
    reach = ((len(team) - 1).bit_length() + 1) // 2 + 1
    near = {team[(place + step) % len(team)] for step in range(-reach, reach + 1)}
    return sorted(near - {team[place]})


def exchange_size(link: Link, agents: int) -> int:
    """The bytes of a first key exchange, over all agents."""
    others = len(neighbours(range(agents), 0))
    return agents * (link.size(PUBLIC_KEY, KEY_BYTES) + link.size(NEIGHBOURS_KEYS, others * KEY_BYTES))


class Keyring:
    """One party's keys. Agents go by their ranks in the whole job. The fusion rank has only public keys."""

    def __init__(self, phase: str | None) -> None:
        self.phase = phase  # in which keys are counted, if not in that of the sum that needs them
        self._private: Any = None
        self._streams: dict[int, Any] = {}  # an agent's, by neighbour
        self._public: dict[int, bytes] = {}
        self._introduced: defaultdict[int, set[int]] = defaultdict(set)  # whose keys each agent has
        self._last_team: list[int] = []

    async def agree(self, link: Link, team: Sequence[int]) -> None:
        """Exchange whichever keys a sum over this team needs and no earlier one did."""
        require_enough(len(team), "there are")
        ranks = [link.ranks[rank] for rank in team]
        if ranks != self._last_team:
            with link.during(self.phase or link.phase):
                await (self._introduce(link, team, ranks) if link.rank == FUSION else self._meet(link, ranks))
            self._last_team = ranks

    def mask(self, link: Link, team: Sequence[int], count: int) -> np.ndarray:
        """This agent's next masks. Over the team they add up to zero, modulo any power of two."""
        own, total = link.ranks[link.rank], np.zeros(count, np.uint64)
        for other in neighbours(self._last_team, team.index(link.rank)):
            drawn = np.frombuffer(self._streams[other].update(bytes(8 * count)), "<u8")
            total = total + drawn if own < other else total - drawn
        return total

    async def _introduce(self, link: Link, team: Sequence[int], ranks: list[int]) -> None:
        for agent, rank in zip(team, ranks, strict=True):
            if rank not in self._public:
                self._public[rank] = (await link.receive(agent, PUBLIC_KEY)).tobytes()
        for place, (agent, rank) in enumerate(zip(team, ranks, strict=True)):
            if new := [other for other in neighbours(ranks, place) if other not in self._introduced[rank]]:
                link.send(agent, NEIGHBOURS_KEYS, b"".join(self._public[other] for other in new))
                self._introduced[rank].update(new)

    async def _meet(self, link: Link, ranks: list[int]) -> None:
        from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

        own = link.ranks[link.rank]
        if self._private is None:
            self._private = X25519PrivateKey.generate()
            link.send(FUSION, PUBLIC_KEY, self._private.public_key().public_bytes_raw())
        if new := [other for other in neighbours(ranks, ranks.index(own)) if other not in self._streams]:
            theirs = (await link.receive(FUSION, NEIGHBOURS_KEYS)).reshape(len(new), KEY_BYTES)
            for other, public in zip(new, theirs, strict=True):
                self._streams[other] = _stream(self._private, public.tobytes())


def _stream(private: Any, public: bytes) -> Any:
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey
    from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
    from cryptography.hazmat.primitives.kdf.hkdf import HKDF

    shared = private.exchange(X25519PublicKey.from_public_bytes(public))
    both = b"".join(sorted([private.public_key().public_bytes_raw(), public]))
    key = HKDF(hashes.SHA256(), KEY_BYTES, salt=None, info=b"colonnade masks" + both).derive(shared)
    return Cipher(algorithms.ChaCha20(key, bytes(16)), mode=None).encryptor()


@dataclass(eq=False)
class MaskState:
    """What a link holds while its sums are masked.

    Monitoring has keys of its own, so that it changes no frame of the other phases.
    """

    working: Keyring = field(default_factory=lambda: Keyring("setup"))
    monitoring: Keyring = field(default_factory=lambda: Keyring(None))
    summed: dict[tuple[int, ...], set[int]] = field(default_factory=dict)  # training rows, by team
    subjects: np.ndarray | None = None  # see `about`

    def keyring(self, link: Link) -> Keyring:
        return self.monitoring if link.phase == "monitor" else self.working

    def admit(self, link: Link) -> None:
        """Every masked sum passes here. Refuse a second one of the same rows, by another set of agents.

        Outside prediction, a sum that does not say which training rows it is `about` may be about any.
        """
        if self.subjects is None and link.phase == "predict":
            return
        rows = set(range(link.terms.rows) if self.subjects is None else self.subjects.tolist())
        team = tuple(link.ranks[1:])
        if any(other != team and not rows.isdisjoint(theirs) for other, theirs in self.summed.items()):
            raise InputError(
                "an agent was lost, and a second sum over the same rows without it would show its values; "
                "to carry on under --masked, a protocol must add up only the rows of `me.sample`"
            )
        self.summed.setdefault(team, set()).update(rows)


@contextmanager
def about(link: Link, rows: np.ndarray | None) -> Iterator[None]:
    """Inside, masked sums are of these training rows. None leaves that as it is."""
    if link.masks is None or rows is None:
        yield
        return
    before, link.masks.subjects = link.masks.subjects, rows
    try:
        yield
    finally:
        link.masks.subjects = before


def private_generator(secret: int | None, *stream: int | str) -> np.random.Generator:
    """ChaCha20, keyed by a party's secret or else afresh.

    NumPy's own generators can be told from their outputs.
    """
    from randomgen import ChaCha  # type: ignore[import-untyped]

    words = [word if isinstance(word, str) else int(word) for word in stream]
    key = hashlib.sha256(
        repr([secrets.randbits(128) if secret is None else secret, *words]).encode()
    ).digest()
    return np.random.Generator(ChaCha(np.random.SeedSequence(int.from_bytes(key), pool_size=8), rounds=20))


def stray_chance(epsilon: float, levels: int) -> float:
    """The chance that a label becomes one given other level. Its own is e^ε times as likely."""
    odds = math.exp(-epsilon)
    return odds / (1 + (levels - 1) * odds)


def randomize_classes(
    codes: np.ndarray, classes: int, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    redrawn = random.random(len(codes)) < classes * stray_chance(epsilon, classes)
    return np.where(redrawn, random.integers(classes, size=len(codes)), codes)


def randomize_values(
    values: np.ndarray, bounds: tuple[float, float], epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """Values whose mean is the true one, once that is held within the bounds, so that fits stay unbiased.

    Each is rounded at random to a grid, randomized as a class is, and stretched to undo the pull to the
    middle.
    """
    (low, high), levels = bounds, min(range(2, MOST_LEVELS + 1), key=lambda count: _variance(epsilon, count))
    place = np.clip((values - low) / (high - low), 0, 1) * (levels - 1)
    rounded = np.floor(place + random.random(len(values))).clip(max=levels - 1).astype(int)
    noisy = randomize_classes(rounded, levels, epsilon, random) / (levels - 1)
    return low + (high - low) * (0.5 + (noisy - 0.5) / _kept(epsilon, levels))


def _kept(epsilon: float, levels: int) -> float:
    return -math.expm1(-epsilon) / (1 + (levels - 1) * math.exp(-epsilon))


def _variance(epsilon: float, levels: int) -> float:
    """Of a randomized value, for true ones that lie evenly on [0, 1]. No label enters the grid's choice."""
    kept, rounding = _kept(epsilon, levels), 1 / (6 * (levels - 1) ** 2)
    redrawn = (levels + 1) / (12 * (levels - 1))
    return (kept * (1 / 12 + rounding) + (1 - kept) * redrawn) / kept**2


def psi_library() -> Any:
    try:
        import private_set_intersection.python as psi
    except ImportError as error:
        raise InputError(
            "--align psi needs the package openmined.psi on every party's host; install it, or "
            "Colonnade with the extra [psi]"
        ) from error
    return psi


async def serve_psi(link: Link, asker: int, ids: np.ndarray) -> None:
    psi = psi_library()
    server = psi.server.CreateWithNewKey(True)
    # The raw set has no false positives, which a Bloom filter's smaller message would bring.
    own = server.CreateSetupMessage(0.0, 1, ids.tolist(), psi.DataStructure.RAW)
    link.send(asker, OWN, own.SerializeToString())
    while (question := await link.receive(asker, QUESTION)).size:
        reply = server.ProcessRequest(psi.Request.FromString(question.tobytes()))
        link.send(asker, REPLY, reply.SerializeToString())


async def ask_psi(link: Link, others: Sequence[int], ids: np.ndarray, progress: Progress) -> np.ndarray:
    """Private set intersection between two parties, by OpenMined's library (elliptic-curve Diffie-Hellman).

    The asker learns which of its own IDs the other has, and how many the other has in all. The other learns
    how many the asker has. Both are trusted to follow the steps.

    Which of `ids` each of the others has: others x IDs.
    """
    psi = psi_library()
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
