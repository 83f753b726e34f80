"""Study files: reading one, with each key in its section and each path made absolute."""

import os
import tomllib
from pathlib import Path
from typing import Any

from colonnade.errors import InputError
from colonnade.experiments.data import builtin
from colonnade.settings import SETTINGS, Study, claims, from_tree

_HOLDERS = ("", "data", "run", "agent", "agents", "method", "sweep")  # the tables in which a path can be


def open_study(source: str) -> Study:
    """The study of a command's DATA: a study file, a table file or a built-in name."""
    if source.lower().endswith(".toml"):
        return load_study(Path(source))
    return _study({"data": {"table": source}}, Path.cwd(), "")


def load_study(path: Path) -> Study:
    try:
        tree = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the study file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in budget = "20kB", and '
            "paths need forward slashes."
        ) from error
    return _study(tree, path.absolute().parent, f"{path}: ")


def located(key: str, value: Any, folder: Path) -> Any:
    """With absolute paths, so that a study means the same wherever it is run or saved."""
    if isinstance(value, list | tuple):
        return [located(key, item, folder) for item in value]
    if isinstance(value, dict) and key in _HOLDERS:
        return {inner: located(inner, item, folder) for inner, item in value.items()}
    is_file = SETTINGS[key].about.file if key in SETTINGS else bool if key == "file" else None
    if not (isinstance(value, str) and is_file and is_file(value)):
        return value
    built_in = key == "table" and value.lower() in builtin.NAMES and not (folder / value).is_file()
    return value.lower() if built_in else str(folder / os.path.expanduser(value))


def _study(tree: dict[str, Any], folder: Path, where: str) -> Study:
    if all(isinstance(tree.setdefault(name, {}), dict) for name in ("data", "protocol", "run")):
        tree["run"]["plugins"] = located("plugins", tree["run"].get("plugins") or ".", folder)
        _put_in_place(tree, where)
    return from_tree(located("", tree, folder), where)


def _put_in_place(tree: dict[str, Any], where: str) -> None:
    """Move each key that may be written anywhere to its own section."""
    for key, setting in SETTINGS.items():
        for section in {"data", "protocol", "run"} - {setting.section} if setting.about.anywhere else ():
            if key not in tree[section] or (section == "protocol" and _claimed(tree, key)):
                continue
            if key in tree[setting.section]:
                raise InputError(f"{where}{key} is in both [{section}] and [{setting.section}]; drop one")
            tree[setting.section][key] = tree[section].pop(key)


def _claimed(tree: dict[str, Any], key: str) -> bool:
    """Whether any protocol that the study may run has this key as a setting of its own."""

    def protocols(value: Any, named: bool) -> list[Any]:
        if isinstance(value, dict):
            return [name for key, item in value.items() for name in protocols(item, key == "protocol")]
        if isinstance(value, list):
            return [name for item in value for name in protocols(item, named)]
        return [value] * named

    names = [tree["protocol"].get("name"), *protocols(tree.get("sweep"), False)]
    return any(claims(name, key, str(tree["run"]["plugins"])) for name in names)
