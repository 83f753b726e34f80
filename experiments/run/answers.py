"""Predictions as the columns of a table, for `predict` and for a run's test rows."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from colonnade.experiments.data.matching import id_columns
from colonnade.experiments.store.disk import csv_text
from colonnade.protocol.session.prediction import Prediction
from colonnade.protocol.session.scale import Scale


def answer_columns(
    prediction: Prediction, scale: Scale, classes: list[str], agents: list[str]
) -> dict[str, np.ndarray]:
    said = np.array(classes, object)[prediction.outcomes] if classes else prediction.outcomes
    columns = {"prediction": said}
    if classes:
        shares = scale.probabilities(prediction.scores)
        columns |= {f"probability_{name}": share for name, share in zip(classes, shares.T, strict=True)}
    asked = prediction.contributed
    if len(asked) == 1 or (asked == asked[0]).all():
        patterns, which = asked[:1], np.zeros(len(asked), int)
    else:
        patterns, which = np.unique(asked, axis=0, return_inverse=True)
    teams = np.array([";".join(compress(agents, pattern)) for pattern in patterns.tolist()], object)
    return columns | prediction.details | {"contributors": teams[which.ravel()]}


def with_ids(
    columns: dict[str, np.ndarray], name: str | None, ids: np.ndarray | None
) -> dict[str, np.ndarray]:
    keys = {} if ids is None else id_columns(str(name), ids)
    return {f"{key}_" if key in columns else key: cells for key, cells in keys.items()} | columns


def decided(prediction: Prediction, scale: Scale, threshold: float | None) -> Prediction:
    """With a threshold, the second of two classes is predicted from that probability up."""
    if threshold is None:
        return prediction
    return replace(
        prediction, outcomes=(scale.probabilities(prediction.scores)[:, 1] >= threshold).astype(int)
    )


def as_csv(columns: Mapping[str, np.ndarray]) -> str:
    return csv_text(list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))
