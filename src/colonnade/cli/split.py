"""`colonnade split`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from colonnade.cli import options


@options.reads_tables
def split(
    data: Annotated[str, Argument(metavar="DATA", help="A table, or a name such as friedman1.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the files and study.toml.")],
    target: options.Target = None,
    id: options.Id = None,
    drop: options.Drop = None,
    agents: options.Agents = None,
    agent: options.Agent = None,
    partition: options.Partition = None,
    random: Annotated[bool, Option("--random", help="Deal the columns at random, even for --agent.")] = False,
    seed: options.Seed = None,
    rows: options.Rows = None,
    *,
    read: dict[str, Any],
) -> None:
    """Cut one table into a file for each party, with a study file."""
    from colonnade.experiments.data.party_files import split_table
    from colonnade.experiments.study.schema import open_study

    study = open_study(data)
    drop = [*study.data.drop, *drop] if drop else None
    flags = {"target": target, "id": id, "drop": drop, "agents": agents, "seed": seed, "rows": rows}
    study = study.override(flags | read | {"agent": options.column_lists(agent), "partition": partition})
    for note in split_table(study, out, random):
        print(f"note: {note}", file=sys.stderr)
    print(f"Wrote {out}. Next: colonnade run {shlex.quote(str(out / 'study.toml'))}")
