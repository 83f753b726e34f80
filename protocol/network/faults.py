"""What `--fault` says, and the draws that decide whom and what a fault strikes.

A draw depends on the seed and on what it is for, never on the order in which things happen to run.
"""

import hashlib
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from colonnade.errors import InputError
from colonnade.plugins import suggestion
from colonnade.protocol.wire import FUSION

FORMS = {
    "crash": "crash:WHO:N",
    "offline": "offline:P",
    "loss": "loss:P",
    "slow": "slow:WHO:K",
    "stuck": "stuck:WHO[:V]",
    "drift": "drift:WHO:SD",
    "noisy": "noisy:WHO:SD",
}
OF_SENSORS = ("stuck", "drift", "noisy")  # these break columns, and the others the network
MOST_LOSS = 0.99
FUSION_NAME = "fusion"

_AMOUNTS = {  # what a fault's number must be, and how to say so
    "crash": (lambda n: n >= 0 and n % 1 == 0, "N is a whole number of frames from 0 up"),
    "offline": (lambda p: 0 <= p <= 1, "P is a probability, such as 0.1 or 10%"),
    "loss": (lambda p: 0 <= p <= MOST_LOSS, f"P is a probability up to {MOST_LOSS}, such as 0.1 or 10%"),
    "slow": (lambda k: 1 <= k <= 1e9, "K is from 1 to a billion"),
    "stuck": (lambda v: True, "V is a number"),
    "drift": (lambda sd: True, "SD is a number of standard deviations"),
    "noisy": (lambda sd: sd >= 0, "SD is a number of standard deviations from 0 up"),
}


@dataclass(frozen=True)
class Fault:
    kind: str
    ranks: tuple[int, ...] = ()  # whom it strikes; none for `offline` and `loss`, which strike all
    amount: float | None = None  # its N, P, K, V or SD


def folded(name: str) -> str:
    """A party's name, whatever its letter case, padding or Unicode form."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def chance(seed: int, *identity: object) -> float:
    """A number from 0 up to 1, drawn evenly."""
    return int.from_bytes(hashlib.blake2b(repr((seed, identity)).encode(), digest_size=6).digest()) / 2**48


def parse_faults(texts: Sequence[str], names: Sequence[str], seed: int) -> tuple[Fault, ...]:
    """`names` are the agents', in order. "none" is no fault, so that a sweep can list it."""
    stated = [text for text in texts if text.strip().lower() not in ("", "none")]
    kinds = [text.partition(":")[0].strip().lower() for text in stated]
    for kind in ("offline", "loss"):
        if kinds.count(kind) > 1:
            raise InputError(f"--fault gives {kind} {kinds.count(kind)} times; give it once")
    return tuple(
        _parse(text, kind, names, (seed, kind, kinds[:place].count(kind)))
        for place, (text, kind) in enumerate(zip(stated, kinds, strict=True))
    )


def _parse(text: str, kind: str, names: Sequence[str], draw: tuple[int, str, int]) -> Fault:
    if kind not in FORMS:
        raise InputError(
            f"unknown fault {text!r}{suggestion(kind, FORMS)}; choose {', '.join(FORMS.values())}"
        )
    rest, strikes_all = text.partition(":")[2].strip(), "WHO" not in FORMS[kind]
    if kind == "stuck" and rest and (":" not in rest or folded(rest) in map(folded, names)):
        return Fault(kind, _whom(rest, text, names, draw))
    who, _, number = rest.rpartition(":")
    amount, (allowed, meaning) = _number(number), _AMOUNTS[kind]
    if bool(who) == strikes_all or amount is None or not allowed(amount):
        raise InputError(f"--fault {text}: write {FORMS[kind]}, where {meaning}")
    return Fault(kind, () if strikes_all else _whom(who.strip(), text, names, draw), amount)


def _whom(who: str, text: str, names: Sequence[str], draw: tuple[int, str, int]) -> tuple[int, ...]:
    ranks = {folded(name): rank for rank, name in enumerate(names, 1)}
    if folded(who) in ranks:
        return (ranks[folded(who)],)
    if folded(who) == FUSION_NAME and draw[1] not in OF_SENSORS:
        return (FUSION,)
    share = _number(who)
    # A bare 1 could as well mean the first agent, or one agent, as all of them.
    if share is None or not 0 <= share <= 1 or who == "1":
        shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise InputError(
            f"--fault {text}: WHO is an agent's name ({shown}) or a share of the agents such as 0.25 or "
            f"100%, not {who!r}{suggestion(who, names)}"
        )
    count = max(int(share * len(names) + 0.5), share > 0)
    return tuple(sorted(sorted(ranks.values(), key=lambda rank: chance(*draw, rank))[:count]))


def _number(text: str) -> float | None:
    try:
        value = float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        return None
    return value if math.isfinite(value) else None
