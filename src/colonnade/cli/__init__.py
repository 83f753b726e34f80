"""The command line. A command imports what it needs only when it runs, so that `--help` is instant."""

from typing import Annotated

import typer

from colonnade.cli import doctor, export, predict, run, sweep
from colonnade.cli.options import StrictCommand
from colonnade.errors import InputError
from colonnade.version import __version__

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (
    run.run,
    predict.predict,
    predict.evaluate,
    export.export,
    run.contributions,
    run.split,
    sweep.sweep,
    sweep.report,
    sweep.benchmark,
    sweep.reproduce,
    doctor.doctor,
):
    app.command(cls=StrictCommand)(command)


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def overview(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Learn from columns that several parties hold, and count every byte that it takes.

    \b
    Try:  colonnade run friedman1 --learner poly4 --alpha 10
    """
    if version:
        print(f"colonnade {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        raise InputError(f"name a command\n\n{context.get_help()}")


def dispatch(arguments: list[str]) -> int:
    """Run a command line, and return its exit status. Commands find the line itself in `context.obj`."""
    try:
        return app(arguments, prog_name="colonnade", standalone_mode=False, obj=arguments) or 0
    except typer.TyperException as error:
        raise InputError(f"{error.format_message()} (see --help)") from error
