"""What a run shows: the survey of its data, its progress, and then how good the model is and what it cost."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from colonnade.cli.terminal import Barred, aligned, number, printable, progress_bar, show_notes
from colonnade.experiments.run.network import duration
from colonnade.experiments.run.summary import chief_views
from colonnade.experiments.run.training import Observer
from colonnade.metrics import HIGHER_IS_BETTER, NAMES, TITLES, has_rare_class
from colonnade.settings import Study

Summary = dict[str, Any]


class Watcher(Barred, Observer):
    told: Sequence[str] = ()  # the notes that it has shown

    def begun(self, survey: dict[str, Any]) -> None:
        self.told = list(survey["notes"])
        print(printable("\n".join(_opening(survey))), file=sys.stderr, flush=True)
        self._bar = progress_bar()
        if self._bar:
            self._task = self._bar.add_task(f"{survey['protocol']} rounds", total=None, note="")
            self._bar.start()

    def advanced(self, round: int, rounds: int | None, error: float | None) -> None:
        note = "" if error is None else f"training error {error:.4g}"
        if self._bar:
            self._bar.update(self._task, completed=round, total=rounds, note=note)
        else:
            line = f"round {round}{f' of {rounds}' if rounds else ''}{note and ': '}{note}"
            print(line, file=sys.stderr, flush=True)

    def retrained(self, done: int, total: int) -> None:
        if self._bar:
            if not done:
                self._bar.reset(self._task, total=total, description="subsets", note="")
            self._bar.update(self._task, completed=done)
        elif done:
            print(f"subset {done} of {total}", file=sys.stderr, flush=True)


def show_survey(survey: dict[str, Any]) -> None:
    lines, labelled = _opening(survey), survey["rows"]["labelled"]
    for agent in survey["agents"]:
        rows = agent["rows"]
        lines += [
            f"\n{agent['name']}: {rows['file']:,} rows; overlap {rows['labelled']:,} of the {labelled:,} "
            f"labelled; {rows['used']:,} used",
            *_columns(agent),
        ]
    print(printable("\n".join([*lines, "\nThe data is ready to train on."])))


def show_party(party: dict[str, Any]) -> None:
    lines = [f"{party['name']}: {party['rows']:,} rows in {party['file']}", *_columns(party)]
    lines += [f"note: {note}" for note in party["notes"]]
    ending = "\nThis file is ready to train on. Only a check with every party shows how the files overlap."
    print(printable("\n".join([*lines, ending])))


def _columns(party: dict[str, Any]) -> list[str]:
    columns = [(f"  {name}", kind, f"{party['missing'][name]:,}") for name, kind in party["columns"].items()]
    return aligned([("  column", "type", "missing"), *columns], "<<>")


def note_ignored_sweep(study: Study) -> None:
    if study.sweep:
        show_notes(["the study's [sweep] is ignored; `colonnade sweep` runs it"])


def _opening(survey: dict[str, Any]) -> list[str]:
    rows = survey["rows"]
    return [
        f"Task: {survey['task']} of {survey['target']!r} ({survey['reason']})",
        f"Rows: {rows['train']:,} to train, {rows['test']:,} to test; {len(survey['agents'])} agent(s)",
        *(f"note: {note}" for note in survey["notes"]),
    ]


def show_summary(summary: Summary, notes: Sequence[str], out: Path | None) -> None:
    """`notes` are those that the user has not seen yet."""
    ranks = len(summary["agents"]) + 1
    where = f"over MPI, {ranks} ranks" if summary["transport"] == "mpi" else "in one process"
    phases = [("Bytes", *summary["bytes"]), ("", *(f"{count:,}" for count in summary["bytes"].values()))]
    paragraphs = [
        [f"{_name(summary)} {where}: {summary['status']} after {summary['rounds']} round(s)"],
        _scores(summary),
        _agents(summary),
        aligned(phases, "<>>>>>"),
        [*_cost(summary), *_rates(summary)],
        [*_network(summary), *_lost(summary), *_lifetime(summary)],
        list(_privacy(summary)),
        [f"note: {note}" for note in notes],
        [
            f"Run folder: {out}"
            if out
            else "Nothing was stored. Add --out DIR to keep the model and the ledger."
        ],
    ]
    print(printable("\n" + "\n\n".join("\n".join(lines) for lines in paragraphs if lines)))


def _name(summary: Summary) -> str:
    return summary["protocol"] + " (ships attributes)" * summary["ships_attributes"]


def _shown(summary: Summary) -> list[str]:
    """The metrics that get a column: the lead, and the AUC where the error says little."""
    lead = summary["metric"]
    return list(dict.fromkeys([lead, *["auc"] * has_rare_class(summary["class_shares"])]))


def _metrics(summary: Summary, of: Summary) -> dict[str, float | None]:
    return of["metrics"] or {NAMES[summary["task"]][0]: of["test_error"]}


def _scores(summary: Summary) -> list[str]:
    shown, error, name = _shown(summary), NAMES[summary["task"]][0], _name(summary)
    trained = f"On the training rows: {TITLES[error]} {number(summary['train_error'])}"
    if summary.get("bound") is not None and not summary["classes"]:  # it bounds a squared error
        trained += f"; minimax bound (equation 28) {number(summary['bound'])}"
    trained_lines = [trained] if summary["train_error"] is not None else []
    if not summary["rows"]["test"]:
        return trained_lines
    named, best, own = summary["baseline"], summary["best_agent"], _metrics(summary, summary)
    rival, called = (named, f"{named['name']} alone") if named else (best, "the best single agent")
    theirs = _metrics(summary, rival) if rival else {}
    rows = [("a constant", summary["constant"], False)]
    if best and not (named and named["name"] == best["name"]):
        rows.append((f"best single agent ({best['name']})", _metrics(summary, best), False))
    if named:
        rows.append((called, theirs, False))
    if "weights_test_error" in summary:
        rows.append((f"{name}, weights alone", {error: summary["weights_test_error"]}, True))
        name += ", then the crowd"
    rows.append((name, own, True))
    table = [("Test error" if shown == [error] else "Test rows", *map(TITLES.get, shown), "")] + [
        (
            f"  {label}",
            *(number(found.get(metric)) for metric in shown),
            _against(shown, found, theirs, called) if compared else "",
        )
        for label, found, compared in rows
        if found and any(found.get(metric) is not None for metric in shown)
    ]
    others = ", ".join(f"{TITLES[key]} {number(value)}" for key, value in own.items() if key not in shown)
    return [*aligned(table, f"<{'>' * len(shown)}<"), *[f"Also: {others}"] * bool(others), *trained_lines]


def _against(shown: list[str], own: Summary, theirs: Summary, called: str) -> str:
    """The gap in the lead metric, or in the AUC where that stands beside the error."""
    metric = shown[-1] if shown[0] == "error" else shown[0]
    ours, other = own.get(metric), theirs.get(metric)
    if ours is None or not other:
        return ""
    gap = f"{abs(ours - other):.3f}" if metric in HIGHER_IS_BETTER else f"{abs(ours / other - 1):.1%}"
    what = f"{TITLES[metric]} " * (len(shown) > 1)
    return f"{what}{gap} {'above' if ours > other else 'below'} {called}"


def _agents(summary: Summary) -> list[str]:
    agents, shown = summary["agents"], _shown(summary)
    weights = summary.get("weights") or [None] * len(agents)
    titles = ["Alone"] if len(shown) == 1 else [f"Alone: {TITLES[shown[0]]}", TITLES[shown[1]]]
    rows = [("Agent", "Learner", "Weight", *titles, "Columns")] + [
        (
            agent["name"],
            agent["learner"],
            number(weight),
            *(number(_metrics(summary, agent).get(metric)) for metric in shown),
            _few(agent["columns"]),
        )
        for agent, weight in zip(agents, weights, strict=False)
    ]
    return aligned(rows, f"<<>{'>' * len(shown)}<")


def _cost(summary: Summary) -> Iterator[str]:
    cost = summary["cost"]
    limit = "" if summary["budget"] is None else f" of a budget of {summary['budget']:,}"
    labels = f", of which labels {summary['label_bytes']:,}" if summary["label_bytes"] else ""
    yield f"Cost of training: {cost:,} bytes{limit}{labels}"
    reasons = {"alignment": "for alignment", "in_house": f"in-house, with {summary['label_holder']}"}
    if apart := [f"{n:,} bytes {reasons[key]}" for key, n in summary["bytes_apart"].items() if n]:
        yield f"Apart from that: {'; '.join(apart)}"


def _rates(summary: Summary) -> Iterator[str]:
    alpha = summary["alpha"]
    if alpha["rows"] is not None:
        nominal = "" if alpha["nominal"] is None else f" (nominal {alpha['nominal']:g})"
        yield f"Measured α: {alpha['rows']:.4g} by rows, {alpha['bytes']:.4g} by bytes{nominal}"
    if (size := summary["predict_bytes_per_row"]) is not None:
        limit = f" of a budget of {bits:g}" if (bits := summary["predict_bits_budget"]) else ""
        yield f"Prediction: {_rounded(size)} bytes a row ({_rounded(8 * size)} bits{limit})"
        if bits and 8 * size > bits and summary["rows"]["test"] < 1000:
            yield "That budget is for batches of 1,000 rows or more; in a smaller one the headers weigh more"


def _network(summary: Summary) -> Iterator[str]:
    network = summary["network"]
    times = [f"{duration(network['training_seconds'])} to train"]
    if summary["rows"]["test"]:
        times.append(f"{duration(network['prediction_seconds'])} to test")
    own = f" and {len(network['own_links'])} link(s) of agents' own" if network["own_links"] else ""
    if network["clock"]:
        yield f"Virtual time on {network['link']}{own}: {', '.join(times)}"
        retries, busiest = (
            f" with {network['retries']:,} retries" * bool(network["retries"]),
            network["busiest"],
        )
        yield f"Training over all hops: {network['hop_bytes']:,} bytes{retries}, {_joules(network['joules'])}"
        yield f"Radio: {network['radio']}"
        yield f"Busiest node: {busiest['name']}, {busiest['bytes']:,} bytes and {_joules(busiest['joules'])}"
    else:
        yield f"Modelled time on {network['link']}{own}: {', '.join(times)} (communication only)"
    frames = network["hop_bytes"] or summary["cost"]
    if round(carried := network["training_bytes"] or 0) > frames:
        yield f"With packet headers and resending, training puts {carried:,.0f} bytes on the links"


def _lost(summary: Summary) -> Iterator[str]:
    lost = summary["lost"]
    for title, back in (("Lost", False), ("Away, and taken back", True)):
        if absences := [absence for absence in lost if (absence.get("back") is not None) == back]:
            first = ", ".join(f"{absence['name']} at {duration(absence['at'])}" for absence in absences[:4])
            yield f"{title}: {first}" + f", and {len(absences) - 4} more" * bool(absences[4:])


def _lifetime(summary: Summary) -> Iterator[str]:
    if not (life := summary["lifetime"]):
        return
    if life["bytes"] is None:
        yield "Lifetime: unknown, since there are no test rows on which to measure a prediction's cost"
        return
    sent = "one at a time" if life["batch_rows"] == 1 else f"{life['batch_rows']:,} at a time"
    headers = f" and {life['overhead_bytes']:,} around them on the air" if life["overhead_bytes"] else ""
    spent = f"{life['bytes']:,} bytes{headers}, {_joules(life['joules'])}"
    yield f"With {life['predictions']:,} predictions: {spent}"
    if life["latency"]:
        score = f"{TITLES[summary['metric']]} {number(life['metrics'].get(summary['metric']))}"
        yield f"Streamed {sent}: {score}, and a row waits {duration(life['latency']['mean'])} on average"
    if life["first_flat"]:
        when = f"after {_rounded(life['days'])} days at {life['rows_per_day']:g} rows a day"
        battery = f"{life['first_flat']}'s, of {_joules(life['battery_joules'])}"
        yield f"First flat battery: {battery}, {when if life['days'] else 'during training'}"
        yield f"That assumes {life['radio']}, and {life['sleep_uw']:g} µW asleep"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _joules(joules: float) -> str:
    unit, size = next((pair for pair in (("J", 1), ("mJ", 1e-3)) if joules >= pair[1] / 10), ("µJ", 1e-6))
    return f"{_rounded(joules / size)} {unit}"


def _privacy(summary: Summary) -> Iterator[str]:
    if summary["labels_at"] == "fusion":
        holder, epsilon = summary["label_holder"], summary["label_epsilon"]
        noise = "not randomized" if epsilon is None else f"randomized with ε = {epsilon:g}"
        yield f"Labels: held by {holder or 'the fusion rank'}, {noise}"
    if summary["masked"]:
        yield "Masked: the agents' outputs are seen only in sums"
    if not (exposure := summary["exposure"]):
        return
    yield "Exposure, a lower bound on what the traffic gives away:"
    columns = [(score, a, name) for a, own in exposure["columns"].items() for name, score in own.items()]
    if scored := [column for column in columns if column[0] is not None]:
        score, agent, name = max(scored, key=lambda column: column[0])
        yield f"  most exposed column: {name} of {agent}, rebuilt with R² {score:.2f}"
    for name, seen in chief_views(summary).values():
        figures = f"median column {seen['median']:.2f}, worst {seen['worst']:.2f}, floor {seen['floor']:.2f}"
        yield f"  seen by {name}, as means over the agents: {figures}"
    outsiders = {a: score for a, score in exposure["labels"].items() if a != summary["label_holder"]}
    if summary["labels_at"] == "all":
        yield "  labels: every agent holds them; see --labels-at fusion"
    elif outsiders:
        agent = max(outsiders, key=outsiders.__getitem__)
        measure = "AUC" if summary["classes"] else "R²"
        yield f"  labels: {agent} can tell them with {measure} {outsiders[agent]:.2f}"


def _few(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names) if len(names) <= 3 else f"{names[0]}, {names[1]} and {len(names) - 2} more"


def show_contributions(found: dict[str, Any]) -> None:
    agents, trained = found["agents"], len(found["subsets"]) - 1
    # All figures get the decimals that show the largest to three digits, so that they compare at a glance.
    largest = max(abs(agent[key]) for agent in agents for key in ("shapley", "left_out"))
    exponent = int(f"{largest:e}".partition("e")[2])
    form = f"+,.{max(2 - exponent, 0)}f" if -6 < exponent < 9 else "+.2e"

    def cells(agent: dict[str, Any], key: str) -> tuple[str, str]:
        ends = agent[f"{key}_interval"]
        return format(agent[key], form), f"{ends[0]:{form}} to {ends[1]:{form}}" if ends else "-"

    table = [("Agent", "Shapley", "95% interval", "Left out", "95% interval", "Bytes")] + [
        (agent["name"], *cells(agent, "shapley"), *cells(agent, "left_out"), f"{agent['bytes']:,}")
        for agent in agents
    ]
    how = f"all {trained} subsets" if found["exact"] else f"a sample of {trained} subsets (see --orders)"
    lines = [
        f"\n{TITLES[found['metric']]} of {found['protocol']} on {found['rows']['test']:,} test rows: "
        f"{found['all_agents']:.4g} with all agents, {found['constant']:.4g} with a constant\n",
        *aligned(table, "<>>>>>"),
        f"\nShapley: the agent's share of the whole gain, {found['gain']:{form}}, from {how}.",
        "Left out: what is lost when the others train without it. Both are positive where it helps.",
    ]
    print(printable("\n".join(lines)))
