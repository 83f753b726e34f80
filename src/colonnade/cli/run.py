"""The commands that take a study and its flags: `run`, `contributions` and `split`."""

import json
import shlex
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from colonnade.cli import options
from colonnade.cli.options import the_one
from colonnade.cli.terminal import show_notes
from colonnade.errors import InputError
from colonnade.settings import SETTINGS, Study, claims, literal, qualified

_DATA = Annotated[str, Argument(metavar="DATA", help="A table, a study file, or a name such as friedman1.")]
_SET = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Any other setting of the protocol.", rich_help_panel="Protocol"
    ),
]


@options.takes([name for name, setting in SETTINGS.items() if setting.about.flag], "flags", grouped=True)
def _study(data: _DATA, flags: dict[str, Any], agent: options.Agent = None, settings: _SET = None) -> Study:
    """What DATA and the flags describe."""
    from colonnade.experiments.study.resolve import located, open_study

    study = open_study(data)
    settings, tests = settings or [], flags.pop("test", ())
    if "drop" in flags:
        flags["drop"] = [*study.data.drop, *flags["drop"]]
    if agent:
        flags["agent"] = options.column_lists(agent)
    given = defaultdict(list, {qualified(k): [located(k, value, Path.cwd())] for k, value in flags.items()})
    pairs = [(key, literal(value)) for key, value in map(options.assignment, settings)]
    stated = dict(pairs)
    protocol = (
        flags.get("protocol") or stated.get("name") or stated.get("protocol", study.protocol.get("name"))
    )
    for key, value in pairs:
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


@options.shares(_study, "study")
def run(
    context: Context,
    study: Study,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The run folder. Without it nothing is kept.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    check: Annotated[bool, Option("--check", help="Describe each party's data, and train nothing.")] = False,
    party: Annotated[
        str | None,
        Option(metavar="NAME", help="With --check, open only this agent's file, or fusion's labels."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary alone, as JSON.")] = False,
) -> int:
    """Train one model across the agents, and count the bytes."""
    from colonnade.cli import display
    from colonnade.experiments.run import launch
    from colonnade.experiments.run.training import load, train
    from colonnade.experiments.store.staging import check_vacant

    if (resume or overwrite) and not out:
        raise InputError("--resume and --overwrite need --out, the run folder")
    if party is not None:
        return _check_party(study, party, check, as_json)
    on_ranks = launch.choose(study.run.transport)
    world = launch.world() if launch.launched_size() else None
    with redirect_stdout(sys.stderr):  # what a user's module prints is no part of the result
        dataset = None if world else load(study)  # ranks load theirs inside the job, to agree on any error
    ranks = len(dataset.study.agent) + 1 if dataset else launch.world().size
    if out and not check and not (world and world.rank):
        check_vacant(out, resume, overwrite)
    if on_ranks and not world:
        return launch.relaunch(ranks, context.obj)

    launch.share_threads(ranks)
    if not (world and world.rank):
        display.note_ignored_sweep(study)
    with display.Watcher() as watcher, redirect_stdout(sys.stderr):
        result = train(
            dataset or study, out, world, resume=resume, overwrite=overwrite, check=check, observer=watcher
        )
    if result is None:
        return 0
    late = [note for note in result["notes"] if note not in watcher.told]
    if as_json:
        show_notes(() if check else late)
        print(json.dumps(result, indent=2))
    else:
        display.show_survey(result) if check else display.show_summary(result, late, out)
    return 0


def _check_party(study: Study, name: str, check: bool, as_json: bool) -> int:
    from colonnade.cli import display
    from colonnade.experiments.run.party import check_party

    if not check:
        raise InputError("--party goes with --check; training needs every party")
    with redirect_stdout(sys.stderr):
        found = check_party(study, name)
    print(json.dumps(found, indent=2)) if as_json else display.show_party(found)
    return 0


@options.shares(_study, "study")
def contributions(
    context: Context,
    study: Study,
    orders: Annotated[
        int, Option(metavar="N", help="Orders of joining to sample, where all subsets would be more work.")
    ] = 12,
    as_json: Annotated[bool, Option("--json", help="Print the values alone, as JSON.")] = False,
) -> int:
    """Say what each agent is worth, by training again on subsets of the agents."""
    from colonnade.cli import display
    from colonnade.experiments.contributions import contributions
    from colonnade.experiments.run import launch
    from colonnade.experiments.run.training import load

    world = launch.world() if study.run.transport != "local" and (launch.launched_size() or 1) > 1 else None
    if study.run.transport == "mpi" and not world:
        return launch.relaunch(len(load(study).study.agent) + 1, context.obj)
    if world:
        launch.share_threads(world.size)
    if not (world and world.rank):
        display.note_ignored_sweep(study)
    with display.Watcher() as watcher, redirect_stdout(sys.stderr):
        if (found := contributions(study, orders, watcher, world)) is None:
            return 0
    show_notes(note for note in found["notes"] if note not in watcher.told)
    print(json.dumps(found, indent=2)) if as_json else display.show_contributions(found)
    return 0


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
    from colonnade.experiments.study.resolve import open_study

    study = open_study(data)
    if flags.get("drop"):
        flags["drop"] = [*study.data.drop, *flags["drop"]]
    given = flags | read | {"agent": options.column_lists(agent)}
    study = study.override({qualified(key): value for key, value in given.items()})
    show_notes(split_table(study, out, random))
    print(f"Wrote {out}. Next: colonnade run {shlex.quote(str(out / 'study.toml'))}")
