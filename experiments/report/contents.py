"""What a report says, in order: its sections, with their words, figures and tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from colonnade.experiments.report import (
    anatomy,
    comparison,
    convergence,
    costs,
    naming,
    tables,
    tradeoff,
)
from colonnade.experiments.report.arranging import arrange
from colonnade.experiments.report.conditions import FAULTS, conditions
from colonnade.experiments.report.details import MOST, Detail, choose
from colonnade.experiments.report.measures import GAP, IN_BYTES, needs
from colonnade.experiments.report.page import Chapter
from colonnade.experiments.report.panels import (
    Panel,
    default_target,
    means_caption,
    paged,
    series_caption,
    shared_caption,
    subject_of,
)
from colonnade.experiments.report.records import Results, varied
from colonnade.experiments.report.tradeoff import PANELS, ROWS, Cost, Extras, figures_of

_ANSWERS = {  # by a setting, the figures of what it changes
    "lifetime": ["error-battery-days"],
    "batch_rows": ["error-delay"],
    "predict_bits": ["error-predict-bits"],
    "label_epsilon": ["error-epsilon"],
    "absent": ["error-absent"],
    "fault": [f"error-{kind}" for kind in FAULTS],
}


@dataclass(frozen=True)
class Wishes:
    """What the reader asked for."""

    metrics: Sequence[str] = ()
    target: float | None = None
    versus: str | None = None
    extras: Extras = field(default_factory=Extras)
    relinked: bool = False  # the frames are to be replayed on another link


def sections(results: Results, panels: list[Panel], wishes: Wishes) -> list[Chapter]:
    finished = any(record.folder for record in results.records)
    details, versus = choose(panels), comparison.rival_named(panels, wishes.versus)
    made = [Chapter("Left out")]
    made[0].tabulate(*[tables.left_out(panels)] * results.swept)
    if finished:
        made.append(_against_bytes(results, panels, wishes.extras))
    if finished and results.swept:
        made += [_methods(results, panels, versus, wishes.extras), _conditions(results, panels, wishes)]
    if finished:
        targets = _targets(panels, wishes.target)
        made.append(_to_target(targets, wishes.target is None))
        made.append(costs.beside_bytes(results, _drawn(panels), wishes.metrics, wishes.extras))
        streamed = dict(zip(panels, arrange(results.as_streamed(), wishes.metrics), strict=True))
        targets = {streamed[panel]: target for panel, target in targets.items()}
        made += [costs.over_lifetime(_drawn([*streamed.values()]), targets, results.swept, wishes.extras)]
    answers = len(made)
    made.append(_by_round(results, panels, details))
    if finished:
        made += [
            _bytes(results, panels, details),
            anatomy.load(details),
            _agents(details),
            _cells(details),
        ]
    if finished and (wishes.relinked or not any(record.routed for record in results.records)):
        made.append(_times(results, panels, details, wishes.extras))
    if results.swept:
        made.append(Chapter("All runs", tables=[tables.runs(panels)]))
    if finished and results.swept:
        for section in made[answers:]:
            section.folded = True
        made.insert(1, _lead(results, made))
    return [section for section in made if section.words or section.pictures or section.tables]


def _lead(results: Results, made: list[Chapter]) -> Chapter:
    """Takes from these sections the few figures that answer the sweep's question, which is what it varies."""
    drawn = {picture.name for section in made for picture in section.pictures}
    swept = {*varied(results.records), *["lifetime"] * ("error-battery-days" in drawn)}
    names = [name for key, own in _ANSWERS.items() if key in swept for name in own if name in drawn]
    names = [*names[:2], *[name for name in ("mean-gap", "envelopes", "error-bytes") if name in drawn][:1]]
    lead = Chapter("In short")
    for name in names:
        for section in made:
            lead.pictures += (own := [picture for picture in section.pictures if picture.family == name])
            section.pictures = [picture for picture in section.pictures if picture not in own]
    for section in made:
        lead.tables += (equal := [table for table in section.tables if table.name.startswith("equal-bytes")])
        section.tables = [table for table in section.tables if table not in equal]
    return lead


