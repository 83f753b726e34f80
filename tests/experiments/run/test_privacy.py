"""A file for each party, with the labels and their IDs at the fusion rank."""

import hashlib
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from samples import houses, predictions, rows_of, write_parties

from colonnade.experiments.store.staging import Staging
from colonnade.protocol.session import handshake
from colonnade.protocol.training import driver

LACKS = {"labels": range(190, 200), "bank": range(20), "shop": range(10, 40), "town": range(170, 180)}
COMMON = {f"customer-{i:03}" for i in (*range(40, 170), *range(180, 190))}
FILES = [f"{name}=p/{name}.csv" for name in ("bank", "shop", "town")]


@pytest.fixture
def study(inline):
    def overlapping(name, frame):
        frame = frame.assign(id="customer-" + frame["id"]).drop(LACKS[name])
        return frame.sample(frac=1, random_state=len(name))

    return write_parties(Path("p"), overlapping)


@pytest.fixture
def frames(monkeypatch):
    """Every frame as (sender, receiver, payload), inflated where it is deflated."""
    sent, connect = [], driver.connect

    def tapped(rank, agents, post, holder=None):
        def posting(to, frame):
            deflated = frame[6:8] == b"\x78\x9c"
            sent.append((rank, to, zlib.decompress(frame[6:]) if deflated else frame[6:]))
            post(to, frame)

        return connect(rank, agents, posting, holder)

    monkeypatch.setattr(driver, "connect", tapped)
    return sent


def shows_an_outsider(payloads):
    traffic = b"".join(payloads)
    for id in {f"customer-{i:03}" for i in range(200)} - COMMON:
        hashes = [hashlib.new(name, id.encode()) for name in ("md5", "sha1", "sha256", "blake2b")]
        if any(
            form in traffic
            for h in hashes
            for form in (id.encode(), h.digest()[:8], h.hexdigest()[:12].encode())
        ):
            return True
    return False


@pytest.mark.parametrize("keep", ["common", "all"])
def test_every_alignment_gives_the_same_model(inline, study, keep):
    pytest.importorskip("private_set_intersection")
    runs = {"all": (), "ids": ("--labels-at", "fusion"), "psi": ("--align", "psi")}
    found = {
        name: inline("run", study, *flags, "--keep", keep, "--codec", "f64", "--out", name, "--json")
        for name, flags in runs.items()
    }
    assert rows_of("all/test.csv") == rows_of("ids/test.csv")
    if keep == "common":
        assert rows_of("psi/test.csv") == rows_of("ids/test.csv")
        assert found["psi"]["cost"] == found["ids"]["cost"]
    else:  # the rows' order is secret, so the split and the folds are others
        Path("ids.txt").write_text("\n".join(["id", *sorted(COMMON)]))
        for name in ("psi", "ids"):
            inline("predict", name, *FILES, "--ids", "ids.txt", "--out", f"{name}.csv")
        secret, plain = np.array(predictions("psi.csv")), np.array(predictions("ids.csv"))
        assert np.square(secret - plain).mean() < 0.05 * plain.var()
    assert sum(found["psi"]["rows"].values()) == (190 if keep == "all" else 140)
    assert found["ids"]["cost"] > found["all"]["cost"]
    assert 0 == found["all"]["bytes_apart"]["alignment"] < found["ids"]["bytes_apart"]["alignment"]
    assert ["not private" in " ".join(found[name]["notes"]) for name in runs] == [False, True, False]


def test_psi_shows_no_id_outside_the_intersection(inline, study, frames):
    pytest.importorskip("private_set_intersection")
    summary = inline("run", study, "--align", "psi", "--budget", "3kB", "--audit", "--out", "run", "--json")
    assert summary["cost"] <= 3000 < summary["bytes_apart"]["alignment"]
    assert not shows_an_outsider(payload for _, _, payload in frames)
    frames.clear()
    inline("run", study, "--align", "ids")
    assert shows_an_outsider(payload for _, to, payload in frames if to == 0)
    assert not shows_an_outsider(payload for _, to, payload in frames if to != 0)


