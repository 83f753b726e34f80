"""Exported agents: compiled, held to the frames of a real stream, and answered by the Python fusion rank."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from colonnade import open_run
from colonnade.experiments.export.forms import Answer, Split, Sum
from colonnade.experiments.store.folder import RunFolder

pytestmark = pytest.mark.skipif(not (shutil.which("cc") and shutil.which("make")), reason="needs cc and make")
AGENTS = {"agent1": ["load", "kind"], "agent2": ["heat", "day", "size"], "agent3": ["wind", "code"]}
RUN = ("run", "t.csv", "--target", "y", "--no-monitor", "--out", "run", "--overwrite", "--json")


def write(classes=0, rows=900):
    """With gaps, categories few and many, dates, a wild cell and a real tail."""
    random = np.random.default_rng(classes)
    table = pd.DataFrame({"load": random.normal(size=rows).round(2), "heat": random.normal(1e4, 1, rows)})
    table["kind"], codes = random.choice(["Pump", "fan", "völve", ""], rows), random.integers(0, 110, rows)
    table["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 10**7, rows), "s")
    table["size"] = np.where(np.arange(rows) % 70, 1, 500) * random.uniform(1, 2, rows)
    table["wind"], table["code"] = random.integers(0, 40, rows) * 0.1, [f"c{code}" for code in codes]
    y = table["load"] * (table["heat"] - 9999) + (table["kind"] == "fan") + np.sin(codes) + table["wind"] / 2
    y += table["size"] / 100
    table["y"] = pd.qcut(y, classes, labels=False).map("class {}".format) if classes else y
    table.loc[::9, "load"], table.loc[::13, "heat"], table.loc[5, "wind"] = None, None, 1e6
    table[: rows - 100].to_csv("t.csv", index=False)
    table[rows - 100 :].to_csv("new.csv", index=False)


def train(inline, *flags, classes=0):
    write(classes)
    return inline(*RUN, *(word for own in AGENTS.values() for word in ("--agent", ",".join(own))), *flags)


def built(inline, agent, *flags):
    """What the export says, and the frames of its compiled code."""
    facts = inline("export", "run", "--agent", agent, "--out", agent, *flags, "--json")
    made = subprocess.run(["make", "-B", "-C", agent, "check"], capture_output=True, text=True)
    assert made.returncode == 0, made.stdout + made.stderr
    lines = subprocess.run([f"{agent}/compare", "-v"], capture_output=True, text=True).stdout.splitlines()
    return facts, list(map(bytes.fromhex, lines))


def cases():
    forms = ["stacking", "icoa --rounds 3", "stacking --codec a4", "stacking --predict-bits 24", "frugal"]
    forms += ["icoa --rounds 2 --predict-bits 200", "frugal --predict-bits 16", "frugal --labels-at fusion"]
    forms += ["frugal --budget 200", "frugal --budget 200 --predict-bits 16"]
    quick = {(0, 0), (1, 2), (2, 12), (3, 3), (4, 0), (5, 0), (6, 2), (6, 3), (9, 2)}
    for number, form in enumerate(forms):
        for classes in (0, 2, 3, 12):
            for learner in ("linear", "lightgbm"):
                is_quick = (number, classes) in quick and (learner == "linear") == (number % 3 == 2)
                yield pytest.param(form, classes, learner, marks=() if is_quick else pytest.mark.exhaustive)


@pytest.mark.parametrize("form, classes, learner", list(cases()))
def test_compiled_agents_send_a_streams_frames(inline, form, classes, learner):
    summary = train(
        inline, "--protocol", *form.split(), "--learner", learner, "--graph", "star", classes=classes
    )
    facts = inline("predict", "run", "new.csv", "--stream", "--no-guard", "--out", "out.csv", "--json")
    streamed = pd.read_csv("out.csv")
    asked = {name for names in streamed["contributors"] for name in names.split(";")}
    frames = {agent: built(inline, agent, "--rows", "new.csv")[1] for agent in sorted(asked)}
    assert sum(len(frame) for own in frames.values() for frame in own) == facts["bytes"]["predict"]
    with open_run("run").stream(guard=False) as stream:
        answers = [
            stream.predict(dict(zip(frames, row, strict=True))) for row in zip(*frames.values(), strict=True)
        ]
    column = f"probability_{summary['classes'][0]}" if classes else "prediction"
    assert [answer[column] for answer in answers] == pytest.approx(streamed[column].tolist(), abs=1e-6)
    built(inline, max(asked))  # on made-up rows, with wild and unseen values


def test_an_agent_that_reports_to_the_chair_is_exported_but_not_the_chair(inline):
    chair = train(inline, "--protocol", "frugal", "--learner", "linear")["chair"]
    assert "it is the chair" in inline.refusal("export", "run", "--agent", f"agent{chair}")
    other, rows = f"agent{chair % 3 + 1}", pd.read_csv("new.csv").to_dict("records")
    frames = built(inline, other, "--rows", "new.csv")[1]
    with open_run("run").stream(guard=False) as stream:
        for row, frame in zip(rows[:20], frames, strict=False):
            for names in (AGENTS, set(AGENTS) - {f"agent{chair}"}):
                given = dict.fromkeys(names, row)
                assert stream.predict(given | {other: frame}) == stream.predict(given)


@pytest.mark.filterwarnings("ignore:.*lacks")
def test_a_damaged_frame_costs_only_its_row_and_none_is_an_absence(inline):
    train(inline, "--protocol", "stacking", "--learner", "linear")
    first, second = (built(inline, agent, "--rows", "new.csv")[1][0] for agent in ("agent1", "agent2"))
    with open_run("run").stream() as stream:
        for wrong in (first[:-1], first[:-1] + bytes([first[-1] ^ 1]), b"\1"):
            with pytest.warns(UserWarning, match="is damaged"):
                assert stream.predict({"agent1": wrong, "agent2": second})["prediction"] is None
        assert stream.predict({"agent1": b"", "agent2": second})["contributors"] == "agent2"
        for _ in range(100):  # which the guard must not take for columns that stand still
            assert stream.predict({"agent1": first, "agent2": second})["contributors"] == "agent1;agent2"


@pytest.mark.parametrize("protocol, kind", [("stacking", 13), ("frugal", 45)])
def test_firmware_can_rely_on_the_number_of_its_frames_kind(inline, protocol, kind):
    train(inline, "--protocol", protocol, "--learner", "linear", "--graph", "star")
    inline("export", "run", "--agent", "AGENT1")
    assert f"#define KIND {kind}\n" in Path("export/model.h").read_text()


def test_names_and_categories_stay_text(inline):
    names = ['a"); exit(1); //', "b */ #error ??/", "c\\\nd $(x) é"]
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(200, 3)), columns=names)
    table[names[1]] = random.choice(['"*/', "??/", "\\", "X  Y"], 200)
    table.assign(y=table[names[0]] + (table[names[1]] == "??/")).to_csv("t.csv", index=False)
    inline(*RUN, "--agents", 1, "--protocol", "stacking", "--learner", "linear")
    facts, _ = built(inline, "agent1", "--rows", "t.csv")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "agent1/agent.h"\nint main(void) {\n'
        'printf("%s|%s|%s|", COLONNADE_READING_0, COLONNADE_READING_1, COLONNADE_READING_2);\n'
        'return colonnade_category(1, " x Y ") < 0 || colonnade_category(1, "x") != -1;\n}\n'
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "main.c", "agent1/agent.o"], check=True)
    shown = subprocess.run(["./a.out"], capture_output=True, text=True, check=True).stdout
    assert shown.split("|")[:3] == facts["readings"] and facts["readings"][:2] == names[:2]


def test_any_spelling_of_a_category_is_found(inline):
    spellings = {"ÉTÉ": "été", "Straße": "STRASSE", "Οδός": "ΟΔΌΣ", "New  York": " new York "}
    table = pd.DataFrame({"kind": [*spellings] * 50, "other": range(200), "y": [0, 5, 9, 20] * 50})
    table.to_csv("t.csv", index=False)
    inline(*RUN, "--agents", 2, "--protocol", "stacking", "--learner", "linear")
    built(inline, "agent1")
    words = [*spellings, *spellings.values(), "ÉTÉS"]
    calls = "".join(f'printf("%g ", colonnade_category(0, "{word}"));' for word in words)
    Path("main.c").write_text(f'#include <stdio.h>\n#include "agent1/agent.h"\nint main(void) {{ {calls} }}')
    subprocess.run(["cc", "main.c", "agent1/agent.c"], check=True)
    found = subprocess.check_output(["./a.out"]).split()
    assert sorted(found[:4]) == [b"0", b"1", b"2", b"3"] and found[4:] == [*found[:4], b"-1"]


def test_it_needs_no_library_and_the_check_can_fail(inline):
    train(inline, "--protocol", "frugal", "--predict-bits", 24, "--graph", "star", classes=3)
    facts, _ = built(inline, "agent1")
    subprocess.run(
        ["cc", "-Os", "-ffreestanding", "-fno-stack-protector", "-c", "agent1/agent.c"], check=True
    )
    assert not subprocess.run(["nm", "-u", "agent.o"], capture_output=True, check=True).stdout
    assert facts["frame_bytes"] == [3, 3] and facts["compiled_bytes"] > 1000
    model = Path("agent1/model.h")
    model.write_text(model.read_text().replace("#define KIND ", "#define KIND 1 + "))
    assert subprocess.run(["make", "-B", "-C", "agent1", "check"], capture_output=True).returncode


@pytest.mark.parametrize(
    "flags, reason",
    [
        ("--protocol trees --rounds 2", "not of trees"),
        ("--protocol stacking --learner spline", "neither linear nor lightgbm"),
        ("--protocol stacking --learner tree", "neither linear nor lightgbm"),
        ("--protocol frugal --learner linear --masked", "cryptography"),
    ],
)
def test_others_are_refused_with_the_reason(inline, flags, reason):
    train(inline, *flags.split())
    assert reason in inline.refusal("export", "run", "--agent", "agent1") and not Path("export").exists()


def test_no_file_of_the_users_is_written_over(inline):
    train(inline, "--protocol", "stacking", "--learner", "linear")
    Path("Makefile").write_text("mine")
    assert "not from an export" in inline.refusal("export", "run", "--agent", "agent1", "--out", ".")
    assert Path("Makefile").read_text() == "mine" and not Path("agent.c").exists()
    assert "did you mean 'agent" in inline.refusal("export", "run", "--agent", "agnet1")


def m2cgen_bytes(agent):
    """Of the same trees. It has no categories, so such a split counts as one threshold."""
    m2cgen, run = pytest.importorskip("m2cgen"), RunFolder(Path("run"))
    ast, (part, _) = m2cgen.ast, run.part(run.names.index(agent) + 1)

    def expression(nodes):
        if not isinstance(node := next(nodes), Split):
            return ast.NumVal(node)
        test = ast.CompExpr(
            ast.FeatureRef(node.column), ast.NumVal(node.threshold + sum(node.listed)), ast.CompOpType.GT
        )
        left, right = expression(nodes), expression(nodes)
        return ast.IfExpr(test, right, left)

    forests = Sum.of(Answer.of(part).model, part.encoder.widths).forests.values()
    trees = [expression(iter(tree)) for forest in forests for tree in forest.trees]
    total = m2cgen.assemblers.utils.apply_op_to_expressions(ast.BinNumOpType.ADD, *trees)
    Path("theirs.c").write_text(m2cgen.interpreters.CInterpreter().interpret(total))
    subprocess.run(["cc", "-Os", "-c", "theirs.c"], check=True)
    return int(subprocess.getoutput("size theirs.o").split()[-3])


@pytest.mark.exhaustive
@pytest.mark.parametrize("learner", ["linear", "lightgbm"])
@pytest.mark.parametrize(
    "protocol", ["frugal", "frugal --budget 10kB --predict-bits 32", "stacking", "icoa --rounds 5"]
)
@pytest.mark.parametrize(
    "name, flags",
    [
        ("adult", "--target income --agents 4"),
        ("beijing_air", "--target pm25_in_6h --partition prefix --drop time"),
    ],
)
def test_public_tables_test_rows(inline, shared_table, name, flags, protocol, learner):
    words = [*flags.split(), "--protocol", *protocol.split(), "--learner", learner, "--graph", "star"]
    inline("run", shared_table(name), *words, "--no-monitor", "--out", "run")
    lines = shared_table(name).read_text().splitlines()
    Path("new.csv").write_text("\n".join(lines[row] for row in (0, *pd.read_csv("run/test.csv")["row"])))
    for agent in json.loads(Path("run/summary.json").read_text())["agents"][:2]:
        facts, _ = built(inline, agent["name"], "--rows", "new.csv")
        cells = 1024 * (protocol == "frugal")  # with no budget, its own tree has up to so many
        most = 4000 + 3 * cells if learner == "linear" else m2cgen_bytes(agent["name"]) / 4
        assert facts["compiled_bytes"] <= most
