import numpy as np
import pytest

from colonnade.fusion.stack import assistance, gram, stack
from colonnade.scores import indicators


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_whole_weight_is_so_many_copies_of_its_row(classes):
    random = np.random.default_rng(0)
    y = indicators(random.integers(classes, size=80), classes) if classes else random.normal(size=(80, 1))
    channels, weights = y + random.normal(size=(3, *y.shape)), random.integers(4, size=80)
    copies = np.repeat(np.arange(80), weights)

    def fitted(channels, y, weights):
        size = 3 + y.shape[1]
        stacked = stack(channels, y, np.zeros(size), np.eye(size), bool(classes), weights)
        assisted = assistance(channels, y - 0.5, 0 * y, y if classes else None, weights)
        return np.r_[*stacked, assisted, gram(channels, weights).ravel()]

    weighted = fitted(channels, y, weights)
    np.testing.assert_allclose(weighted, fitted(channels[:, copies], y[copies], None), atol=1e-4)
    assert not np.allclose(weighted, fitted(channels, y, None), atol=1e-2)
