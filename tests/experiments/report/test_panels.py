"""A report's arithmetic and figures, on made-up records."""

import csv
from dataclasses import replace
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from colonnade.errors import InputError
from colonnade.experiments.report import anatomy, comparison, costs, naming, style, tables, tradeoff
from colonnade.experiments.report.arranging import along_named, arrange
from colonnade.experiments.report.conditions import conditions
from colonnade.experiments.report.page import Bold, Chapter, Heading, ResultTable, escape
from colonnade.experiments.report.panels import default_target, reach, shared_caption
from colonnade.experiments.report.records import Record, Results, Step
from colonnade.experiments.report.tradeoff import Extras, figures_of
from colonnade.protocol.network.channels import PRESETS
from colonnade.settings.study import Study


def record(error=1.0, size=100, status="converged", curve=None, facts=None, named=None, **settings):
    """A finished run of these swept settings. `curve` has the test error and the bytes of each round."""
    protocol = settings.get("protocol", "icoa")
    summary = {
        "protocol": protocol,
        "status": status,
        "test_error": error,
        "rows": {"test": 10},
        "classes": [],
        "bytes": {"setup": 0, "train": size},
        "cost": size,
        "metric": "mse",
        "exposure": None,
        "lifetime": None,
        "seed": settings.get("seed", 0),
        "best_agent": None,
        "ships_attributes": protocol == "pooled",
    } | (facts or {})
    history = [Step(i, e, e, spent) for i, (e, spent) in enumerate(curve or [(error, size)], 1)]
    names = {"method": protocol, "protocol": protocol} | (named or {})
    return Record(repr(settings), settings, status, "", SimpleNamespace(summary=summary), history, **names)


def results_of(records):
    return Results(Path(), Study(), PRESETS["wan"], list(records), swept=True)


def panels_of(*records, metrics=()):
    return arrange(results_of(records), metrics)


def legend_of(figure):
    return [text.get_text().replace("\n", " ") for text in figure.legends[0].get_texts()]


def swept(**lists):
    return panels_of(*(record(**dict(zip(lists, row, strict=True))) for row in product(*lists.values())))


def shape(panels):
    return {p.title: {s.label: [point.label for point in s.points] for s in p.series} for p in panels}


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"seed": [0, 1]}, {"": {"icoa": [""]}}),
        ({"alpha": [1, 9], "seed": [0, 1]}, {"": {"icoa": ["α = 1", "α = 9"]}}),
        ({"codec": ["f32", "q4"]}, {"": {"icoa": ["f32", "q4"]}}),
        ({"agents": [2, 3]}, {"": {"icoa": ["agents = 2", "agents = 3"]}}),
        (
            {"alpha": [1, 9], "budget": ["1kB", "none"]},
            {"": {f"icoa, α = {alpha}": ["budget = 1kB", "budget = none"] for alpha in (1, 9)}},
        ),
        (
            {"learner": ["tree", {"name": "knn", "k": 3}], "alpha": [1, 9]},
            {"": {"icoa, tree": ["α = 1", "α = 9"], "icoa, knn(k=3)": ["α = 1", "α = 9"]}},
        ),
        (
            {"learner": ["tree", "knn"], "protocol": ["refit", "my:Own"]},
            {learner: {"refit": [""], "my:Own": [""]} for learner in ("tree", "knn")},
        ),
        (
            {"labels_at": ["all", "fusion"], "protocol": ["icoa", "boost"]},
            {f"labels_at = {at}": {"icoa": [""], "boost": [""]} for at in ("all", "fusion")},
        ),
    ],
)
def test_swept_settings_become_panels_series_and_points(lists, expected):
    assert shape(swept(**lists)) == expected


def test_a_mean_says_which_seeds_it_lacks():
    absent = Record("gone", {"seed": 3}, "missing", method="icoa", protocol="icoa")
    (panel,) = panels_of(
        record(1, 10, seed=0), record(3, 30, seed=1), record(1e9, status="diverged", seed=2), absent
    )
    (row,) = csv.DictReader(tables.settings([panel]).csv().splitlines())
    assert (row["error"], row["bytes"], row["seeds"]) == ("2.0", "20.0", "2 of 4, 1 diverged")
    assert float(row["error_sd"]) == pytest.approx(2**0.5)
    assert panel.front() == []


