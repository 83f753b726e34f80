"""Flags, made from the declared settings. None overrules itself, and the help lists them in groups."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import wraps
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from colonnade.errors import InputError
from colonnade.settings import READING, SETTINGS, Setting, names

Command = Callable[..., Any]
Agent = Annotated[
    list[str] | None,
    Option(metavar="COL,COL", help="One agent's columns. Repeatable.", rich_help_panel="Agents"),
]


def option(name: str, usual: str | None = None, grouped: bool = False) -> Any:
    """A setting's flag. `usual` is its default in words, where a command has another than `run`."""
    setting = SETTINGS[name]
    about, usual = setting.about, usual or setting.usual
    text = about.help + " Repeatable." * _repeats(setting) + f" [default: {usual}]" * bool(usual)
    return Option(
        about.flag if isinstance(about.flag, str) else setting.flag,
        metavar=about.metavar or "|".join(setting.choices) or None,
        help=text,
        rich_help_panel=setting.heading if grouped else None,
        show_default=False,
    )


def parameter(name: str, grouped: bool = False, usual: str | None = None) -> inspect.Parameter:
    """What a command's signature needs for a setting's flag. Its value is None unless the flag is given."""
    setting = SETTINGS[name]
    first = setting.item or setting.alternatives[0]
    kind: Any = first if first in (bool, int, float) else str
    kind = list[kind] if _repeats(setting) else kind
    annotation = Annotated[kind | None, option(name, usual, grouped)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def parsed(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, with their values as a study holds them."""
    given = {name: value for name, value in flags.items() if value not in (None, [])}
    parsers = {name: SETTINGS[name].about.parse for name in given if name in SETTINGS}
    return {name: parse(value) if (parse := parsers.get(name)) else value for name, value in given.items()}


def takes(
    settings: Iterable[str], into: str, grouped: bool = False, usual: Mapping[str, str] = {}
) -> Callable[[Command], Command]:
    """Add these settings' flags to a command, which gets those that were given as its argument `into`."""
    flags = [parameter(name, grouped, usual.get(name)) for name in settings]
    return shares(_signed(lambda **given: parsed(given), flags), into)


def shares(make: Command, into: str) -> Callable[[Command], Command]:
    """Add the parameters of `make` to a command, which gets what that returns as its argument `into`."""
    added = _parameters(make)

    def add(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> Any:
            made = make(**{flag.name: arguments.pop(flag.name) for flag in added})
            return command(**{into: made}, **arguments)

        own = _parameters(command)
        return _signed(
            with_flags, [each for flag in own for each in (added if flag.name == into else [flag])]
        )

    return add


def _parameters(command: Command) -> list[inspect.Parameter]:
    return [own.replace(kind=own.KEYWORD_ONLY) for own in inspect.signature(command).parameters.values()]


def _signed(command: Command, parameters: list[inspect.Parameter]) -> Command:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {own.name: own.annotation for own in parameters}
    return command


def column_lists(agents: list[str] | None) -> list[list[str]] | None:
    return list(map(names, agents)) if agents else None


def assignment(text: str) -> tuple[str, str]:
    """The key and the value of a --set."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    return key.strip().replace("-", "_"), value


def _repeats(setting: Setting) -> bool:
    return bool(setting.item or setting.about.repeated)


reads_tables = takes(READING, "read", grouped=True)

Link = Annotated[str | None, option("link", "the study's, or wan")]


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would let the last of two values win, so it is first asked to list them all."""
        listing = copy(self)
        listing.params = [copy(flag) for flag in self.params if flag.param_type_name == "option"]
        for flag in listing.params:
            flag.multiple = True
        given = listing.make_parser(ctx).parse_args(list(args))[0]
        for flag in self.params:
            if not flag.multiple and len(values := given.get(str(flag.name), ())) > 1:
                names = "/".join((*flag.opts, *flag.secondary_opts))
                the_one(names, [flag.process_value(ctx, value) for value in values])
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for flag in self.get_params(ctx):
            usual = "Arguments" if flag.param_type_name == "argument" else "Options"
            if record := flag.get_help_record(ctx):
                groups[getattr(flag, "rich_help_panel", None) or usual].append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def the_one(flag: str, values: Sequence[Any]) -> Any:
    """The value of a flag that takes one, however often it was given."""
    first, *others = values
    for other in others:
        if other != first and str(other) != str(first):
            raise InputError(f"{flag} takes one value, but was given both {first} and {other}; drop one")
    return first