def test_predict_aligns_as_training_did(inline, study, frames):
    pytest.importorskip("private_set_intersection")
    inline("run", study, "--align", "psi", "--out", "run")
    inline("predict", "run", *FILES, "--out", "open.csv", "--align", "ids")
    known = {row["id"]: row for row in rows_of("open.csv")}
    Path("ids.csv").write_text("id\ncustomer-050\ncustomer-005\ncustomer-100\n")
    assert inline("predict", "run", *FILES, "--out", "some.csv", "--ids", "ids.csv", "--json")[
        "alignment_bytes"
    ]
    assert predictions("some.csv") == pytest.approx(
        [float(known[row["id"]]["prediction"]) for row in rows_of("some.csv")]
    )
    assert rows_of("some.csv")[1]["contributors"] == "shop;town"
    frames.clear()
    inline("predict", "run", *FILES, "--out", "common.csv")
    assert {row["id"] for row in rows_of("common.csv")} == COMMON | {f"customer-{i}" for i in range(190, 200)}
    assert b"customer-005" not in b"".join(payload for _, _, payload in frames)


def test_being_unknown_to_a_party_is_a_missing_value_under_keep_all(inline, study):
    inline("run", study, "--keep", "all", "--out", "run")
    joined = houses().assign(id=lambda frame: "customer-" + frame["id"]).astype(object)
    for name, columns in {"bank": ["income", "debt"], "shop": ["visits", "colour"], "town": ["area"]}.items():
        joined.loc[LACKS[name], columns] = None
    joined.to_csv("joined.csv", index=False)
    inline("predict", "run", "joined.csv", "--out", "one.csv")
    inline("predict", "run", *FILES, "--out", "each.csv")
    one, each = (
        {row["id"]: float(row["prediction"]) for row in rows_of(name)} for name in ("one.csv", "each.csv")
    )
    assert each == pytest.approx(one)
    assert all(float(row["prediction"]) == pytest.approx(one[row["id"]]) for row in rows_of("run/test.csv"))


def test_an_agents_notes_quote_no_cell(inline, frames):
    def with_footer(name, frame):
        return (
            frame.assign(visits=frame["visits"].where(frame.index % 9 > 0, -9999))
            if name == "shop"
            else frame
        )

    study = write_parties(Path("p"), with_footer)
    Path("p/bank.csv").write_text("Accounts of Secretville\n\n" + Path("p/bank.csv").read_text())
    inline("run", study, "--labels-at", "fusion")
    said = b"".join(payload for sender, _, payload in frames if sender)
    assert b"bank.csv" in said and b"Secretville" not in said and b"9999" not in said


def test_resuming_never_draws_fresh_noise(inline, study, monkeypatch):
    flags, cut = ("run", study, "--label-epsilon", 3, "--out", "run", "--json"), []

    def finish(staging, files, summary):
        cut.append(summary["files"])
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Staging, "finish", finish)
        inline(*flags)
    secret = Path("run/unfinished/fusion/secret")
    assert secret.parent.stat().st_mode & 0o077 == 0
    secret.rename("aside")
    assert "spend --label-epsilon again" in inline.refusal(*flags, "--resume")
    Path("aside").rename(secret)
    summary = inline(*flags, "--resume")
    assert summary["files"] == cut[0] and not secret.exists()
    assert (summary["labels_at"], summary["label_epsilon"]) == ("fusion", 3)
    assert "counts as public" in " ".join(summary["notes"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--labels-at all --label-epsilon 1", "needs --labels-at fusion"),
        ("--label-epsilon 0", "--label-epsilon"),
        ("--label-epsilon inf", "finite"),
        ("--label-epsilon 1 --split stratified", "true labels"),
        ("--label-epsilon 1 --label-range 3,1", "LOW below HIGH"),
        ("--label-range 1,3", "no use without"),
        ("--label-holder bnak", "did you mean 'bank'"),
        ("--metric auc", "no metric of regression"),
        ("--weight balanced", "regression"),
    ],
)
def test_what_cannot_work_is_refused(inline, study, flags, words):
    assert words in inline.refusal("run", study, *flags.split())


