"""The limits within which the benchmark compares methods."""

import math
from typing import NamedTuple

from colonnade.experiments.report import naming

BUDGETS = {"1kB": 1000, "10kB": 10_000, "100kB": 100_000, "none": math.inf}
BITS = (8, 16, 32)
PLACES = {"all": "Shared labels", "fusion": "Labels at the fusion rank"}


class Limits(NamedTuple):
    budget: str  # for setup and training, as a study spells it
    bits: int | None = None  # for one prediction
    labels_at: str = "all"

    @property
    def bytes(self) -> float:
        return BUDGETS[self.budget]

    @property
    def training(self) -> str:
        return naming.size(self.bytes) if self.bytes < math.inf else "none"

    @property
    def prediction(self) -> str:
        return f"{self.bits} bits" if self.bits else "free"


BY_BUDGET = {place: [Limits(budget, None, place) for budget in BUDGETS] for place in PLACES}
BY_BITS = {budget: [Limits(budget, bits) for bits in (*BITS, None)] for budget in ("10kB", "none")}
EVERY = list(dict.fromkeys(each for own in (*BY_BUDGET.values(), *BY_BITS.values()) for each in own))
HEADLINE = [Limits("10kB", 16), Limits("10kB"), Limits("none", 32), Limits("none")]  # these are audited too