def test_the_front_and_the_baselines():
    alone = [{"best_agent": {"name": "a", "test_error": error}} for error in (8, 10)]
    (panel,) = panels_of(
        record(5, 10, budget=1, facts=alone[0]),
        record(5, 20, budget=2, facts=alone[0]),
        record(6, 30, budget=3, facts=alone[0]),
        record(2, 40, budget=4, facts=alone[1], seed=1),
        record(0.5, 5, protocol="pooled", budget=1, facts={"bits": 3}),
        record(1, 50, protocol="pooled", budget="none"),
    )
    assert [(point.bytes, point.score) for point in panel.front()] == [(10, 5), (40, 2)]
    assert panel.alone.scores == {0: 8, 1: 10}
    assert panel.pooled.score == 1
    assert default_target(panel) == 2.7


@pytest.mark.parametrize("facts", [{"status": "budget"}, {"codec": "z4"}, {"bits": 6}, {"label_epsilon": 1}])
def test_pooled_data_that_was_held_back_is_no_baseline(facts):
    (panel,) = panels_of(record(protocol="pooled", status=facts.get("status", "done"), facts=facts), record())
    assert panel.pooled is None
    assert panel.series[0].label == "pooled (ships attributes)"


def test_bytes_to_a_target_keep_a_seed_that_has_stopped():
    (panel,) = panels_of(
        record(1, 30, curve=[(9, 10), (2, 20), (1, 30)], alpha=1, seed=0),
        record(3, 10, curve=[(3, 10)], alpha=1, seed=1),
        record(7, 5, alpha=9, seed=0),
    )
    found = reach(panel.series[0], 2.5)
    assert (found.finished.label, found.finished.bytes) == ("α = 1", 20)
    assert found.early[1] == Step(2, 2.5, 2.5, 15)
    missed = reach(panel.series[0], 1.9)
    assert (missed.finished, missed.early) == (None, None)


def test_zero_bytes_and_zero_error_are_in_the_picture():
    panels = panels_of(record(0.5, 0, protocol="averaging"), record(0.0, 5000, protocol="icoa"))
    with style.look():
        figure = tradeoff.score_against(tradeoff.BYTES, panels, ["averaging", "icoa"], Extras())
        figure.draw_without_rendering()
    (axes,) = figure.axes
    assert all(axes.bbox.contains(*axes.transData.transform(place)) for place in [(0, 0.5), (5000, 0)])
    assert axes.get_xticklabels()[0].get_text() == "0 B"


def test_many_series_go_on_in_further_figures():
    panels = swept(protocol=["icoa", "refit"], alpha=[1, 2], delta=list(range(6)))
    figures = figures_of(panels)
    assert [{label.split(",")[0] for label in labels} for _, labels in figures] == [{"icoa"}, {"refit"}]
    assert sum(len(labels) for _, labels in figures) == 12
    assert len({repr(style.series(number)) for number in range(100)}) == 100


def test_names_are_text_for_latex_and_matplotlib():
    assert escape("[a]_b & 5% α\n\\x--") == r"{[}a{]}\_b \& 5\% $\alpha$ \textbackslash{}x-{}-"
    assert style.text("$x$") == r"\$x\$"
    assert not style.text("_x").startswith("_")
    assert style.text("north " * 30 + "no. 7", 20) == "north nor…orth no. 7"
    assert style.undrawable("aα\U00013000") == "\U00013000"


def test_a_table_keeps_every_digit_for_csv_and_typesets_numbers():
    table = ResultTable(
        "t", "Caption.", [Heading("a", "A"), Heading("b", "B", naming.number)], [["=1", -1.234567e-9]]
    )
    assert table.csv() == "a,b\n'=1,-1.234567e-09\n"
    assert r"=1 & $-1.235\times10^{-9}$ \\" in table.latex()


def comparison_of(errors):
    """Two tables; a method with one setting, one with two, and pooled data. `errors` is by seed."""
    for table, scale in (("Houses", 1e9), ("Tides & <ebb>", 1e-5)):
        for seed, error in enumerate(errors):
            facts = {"best_agent": {"name": "a", "test_error": 10 * scale}}
            mine = {"table": table, "method": "Mine", "changed": {"codec": "z4", "learner": "linear"}}
            usual = {"table": table, "changed": {"learner": "linear"}}
            yield record(error * scale, 900, facts=facts, named=mine, protocol="stacking", seed=seed)
            for alpha, size, worse in ((1, 40_000, 1 + seed / 10), (8, 5000, 2)):
                yield record(
                    (error + worse) * scale, size, named=usual, protocol="boost", alpha=alpha, seed=seed
                )
            yield record(2 * scale, 2e6, named=usual, protocol="pooled", seed=seed)