def test_each_agent_keeps_its_own_columns_importance(inline, study):
    inline("run", study, "--protocol", "stacking", "--out", "run")
    shares = {row["column"]: float(row["importance"]) for row in rows_of("run/model/agent-1-importance.csv")}
    assert shares == pytest.approx({"income": 0.9, "debt": 0.1}, abs=0.09)


def test_positions_do_not_tell_an_agent_which_ids_it_lacks(inline, study, monkeypatch):
    told, greet = [], handshake.greet

    async def greeting(link, method, seal, columns, *more, **named):
        places, kept = await greet(link, method, seal, columns, *more, **named)
        if link.rank == 2:
            told.append([int(columns.ids[place][-3:]) if place >= 0 else None for place in places])
        return places, kept

    pytest.importorskip("private_set_intersection")
    monkeypatch.setattr(handshake, "greet", greeting)
    for name in ("run", "again"):
        inline("run", study, "--align", "psi", "--keep", "all", "--protocol", "stacking", "--out", name)
    Path("ids.csv").write_text("id\n" + "".join(f"customer-{i:03}\n" for i in range(190)))
    inline("predict", "run", *FILES, "--ids", "ids.csv", "--out", "new.csv")
    for order in told:
        places, ids = np.array([(place, id) for place, id in enumerate(order) if id is not None]).T
        assert order.count(None) == 30 and abs(np.corrcoef(places, ids)[0, 1]) < 0.45
    assert len(told) == 3 and told[0] != told[1]
    tested, new = rows_of("run/test.csv"), {row["id"]: float(row["prediction"]) for row in rows_of("new.csv")}
    assert [row["id"] for row in tested] == [row["id"] for row in rows_of("again/test.csv")]
    assert predictions("run/test.csv") == pytest.approx([new[row["id"]] for row in tested])


def test_a_masked_run_is_stored_resumed_and_streamed_with_new_masks(inline, frames, monkeypatch):
    houses().to_csv("houses.csv", index=False)
    flags = ("run", "houses.csv", "--target", "price", "--id", "id", "--agents", 3, "--learner", "linear")
    flags += ("--protocol", "frugal", "--masked", "--out", "run", "--json")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Staging, "finish", lambda *_: sys.exit())
        inline(*flags)
    summary = inline(*flags, "--resume")
    inline("predict", "run", "houses.csv", "--out", "batch.csv")
    inline("predict", "run", "houses.csv", "--out", "stream.csv", "--stream", "--no-guard")
    keys = [payload for sender, _, payload in frames if sender and len(payload) == 32]
    assert len(set(keys)) == len(keys) >= 12
    assert predictions("stream.csv") == pytest.approx(predictions("batch.csv"))
    batch = {row["id"]: float(row["prediction"]) for row in rows_of("batch.csv")}
    assert predictions("run/test.csv") == pytest.approx([batch[row["id"]] for row in rows_of("run/test.csv")])
    assert summary["masked"] and summary["best_agent"] is None and summary["metrics"]["r2"] > 0.5
    assert sum(float(row["importance"]) for row in rows_of("run/model/agent-1-importance.csv")) > 0.99


def test_masks_sum_no_row_that_fewer_than_three_agents_hold(inline, study):
    flags = ("--keep", "all", "--masked", "--protocol", "averaging")
    assert sum(inline("run", study, *flags, "--out", "run", "--json")["rows"].values()) == len(COMMON)
    inline("predict", "run", *FILES, "--out", "new.csv")
    said = {row["id"]: row["contributors"] for row in rows_of("new.csv")}
    assert said["customer-015"] == said["customer-025"] == "" and said["customer-050"] == "bank;shop;town"
