"""The crowd paper's study file: its tables, its machines, and which of them make each crowd."""

import tomllib
from importlib import resources
from typing import Any

import msgspec
from msgspec.structs import replace

from colonnade.agents.learners.learner import Learner
from colonnade.experiments.study.job import learner_of
from colonnade.settings import Section

KINDS = ("probability", "pure")  # of machine, in the order of the paper's panels


class TableSource(Section, frozen=True):
    name: str
    credit: str
    file: str
    target: str
    openml: int
    rows: int  # of each class
    drop: tuple[str, ...] = ()


class Family(Section, frozen=True):
    name: str
    pure: dict[str, Any]
    probability: dict[str, Any]
    varies: str
    values: tuple[int | float | str, ...]
    crowds: dict[int, int]
    quick: dict[str, Any] = msgspec.field(default_factory=dict)  # settings that --quick changes


class Quick(Section, frozen=True):
    sizes: tuple[int, ...]
    folds: int
    rows: int


class CrowdStudy(Section, frozen=True):
    seed: int
    sizes: tuple[int, ...]  # of the crowds, rising
    folds: int
    table: tuple[TableSource, ...]
    family: tuple[Family, ...]
    quick: Quick

    def machines(self, size: int, kind: str) -> dict[str, Learner]:
        """One crowd's machines by name. Each crowd holds all of a smaller one's."""
        return {
            f"{family.name} {value}": learner_of(getattr(family, kind) | {family.varies: value})
            for family in self.family
            for value in sorted(family.values[: family.crowds[size]])
        }


def load(quick: bool = False) -> CrowdStudy:
    text = resources.files(__package__).joinpath("crowd.toml").read_text("utf-8")
    study = msgspec.convert(tomllib.loads(text), CrowdStudy, str_keys=True)
    if not quick:
        return study
    return replace(
        study,
        sizes=study.quick.sizes,
        folds=study.quick.folds,
        table=tuple(replace(source, rows=study.quick.rows) for source in study.table),
        family=tuple(
            replace(family, pure=family.pure | family.quick, probability=family.probability | family.quick)
            for family in study.family
        ),
    )
