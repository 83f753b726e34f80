"""Trying the finished model on some rows before training ends: as many as what is left of the budget buys."""

from collections.abc import Awaitable, Callable

import numpy as np

from colonnade.protocol import privacy
from colonnade.protocol.session.parties import Agent, Fusion
from colonnade.protocol.wire import BUDGETED, FUSION, Kind, Link, kept_apart

PRICE = Kind("bytes spent, and the price of answers", "up", "control")
TRIAL_ROWS = Kind("rows to try", "down", "control")
KINDS = (PRICE, TRIAL_ROWS)

PRICED_ROWS = 32  # to find what a row costs
SHARE = 0.15  # of a budget, that is kept for a trial
Exchange = Callable[[int], Awaitable[object]]  # one party's side of a prediction of so many of the rows


async def as_agent(me: Agent, most: int, exchange: Exchange) -> int:
    """How many of the rows are to be tried."""
    link = me._link
    if me._job.budget is not None:
        link.send(FUSION, PRICE, np.minimum(await _bills(link, min(PRICED_ROWS, most), exchange), 2**27))
    return int((await link.receive(FUSION, TRIAL_ROWS))[0])


async def as_fusion(me: Fusion, most: int, exchange: Exchange) -> int:
    count, priced = most, min(PRICED_ROWS, most)
    if (budget := me._job.budget) is not None:
        spent, price = await _bills(me._link, priced, exchange) + (await me.gather(PRICE)).sum(axis=0)
        talk = len(me.agents) * (me.size(PRICE, 2) + me.size(TRIAL_ROWS, 1))
        left = min(me.left, budget - spent) - talk
        count = int(0.85 * priced * left / max(price, 1))  # other rows may cost a little more
        count = min(count, most) if count >= priced else 0
    me.send(me.agents, TRIAL_ROWS, [count])
    return count


async def _bills(link: Link, rows: int, exchange: Exchange) -> np.ndarray:
    """What this party has sent of the budget, and what it sends in a dry run, of which only that is used."""
    start = len(link.events)
    with link.during("monitor"):
        await exchange(rows)
    own, exchanging = link.ranks[link.rank], {kind.name for kind in privacy.KEY_KINDS}
    sizes = [e.bytes * (e.sent and not kept_apart(e.kind, (own, e.peer), link.holder)) for e in link.events]
    counted = [
        (e.phase in BUDGETED, at >= start and e.kind not in exchanging) for at, e in enumerate(link.events)
    ]
    return np.array(sizes) @ np.array(counted)
