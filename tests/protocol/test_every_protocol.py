"""All built-in protocols and the example plug-ins: held to the interface, and the same on real ranks."""

import ast
import json
import re
import shutil
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import ROOT, TESTS
from many_jobs import request_of, study_of
from outside_count import by_pair, counted_launch
from samples import rows_of, write_parties

import colonnade
from colonnade import Agent, Fusion, PredictingAgent, PredictingFusion, check_protocol, scores
from colonnade.experiments.predict.batch import predict
from colonnade.experiments.run.training import train
from colonnade.experiments.store.staging import Staging
from colonnade.fusion import stack
from colonnade.protocol.session.registry import NAMES, make_protocol

EXAMPLES = ("auction:Auction", "oneshot:OneShot")
PROMISED = set(
    re.findall(
        r"\w+", " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/writing-a-protocol.md").read_text()))
    )
)
FOLDERS = ("crowd", "frugal", "icoa", "rivals")
SOURCES = [path for folder in FOLDERS for path in (ROOT / "protocol" / folder).rglob("*.py")]
SOURCES.append(ROOT / "protocol/balance.py")


def attributes_of_me(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value).rpartition(".")[2] == "me":
            yield node.attr


def test_protocols_use_only_what_the_manual_promises():
    """`make lint` holds their imports to the same rule."""
    used = {name for path in [*SOURCES, *ROOT.glob("examples/*.py")] for name in attributes_of_me(path)}
    assert len(used) > 25
    assert used <= PROMISED


def test_protocols_import_only_what_is_public():
    """Beside each other, the arithmetic in `fusion`, and the table of old paths for stored models."""
    public = {"colonnade": colonnade, "colonnade.scores": scores, "colonnade.fusion.stack": stack}
    own = [f"colonnade.protocol.{name}" for name in (*FOLDERS, "balance")]
    allowed = (*own, "colonnade.fusion", "colonnade.migrations.former_class")
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module in public:
                assert {name.name for name in node.names} <= set(public[node.module].__all__), path
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("colonnade"):
                for name in node.names:
                    assert f"{node.module}.{name.name}".startswith(allowed), path


def test_me_has_no_public_name_that_the_manual_lacks():
    names = {name for kind in (Agent, Fusion, PredictingAgent, PredictingFusion) for name in dir(kind)}
    for module in ("session/parties", "predict/exchange"):
        names |= set(re.findall(r"self\.(\w+)", (ROOT / f"protocol/{module}.py").read_text()))
    assert {name for name in names if not name.startswith("_")} <= PROMISED


@pytest.mark.parametrize("name", NAMES)
def test_it_conforms(name):
    check_protocol(make_protocol(name, {"rounds": 3}), rows=200)


class Cut(BaseException):
    """Ends a run just before its folder is complete."""


def classes_and_gaps(name, frame):
    if name == "labels":
        return frame.assign(price=frame["price"] > 0)
    return frame[5:][::-1] if name == "shop" else frame


def on_ranks(step):
    """Returns what the script prints, and what MPI was asked to carry."""
    return counted_launch(4, [sys.executable, TESTS / "many_jobs.py", step, "cases.json"], step)


@pytest.mark.mpi
@pytest.mark.parametrize("labels_at", [None, "fusion"])
def test_ranks_agree_with_one_process_and_with_mpis_own_count(labels_at, tmp_path, monkeypatch):
    """With the labels at the fusion rank, the ranks resume cut-off runs, and no agent has that file."""
    monkeypatch.chdir(tmp_path)
    write_parties(Path("parties"), classes_and_gaps)
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    cases = {name.partition(":")[0]: {"protocol": name} for name in (*NAMES, *EXAMPLES)}
    cases["peers"] = {"protocol": "icoa", "topology": "peers", "update": "parallel", "codec": "q4+ef"}
    cases["synthetic"] = {"protocol": "crowd", "synthetic": True}
    cases["budget"] = {"protocol": "frugal", "budget": 900, "audit": True}
    cases["bits"] = {"protocol": "hybrid", "predict_bits": 12}
    cases["chain"] = {"protocol": "stacking", "graph": "chain", "fault": ["loss:0.2"]}
    cases["crash"] = {"protocol": "icoa", "graph": "grid", "fault": ["crash:shop:3"]}
    cases["slow"] = {"protocol": "boost", "fault": ["slow:town:1000"], "patience": 1}
    if labels_at:
        align = "psi" if find_spec("private_set_intersection") else "ids"
        cases["private"] = {"protocol": "boost", "align": align, "label_epsilon": 2, "label_holder": "bank"}
    cases = {name: case | {"rounds": 2, "labels_at": labels_at} for name, case in cases.items()}
    Path("cases.json").write_text(json.dumps(cases))

    expected = {}
    for name, settings in cases.items():

        def cut(staging, files, summary, name=name):
            expected[name] = summary["files"]
            raise Cut

        with monkeypatch.context() as patch, pytest.raises(Cut):
            patch.setattr(Staging, "finish", cut)
            train(study_of(settings), Path("mpi" if labels_at else "local", name))
    _, seen = on_ranks("train")
    counted = Counter()
    for name in cases:
        summary = json.loads(Path("mpi", name, "summary.json").read_text())
        differing = {file for file, checksum in summary["files"].items() if checksum != expected[name][file]}
        # skops, which stores a plug-in's own objects, writes their addresses in memory.
        unstable = {file for file in differing if name == "oneshot" and file.endswith(".zip")}
        assert (summary["transport"], differing) == ("mpi", unstable), name
        counted += by_pair(rows_of(Path("mpi", name, "ledger.csv")))
    assert seen == counted

    sent, seen = on_ranks("predict")
    assert int(sent) == sum(size for key, size in seen.items() if "bytes" in key)
    for name in cases:
        predict(request_of(name, "local.csv"), None, 60)
        assert rows_of("local.csv") == rows_of(f"mpi/{name}.csv"), name
