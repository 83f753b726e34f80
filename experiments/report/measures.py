"""What a report can put on its vertical axis, and the 95% interval of a mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import stdev
from typing import Any

from scipy.special import stdtrit

from colonnade import metrics
from colonnade.errors import InputError
from colonnade.experiments.run.summary import worst_exposures
from colonnade.metrics import TITLES
from colonnade.plugins import suggestion

GAP, EXPOSURE, LABEL_EXPOSURE, BYTES = "gap", "exposure", "label_exposure", "bytes"
PREDICT_BYTES, HOP_BYTES = "predict_bytes", "hop_bytes"
IN_BYTES = {
    BYTES: "Bytes sent in setup and training",
    HOP_BYTES: "Training bytes over all hops",
    PREDICT_BYTES: "Bytes for a prediction",
}
_WORDS = {
    **TITLES,
    "error": "share misclassified",
    GAP: "Gap closed (%)",
    EXPOSURE: "Exposure of the most exposed column",
    LABEL_EXPOSURE: "Exposure of the labels",
}
Summary = Mapping[str, Any]


@dataclass(frozen=True)
class Measure:
    name: str
    tested: bool = True  # or else on the training rows, where there are no others

    @property
    def word(self) -> str:
        return _WORDS.get(self.name, self.name)

    @property
    def title(self) -> str:
        if self.name in IN_BYTES:
            return IN_BYTES[self.name]
        if self.name in (GAP, EXPOSURE, LABEL_EXPOSURE):
            return self.word
        rows = "Test" if self.tested else "Training"
        return f"{rows} error ({self.word})" if self.is_error else f"{rows} {self.word}"

    @property
    def is_error(self) -> bool:
        """Whether it is the summary's `test_error`, which a run has even without its other metrics."""
        return self.name in ("error", "mse")

    @property
    def sign(self) -> int:
        """Times this, lower is better."""
        return -1 if self.name == GAP or self.name in metrics.HIGHER_IS_BETTER else 1

    def of(self, summary: Summary) -> float | None:
        """Of a run, or of an agent in its summary. The gap takes several runs: see `arranging`."""
        if self.is_error:
            return summary.get("test_error" if self.tested else "train_error")
        if self.name in (EXPOSURE, LABEL_EXPOSURE):
            return worst_exposures(summary)[self.name == LABEL_EXPOSURE]
        if self.name in IN_BYTES:
            over_hops = summary["network"]["hop_bytes"] if self.name == HOP_BYTES else None
            return (
                summary["predict_bytes_per_row"]
                if self.name == PREDICT_BYTES
                else over_hops or summary["cost"]
            )
        return (summary.get("metrics") or {}).get(self.name)


def error_of(summary: Summary) -> Measure:
    return Measure("error" if summary["classes"] else "mse", bool(summary["rows"]["test"]))


def leading(summaries: Sequence[Summary]) -> Measure:
    """The study's own metric, where all these runs have it."""
    own = Measure(summaries[0]["metric"])
    return own if all(own.of(each) is not None for each in summaries) else error_of(summaries[0])


def squared_error(summaries: Sequence[Summary]) -> Measure:
    """What the gap is measured in. Where a run has no Brier score, its mistakes must do."""
    brier = Measure("brier")
    return brier if all(brier.of(each) is not None for each in summaries) else error_of(summaries[0])


def named(names: Sequence[str]) -> list[str]:
    spelt = [name.strip().lower().replace("-", "_") for name in names]
    for name in spelt:
        if name not in _WORDS:
            raise InputError(
                f"--metric must be one of {', '.join(_WORDS)}, not {name!r}{suggestion(name, _WORDS)}"
            )
    return spelt


def needs(name: str) -> str:
    if name == GAP:
        return "it needs the best single agent, and a run of pooled that is whole and does better"
    if name in (EXPOSURE, LABEL_EXPOSURE):
        return "it needs runs with --audit"
    return "it needs runs of the task that has it, with test rows; older runs kept only their error"


def half_width(values: Sequence[float]) -> float | None:
    """Of Student's 95% interval for the mean. One value has none."""
    if len(values) < 2:
        return None
    return float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))


def gap_closed(error: float, pooled: float, gap: float) -> float:
    """In per cent, on one split, where pooled data had the error `pooled`.

    `gap` is the mean over the splits of the best single agent's error less that of pooled data. A split's own
    can be next to nothing. The mean over splits is (alone - error) / (alone - pooled), in mean errors.
    """
    return 100 * (1 - (error - pooled) / gap)
