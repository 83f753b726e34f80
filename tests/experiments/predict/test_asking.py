"""Parties that each have their own file: asking by ID, who really answered, and what one can do alone."""

import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from conftest import command_line
from samples import COLUMNS, STUDY, halves, houses, keyed, write_parties, write_study

from colonnade import InputError, open_run
from colonnade.experiments.run import launch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FILES = ("bank=p/bank.csv", "shop=p/shop.csv", "town=p/town.csv")
ASKED = ["150", "007", "003", "999", "007"]  # the shop lacks the third, and nobody has the fourth
APART = STUDY.replace('id = "id"', 'id = "id"\nlabels_at = "fusion"')
for own in ("bank", "shop", "town"):
    APART = APART.replace(f"{own}.csv", "data.csv")


def unsorted(name, frame):
    frame = frame[frame.index % 3 > 0] if name == "shop" else frame
    return frame.sample(frac=1, random_state=sum(name.encode()))


def read(path):
    return pd.read_csv(path, dtype={"id": str}).fillna({"contributors": ""})


@pytest.mark.parametrize("flags", ["", "--keep all", "--protocol frugal", "--protocol frugal --keep all"])
def test_an_id_gets_the_batch_s_answer_from_those_who_have_it(inline, flags):
    inline("run", write_parties(Path("p"), unsorted), "--out", "run", *flags.split())
    Path("ids.csv").write_text("id\n" + "\n".join(dict.fromkeys(ASKED)))
    inline("predict", "run", *FILES, "--ids", "ids.csv", "--reasons", "--out", "batch.csv")
    Path("ids.txt").write_text("\n".join(ASKED))
    facts = inline("predict", "run", *FILES, "--ask", "ids.txt", "--reasons", "--out", "asked.csv", "--json")
    asked = read("asked.csv")
    pd.testing.assert_frame_equal(
        asked, read("batch.csv").take([0, 1, 2, 3, 1]).reset_index(drop=True), atol=1e-5
    )
    assert asked["contributors"].tolist()[1:4] == ["bank;shop;town", "bank;town", ""]
    assert "no agent has the ID '999'" in inline.stderr and "shop lacks 3 of the 5 rows" in facts["notes"]

    Path("long.txt").write_text("\n".join([*ASKED[:3], "9" * 8, "007"]))
    longer = inline("predict", "run", *FILES, "--ask", "long.txt", "--reasons", "--out", "o.csv", "--json")
    assert longer["bytes"]["predict"] - facts["bytes"]["predict"] == 3 * 5


def test_contributors_leave_out_a_partner_without_a_record(inline):
    inline(
        "run",
        write_parties(Path("p"), lambda name, frame: frame[1::2] if name == "shop" else frame),
        "--keep",
        "all",
        "--out",
        "run",
    )
    inline("predict", "run", *FILES, "--out", "batch.csv")
    inline("predict", "run", *FILES, "--stream", "--out", "merged.csv")
    inline(
        "predict", "run", *FILES, "--stream", "--ids", "p/bank.csv", "--batch-rows", 3, "--out", "listed.csv"
    )
    for answers in map(read, ["run/test.csv", "batch.csv", "merged.csv", "listed.csv"]):
        assert (answers["contributors"].str.contains("shop") == (answers["id"].astype(int) % 2 == 1)).all()


@pytest.mark.parametrize(
    "text",
    [
        "007\n150\n",
        "007,\n150,\n,\n",
        "\ufeffID\r\n007\r\n\r\n150",
        "Wanted today\n\nnote;Id\nx;007\ny;150\n",
        '"007"\n 150 \n',
        "id,n\n007,1\n,\n150,2\n",
    ],
)
def test_ids_as_people_write_them(inline, text):
    inline("run", write_parties(Path("p")), "--out", "run")
    Path("ids.csv").write_text(text, newline="")
    inline("predict", "run", *FILES, "--ask", "ids.csv", "--out", "asked.csv")
    assert read("asked.csv")[["id", "contributors"]].to_numpy().tolist() == [
        [id, "bank;shop;town"] for id in ("007", "150")
    ]


