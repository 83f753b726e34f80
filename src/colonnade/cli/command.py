"""What all commands have in common: no flag overrules itself, and the help lists the flags in groups."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from typing import Any

from typer.core import TyperCommand

from colonnade.errors import InputError


class Command(TyperCommand):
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
