"""Metrics, against scikit-learn's and SciPy's own."""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics import precision_recall_fscore_support

from colonnade.metrics import measure


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("never_said", [False, True])
def test_precision_recall_f1_and_ks(classes, never_said):
    random = np.random.default_rng(classes)
    truth = random.integers(classes, size=300)
    shares = random.dirichlet(np.ones(classes), 300).round(1) + 0.3 * np.eye(classes)[truth]
    shares /= shares.sum(axis=1, keepdims=True)
    said = shares.argmax(axis=1).clip(max=classes - 1 - never_said)
    average = "binary" if classes == 2 else "macro"
    expected = precision_recall_fscore_support(truth, said, average=average, zero_division=0)[:3]
    positives = range(classes == 2, classes)
    ks = np.mean([ks_2samp(shares[truth == c, c], shares[truth != c, c]).statistic for c in positives])
    found = measure(truth, said, shares)
    assert [found[name] for name in ("precision", "recall", "f1", "ks")] == pytest.approx([*expected, ks])


def test_what_the_rows_leave_undefined_is_none():
    for said in (0.1, 0.2):
        assert measure(np.full(3, 0.1), np.full(3, said))["r2"] is None
    found = measure(np.zeros(3, int), np.array([0, 0, 1]), np.full((3, 2), 0.5))
    assert (found["precision"], found["recall"], found["f1"], found["ks"]) == (0, None, 0, None)