def test_a_setting_that_is_no_default_is_in_the_legend_or_the_caption():
    panels = panels_of(*comparison_of([3, 4, 5]))
    labels = [series.legend for series in panels[0].series]
    with style.look():
        figure = tradeoff.score_against(tradeoff.BYTES, panels, labels, Extras())
    assert legend_of(figure) == [
        *("Mine", "boost; α = 1, 8", "Pareto front"),
        *("best single agent", "pooled data (ships attributes)"),  # the run of pooled is that line
    ]
    tradeoff.plot(chapter := Chapter(""), "error-bytes", "", tradeoff.BYTES, panels, Extras())
    assert all(said in chapter.pictures[0].caption for said in ("Mine (stacking, z4)", "All runs: linear."))
    assert shared_caption(panels) == ["All runs: linear."]


def test_bands_the_front_and_labels_hide_no_line_and_can_be_turned_off():
    panels = panels_of(*comparison_of([3, 4, 5]))[:1]
    labels = [series.legend for series in panels[0].series]
    with style.look():
        (full,), (bare,) = (
            tradeoff.score_against(tradeoff.BYTES, panels, labels, Extras(on, on, on)).axes
            for on in (True, False)
        )
    assert not bare.collections and not bare.texts and len(bare.lines) == len(full.lines) - 1
    front, *lines = full.lines
    assert max(part.zorder for part in (front, *full.collections)) < min(line.zorder for line in lines)
    assert full.texts
    for text, line in product(full.texts, lines):
        path = line.get_transform().transform_path(line.get_path())
        assert not path.intersects_bbox(text.get_window_extent(), filled=False)


def test_the_table_of_methods():
    (table,) = comparison.methods(panels_of(*comparison_of([3, 4, 5])))
    columns, cells = table.shown()
    assert [column.title for column in columns] == ["Method", "MSE / 1e9", "kB", "MSE / 1e-5", "kB"]
    assert [row[:3] for row in cells] == [
        ["Mine", "4.00 ± 2.48", "0.90"],  # Student's t for three seeds is 4.303
        ["boost†", "5.10 ± 2.73", "40.00"],
        ["pooled (ships attributes)", "2.00 ± 0.00", "2,000.00"],
    ]
    assert [isinstance(row[1], Bold) for row in cells] == [True, False, False]
    text = table.latex()
    assert r"\textbf{\boldmath 4.00 $\pm$ 2.48}" in text and r"Tides \& \textless{}ebb" in text
    assert all(
        part in text for part in ("hindsight", "Mine (stacking, z4).", r"boost, $\alpha$~=~1.", "linear")
    )
    assert next(csv.DictReader(table.csv().splitlines()))["Houses: mse"] == "4000000000.0"


def test_paired_differences_see_what_the_intervals_hide():
    panels = panels_of(*comparison_of([3, 4, 5]))
    (table,) = comparison.paired(panels, comparison.rival_named(panels, None))
    row = next(csv.DictReader(table.csv().splitlines()))
    expected = stats.ttest_rel([4, 5.1, 6.2], [3, 4, 5]).confidence_interval()
    mean, half = (float(row[f"Houses: difference{end}"]) / 1e9 for end in ("", " interval"))
    assert (row["method"], mean - half, mean + half) == pytest.approx(("boost, α = 1", *expected))
    assert [isinstance(row[1], Bold) for row in table.shown()[1]] == [True, True, False]
    with pytest.raises(InputError, match="--versus must be one of the methods"):
        comparison.rival_named(panels, "mien")


def test_the_gap_closed_is_averaged_over_tables_along_each_envelope():
    panels = panels_of(*comparison_of([3, 4, 5]), metrics=["gap"])
    ((_, levels),) = comparison.means(panels).values()
    assert [step[:2] for step in levels["Mine"]] == [pytest.approx((900, 75))]
    assert [step[:2] for step in levels["boost"]] == [
        pytest.approx(at) for at in ((5000, 50), (40_000, 61.25))
    ]
    with style.look():
        for draw in (comparison.by_panel, comparison.over_tables):
            legend = legend_of(figure := draw(panels, comparison.legends(panels), Extras()))
            assert legend[:2] == ["Mine", "boost, best in hindsight"]
            notes = [text.get_text() for axes in figure.axes for text in axes.texts]
            assert "best single agent" in legend or "↓ best single agent: 0" in notes