def _against_bytes(results: Results, panels: list[Panel], extras: Extras) -> Chapter:
    section, drawn = Chapter(f"{subject_of(panels)} against bytes"), _drawn(panels)
    opening = f"{section.title}." + " Each point is the model as a round ended." * (not results.swept)
    tradeoff.plot(section, "error-bytes", opening, tradeoff.BYTES, drawn, extras)
    if len(drawn) < len(panels):
        where = "; ".join(panel.title for panel in panels if panel not in drawn)
        section.words.append(
            f"There is no error to show{where and ' for '}{where}: no sound run has one. A run with "
            "neither test rows nor monitoring records none."
        )
    if any(not panel.measure.tested for panel in drawn):
        section.words.append(
            "With no test rows, the error is that on the training rows, which flatters a model."
        )
    if any(not panel.alone for panel in drawn):
        section.words.append(
            "The line for the best single agent needs test rows and monitoring, or a run of solo."
        )
    if any(not panel.pooled and (results.swept or not panel.series[0].ships) for panel in drawn):
        section.words.append(
            "The line for pooled data, which ships attributes, needs a finished run of pooled that is not "
            'quantized, and that no budget holds back: give it a [[sweep.method]] with codec = "f32" and '
            'budget = "none".'
        )
    section.tabulate(*([tables.settings(panels)] if results.swept else []), tables.baselines(panels))
    return section


def _methods(results: Results, panels: list[Panel], versus: str, extras: Extras) -> Chapter:
    section, drawn = Chapter("Methods compared"), _drawn(panels)
    if not drawn:
        return section
    names, tuned = comparison.legends(drawn), any(m.tuned for panel in drawn for m in panel.methods)

    def caption(opening: str, some: list[Panel]) -> str:
        points = [point for panel in some for series in panel.series for point in series.drawn]
        hindsight = "Each line is the best setting of its method within so many bytes, chosen in hindsight."
        said = [opening, *[hindsight] * tuned, means_caption(points, "bands" if extras.bands else None)]
        return " ".join(said + series_caption(some) + shared_caption(some))

    for some in paged(drawn, PANELS) if tuned else ():
        opening = f"{subject_of(some)} against bytes."
        section.draw("envelopes", caption(opening, some), comparison.by_panel, some, names, extras)
    section.tabulate(*comparison.at_equal_bytes(drawn))
    section.tabulate(*comparison.methods(drawn), *(comparison.settings(drawn) if tuned else ()))
    section.tabulate(*comparison.paired(drawn, versus))
    gaps = [panel for panel in arrange(results, [GAP]) if panel.measure.name == GAP]
    if found := comparison.means(gaps):
        used = [panel for own, _ in found.values() for panel in own]
        over = ", ".join(dict.fromkeys(panel.table for panel in used))
        opening = f"The share of the gap from the best single agent to pooled data that is closed on {over}."
        section.draw("mean-gap", caption(opening, used), comparison.over_tables, used, names, extras)
        section.tabulate(comparison.mean_table(used))
    if gapless := {panel.name for panel in drawn} - {panel.name for panel in gaps} if drawn[1:] else ():
        section.words.append(f"There is no gap closed for {', '.join(sorted(gapless))}: {needs(GAP)}.")
    return section


def _conditions(results: Results, panels: list[Panel], wishes: Wishes) -> Chapter:
    section = Chapter("Privacy, absences and faults")
    extras = replace(wishes.extras, front=False, labels=False)
    for each in conditions(results, list(wishes.metrics), panels):
        opening = f"{subject_of(each.panels)} against {each.words}."
        own = extras if each.panels is not panels else replace(wishes.extras, front=False)
        tradeoff.plot(section, f"error-{each.name}", opening, each.cost, each.panels, own)
        tradeoff.plot(
            section,
            f"bytes-{each.name}",
            f"{IN_BYTES[each.moved]} against {each.words}.",
            each.cost,
            each.in_bytes,
            own,
        )
    return section


def _targets(panels: list[Panel], target: float | None) -> dict[Panel, float]:
    found = {panel: default_target(panel) if target is None else target for panel in _drawn(panels)}
    return {panel: score for panel, score in found.items() if score is not None}


def _to_target(targets: dict[Panel, float], by_default: bool) -> Chapter:
    section = Chapter("Bytes to reach a target")
    if targets and by_default:
        section.words.append(
            "The target is nine tenths of the way from the best single agent to the best score, or a tenth "
            "short of that where no single agent is known to be worse. Set another with --target-error."
        )
    caption = (
        "The cheapest setting whose mean ends at the target, and the cheapest round at which one is there. "
        "Stopping early is hindsight: no party sees this score while it trains."
    )
    for some, labels in figures_of(list(targets), ROWS - 1):
        own = {panel: targets[panel] for panel in some}
        section.draw(
            "bytes-to-target", " ".join([caption, *shared_caption(some)]), tradeoff.to_target, own, labels
        )
    section.tabulate(tables.to_target(targets))
    return section


