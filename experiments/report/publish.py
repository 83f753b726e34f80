"""Writing a report: the page, and beside it the figures and the tables."""

import base64
import contextlib
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from pathlib import Path

import jinja2

from colonnade.errors import InputError
from colonnade.experiments.report import contents, masthead, measures, style
from colonnade.experiments.report.arranging import along_named, arrange
from colonnade.experiments.report.chapter import Chapter
from colonnade.experiments.report.panels import Panel
from colonnade.experiments.report.records import read_results
from colonnade.experiments.report.table import Bold, escape
from colonnade.experiments.report.tradeoff import Extras
from colonnade.experiments.store.disk import write_file, writing
from colonnade.version import __version__

PAGE = "report.html"
_WRITTEN = ".written"  # lists a report's files, so that the next replaces those and no others
_OURS = re.compile(rf"{re.escape(PAGE)}|(figures|tables)/[a-z0-9-]+\.(pdf|png|csv|tex)")


def write_report(
    folder: Path,
    out: Path | None = None,
    link: str | None = None,
    target: float | None = None,
    *,
    metrics: Sequence[str] = (),
    versus: str | None = None,
    extras: Extras | None = None,
    along: str | None = None,
) -> tuple[Path, list[str]]:
    """Returns the page, and the warnings at its head."""
    if target is not None and not 0 <= target < math.inf:
        raise InputError(f"--target-error must be a number from 0 up, not {target:g}")
    out, metrics = out or folder / "report", measures.named(metrics)
    results = read_results(folder, link)
    results = replace(results, along=along_named(results, along)) if along else results
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file; --out names a folder")
    panels = arrange(results, metrics)
    warnings = masthead.warnings(results) + _lacking(panels, metrics)
    sections = contents.sections(
        results, panels, contents.Wishes(metrics, target, versus, extras or Extras(), link is not None)
    )
    names = [name for p in panels for name in (p.title, *(series.label for series in p.series))]
    for summary in (record.summary for record in results.records if record.folder):
        names += [*map(str, summary["classes"]), *(agent["name"] for agent in summary["agents"])]
    if boxes := style.undrawable("".join(names)):
        warnings.append(
            f"The figures' fonts lack {boxes[:12]}, and show boxes instead. The tables have the names."
        )
    kind, facts = "sweep" if results.swept else "run", masthead.facts(results, panels)
    replace_files(out, rendered(kind, folder.resolve().name, facts, warnings, sections))
    return out / PAGE, warnings


def _lacking(panels: list[Panel], metrics: Sequence[str]) -> list[str]:
    """Refuses a metric that no table has, and names the tables that have none of those asked for."""
    shown = [panel for panel in panels if any(series.drawn for series in panel.series)]
    for name in metrics if shown else ():
        if all(panel.measure.name != name for panel in panels):
            earlier = "; a table takes the first --metric that it has" * (name != metrics[0])
            raise InputError(f"no table here shows --metric {name}: {measures.needs(name)}{earlier}")
    return [
        f"{panel.name} has no {' or '.join(metrics)}, so it shows its own metric: {panel.measure.word}."
        for panel in shown
        if metrics and panel.measure.name not in metrics
    ]


def rendered(
    kind: str, name: str, facts: dict[str, str], warnings: list[str], sections: list[Chapter]
) -> dict[str, bytes | str]:
    """The page, its figures and its tables, by file name."""
    files: dict[str, bytes | str] = {}
    for section in sections:
        for picture in section.pictures:
            files |= {f"figures/{picture.name}.{suffix}": data for suffix, data in picture.files.items()}
            files[f"figures/{picture.name}.tex"] = f"\\caption{{{escape(picture.caption)}}}\n"
        for table in section.tables:
            files |= {f"tables/{table.name}.csv": table.csv(), f"tables/{table.name}.tex": table.latex()}
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.tests["bold"] = lambda cell: isinstance(cell, Bold)
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    page = template.render(
        kind=kind, name=name, facts=facts, warnings=warnings, sections=sections, version=__version__
    )
    return files | {PAGE: page}


def replace_files(out: Path, files: dict[str, bytes | str]) -> None:
    """A figure of an earlier report must not outlive its numbers, and a user's own file must not be lost."""
    earlier: set[str] = set()
    with contextlib.suppress(OSError):
        earlier = set(filter(_OURS.fullmatch, (out / _WRITTEN).read_text("utf-8", "replace").split()))
    with writing(out):
        if foreign := [name for name in files if name not in earlier and (out / name).exists()]:
            raise InputError(f"{out / foreign[-1]} exists and is not from a report; choose another --out")
        write_file(out / _WRITTEN, "\n".join(sorted({*earlier, *files})))
        for name in earlier - set(files):
            (out / name).unlink(missing_ok=True)
    for name, content in files.items():
        # A folder's name need not be valid text.
        write_file(out / name, content.encode(errors="replace") if isinstance(content, str) else content)
    write_file(out / _WRITTEN, "\n".join(sorted(files)))