def test_where_higher_is_better():
    def run(auc, size, **settings):
        facts = {"classes": [0, 1], "metric": "auc", "metrics": {"auc": auc, "brier": 1 - auc}}
        return record(
            size=size, facts=facts | {"best_agent": {"name": "a", "metrics": {"auc": 0.6}}}, **settings
        )

    runs = [run(0.7, 10, budget=1), run(0.65, 20, budget=2), run(0.8, 30, budget=3)]
    (panel,) = panels_of(*runs)
    assert (panel.measure.title, [point.bytes for point in panel.front()]) == ("Test AUC", [10, 30])
    assert default_target(panel) == pytest.approx(0.78)
    assert reach(panel.series[0], 0.68).finished.bytes == 10
    assert panels_of(*runs, metrics=["mse", "brier"])[0].measure.title == "Test Brier score"


def test_noise_and_exposure_run_along_the_horizontal_axis():
    def run(protocol, epsilon):
        exposure = {"columns": {"a": {"x": 0.2, "y": 0.1 * (epsilon or 9)}}, "labels": {"a": 0.5}}
        facts = {"label_epsilon": epsilon, "exposure": exposure}
        return record(1 / (epsilon or 9), facts=facts, protocol=protocol, label_epsilon=epsilon or "none")

    results = results_of(run(*each) for each in product(["boost", "stacking"], [1, 4, None]))
    noise, exposure = conditions(results, [], arrange(results))
    (panel,) = noise.panels
    assert [list(map(noise.cost.of, series.points)) for series in panel.series] == [[1, 4, 12]] * 2
    assert [exposure.cost.of(point) for point in panel.series[0].points] == pytest.approx([0.2, 0.4, 0.9])
    assert exposure.panels == noise.panels
    with style.look():
        (axes,) = tradeoff.score_against(noise.cost, noise.in_bytes, [panel.series[0].legend], Extras()).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1", "4", "no noise"]


def test_absences_are_drawn_against_the_bytes_of_a_prediction():
    runs = (record(facts={"absent": p, "predict_bytes_per_row": 8 + 10 * p}, absent=p) for p in (0, 0.5))
    results = results_of(runs)
    (absent,) = conditions(results, [], arrange(results))
    (panel,) = absent.in_bytes
    assert (panel.measure.title, [p.score for p in panel.series[0].points]) == (
        "Bytes for a prediction",
        [8, 13],
    )


def test_a_line_runs_through_one_kind_of_fault_with_the_others_the_same():
    facts = {"agents": [{"name": name} for name in "abcd"]}
    faults = ["none", "loss:10%", ["loss:0.3"], "crash:b:2", ["crash:b:2", "loss:0.2"], "crash:0.5:2"]
    results = results_of(record(facts=facts, fault=fault) for fault in faults)
    lines = {
        each.name: [
            list(map(each.cost.of, each.cost.placed(s))) for panel in each.panels for s in panel.series
        ]
        for each in conditions(results, [], arrange(results))
    }
    assert lines == {"loss": [[0, 0.1, 0.3], [0, 0.2]], "crash": [[0, 0.25, 0.5]]}


def test_the_reader_chooses_what_forms_a_line():
    results = results_of(record(alpha=a, budget=b, rows=9) for a, b in product([1, 9], ["1kB", "none"]))
    chosen = replace(results, along=along_named(results, "Alpha"))
    assert shape(arrange(chosen)) == {
        "": {f"icoa, budget = {b}": ["α = 1", "α = 9"] for b in ("1kB", "none")}
    }
    for name, reason in {"codec": "choose from alpha, budget", "seed": "averages seeds"}.items():
        with pytest.raises(InputError, match=reason):
            along_named(results, name)


