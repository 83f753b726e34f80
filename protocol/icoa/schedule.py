"""How many rounds ICOA runs, on how many rows, and when the agents send their residuals."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    size: int  # rows of a sample
    rounds: int
    sampled: bool  # a sample is less than all the rows
    parallel: bool  # agents refit all at once, not one by one
    tolerance: float

    def starts_with_residuals(self, round: int) -> bool:
        """On all the rows, those that the agents sent after their last turns still hold."""
        return round == 1 or self.sampled or self.parallel

    def residuals_sent(self) -> int:
        """By each agent, over all the rounds."""
        at_starts = self.rounds if self.sampled or self.parallel else 1
        return at_starts + (0 if self.parallel else self.rounds)
