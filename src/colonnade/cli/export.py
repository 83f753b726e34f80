"""`colonnade export`."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from colonnade.cli import options
from colonnade.cli.terminal import printable


@options.reads_tables
def export(
    run: Annotated[Path, Argument(metavar="DIR", help="A run folder.")],
    agent: Annotated[str, Option(metavar="NAME", help="The agent.")],
    out: Annotated[Path | None, Option(metavar="DIR", help="Where the files go. [default: export]")] = None,
    rows: Annotated[
        Path | None, Option(metavar="FILE", help="A table for the test vectors. [default: made-up rows]")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the sizes as JSON.")] = False,
    *,
    read: dict[str, Any],
) -> None:
    """Write one agent's part of a model as C, for a sensor."""
    from colonnade.experiments.export import export as write
    from colonnade.experiments.predict.request import Request
    from colonnade.experiments.store.folder import RunFolder

    out = out or Path("export")
    facts = write(Request(RunFolder(run), [], read=read), agent, out, rows)
    facts["compiled_bytes"] = size = _compiled_bytes(out / "agent.c")
    frame = " to ".join(map(str, dict.fromkeys(facts["frame_bytes"])))
    lines = [
        f"{facts['agent']}: {len(facts['readings']):,} reading(s) in, and a frame of {frame} bytes out",
        *([f"Compiled here with -Os, it takes {size:,} bytes"] if size else []),
        f"In {out}, `make check` holds it to {facts['vectors']:,} of Python's frames, and gives its size",
    ]
    if RunFolder(run).has_study and RunFolder(run).study.run.batch_rows > 1:
        lines.append(
            "It makes a frame of each row. The run's --batch-rows had several share one, for fewer bytes"
        )
    print(json.dumps(facts) if as_json else printable("\n".join(lines)))


def _compiled_bytes(source: Path) -> int | None:
    """Of its code and tables, if this machine has the tools to tell."""
    if not (shutil.which("cc") and shutil.which("size")):
        return None
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "agent.o")
        subprocess.run(["cc", "-std=c99", "-Os", "-c", source.resolve(), "-o", built], capture_output=True)
        columns = subprocess.run(["size", built], capture_output=True, text=True).stdout.split()
    return int(columns[columns.index("filename") + 4]) if "filename" in columns else None
