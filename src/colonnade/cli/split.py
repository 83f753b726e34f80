"""`colonnade split`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from colonnade.cli import options
from colonnade.settings import qualified


@options.reads_tables
@options.takes(("target", "id", "many", "drop", "agents", "partition", "seed", "rows"), into="flags")
def split(
    data: Annotated[str, Argument(metavar="DATA", help="A table, or a name such as friedman1.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the files and study.toml.")],
    agent: options.Agent = None,
    random: Annotated[bool, Option("--random", help="Deal the columns at random, even for --agent.")] = False,
    *,
    flags: dict[str, Any],
    read: dict[str, Any],
) -> None:
    """Cut one table into a file for each party, with a study file."""
    from colonnade.experiments.study.party_files import split_table
    from colonnade.experiments.study.schema import open_study

    study = open_study(data)
    if flags.get("drop"):
        flags["drop"] = [*study.data.drop, *flags["drop"]]
    given = flags | read | {"agent": options.column_lists(agent)}
    study = study.override({qualified(key): value for key, value in given.items()})
    for note in split_table(study, out, random):
        print(f"note: {note}", file=sys.stderr)
    print(f"Wrote {out}. Next: colonnade run {shlex.quote(str(out / 'study.toml'))}")