def _by_round(results: Results, panels: list[Panel], details: list[Detail]) -> Chapter:
    record = results.records[0]
    if not all(run.steps(p.measure) for p in panels for s in p.series for at in s.points for run in at.runs):
        panels = arrange(results)  # a run follows only the study's metric from round to round
    section = Chapter(f"{subject_of(panels)} by round")
    steps = record.steps(panels[0].measure)
    if results.swept:
        _curves(section, panels, {detail.id for detail in details})
    elif any(step.train is not None for step in steps[: -1 if record.folder else None]):
        panel, title = panels[0], panels[0].series[0].label
        measure = panel.measure.word if record.folder else "Error"
        alone = panel.alone.score if panel.alone else None
        caption = "On the training rows and the test rows, as each round ended."
        section.draw("rounds", caption, convergence.run_by_round, steps, measure, title, alone)
    section.tabulate(tables.rounds(panels, results.swept))
    if section.tables and not section.pictures:
        section.words.append("There is no curve to draw: that takes monitoring, and more than one round.")
    return section


def _curves(section: Chapter, panels: list[Panel], ids: set[str]) -> None:
    rows = [
        (panel, series)
        for panel in panels
        for series in panel.series
        if any(step.train is not None for point in series.points for step in point.curve[:-1])
    ]
    stopped = "Means over seeds; one that has stopped keeps its last score."
    curves, hindsight = convergence.chosen(panels)
    for some in paged(list(dict.fromkeys(panel for panel, _ in rows)), ROWS - 1):
        said = [f"{section.title}, and by the bytes sent so far.", stopped]
        said += ["Each method has its best setting, chosen in hindsight."] * hindsight
        said += series_caption(some) * any(series.own_label for panel in some for series in panel.series)
        section.draw("convergence", " ".join(said + shared_caption(some)), convergence.together, some, curves)
    first = sorted(rows, key=lambda row: ids.isdisjoint(run.id for p in row[1].points for run in p.runs))
    for shown in paged([row for row in rows if row in first[:MOST]], ROWS):
        said = ["Up to eight settings of each series.", stopped, *shared_caption([row[0] for row in shown])]
        section.draw("rounds", " ".join(said), convergence.series_by_round, shown)
    if rows[MOST:]:
        section.words.append(f"The figures show {MOST} of {len(rows)} series, and the table has them all.")


def _bytes(results: Results, panels: list[Panel], details: list[Detail]) -> Chapter:
    section = Chapter("Where the bytes went")
    section.words.append("Monitoring draws the curves and collects the ledger. It never shapes a model.")
    if results.swept:
        section.words.append(
            f"From here on, figures and tables by run show {len(details)} of the runs: the first sound "
            "seed of each series' most accurate settings. For any other, run colonnade report on its folder."
        )
    section.draw("bytes-by-kind", "Bytes by phase and kind of message.", anatomy.kinds, details)
    section.draw(
        "bytes-by-link", "Setup and train bytes by link. Rank 0 is the fusion rank.", anatomy.links, details
    )
    phases = tables.phases(panels) if results.swept else tables.run_phases(details[0])
    section.tabulate(phases, tables.kinds(details), tables.links(details))
    return section


def _agents(details: list[Detail]) -> Chapter:
    section = Chapter("Agents and weights")
    if weighted := [detail for detail in details if detail.weights]:
        section.draw("weights", "Each agent's weight in the finished model.", anatomy.weights, weighted)
    section.tabulate(tables.weights(details))
    return section


def _cells(details: list[Detail]) -> Chapter:
    section = Chapter("The crowd's cells")
    if crowds := [detail for detail in details if detail.cells]:
        caption = "A cell holds the training rows on which the machines cast one pattern of votes."
        section.draw("cells", caption, anatomy.cells, crowds)
        section.tabulate(tables.cells(crowds))
    return section


def _times(results: Results, panels: list[Panel], details: list[Detail], extras: Extras) -> Chapter:
    section, network = Chapter("Modelled communication time"), results.network
    section.words.append(
        "These times are modelled, not measured: the critical path through each run's messages, where every "
        "party sends one frame at a time and receives one at a time. Computing takes no time, and monitoring "
        "is left out, as are graphs and waiting. "
        "Prediction is of all the test rows at once. Bytes on the links are those expected in "
        "training, with packets' headers and all that is sent again. Choose another link with --link."
    )
    if results.swept:
        links = "; or ".join(dict.fromkeys(naming.links(each.network, each.parties) for each in details))
        cost = Cost.logarithmic(
            "Modelled training time",
            lambda point: point.mean(lambda run: run.times["training_seconds"]),
            naming.seconds,
        )
        opening = f"{subject_of(panels)} against the time that is modelled on {links}."
        tradeoff.plot(section, "error-time", opening, cost, _drawn(panels), extras)
        section.tabulate(tables.times(panels, network))
    section.tabulate(tables.times_by_link(details))
    return section


def _drawn(panels: list[Panel]) -> list[Panel]:
    return [panel for panel in panels if any(series.drawn for series in panel.series)]
