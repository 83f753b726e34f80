"""The benchmark's study, for the tables in a user's folder and the methods that are to be measured."""

import re
import tomllib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data.tables.options import ReadOptions
from colonnade.experiments.data.tables.table import read_header
from colonnade.experiments.study.schema import Study, from_tree
from colonnade.plugins import search_folder
from colonnade.protocol import registry

QUICK_TABLES = 2  # the first so many, on the first seed
_NEWCOMER = "newcomer"


def _tree() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("study.toml").read_text("utf-8"))


def table_files(data: Path, quick: bool) -> dict[str, Path]:
    sections = _tree()["sweep"]["data"][: QUICK_TABLES if quick else None]
    files = {Path(section["table"]).stem: data.absolute() / section["table"] for section in sections}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise InputError(
            f"{data} lacks {', '.join(missing)}; --data names the folder of the benchmark's tables"
        )
    return files


def natural_tables() -> list[str]:
    return [Path(section["table"]).stem for section in _tree()["sweep"]["data"] if section.get("natural")]


def benchmark_study(
    data: Path, protocols: Sequence[str] = (), quick: bool = False, afresh: bool = True
) -> Study:
    """Of these protocols; and with `afresh`, of the study's own methods too."""
    tree, files = _tree(), table_files(data, quick)
    sweep = tree["sweep"]
    search_folder(str(Path.cwd()))
    tree["run"]["plugins"] = str(Path.cwd())
    sweep["seed"] = sweep["seed"][: 1 if quick else None]
    sweep["data"] = [_table(*pair) for pair in zip(sweep["data"], files.values(), strict=False)]
    ours = [section for section in sweep["method"] if section.get("label") != _NEWCOMER]
    entered = [section for name in dict.fromkeys(protocols) for section in _sections(name, sweep["method"])]
    sweep["method"] = [*(ours if afresh else ()), *(s for s in entered if not (afresh and s in ours))]
    sweep["method"] = [{"label": section["protocol"]} | section for section in sweep["method"]]
    return from_tree(tree, "the benchmark's study: ")


def _table(section: dict[str, Any], file: Path) -> dict[str, Any]:
    section = section | {"label": file.stem, "table": str(file)}
    if section.pop("natural", False):
        agents: dict[str, list[str]] = {}
        for column in read_header(file, ReadOptions()):
            if column not in (section["target"], *section.get("drop", ())):
                agents.setdefault(re.split(r"[_\d]", column)[0], []).append(column)
        section["agent"] = list(agents.values())
    return section


def _sections(name: str, sections: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A method of the study keeps its own settings. Any other gets the newcomer's."""
    kind = registry.protocol_class(name)
    name = name if ":" in name else name.lower()
    if kind.reference == "alone":
        raise InputError(f"{name} is where the gap begins, so it closes none of it; enter another protocol")
    own = [section for section in sections if section.get("protocol") == name]
    known = {"budget", "codec", *registry.setting_types(kind)}
    return own or [
        {key: section[key] for key in section if key in known} | {"label": name, "protocol": name}
        for section in sections
        if section.get("label") == _NEWCOMER
    ]
