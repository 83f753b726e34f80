"""One file a party: study files, alignment by ID, `split`, `--check`, and prediction with gaps."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import STUDY, houses, predictions, rows_of, write_parties

FILES = ("bank=p/bank.csv", "shop=p/shop.csv", "town=p/town.csv")


def models(summary):
    return {name: sha for name, sha in summary["files"].items() if name.startswith("model")}


def test_row_order_and_format_make_no_difference(inline):
    clean = inline("run", write_parties(Path("p")), "--out", "clean", "--json")
    study = (
        STUDY.replace("bank.csv", "bank.parquet")
        .replace("shop.csv", "shop.xlsx")
        .replace("town.csv", "town.tsv.gz")
    )
    path = write_parties(Path("q"), lambda name, frame: frame.sample(frac=1, random_state=len(name)), study)
    frames = {name: pd.read_csv(f"q/{name}.csv", dtype={"id": str}) for name in ("bank", "shop", "town")}
    frames["bank"].to_parquet("q/bank.parquet")
    frames["shop"].to_excel("q/shop.xlsx", index=False)
    frames["town"].rename(columns={"id": " ID "}).to_csv("q/town.tsv.gz", sep="\t", index=False)
    messy = inline("run", path, "--out", "messy", "--json")
    assert (messy["test_error"], models(messy)) == (clean["test_error"], models(clean))


def test_a_split_table_gives_the_tables_result(inline):
    houses().drop(columns="id").to_csv("all.csv", index=False)
    table = ("all.csv", "--target", "price", "--agents", 3)
    whole = inline("run", *table, "--learner", "linear", "--json")
    inline("split", *table, "--out", "blocks")
    parts = inline("run", "blocks/study.toml", "--learner", "linear", "--json")
    assert (parts["test_error"], parts["bytes"]["train"]) == (whole["test_error"], whole["bytes"]["train"])
    inline("split", *table, "--random", "--seed", 1, "--out", "dealt")
    dealt = [list(a["columns"]) for a in inline("run", "dealt/study.toml", "--check", "--json")["agents"]]
    blocks = [list(a["columns"]) for a in whole["agents"]]
    assert dealt != blocks
    assert sorted(np.concatenate(dealt)) == sorted(np.concatenate(blocks))
    assert "not empty" in inline.refusal("split", *table, "--out", "dealt")


def test_partial_overlap(inline):
    path = write_parties(Path("p"), lambda name, f: {"bank": f[20:], "shop": f[:-30]}.get(name, f))
    common = inline("run", path, "--json")
    assert sum(common["rows"].values()) == 150
    assert all(
        f"{name} lost {lost} of" in inline.stderr for name, lost in [("bank", 30), ("shop", 20), ("town", 50)]
    )
    assert common["bytes"]["setup"] < 150  # masks, with no room for IDs
    everything = inline("run", path, "--keep", "all", "--json")
    assert sum(everything["rows"].values()) == 200
    assert everything["test_error"] < everything["best_agent"]["test_error"]


def test_check_describes_each_party_and_trains_nothing(inline):
    def change(name, frame):
        return (
            frame[10:].assign(debt=lambda f: f["debt"].where(f.index % 10 > 0)) if name == "bank" else frame
        )

    shown = inline("run", write_parties(Path("p"), change), "--check", "--out", "run")
    assert "bank: 190 rows; overlap 190 of the 200" in shown
    assert [line.split() for line in shown.splitlines() if "debt" in line or "colour" in line] == [
        ["debt", "number", "19"],
        ["colour", "text", "0"],
    ]
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda f: f[:100].assign(id=range(100)),
            ["no IDs in common", "shop.csv", "'0'", "'000'", "100", "200"],
        ),
        (lambda f: pd.concat([f, f[:1]]), ["shop.csv", "repeated", "'000'"]),
        (lambda f: f.drop(columns="id"), ["shop.csv", "no column 'id'"]),
        (lambda f: f[["id"]], ["shop.csv", "no columns"]),
        (
            lambda f: f.assign(visits=[*f["visits"][:-9], "often", *f["visits"][-8:]]),
            ["shop.csv", "'visits'", "line 193", "'often'"],
        ),
    ],
)
def test_a_bad_party_file_is_named(inline, change, words):
    message = inline.refusal(
        "run", write_parties(Path("p"), lambda name, f: change(f) if name == "shop" else f)
    )
    assert all(word in message for word in words), message


def test_agents_with_no_row_in_common(inline):
    path = write_parties(Path("p"), lambda name, f: {"bank": f[:100], "shop": f[100:]}.get(name, f))
    assert "bank has 100, such as '000'" in inline.refusal("run", path)


def test_ids_that_lost_their_zeros_are_announced(inline):
    inline("run", write_parties(Path("p"), lambda name, f: f.assign(id=range(200)) if name == "shop" else f))
    assert "100 unmatched ID(s) would match" in inline.stderr


def test_a_copy_of_the_target_is_no_feature(inline):
    path = write_parties(
        Path("p"), lambda name, f: f.assign(Price=houses()["price"]) if name == "town" else f
    )
    assert list(inline("run", path, "--json")["agents"][2]["columns"]) == ["area"]
    assert "has the target's name" in inline.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("target", "taget", "did you mean 'target'"),
        ('file = "shop', 'fiel = "shop', "did you mean 'file'"),
        ("alpha", "alhpa", "did you mean 'alpha'"),
        ("[protocol]", "[protocols]", "did you mean 'protocol'"),
        ("alpha = 2", "seed = 2", "belongs in [run]"),
        ('id = "id"', 'id = "id"\nread = { decimals = "," }', "did you mean 'decimal'"),
        ('id = "id"', 'id = "id"\ndrop = ["dept"]', "'dept'"),
        ('id = "id"', "", "needs `id`"),
        ('id = "id"', "id = 7", "data.id cannot be 7"),
        ("alpha = 2", 'alpha = "two"', "'alpha'"),
        ("alpha = 2", "budget = 20kB", "line"),
        ('name = "shop"', 'name = "Bank"', "name of its own"),
        ('"linear"', '{ name = "tree", max_dept = 3 }', "max_dept"),
        ("town.csv", "city.csv", "city.csv"),
    ],
)
def test_a_bad_study_file_is_explained(inline, old, new, words):
    assert words in inline.refusal("run", write_parties(Path("p"), study=STUDY.replace(old, new)))


def test_flags_override_the_study_and_learners_take_parameters(inline):
    study = STUDY.replace(
        'file = "town.csv"', 'file = "town.csv"\nlearner = { name = "tree", max_depth = 1 }'
    )
    path = write_parties(Path("p"), study="\ufeff" + study)
    summary = inline("run", path, "--alpha", 4, "--protocol", "averaging", "--out", "run", "--json")
    assert [agent["learner"] for agent in summary["agents"]] == ["linear", "linear", "tree"]
    inline("predict", "run", "town=p/town.csv", "--without", "bank", "--without", "shop", "--out", "town.csv")
    assert len(set(predictions("town.csv"))) == 2
    assert inline("run", path, "--alpha", 4, "--json")["alpha"]["rows"] == 4


def test_prediction_with_absent_agents_and_rows(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    inline("predict", "run", *FILES, "--out", "all.csv")
    inline("predict", "run", *FILES[::2], "--without", "shop", "--out", "no shop.csv")
    price = houses()["price"].to_numpy()
    errors = [np.mean((predictions(name) - price) ** 2) for name in ("all.csv", "no shop.csv")]
    assert errors[0] < 0.3 < errors[1] < 1.2 * np.var(2 * houses()["visits"] + (houses()["colour"] == "red"))

    write_parties(Path("p"), lambda name, frame: frame[:4:-1] if name == "shop" else frame)
    inline("predict", "run", *FILES, "--out", "gaps.csv")
    assert rows_of("gaps.csv") == rows_of("no shop.csv")[:5] + rows_of("all.csv")[5:]
    assert [row["contributors"] for row in rows_of("gaps.csv")[4:6]] == ["bank;town", "bank;shop;town"]

    Path("wanted.csv").write_text("id\n007\nnobody\n002\n")
    facts = inline("predict", "run", *FILES, "--ids", "wanted.csv", "--out", "some.csv", "--json")
    assert rows_of("some.csv")[::2] == [rows_of("gaps.csv")[7], rows_of("gaps.csv")[2]]
    assert (rows_of("some.csv")[1]["contributors"], facts["bytes"]["setup"]) == ("", 126)  # no ID


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (FILES[:2], "--without town"),
        ((*FILES, "--without", "shops"), "did you mean 'shop'"),
        (("bank=p/shop.csv", *FILES[1:]), "no column 'income'"),
        ((*FILES[:2], "town=other.csv"), "no IDs in common"),
        ((*FILES, "--out", "p/bank.csv"), "one of the inputs"),
    ],
)
def test_a_bad_prediction_is_refused(inline, arguments, words):
    inline("run", write_parties(Path("p")), "--out", "run")
    houses()[:50].assign(id=range(50)).to_csv("other.csv", index=False)
    out = () if "--out" in arguments else ("--out", "out.csv")
    assert words in inline.refusal("predict", "run", *out, *arguments)
    assert not Path("out.csv").exists()


@pytest.mark.mpi
def test_parties_can_keep_to_their_own_disks(tmp_path):
    """Each rank works in a folder that holds only what it may open."""
    import subprocess

    from conftest import command_line

    write_parties(tmp_path / "p", study=STUDY)
    for rank, own in enumerate([[], ["bank.csv"], ["shop.csv"], ["town.csv"]]):
        (tmp_path / str(rank)).mkdir()
        for name in ["study.toml", "labels.csv", *own]:
            (tmp_path / str(rank) / name).write_bytes((tmp_path / "p" / name).read_bytes())
    moving = ["sh", "-c", 'cd "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}" && exec "$@"', "sh"]
    files = [file.replace("p/", "") for file in FILES]
    for arguments in (["run", "study.toml", "--out", "run"], ["predict", "run", *files, "--out", "out.csv"]):
        line, environment = command_line(*arguments, ranks=4, flags=moving)
        done = subprocess.run(line, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    parts = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/run/**/*.zip"))
    assert parts == ["0/run/model/fusion.zip", *(f"{i}/run/model/agent-{i}.zip" for i in (1, 2, 3))]
    assert np.mean((predictions(tmp_path / "0/out.csv") - houses()["price"]) ** 2) < 0.3


def test_a_party_may_lack_every_wanted_row(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    write_parties(Path("p"), lambda name, frame: frame[1:] if name == "town" else frame)
    Path("wanted.csv").write_text("id\n000\n")
    inline("predict", "run", *FILES, "--ids", "wanted.csv", "--out", "one.csv")
    assert [row["contributors"] for row in rows_of("one.csv")] == ["bank;shop"]
    assert "town lacks 1 of the 1 rows" in inline.stderr
    Path("wanted.csv").write_text("id\n1\n")
    assert "no IDs in common" in inline.refusal(
        "predict", "run", *FILES, "--ids", "wanted.csv", "--out", "x.csv"
    )


def test_predictions_replace_no_part_of_the_run_or_its_data(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    for out in ("run/summary.json", "run/ledger.csv", "p/labels.csv"):
        assert "name a new file" in inline.refusal("predict", "run", *FILES, "--out", out)
    assert "CSV" in inline.refusal("predict", "run", *FILES, "--out", "new.xlsx")


def test_a_text_column_must_be_in_some_file(inline):
    path = write_parties(Path("p"))
    assert inline("run", path, "--text", "AREA", "--check", "--json")["agents"][2]["columns"] == {
        "area": "text"
    }
    assert "'area'" in inline.refusal("run", path, "--text", "aera", "--check")


def test_splitting_a_study_keeps_its_settings(inline):
    houses().to_csv("all.csv", index=False)
    Path("all.toml").write_text(
        '[data]\ntable = "all.csv"\ntarget = "price"\nid = "id"\ndrop = ["debt"]\nlearner = "linear"\n'
        'read = { text = ["debt"] }\n[run]\nseed = 3\ntest_size = 0.5\n'
    )
    whole = inline("run", "all.toml", "--drop", "area", "--json")
    inline("split", "all.toml", "--drop", "area", "--out", "parts")
    assert inline("run", "parts/study.toml", "--json")["test_error"] == whole["test_error"]


def test_overlapping_columns_are_dealt_once_to_an_agent(inline):
    houses().to_csv("all.csv", index=False)
    groups = ("--agent", "income,debt", "--agent", "income,debt,area")
    inline("split", "all.csv", "--target", "price", *groups, "--random", "--out", "dealt")
    few, many = (set(a["columns"]) for a in inline("run", "dealt/study.toml", "--check", "--json")["agents"])
    assert (len(few), many) == (2, {"income", "debt", "area"})


def test_a_footer_flag_says_where_it_takes_a_row_of_data(inline):
    path = write_parties(Path("p"))
    with open("p/bank.csv", "a") as file:
        file.write("Exported on Monday\n")
    notes = inline("run", path, "--skip-footer", 1, "--check", "--json")["notes"]
    assert {Path(note.partition(":")[0]).stem for note in notes if "footer" in note} == {
        "labels",
        "shop",
        "town",
    }


def test_each_partys_new_file_can_be_read_its_own_way(inline):
    inline("run", write_parties(Path("p")), "--out", "run")
    inline("predict", "run", *FILES, "--out", "clean.csv")
    bank, shop = (pd.read_csv(f"p/{name}.csv", dtype={"id": str}) for name in ("bank", "shop"))
    text = "Trésorerie\n" + bank.to_csv(sep=";", decimal=",", index=False)
    Path("p/bank.csv").write_text(text, encoding="cp1252")
    shop.assign(note="é").to_csv("p/shop.csv", index=False, encoding="utf-16")
    own = ("bank.encoding=cp1252", "Bank.skip-rows=1", "bank.decimal=,", "shop.encoding=utf-16")
    inline("predict", "run", *FILES, *(f"--read={text}" for text in own), "--out", "own.csv")
    assert rows_of("own.csv") == rows_of("clean.csv")
    for text, cause in {
        "encoding=cp1252": "AGENT.KEY=VALUE",
        "bnk.sheet=1": "did you mean 'bank'",
        "bank.shet=1": "did you mean 'sheet'",
        "bank.skip_rows=two": "whole number",
    }.items():
        assert cause in inline.refusal("predict", "run", *FILES, "--read", text, "--out", "bad.csv")
    one_table = ("predict", "run", "p/bank.csv", "--read", "bank.sheet=1", "--out", "bad.csv")
    assert "--read goes with AGENT=FILE" in inline.refusal(*one_table)
