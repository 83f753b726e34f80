"""The ICOA paper, from its study files to its tables and figures."""

from pathlib import Path

from colonnade.experiments.papers import icoa_figures as figures
from colonnade.experiments.papers import icoa_runs, printed
from colonnade.experiments.papers import icoa_tables as tables
from colonnade.experiments.papers.icoa_runs import Runs
from colonnade.experiments.papers.output import Progress, Reproduction
from colonnade.experiments.report import style
from colonnade.experiments.report.chapter import Chapter
from colonnade.settings import Study

STUDIES = ("table1", "figure1", "figure2", "figures3and4", "table2", "figure5")
_CURVES = "The first seed's errors, with the other seeds' test errors in grey."


def reproduce(studies: dict[str, Study], folder: Path, jobs: int, progress: Progress) -> Reproduction:
    """Each study is a sweep under `folder`, so a second call does only the runs that are missing."""
    runs = {}
    for name in STUDIES:
        run = icoa_runs.run_at_optimal_delta if name == "figure5" else icoa_runs.run
        runs[name] = run(studies[name], folder / "sweeps" / name, jobs, progress)
    rows = next(iter(runs["table2"])).summary["rows"]
    facts = {
        "Paper": printed.ICOA,
        "Rows": f"{rows['train']:,} to train, {rows['test']:,} to test",
        "Seeds": ", ".join(map(str, runs["table2"].values("seed"))),
        "δ": "a number is the paper's literal method, in units of the first models' largest residual "
        "variance; auto pools the evidence over rounds",
        "Figures": "the paper's plots come without numbers, so each caption says in words what it shows",
    }
    with style.look():
        sections = [
            Chapter("Table 1: three algorithms", tables=[tables.table_1(runs["table1"])]),
            _overtraining(runs["figure1"]),
            _traffic(runs["figure2"]),
            _protection(runs["figures3and4"]),
            _compression(runs["table2"]),
            _bound(runs["table2"], runs["figure5"]),
        ]
    return Reproduction("ICOA with minimax protection", facts, sections)


def _overtraining(runs: Runs) -> Chapter:
    section = Chapter("Figure 1: overtraining")
    groups = {name: runs.where(**settings) for name, settings in tables.METHODS.items()}
    groups = {name: group for name, group in groups.items() if group}
    caption = (
        "In the paper, refitting's training error falls to 0 while its test error turns up, and ICOA's two "
        f"errors run level. {_CURVES}"
    )
    section.draw("figure-1", caption, figures.curves(groups, log=False))
    section.tabulate(tables.curves("figure-1", groups))
    return section


def _traffic(runs: Runs) -> Chapter:
    section = Chapter("Figure 2: traffic")
    groups = {name: runs.where(**settings) for name, (settings, _) in tables.TOPOLOGIES.items()}
    caption = (
        "The paper sketches the first three, with traffic of order 1, ND and ND². The arrows and bytes here "
        "are the ledger's, for one round. F is the fusion rank."
    )
    section.draw("figure-2", caption, figures.traffic(groups))
    section.tabulate(tables.traffic(groups))
    return section


def _protection(runs: Runs) -> Chapter:
    section = Chapter("Figures 3 and 4: minimax protection")
    alpha = next(iter(runs)).summary["settings"]["alpha"]
    groups = {f"α = {alpha:g}, δ = {delta}": runs.where(delta=delta) for delta in runs.values("delta")}
    bare, *protected = groups.items()
    caption = f"In the paper, the errors swing widely without protection, and never settle. {_CURVES}"
    section.draw("figure-3", caption, figures.curves(dict([bare]), log=True))
    caption = f"In the paper, with δ = 0.8 the errors fall almost steadily, and soon settle. {_CURVES}"
    section.draw("figure-4", caption, figures.curves(dict(protected), log=True))
    section.tabulate(tables.curves("figures-3-4", groups))
    return section


def _compression(runs: Runs) -> Chapter:
    return Chapter("Table 2: compression", tables=[tables.table_2(runs), tables.table_2_in_full(runs)])


def _bound(table_2: Runs, optimal: Runs) -> Chapter:
    groups = {
        "δ = auto": table_2.where(delta="auto"),
        "best fixed δ": table_2.at_best_delta(),
        "δ of equation 27": optimal,
    }
    held = "; ".join(f"{runs.bounded} of {len(runs)} runs with {name}" for name, runs in groups.items())
    section = Chapter("Figure 5: the bound", [f"The bound held in {held}."])
    section.words.append("The best fixed δ is the one of Table 2 that diverged least, and then erred least.")
    caption = (
        "The paper compares its bound with its error at the best δ; the paper's points here are the least of "
        "each column of its Table 2. Ours are medians, with bars from the lowest seed to the highest."
    )
    section.draw("figure-5", caption, figures.bound(groups))
    section.tabulate(tables.bound(groups))
    return section
