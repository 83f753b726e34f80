"""The names under which our own classes are stored in a model's file.

A name and its dataclass's fields are the stored format. The class may move or be renamed, but the name must
stay, and a new field needs a default.
"""

from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

CLASSES: dict[str, type] = {}


def stored_as(name: str) -> Callable[[Class], Class]:
    def register(kind: Class) -> Class:
        if kind.__module__.startswith("colonnade."):  # any other is stored by its path, and needs trust
            CLASSES[name] = kind
        return kind

    return register