def test_bad_ids_are_named(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    ask = ("predict", "run", *FILES, "--ask", "ids.txt", "--out", "asked.csv")
    assert "cannot read the IDs" in inline.refusal(*ask)
    Path("ids.txt").write_text("customer,n\n007,1\n")
    assert "a header with id" in inline.refusal(*ask) and not Path("asked.csv").exists()
    Path("ids.txt").write_text("7\n008,9\n009\n")
    assert inline(*ask, "--json")["bad_rows"] == 1 and "leading zeros" in inline.stderr
    assert read("asked.csv")["contributors"].tolist() == ["", "", "bank;shop;town"]
    assert "one or the other" in inline.refusal(*ask, "--ids", "ids.txt")


def test_the_time_of_asking_is_no_queue(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    facts = inline(
        "predict", "run", *FILES, "--ask", "p/bank.csv", "--link", "lora", "--out", "o.csv", "--json"
    )
    assert not facts["notes"] and facts["network"]["latency"]["mean"] > 1


def test_a_date_that_could_be_another_is_not_looked_up(inline):
    write_study(
        "day",
        **halves(houses().assign(day=pd.date_range("2024-01-01", periods=200).strftime("%d/%m/%Y")), "day"),
    )
    inline("run", "study.toml", "--learner", "linear", "--out", "run")
    Path("days").write_text("01/02/2024\n13/02/2024\n2024-02-13\n")
    inline("predict", "run", "bank=bank.csv", "shop=shop.csv", "--ask", "days", "--out", "o.csv")
    answers = pd.read_csv("o.csv")["prediction"]
    assert "--date-format" in inline.stderr and pd.isna(answers[0]) and answers[1] == answers[2]


@pytest.mark.mpi
def test_each_id_from_a_pipe_is_answered_before_the_next(inline):
    inline("run", write_parties(Path("p"), unsorted), "--out", "run")
    line, environment = command_line("predict", "run", *FILES, "--ask", "-")
    with subprocess.Popen(
        line, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as job:
        for id, lines in (("151", 2), ("003", 1)):
            print(id, file=job.stdin, flush=True)
            assert [job.stdout.readline() for _ in range(lines)][-1].startswith(f"{id},")
        job.stdin.close()
        assert job.wait() == 0


def test_python_asks_by_id(inline):
    parties = halves(table := keyed(), "store", "day")
    write_study("store,day", **parties)
    inline("run", "study.toml", "--learner", "linear", "--out", "run")
    run, frames = open_run("run"), {name: own.sample(frac=1, random_state=0) for name, own in parties.items()}
    with run.stream(frames, interval=0.8) as stream:
        answer = stream.ask((3, 5))
        for call, advice in [
            (lambda: stream.ask(3), "store, day"),
            (lambda: stream.predict(table[:1]), "`ask`"),
        ]:
            with pytest.raises(InputError, match=advice):
                call()
    batch = run.predict(frames, interval=0.8).loc[3, 5]
    assert answer == pytest.approx({"store": 3, "day": 5, **batch})


@pytest.mark.parametrize(
    ("change", "flags"),
    [
        (lambda name, frame: frame[::-1] if name == "bank" else frame, ()),
        (lambda name, frame: frame.take([*range(5), *range(6, 200), 5]) if name == "bank" else frame, ()),
        (
            lambda name, frame: frame.take([*range(5), *range(6, 200), 5]) if name == "bank" else frame,
            ("--ids", "p/shop.csv"),
        ),
        (lambda name, frame: frame[1:] if name == "bank" else frame, ("--align", "order")),
    ],
)
def test_a_stream_that_is_refused_has_written_no_wrong_answer(inline, change, flags):
    inline("run", write_parties(Path("p")), "--out", "run")
    inline("predict", "run", *FILES, "--out", "batch.csv")
    write_parties(Path("p"), change)
    assert "p/bank.csv" in inline.refusal("predict", "run", *FILES, *flags, "--stream", "--out", "stream.csv")
    if Path("stream.csv").exists():
        written = read("stream.csv")
        pd.testing.assert_frame_equal(written, read("batch.csv")[: len(written)], atol=1e-5)


def test_a_party_checks_its_own_file_alone(inline):
    write_parties(Path("p"))
    for other in ("labels", "bank", "town"):
        Path(f"p/{other}.csv").rename(f"{other}.away")
    check = ("run", "p/study.toml", "--check", "--party")
    found = inline(*check, "Shop", "--json")
    assert (found["rows"], found["columns"]) == (200, {"visits": "number", "colour": "text"})
    assert "bank.csv" in inline.refusal(*check, "bank") and "shop" in inline.refusal(*check, "shops")
    houses()[["id", "visits"]].take([0, 1, 1]).to_csv("p/shop.csv", index=False)
    assert "repeated ID(s) in 3 rows: '001'" in inline.refusal(*check, "shop", "--labels-at", "fusion")
    Path("labels.away").rename("p/labels.csv")
    assert "price" in inline(*check, "fusion")
    assert "--check" in inline.refusal("run", "p/study.toml", "--party", "shop")


@pytest.fixture
def apart(tmp_path):
    """Each rank works in a folder that has only its own file. The agents' are all called data.csv."""
    for name, columns in COLUMNS.items():
        (folder := tmp_path / name).mkdir()
        file = "labels.csv" if name == "labels" else "data.csv"
        unsorted(name, houses()[["id", *columns]]).to_csv(folder / file, index=False)
        (folder / "study.toml").write_text(APART)

    def start(*arguments):
        line, environment = command_line(*arguments)
        launcher, environment = launch.command(1, [])
        ranks = [["-n", "1", "-wdir", str(tmp_path / name), *line[4:]] for name in COLUMNS]
        at = launcher.index("-n")
        whole = [
            *line[:4],
            *launcher[:at],
            *launcher[at + 2 :],
            *(word for own in ranks for word in (*own, ":")),
        ]
        return subprocess.run(whole[:-1], env=environment, capture_output=True, text=True)

    return start


@pytest.mark.mpi
def test_parties_in_their_own_folders(apart, inline):
    assert apart("run", "study.toml", "--out", "run").returncode == 0
    with pytest.raises(InputError, match=r"finished run, and holds shop's part .* 'visits'"):
        open_run("shop/run")
    assert not Path("shop/run/unfinished").exists()
    files = [f"{name}=data.csv" for name in ("bank", "shop", "town")]
    Path("labels/asked").write_text("151\n003\n")
    done = apart("predict", "run", *files, "--ask", "asked")
    assert done.returncode == 0
    assert [line.rpartition(",")[2] for line in done.stdout.split()[1:]] == ["bank;shop;town", "bank;town"]
    for name in COLUMNS:
        Path(name, "ids.csv").write_text("id\n151\n001\n" if name == "shop" else "id\n001\n151\n")
    done = apart("predict", "run", *files, "--ids", "ids.csv", "--out", "scores.csv")
    assert done.returncode == 2 and "ids.csv is another file at agent rank 2" in done.stderr
    done = apart("predict", "run", *files, "--stream", "--out", "scores.csv")
    assert done.returncode == 2 and "data.csv of bank do not rise" in done.stderr
    assert not Path("labels/scores.csv").exists()


@pytest.mark.mpi
def test_a_disagreement_names_its_key(apart, tmp_path):
    (tmp_path / "shop/study.toml").write_text(APART.replace("rounds = 4", "rounds = 5"))
    done = apart("run", "study.toml")
    assert done.returncode == 2 and "rounds is 5, not 4" in done.stderr


@pytest.mark.mpi
def test_contributions_run_with_each_file_at_its_own_rank(apart, inline):
    done = apart("contributions", "study.toml", "--json")
    assert done.returncode == 0, done.stderr
    for name in ("bank", "shop", "town"):
        shutil.copy(f"{name}/data.csv", f"labels/{name}.csv")
    Path("labels/study.toml").write_text(STUDY.replace('id = "id"', 'id = "id"\nlabels_at = "fusion"'))
    together = inline("contributions", "labels/study.toml", "--json")
    assert json.loads(done.stdout)["agents"] == together["agents"]
