"""Flags, made from the declared settings."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

from colonnade.settings import READING, SETTINGS, Setting, names

Command = Callable[..., Any]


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
    added = [parameter(name, grouped, usual.get(name)) for name in settings]

    def add(command: Command) -> Command:
        @wraps(command)
        def with_flags(**arguments: Any) -> Any:
            given = parsed({flag.name: arguments.pop(flag.name) for flag in added})
            return command(**{into: given}, **arguments)

        return signed(with_flags, [*own_parameters(command, into), *added])

    return add


def own_parameters(command: Command, but: str) -> list[inspect.Parameter]:
    parameters = inspect.signature(command).parameters.values()
    return [own.replace(kind=own.KEYWORD_ONLY) for own in parameters if own.name != but]


def signed(command: Command, parameters: list[inspect.Parameter]) -> Command:
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {own.name: own.annotation for own in parameters}
    return command


def column_lists(agents: list[str] | None) -> list[list[str]] | None:
    return list(map(names, agents)) if agents else None


def _repeats(setting: Setting) -> bool:
    return bool(setting.item or setting.about.repeated)


reads_tables = takes(READING, "read", grouped=True)

Agent = Annotated[
    list[str] | None,
    Option(metavar="COL,COL", help="One agent's columns. Repeatable.", rich_help_panel="Agents"),
]
Transport = Annotated[Literal["mpi", "local"] | None, option("transport")]
Deadline = Annotated[float | None, option("deadline")]
Link = Annotated[str | None, option("link", "the study's, or wan")]
