"""Predictions as the columns of a table, for `predict` and for a run's test rows."""

from collections.abc import Mapping

import numpy as np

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
    if (asked == asked[0]).all():
        patterns, which = asked[:1], np.zeros(len(asked), int)
    else:
        patterns, which = np.unique(asked, axis=0, return_inverse=True)
    teams = np.array([";".join(np.array(agents)[pattern]) for pattern in patterns], object)
    return columns | prediction.details | {"contributors": teams[which.ravel()]}


def with_ids(
    columns: dict[str, np.ndarray], name: str | None, ids: np.ndarray | None
) -> dict[str, np.ndarray]:
    return ({} if ids is None else {f"{name}_" if name in columns else str(name): ids}) | columns


def as_csv(columns: Mapping[str, np.ndarray]) -> str:
    return csv_text(list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))
