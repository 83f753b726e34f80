"""`--masked`: what the frames show, what they cost, and what a lost agent changes."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, count, product
from typing import NamedTuple

import numpy as np
import pytest
from jobs import problem
from scipy.stats import chisquare

from colonnade import InputError, Kind, Model, Protocol, WeightedSum
from colonnade.agents.learners import Learner
from colonnade.experiments.conformance.rules import Trial, TrialTable, crashed_runs
from colonnade.protocol import privacy
from colonnade.protocol.network.setup import make_network
from colonnade.protocol.predict import summed
from colonnade.protocol.session import registry, sums
from colonnade.protocol.session.job import Job
from colonnade.protocol.training.evaluation import spot_rows
from colonnade.protocol.wire.link import Link

MASKABLE = ["averaging", "boost", "frugal"]
NAMES = [f"agent{rank}" for rank in range(1, 6)]


class Share(NamedTuple):
    """What one agent sent for one sum."""

    rank: int
    team: tuple
    phase: str
    kind: str
    rows: np.ndarray | None
    plain: np.ndarray
    masked: np.ndarray
    bits: int


@pytest.fixture
def shares(monkeypatch):
    """Of every masked sum in a star."""
    found, adding, on_grid, send = [], {}, sums.Adder.on_grid, Link.send

    async def noting(adder, kind, grid, own, rows=None):
        adding[adder.link] = adder.team, kind, grid, own
        return await on_grid(adder, kind, grid, own, rows)

    def sending(link, to, kind, values, rows=None, codec=None):
        team, added, grid, own = adding.get(link, [None] * 4)
        if kind == added and link.rank:
            ranks, plain = tuple(link.ranks[rank] for rank in team), grid.wrapped(grid.residues(own))
            where = link.ranks[link.rank], ranks, link.phase, kind.name, rows
            found.append(Share(*where, plain.ravel(), values.ravel(), grid.bits))
        return send(link, to, kind, values, rows, codec)

    monkeypatch.setattr(sums.Adder, "on_grid", noting)
    monkeypatch.setattr(Link, "send", sending)
    return found


def masks_of(share):
    return (share.masked - share.plain) % 2**share.bits


@pytest.mark.parametrize("name", MASKABLE)
@pytest.mark.parametrize("classes", [0, 3])
def test_frames_are_uniform_and_new_while_the_model_is_that_of_the_plain_sums(
    name, classes, shares, monkeypatch
):
    data = problem(4, rows=250, classes=classes)
    first, second = (data.train(name, masked=True, rounds=2) for _ in range(2))
    scores = [data.scores(first), data.scores(first), data.scores(second)]
    for rank in range(1, 5):
        own = [share for share in shares if share.rank == rank]
        for digits in ([s.masked % 16 for s in own], [s.masked >> s.bits - 4 for s in own]):
            assert chisquare(np.bincount(np.concatenate(digits).astype(int), minlength=16)).pvalue > 1e-7
        starts = [(masks_of(share)[:8] % 256).tobytes() for share in own if len(share.plain) >= 8]
        assert len(set(starts)) == len(starts)  # over rounds, runs and calls
    assert list(first.ledger) == list(second.ledger)

    monkeypatch.setattr(privacy.Keyring, "mask", lambda _, link, team, size: np.zeros(size, np.uint64))
    unmasked = data.scores(data.train(name, masked=True, rounds=2))
    for found in scores:
        np.testing.assert_array_equal(found, unmasked)


def test_masked_averaging_is_averaging():
    data = problem(5, classes=3)
    plain, masked = data.train("averaging"), data.train("averaging", masked=True)
    for without in ([], [1, 3]):
        np.testing.assert_allclose(data.scores(masked, without), data.scores(plain, without), atol=2e-3)
    with pytest.raises(InputError, match=r"at least 3 agents.*only 2"):
        data.scores(masked, without=[0, 1, 2])


def test_a_row_that_too_few_agents_have_is_not_added_up(shares):
    said = problem(4).train("averaging", masked=True, absent=0.4).result.evaluation.prediction
    answered = said.contributed.sum(axis=1)
    assert set(answered) == {0, 3, 4} and not said.scores[answered == 0].any()
    assert {len(share.plain) for share in shares if share.phase == "predict"} == {(answered > 0).sum()}


@pytest.mark.parametrize("name", MASKABLE)
def test_nothing_but_sums_leaves_an_agent(name):
    trained = problem(4).train(name, masked=True, monitor=True, guard=True, rounds=2)
    long = {entry.kind for entry in trained.ledger if entry.sender and entry.values > 3 * entry.messages}
    sums_ = {"sum: answers", "fit", "held-out outputs", "sketch of the refits"}
    assert long - sums_ <= {"hello", "news", "ledger", "keys: own"} and "sum: answers" in long
    assert not trained.result.evaluation.alone and not trained.result.curve


@pytest.mark.parametrize("name", sorted(set(registry.NAMES) - set(MASKABLE)))
def test_other_protocols_are_refused(name):
    with pytest.raises(InputError, match="needs each agent's values apart"):
        problem(rows=30, classes=2 * ("crowd" in name)).train(name, masked=True)


@pytest.mark.parametrize("agents", [3, 4, 5, 7, 8])
@pytest.mark.parametrize("name", MASKABLE)
def test_the_least_bits_that_are_named_give_more_than_a_constant(name, agents):
    data = problem(agents)
    with pytest.raises(InputError, match="least --predict-bits") as refusal:
        data.train(name, masked=True, predict_bits=4)
    assert data.error(name, masked=True, predict_bits=int(str(refusal.value).split()[-1])) < 0.9


def test_two_agents_are_refused():
    with pytest.raises(InputError, match="either of two can subtract its own"):
        problem(2).train("averaging", masked=True)


@pytest.mark.parametrize("agents", [4, 12])
def test_masks_cost_at_most_twice_eight_bits(agents):
    data = problem(agents, rows=400)
    plain, masked = (data.train("boost", codec="q8", rounds=2, masked=masked) for masked in (False, True))
    summing = sum(
        e.bytes for e in masked.ledger if e.phase == "train" and e.kind not in ("pseudo-residual", "weight")
    )
    assert summing <= 2 * sum(entry.bytes for entry in plain.ledger if entry.kind == "fit")
    assert masked.ledger.bytes["predict"] <= 2 * agents * 400


@pytest.mark.parametrize("many", [64, pytest.param(200, marks=pytest.mark.exhaustive)])
def test_key_exchange_grows_with_the_logarithm(many):
    def exchanged(agents):
        ledger = problem(agents, rows=10).train("averaging", masked=True).ledger
        own = [e for e in ledger if e.kind.startswith("keys") and e.phase == "setup" and 1 in e[2:4]]
        return sum(entry.bytes for entry in own)

    assert 0 < exchanged(many) / np.log(many) <= exchanged(4) / np.log(4)


@pytest.mark.parametrize("name", MASKABLE)
@pytest.mark.parametrize(("bits", "absent"), [(13, 0), (24, 0), (40, 0.1)])
def test_predict_bits_are_kept(name, bits, absent):
    data = problem(4, rows=100)
    data = data.held_by(*(np.r_[block, block[100:], block[100:300]] for block in data.blocks))
    data = type(data)(data.blocks, np.r_[data.outcomes, data.outcomes[100:], data.outcomes[100:300]], 100)
    trained = data.train(name, masked=True, predict_bits=bits, absent=absent, rounds=2)
    assert 0.7 * bits < 8 * trained.ledger.bytes["predict"] / 1000 <= bits
    assert trained.result.test_error < data.guess


def check_no_output_is_alone(shares, rows):
    """Every sum that could be opened has three agents, and all that hold one row have the same three."""
    spot, teams, sums_ = spot_rows(Job(Protocol(), masked=True), rows), defaultdict(set), defaultdict(list)
    places = defaultdict(count)
    for share in shares:
        assert len(share.team) >= 3
        sums_[share.team, next(places[share.team, share.rank])].append(share)
        if share.rows is not None:
            own = spot[share.rows] if share.phase == "monitor" else share.rows
            for row in own + rows * (share.phase == "predict"):
                teams[row].add(share.team)
    assert all(len(seen) == 1 for seen in teams.values())
    for (team, _), given in sums_.items():
        for size in range(1, len(team)):
            for some in combinations(given if len(given[0].plain) > 1 else (), size):
                assert (sum(map(masks_of, some)) % 2 ** given[0].bits).any()


@pytest.mark.parametrize("name", MASKABLE)
@pytest.mark.parametrize("ranks", [[2], pytest.param([1, 3, 4], marks=pytest.mark.exhaustive)])
def test_a_crash_at_any_frame_unmasks_nobody(name, ranks, shares):
    data = problem(4, rows=120)
    clean = data.train(name, masked=True, rounds=2)
    for rank in ranks:
        others = data.held_by(*data.blocks[: rank - 1], *data.blocks[rank:])
        expected = others.error(name, masked=True, rounds=2)
        frames = sum(e.sent and e.phase in ("setup", "train") for e in clean.ledger.events[rank])
        for sent in range(frames - 1):
            shares.clear()
            network = make_network(NAMES[:4], faults=[f"crash:agent{rank}:{sent}"])
            result = data.train(name, masked=True, rounds=2, monitor=True, network=network).result
            assert [lost.rank for lost in result.lost] == [rank] and result.status != "stopped"
            assert result.test_error / data.guess < 1.25 * expected
            check_no_output_is_alone(shares, 120)


def privacy_options():
    """Each with and without the others. The first two are quick."""
    noises = [{"holder": 1, "label_epsilon": 4.0}, {"holder": 1}, {"label_epsilon": 4.0}, {}]
    for noise, more, name in product(noises, [{}, {"budget": 30_000}, {"predict_bits": 64}], MASKABLE):
        quick = len(noise) == 2 and not more and name != "frugal"
        options = noise | more | ({"labels_at": "fusion", "label_range": (70, 130)} if noise else {})
        yield pytest.param(
            name, options, id="-".join([name, *noise, *more]), marks=() if quick else pytest.mark.exhaustive
        )


@pytest.mark.parametrize(("name", "options"), list(privacy_options()))
def test_no_crash_gives_two_sums_of_a_row_under_any_privacy_options(name, options, shares, monkeypatch):
    data, teams, answer = problem(4, rows=200), defaultdict(set), summed.answer

    async def noting(link, part, rows, request):
        start = len(shares)
        await answer(link, part, rows, request)
        for share in shares[start:]:
            if share.rank == link.ranks[link.rank] == 2:
                for value in rows.coded.values[share.rows, 0]:
                    teams[value].add(share.team)

    monkeypatch.setattr(summed, "answer", noting)
    for sent in count():
        shares.clear(), teams.clear()
        network = make_network(NAMES[:4], faults=[f"crash:agent4:{sent}"])
        result = data.train(name, masked=True, rounds=2, network=network, **options).result
        for share in shares:  # a row is known by agent 2's value
            if share.phase == "train" and share.rows is not None:
                for value in data.blocks[1][share.rows, 0]:
                    teams[value].add(share.team)
        assert result.status != "stopped" and all(len(seen) == 1 for seen in teams.values())
        if not result.lost:
            break
    assert sent > 2 and len(teams) >= 400


@pytest.mark.parametrize(
    "faults", [["slow:agent2:1000"], ["crash:agent1:4", "crash:agent3:9"], ["offline:0.1"]]
)
def test_late_agents_and_several_losses_unmask_nobody(faults, shares):
    network = make_network(NAMES, faults=faults, patience=0.1 if "slow" in faults[0] else None)
    result = problem(5, rows=400).train("boost", masked=True, rounds=3, network=network).result
    assert result.lost and result.status != "stopped"
    check_no_output_is_alone(shares, 400)


def test_fewer_than_three_survivors_stop_and_say_why():
    network = make_network(NAMES[:3], faults=["crash:agent1:3"])
    result = problem(3).train("boost", masked=True, network=network).result
    assert result.status == "stopped" and "at least 3 agents" in " ".join(result.notes)


class EveryRow(Protocol):
    kinds, maskable = (Kind("outputs", "up"),), True

    async def agent(self, me):
        for _ in range(2):
            await me.add_up(self.kinds[0], me.held_out)
        return Model.zero(1)

    async def fusion(self, me):
        for _ in range(2):
            await me.add_up(self.kinds[0])
        return WeightedSum(np.ones(len(me.agents)))


def test_a_protocol_that_has_added_up_every_row_cannot_start_again():
    network = make_network(NAMES[:4], faults=["crash:agent1:3"])
    result = problem(4).train(EveryRow(), masked=True, network=network).result
    assert result.status == "stopped" and "second sum over the same rows" in " ".join(result.notes)


@pytest.mark.parametrize(
    "name", ["averaging", *(pytest.param(n, marks=pytest.mark.exhaustive) for n in MASKABLE[1:])]
)
def test_the_crash_check_for_plug_ins_passes_masked(name, shares):
    table = TrialTable.draw(120, 2, 0)
    table = replace(table, blocks=[*table.blocks, table.blocks[0] ** 2])
    trial = Trial(registry.make_protocol(name, {"rounds": 2}), Learner("linear"), 120, 2, given=table)
    stopped, simulate = set(), trial.simulate
    trial.simulate = lambda job: shares.clear() or simulate(job)  # not every run is yielded
    for rank, _, trained in crashed_runs(trial, masked=True):
        stopped.add((rank == 0, trained.result.status == "stopped"))
        check_no_output_is_alone([share for share in shares if share.phase != "predict"], 120)
        if trained.result.status == "stopped":
            assert trained.result.notes
    assert (False, False) in stopped and (False, True) not in stopped
