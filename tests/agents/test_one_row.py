from types import SimpleNamespace

import numpy as np
import pytest
from samples import houses

from colonnade.agents.caches import FitCache
from colonnade.agents.columns import Encoder
from colonnade.agents.fitter import Fitter
from colonnade.agents.learners import Learner, why_no_lightgbm
from colonnade.agents.model import Model, Rows
from colonnade.agents.one_row import join_fits


@pytest.mark.skipif(bool(why_no_lightgbm()), reason="LightGBM cannot load")
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_joined_fits_give_the_outputs_of_their_mix(classes):
    table = houses(300)
    price = table.pop("price") + 6 * (table["colour"] == "blue")
    target = np.digitize(price, [0, 4][: classes - 1]) if classes else price.to_numpy()[:, None]
    rows, model = Encoder.fit(table := table.drop(columns="id")).rows(table), 1.0
    for share, learner in enumerate(["lightgbm", "lightgbm", "linear", "linear", "spline"], 1):
        fitter, some = Fitter(rows, Learner(learner), 0, FitCache()), np.arange(20 * share, 300)
        model = model + share * fitter.cross_fit(target[some], some % 2, some, None, classes, True)[0]
    constant = Fitter(rows, Learner("lightgbm"), 0, FitCache()).cross_fit(
        np.ones((300, 1)), np.arange(300) % 2, None, None, 0, True
    )[0]
    models = [model, constant]
    expected = [rows.outputs(each) for each in models]
    before = len(model.terms)
    join_fits({"models": [Model.of(SimpleNamespace(within=model), len(model.offset)), constant]})
    assert len(model.terms) <= before - 3
    for each, outputs in zip(models, expected, strict=True):
        assert Rows(rows.coded).outputs(each) == pytest.approx(outputs, abs=1e-9)
