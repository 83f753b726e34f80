"""When the share misclassified alone would mislead."""

from collections.abc import Sequence

RARE = 0.5  # of an even share of the rows: with two classes, a quarter of them


def has_rare_class(shares: Sequence[float] | None) -> bool:
    return bool(shares and min(shares) < RARE / len(shares))