def test_which_method_is_cheaper_over_a_lifetime_and_lasts_longest(monkeypatch):
    def run(protocol, error, size, each, days, **settings):
        life = {"predictions": 1000, "bytes": size + 1000 * each, "joules": 1, "days": days}
        return record(error, size, facts={"lifetime": life}, protocol=protocol, **settings)

    (panel,) = panels_of(
        run("frugal", 1, 5000, 2, 300, budget=1),
        run("frugal", 1, 4000, 9, 100, budget=2),  # cheaper to train, and dearer in the end
        run("frugal", 3, 10, 1, 900, budget=3),  # cheapest, but short of the target
        run("stacking", 2, 1000, 12, 50),
        run("boost", 5, 9000, 12, 999),
    )
    found = [(a.label, b.label, count) for a, b, count in costs.overtaking(costs.choices(panel, 2))]
    best = "frugal, budget = 1"
    assert found == [(best, "stacking", 401), (best, "boost", 0), ("stacking", "boost", 0)]
    monkeypatch.setattr(style, "render", lambda figure: {})
    with style.look():
        chapter = costs.over_lifetime([], {panel: 2}, True, Extras())
    assert chapter.words == [f"At MSE ≤ 2, the batteries last longest with {best}: 300 days."]


def test_a_chain_is_laid_out_in_order():
    places = anatomy.layout(6, np.array([[node, node + 1] for node in range(5)]))
    assert np.linalg.norm(places - places[0], axis=1) == pytest.approx(range(6), abs=0.1)


def test_a_figure_has_fonts_that_publishers_take():
    with style.look():
        figure = style.new_figure(1, 1)
        figure.text(0, 0, "α")
    files = style.render(figure)
    assert b"/FontFile2" in files["pdf"] and b"/Type3" not in files["pdf"] and b"PNG" in files["png"]


def drawn(panels, extras=Extras()):  # noqa: B008
    return tradeoff.score_against(tradeoff.BYTES, *figures_of(panels)[0], extras)


def test_a_method_has_one_colour_and_marker_in_every_figure():
    grid = product(["boost", "icoa"], ["q4", "q8"], [1, 9])
    panels = panels_of(*(record(1 / a, 100 * a, protocol=p, codec=c, alpha=a) for p, c, a in grid))
    envelopes = comparison.by_panel(panels, comparison.legends(panels), Extras())
    handles = [figure.legends[0].legend_handles for figure in (drawn(panels), envelopes)]
    series, methods = ([(line.get_color(), line.get_marker()) for line in own] for own in handles)
    assert series[:4] == [methods[0], methods[0], methods[1], methods[1]] and set(methods[0]).isdisjoint(
        methods[1]
    )
    assert handles[0][0].get_fillstyle() != handles[0][1].get_fillstyle()


def test_a_far_baseline_stretches_neither_axis_and_is_named_at_the_edge():
    alone = {"best_agent": {"name": "a", "test_error": 50.0}}
    runs = [record(error, 1000 * alpha, facts=alone, alpha=alpha) for alpha, error in ((1, 1.5), (4, 1.2))]
    axes = drawn(panels_of(*runs, record(1.0, 10**9, facts=alone, protocol="pooled"))).axes[0]
    assert axes.get_xlim()[1] < 20_000 and 0.9 < axes.get_ylim()[0] < 1 and axes.get_ylim()[1] < 1.7
    assert "↑ best single agent: 50" in [text.get_text() for text in axes.texts]


def test_the_readers_size_and_limits_are_kept():
    panels = panels_of(record(2, 100, alpha=9), record(1, 900, alpha=1))
    with style.look((3.3, 2.5)):
        figure = drawn(panels, Extras(bytes_axis=(10, 5000), score_axis=(0, 3)))
    assert figure.get_size_inches() == pytest.approx([3.3, 2.5])
    assert (figure.axes[0].get_xlim(), figure.axes[0].get_ylim()) == ((10, 5000), (0, 3))


def test_methods_are_compared_at_equal_bytes():
    spent = [
        ("icoa", 1000, 900, 5),
        ("icoa", 9000, 8000, 1),
        ("boost", 1000, 950, 4),
        ("boost", 9000, 990, 3),
    ]
    runs = [record(e, size, facts={"budget": b}, protocol=p, budget=b) for p, b, size, e in spent]
    (table,) = comparison.at_equal_bytes(panels_of(*runs))
    assert [(row[0], row[2], isinstance(row[1], Bold)) for row in table.rows] == [
        ("1 kB: icoa", 5, False),
        ("1 kB: boost", 3, True),
        ("9 kB: icoa", 1, True),
        ("9 kB: boost", 3, False),
    ]
