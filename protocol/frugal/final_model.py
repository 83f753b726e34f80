"""From the chair's board to every party's part of the model.

The fusion rank is sent a few numbers: the overlap, whether the budget fell short, how many rows were bought,
the stand-in's weights and offset, and then the usual weights, offset and needed agents where those differ.
"""

from dataclasses import replace

import numpy as np

from colonnade import FUSION, Agent, Fusion
from colonnade.fusion.combiners import WeightedSum
from colonnade.protocol.frugal import messages as say
from colonnade.protocol.frugal.agent_fits import Role
from colonnade.protocol.frugal.board import Board, Channel
from colonnade.protocol.frugal.exchanges import Caller
from colonnade.protocol.frugal.parts import AgentShare, Desk, FusionShare
from colonnade.protocol.frugal.strength import guess

_HEAD = 4  # numbers before the weights
_EXACT = 2048  # a half holds whole numbers up to this, so the count of rows takes two


def report_size(me: Agent | Fusion) -> int:
    return me.size(say.FINAL, _HEAD + 2 * (len(me.agents) + me.width))


def last_messages_size(me: Agent | Fusion) -> int:
    """The most that the last messages take, but for the words of unusual roles."""
    return report_size(me) + (len(me.agents) - 1) * (me.size(say.DONE, 0) + 2)


def _report(
    board: Board, short: bool, usual: np.ndarray | None, offset: np.ndarray, layered: bool = False
) -> np.ndarray:
    head = [board.overlap, short + 2 * layered, *divmod(board.rows, _EXACT)]
    both = np.r_[head, board.stand_in.weights, board.stand_in.offset]
    return both if usual is None else np.r_[both, usual, offset[: 0 if layered else None]]


def read_report(
    values: np.ndarray, strengths: np.ndarray, start: np.ndarray, logistic: bool
) -> tuple[FusionShare, bool, int]:
    """The fusion rank's part, whether the budget fell short, and the rows of the sample."""
    agents, width = len(strengths), len(start)
    (overlap, flags, high, low), weights, offset, rest = np.split(values, np.cumsum([_HEAD, agents, width]))
    layered, short = divmod(int(flags), 2)
    stand_in = WeightedSum(weights, offset, guess(strengths, start, logistic, overlap).gram, logistic)
    usual = WeightedSum(rest[:agents], rest[agents:], None, logistic) if rest.size else stand_in
    needed = np.flatnonzero(usual.weights)
    if layered:  # a negative weight marks an agent that is needed, but answers only the chair
        usual = WeightedSum(usual.weights.clip(0), np.zeros(width), None, logistic)
    return (
        FusionShare(usual, stand_in, (needed + 1).tolist(), bool(layered)),
        bool(short),
        int(high * _EXACT + low),
    )


async def end_round(caller: Caller, board: Board) -> None:
    """Let every party take a checkpoint, with the weighted sum as the model so far."""
    me = caller.me
    others = [rank for rank in me.agents if rank != me.rank]
    size = len(others) * me.size(say.END_ROUND, 1) + report_size(me)
    if size > caller.left / 50:
        return
    weights = _halves(np.array([main.weight for main in board.mains]))
    for rank in others:
        me.send(rank, say.END_ROUND, [] if weights[rank - 1] else [0])
    me.send(FUSION, say.INTERIM, _report(board, False, weights, board.offset))
    await me.end_round(caller.fits.share(Role([0] * bool(weights[me.rank - 1])), me.rank))


def _halves(weights: np.ndarray) -> np.ndarray:
    """As they will arrive, so that both ends agree on which are zero."""
    return weights.clip(-6e4, 6e4).astype(np.float16).astype(float)


def hand_out(caller: Caller, board: Board, short: bool) -> AgentShare:
    me, layered = caller.me, bool(board.curve or board.second or board.advice)
    read = [each for layer in (board.curve, board.second, *board.advice) if layer for each in layer.reads]
    used = sorted(
        {*read, *(main for main in board.mains if _halves(np.array(main.weight)))},
        key=lambda each: (each.agent, each.signal),
    )
    usual = np.array([main.weight for main in board.mains])
    heed = {each.agent: weight for each, weight in zip(board.advice, board.heed, strict=True)}
    in_context = {*heed, *[me.rank - 1] * bool(board.second)}
    if layered:
        usual = -1.0 * np.isin(np.arange(len(usual)), [each.agent for each in used])
        usual[list(heed)] = np.clip(list(heed.values()), 1e-3, None)
        usual[me.rank - 1] = 1
    roles = [
        Role([each.signal for each in used if each.agent == agent], layered, agent in in_context)
        for agent in range(len(usual))
    ]
    for rank, role in zip(me.agents, roles, strict=True):
        if rank != me.rank:
            me.send(rank, say.DONE, role.words())
    me.send(
        FUSION,
        say.FINAL,
        _report(board, short, usual if layered or board.refitted else None, board.offset, layered),
    )
    share = caller.fits.share(roles[me.rank - 1], me.rank)
    return replace(share, desk=_desk(board, used, me.rank)) if layered else share


def _desk(board: Board, used: list[Channel], chair: int) -> Desk:
    def places(reads: list[Channel], reads_sum: bool) -> list[int]:
        return [*map(used.index, reads), *[-1] * reads_sum]

    contexts = [(chair, places(board.second.reads, board.second.reads_sum))] if board.second else []
    return Desk(
        [each.agent + 1 for each in used],
        np.array([each.weight for each in used]),
        board.offset + board.shift,
        board.curve.surface if board.curve else None,
        places(board.curve.reads, True) if board.curve else [],
        np.array(
            [board.blend[0], board.blend[1] if board.curve else 0, board.blend[-1] if board.second else 0]
        ),
        contexts + [(each.agent + 1, places(each.reads, False)) for each in board.advice],
    )
