"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

Target = Annotated[str | None, Option(metavar="COL", help="The column to predict.")]
Id = Annotated[str | None, Option("--id", metavar="COL", help="The column that identifies a row.")]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="A column to leave out. Repeatable.")]
Agents = Annotated[int | None, Option(metavar="N", help="Cut the columns into N blocks. [default: up to 5]")]
Agent = Annotated[list[str] | None, Option(metavar="COL,COL", help="One agent's columns. Repeatable.")]
Partition = Annotated[
    str | None,
    Option(
        metavar="blocks|random|importance:A|correlation:B",
        help="How --agents share the columns out. [default: blocks]",
    ),
]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds every random choice. [default: 0]")]
Rows = Annotated[int | None, Option(metavar="N", help="Rows of a Friedman problem. [default: 5000]")]
Transport = Annotated[Literal["mpi", "local"] | None, Option(help="Ranks, or one process. [default: mpi]")]
Deadline = Annotated[
    float | None,
    Option(metavar="SECONDS", help="The longest that a rank waits for another. [default: 21600]"),
]
Link = Annotated[
    str | None,
    Option(
        metavar="LINK",
        help="The link on which time is modelled: lora, sensor, mobile, wan, lan, or such as "
        "250kbit/s,10ms; then any of packet=127B,header=25B,loss=5%. [default: the study's, or wan]",
    ),
]

_READING: dict[str, tuple[Any, str, str]] = {
    "separator": (str, "C", "One character, tab or space. [default: detected]"),
    "decimal": (str, "C", "The decimal mark: a point or a comma."),
    "thousands": (str, "C", "The thousands separator."),
    "encoding": (str, "NAME", "Such as cp1252 or utf-16. [default: UTF-8]"),
    "no_header": (bool, "", "Name the columns by their numbers from 1. [default: a header]"),
    "skip_rows": (int, "N", "Lines above the header."),
    "skip_footer": (int, "N", "Rows below the data."),
    "skip_lines": (list[int], "N", "A line to leave out, such as a units row. Repeatable."),
    "sheet": (str, "NAME", "The worksheet."),
    "date_format": (str, "F", "Such as %d/%m/%Y."),
    "missing": (list[str], "WORD", "A further spelling of a missing value. Repeatable."),
    "text": (list[str], "COL", "A column of categories, whatever it looks like. Repeatable."),
}


def reads_tables(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of `ReadOptions`. The command gets those that were given as its argument `read`."""

    @wraps(command)
    def with_flags(**arguments: Any) -> Any:
        read = {name: value for name in _READING if (value := arguments.pop(name)) not in (None, [])}
        return command(read=read, **arguments)

    def flag(name: str, metavar: str, help: str) -> Any:
        if name == "no_header":
            return Option(
                "--no-header/--header", help=help, rich_help_panel="Reading files", show_default=False
            )
        return Option(metavar=metavar, help=help, rich_help_panel="Reading files")

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "read"]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[kind | None, flag(name, metavar, help)],
        )
        for name, (kind, metavar, help) in _READING.items()
    ]
    with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
    return with_flags


def column_lists(agents: list[str] | None) -> list[list[str]] | None:
    """A name with a comma in it is quoted, as in a CSV file."""
    import csv

    return (
        [[name for name in row if name] for row in csv.reader(agents, skipinitialspace=True)]
        if agents
        else None
    )
