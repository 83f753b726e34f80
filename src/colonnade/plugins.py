"""Finding classes by name: users' own, ours in a stored model, and the nearest match for a misspelt word."""

import ast
import dataclasses
import difflib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TypeVar

from colonnade.errors import InputError

Class = TypeVar("Class", bound=type)
CLASSES: dict[str, type] = {}


def load_class(reference: str) -> type:
    """The class named "module:Class". The module may also lie in the working folder."""
    module, _, name = reference.partition(":")
    search_folder(os.getcwd())
    try:
        found = getattr(importlib.import_module(module), name, None)
    except (ImportError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot import {reference!r}: {error}; write module:Class, with the module installed, "
            "in the working folder or beside the study file"
        ) from error
    if not isinstance(found, type):
        raise InputError(f"the module {module!r} has no class {name!r}")
    return found


def class_name(kind: type) -> str:
    """The name that `load_class` finds it by."""
    return f"{kind.__module__}:{kind.__name__}"


def source_files(kind: type) -> list[Path]:
    """The class's own file, and then those of the user's modules beside it that it imports, at any depth."""
    own = Path(inspect.getfile(kind))
    installed = {"site-packages", "dist-packages"} & set(own.parts) or kind.__module__.startswith(
        "colonnade."
    )
    if own.suffix != ".py" or installed:
        return [own]
    files, root = [own], own.parents[kind.__module__.count(".") + (own.stem == "__init__")]
    for file in files:
        files += [found for found in dict.fromkeys(_imported(file, root)) if found not in files]
    return files


def _imported(file: Path, root: Path) -> Iterator[Path]:
    for node in _imports(file.read_bytes()):
        level, module = (node.level, node.module) if isinstance(node, ast.ImportFrom) else (0, None)
        for name in node.names:
            path = file.parents[level - 1] if level else root
            for part in ".".join(filter(None, [module, name.name])).split("."):
                path /= part
                yield from filter(Path.is_file, [path.with_name(f"{part}.py"), path / "__init__.py"])


@cache  # every run of a sweep asks, several times
def _imports(source: bytes) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]


def search_folder(folder: str) -> None:
    """Look for users' modules in `folder` too, but last, so that they shadow nothing installed."""
    if folder not in sys.path:
        sys.path.append(folder)


def suggestion(word: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0.5)
    return f" (did you mean {near[0]!r}?)" if near else ""


def stored_as(name: str) -> Callable[[Class], Class]:
    """Gives one of our classes the name under which it is stored in a model's file.

    A name and its dataclass's fields are the stored format. The class may move or be renamed, but the name
    must stay, and a new field needs a default.
    """

    def register(kind: Class) -> Class:
        if kind.__module__.startswith("colonnade."):  # any other is stored by its path, and needs trust
            assert dataclasses.is_dataclass(kind), "its fields are what is stored"
            CLASSES[name] = kind
        return kind

    return register
