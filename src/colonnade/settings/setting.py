"""One setting: what its declaration says, and what follows from that."""

import csv
import io
import tomllib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints

import msgspec

from colonnade.errors import InputError


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A section of a study file."""


@dataclass(frozen=True)
class Rule:
    """What a value must be, beyond its type."""

    expected: str
    holds: Callable[[Any], bool]


@dataclass(frozen=True)
class About:
    """All of a declaration but the type and the default."""

    help: str
    metavar: str = ""  # how the help writes a value; choices and switches need none
    usual: str = ""  # the default in words, where its value says too little
    heading: str = ""  # begins a group in the help, which runs on to the next
    rule: Rule | None = None
    parse: Callable[[Any], Any] | None = None  # from what its flag was given to its value
    join: Callable[[Any], str] | None = None  # from a list of words, where that may stand for the value
    flag: str | bool = True  # or a switch's two spellings; False if only a study file can give it
    repeated: bool = False  # whether its flag may be, though the value need not be a list
    estimator: bool = False  # whether the estimators have it as a parameter
    identity: bool = True  # whether it can change a result, so that it names a run and can be swept
    condition: bool = False  # whether a sweep lists it among the conditions that methods are compared under
    optional: bool = False  # whether "none" in a sweep turns it off, since TOML has no null
    anywhere: bool = False  # whether any of [data], [protocol] and [run] may hold it
    file: Callable[[str], bool] | None = None  # whether a value is a path, relative to the study file


@dataclass(frozen=True, eq=False)
class Setting:
    name: str
    section: str
    heading: str
    kind: Any
    default: Any
    about: About

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def alternatives(self) -> list[Any]:
        """The types that a value may have."""
        several = get_origin(self.kind) not in (None, tuple, Literal)
        return [kind for kind in (get_args(self.kind) if several else [self.kind]) if kind is not type(None)]

    @property
    def choices(self) -> list[str]:
        return [word for kind in self.alternatives if get_origin(kind) is Literal for word in get_args(kind)]

    @property
    def item(self) -> type | None:
        """The type of its items, if a value is always a list of any length."""
        return get_args(self.kind)[0] if get_origin(self.kind) is tuple else None

    @property
    def takes_list(self) -> bool:
        """Whether one value may be a list, so that it takes a list of lists to sweep it."""
        listed = any(get_origin(kind) is tuple for kind in self.alternatives)
        return bool(self.about.join) or (listed and not self.about.repeated)

    @property
    def usual(self) -> str:
        """The default as the help gives it, or nothing where that is to be unset."""
        if self.about.usual or self.default in (None, ()) or self.default is False:
            return self.about.usual
        return f"{self.default:g}" if isinstance(self.default, float) else str(self.default)

    def checked(self, value: Any, called: str | None = None) -> Any:
        """The value in its declared type. A message names the flag, or what the user `called` it."""
        called, rule = called or self.flag, self.about.rule
        if (
            self.about.join
            and isinstance(value, list | tuple)
            and all(isinstance(word, str) for word in value)
        ):
            value = self.about.join(value)
        try:
            value = msgspec.convert([value] if self.item and isinstance(value, str) else value, self.kind)
        except msgspec.ValidationError as error:
            problem = str(error).partition(" - at ")[0]
            problem = problem[0].lower() + problem[1:] if rule is None else f"it must be {rule.expected}"
            problem = f"choose {' or '.join(self.choices)}" if self.choices else problem
            raise InputError(f"{called} cannot be {value!r}: {problem}") from error
        if rule and value is not None and not rule.holds(value):
            raise InputError(f"{called} cannot be {value!r}: it must be {rule.expected}")
        return value


def declared_in(kind: type[Section], section: str) -> Iterator[Setting]:
    heading, hints = "", get_type_hints(kind, include_extras=True)
    for name, default in msgspec.structs.asdict(kind()).items():
        if get_origin(hints[name]) is Annotated:
            own, about = get_args(hints[name])
            heading = about.heading or heading
            yield Setting(name, section, heading, own, default, about)


def literal(text: str) -> Any:
    """As a study file would read it, except that text needs no quotes."""
    try:
        return tomllib.loads(f"value = {'0' * text.startswith('.')}{text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def names(text: str) -> list[str]:
    """A name with a comma in it is quoted, as in a CSV file."""
    return [name for row in csv.reader([text], skipinitialspace=True) for name in row if name]


def key_name(columns: str | Sequence[str]) -> str:
    """The columns as `--id` takes them: a line of CSV."""
    if isinstance(columns, str) or len(columns) == 1:
        return "".join(columns)
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(columns)
    return line.getvalue()


def without_numpy(value: Any) -> Any:
    """A value from Python as a study holds it, without NumPy's types."""
    if isinstance(value, list | tuple):
        return list(map(without_numpy, value))
    return value.tolist() if hasattr(value, "tolist") else value


def as_list(names: str | Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
