"""Built-in tables: the Friedman problems as the ICOA paper sets them, and scikit-learn's bundled tables."""

from functools import cache

import numpy as np
import pandas as pd

from colonnade.experiments.tables import Table, TypedColumns
from colonnade.settings import ReadOptions

FRIEDMAN = ("friedman1", "friedman2", "friedman3")
CLASSIFIED = ("breast_cancer", "digits", "iris", "wine")
NAMES = (*FRIEDMAN, "diabetes", *CLASSIFIED)
TARGET = "target"
ROWS = 5000  # of a Friedman problem: the paper's 4,000 to train on, at the default test size


def table(name: str, rows: int, seed: int) -> Table:
    """A Friedman problem is drawn only once its rows are asked for."""
    if name not in FRIEDMAN:
        return Table.from_frame(_bundled(name), name)
    frame, header = cache(lambda: friedman(name, rows, seed)), [*(f"x{i}" for i in range(1, 6)), TARGET]
    return Table(name, TypedColumns(name, header, rows, lambda at: frame()[header[at]]), ReadOptions())


def _bundled(name: str) -> pd.DataFrame:
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")(as_frame=True)
    if name in CLASSIFIED:
        return bunch.data.assign(**{TARGET: np.asarray(bunch.target_names, str)[bunch.target]})
    return bunch.data.assign(**{TARGET: bunch.target})


def friedman(name: str, rows: int, seed: int) -> pd.DataFrame:
    """Five columns, no noise, and the outcome scaled to [0, 1]. The fifth is a nuisance in 2 and 3."""
    x = np.random.default_rng([seed, FRIEDMAN.index(name) + 1, 0, 0, 1]).random((5, rows))
    if name == "friedman1":
        y = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    else:
        x[0], x[1], x[3] = 1 + 99 * x[0], np.pi * (40 + 520 * x[1]), 1 + 10 * x[3]
        reactance = x[1] * x[2] - 1 / (x[1] * x[3])
        y = np.hypot(x[0], reactance) if name == "friedman2" else np.arctan(reactance / x[0])
    columns = {f"x{i}": column for i, column in enumerate(x, 1)}
    return pd.DataFrame(columns | {TARGET: (y - y.min()) / np.ptp(y)}, copy=False)
