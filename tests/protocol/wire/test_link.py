import asyncio

import numpy as np
import pytest

from colonnade.errors import InputError
from colonnade.protocol.wire.codecs import parse_codec
from colonnade.protocol.wire.frames import FrameError
from colonnade.protocol.wire.kinds import Kind
from colonnade.protocol.wire.ledger import Ledger
from colonnade.protocol.wire.link import Link, ProtocolError, Terms
from colonnade.protocol.wire.transport import Deadlock, run_in_process

UP, DOWN, ACROSS = Kind("up", "up"), Kind("down", "down"), Kind("across", "across")
SCALARS, VOTES = Kind("scalars", "up", "scalars"), Kind("votes", "up", "votes")
ROWS = 50


def play(*halves, codec="f32", tamper=lambda frame: frame):
    """The halves' results, the ledger, and the length of each frame that the transport carried."""
    links, carried = {}, []

    async def party(rank, post):
        def carry(receiver, frame):
            carried.append(len(frame))
            post(receiver, tamper(frame))

        link = links[rank] = Link(rank, len(halves), carry, [])
        link.agree(Terms(ROWS, 1, 2, parse_codec(codec)), [UP, DOWN, ACROSS, SCALARS, VOTES])
        link.phase = "train"
        return await halves[rank](link)

    results = run_in_process(len(halves), party)
    return results, Ledger([links[rank].events for rank in sorted(links)]), carried


async def idle(link):
    pass


def sending(*message):
    async def half(link):
        return link.send(*message)

    return half


def receiving(source, kind):
    return lambda link: link.receive(source, kind)


def test_a_broadcast_costs_a_frame_each_and_the_sender_knows_what_arrives():
    values = np.linspace(0, 1, 10)
    halves = sending([1, 2], DOWN, values), receiving(0, DOWN), receiving(0, DOWN)
    (sent, first, second), ledger, carried = play(*halves, codec="q2")
    assert carried == [6 + 8 + 3] * 2 and ledger.bytes["train"] == ledger.bytes["total"] == 34
    assert [(e.sender, e.receiver, e.messages, e.values) for e in ledger] == [(0, 1, 1, 10), (0, 2, 1, 10)]
    assert sent.tolist() == first.tolist() == second.tolist() != values[:, None].tolist()
    assert not np.shares_memory(first, second)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ((0, Kind("other", "up"), [1]), "not among the protocol's `kinds`"),
        ((0, DOWN, [1]), "route is 'down'"),
        ((0, ACROSS, [1]), "route is 'across'"),
        ((2, UP, [1]), "route is 'up'"),
        ((1, ACROSS, [1]), "to rank 1"),
        ((3, ACROSS, [1]), "to rank 3"),
        ((0, UP, [np.nan]), "not finite"),
        ((0, UP, np.ones((ROWS // 2, 2))), "a row has 1 value"),
        ((0, UP, np.ones(ROWS + 1)), f"at most {ROWS}"),
        ((0, VOTES, np.ones(ROWS + 1)), f"at most {ROWS}"),
        ((0, SCALARS, np.ones(ROWS)), "scalars hold at most"),
    ],
)
def test_the_link_holds_a_sender_to_the_declared_kinds(message, fault):
    with pytest.raises(ProtocolError, match=fault):
        play(idle, sending(*message), idle)


def test_another_kind_than_the_one_awaited_is_an_error():
    with pytest.raises(ProtocolError, match=r"waits for 'up' from agent rank 1.*but got 'scalars'"):
        play(receiving(1, UP), sending(0, SCALARS, [1]))


@pytest.mark.parametrize(("names", "words"), [("a|a", "distinct names"), ("alignment: mine", "reserves")])
def test_kinds_need_names_of_their_own(names, words):
    kinds = [Kind(name, route) for name, route in zip(names.split("|"), ("up", "down"), strict=False)]
    with pytest.raises(InputError, match=words):
        Link(0, 2, None, []).agree(Terms(), kinds)


def test_a_frame_damaged_on_the_way_is_an_error():
    with pytest.raises(FrameError):
        play(receiving(1, UP), sending(0, UP, [1, 2]), tamper=lambda frame: frame[:-4])


@pytest.mark.parametrize("codec", ["q2", "top20"])
def test_error_feedback_repays_each_row_what_it_lost(codec):
    values, random = np.linspace(-1, 1, ROWS) ** 3, np.random.default_rng(0)
    samples = [np.sort(random.choice(ROWS, 25, replace=False)) for _ in range(200)]

    async def agent(link):
        for rows in samples:
            link.send(0, UP, values[rows], rows)

    async def fusion(link):
        owed = np.zeros(ROWS)
        for rows in samples:
            owed[rows] += values[rows] - (await link.receive(1, UP))[:, 0]
        return np.abs(owed).max()

    plain, fed_back = (play(fusion, agent, codec=name)[0][0] for name in (codec, codec + "+ef"))
    assert fed_back < plain / 8


def test_a_deadlock_says_who_waits_for_whom():
    with pytest.raises(Deadlock) as caught:
        play(receiving(2, UP), idle, receiving(0, DOWN))
    assert str(caught.value) == (
        "deadlock: the fusion rank (0) waits for 'up' from agent rank 2 in round 0; "
        "agent rank 2 waits for 'down' from the fusion rank (0) in round 0"
    )


def test_a_frame_that_nobody_receives_is_an_error():
    with pytest.raises(ProtocolError, match="never received a frame from agent rank 1"):
        play(idle, sending(0, UP, [1]))


def test_an_error_names_its_rank():
    async def failing(link):
        raise KeyError("x")

    with pytest.raises(KeyError, match="raised in agent rank 1"):
        play(receiving(1, UP), failing)


def test_awaiting_asyncio_is_explained():
    with pytest.raises(ProtocolError, match="other than its link"):
        play(idle, lambda link: asyncio.sleep(0))
