"""The flags that describe a study, which `run` and `contributions` share."""

import inspect
from collections import defaultdict
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from colonnade.cli import options
from colonnade.cli.command import the_one
from colonnade.errors import InputError
from colonnade.settings import SETTINGS, Study, claims, literal, qualified

_DATA = Annotated[str, Argument(metavar="DATA", help="A table, a study file, or a name such as friedman1.")]
_SET = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Any other setting of the protocol.", rich_help_panel="Protocol"
    ),
]


def takes_a_study(command: options.Command) -> options.Command:
    """Add DATA and the flags. The command gets what they describe as its argument `study`."""
    by_name = inspect.Parameter.KEYWORD_ONLY
    flags = [options.parameter(name, True) for name, setting in SETTINGS.items() if setting.about.flag]
    flags += [
        inspect.Parameter(name, by_name, default=None, annotation=kind)
        for name, kind in (("agent", options.Agent), ("settings", _SET))
    ]

    @wraps(command)
    def with_flags(data: str, **arguments: Any) -> Any:
        given = options.parsed({flag.name: arguments.pop(flag.name) for flag in flags})
        return command(study=_study(data, given), **arguments)

    data = inspect.Parameter("data", by_name, annotation=_DATA)
    return options.signed(with_flags, [data, *flags, *options.own_parameters(command, "study")])


def _study(data: str, flags: dict[str, Any]) -> Study:
    from colonnade.experiments.study.schema import located, open_study

    study = open_study(data)
    settings, tests = flags.pop("settings", ()), flags.pop("test", ())
    if "drop" in flags:
        flags["drop"] = [*study.data.drop, *flags["drop"]]
    if "agent" in flags:
        flags["agent"] = options.column_lists(flags["agent"])
    given = defaultdict(list, {qualified(k): [located(k, value, Path.cwd())] for k, value in flags.items()})
    stated = dict(map(_setting, settings))
    protocol = (
        flags.get("protocol") or stated.get("name") or stated.get("protocol", study.protocol.get("name"))
    )
    for key, value in map(_setting, settings):
        if claims(protocol, key, study.run.plugins):
            given[key].append(value)
        else:
            given[qualified("protocol" if key == "name" else key)].append(located(key, value, Path.cwd()))
    chosen = {
        key: the_one(f"--{key.rpartition('.')[2].replace('_', '-')}", values) for key, values in given.items()
    }
    files = defaultdict(list)
    for file in tests:
        files[file.partition("=")[0].lower() if "=" in file and not Path(file).exists() else ""].append(file)
    return study.override(chosen).tested_on([the_one("--test", same) for same in files.values()])


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, not {text!r}")
    return key.strip().replace("-", "_"), literal(value)
