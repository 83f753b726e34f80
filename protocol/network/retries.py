"""What lost frames cost, and how much of a limit must be kept back for that.

A frame that is lost and sent again whole may take several times its length, so a protocol of a few large
frames could plan on little of its budget. Under a limit, frames are therefore lost and sent again in short
segments, whose retries average out.
"""

import math
from bisect import bisect_left

import numpy as np

SEGMENT = 16  # bytes, at most
RISK = 1e-4  # that the retries take more than was kept back for them


def resent_segments(size: int, loss: float, seed: int) -> list[int]:
    """The bytes of each retry of a frame: its segments that are still missing."""
    random, sizes = np.random.default_rng(seed), []
    missing = segments = math.ceil(size / SEGMENT)
    while missing := int(np.count_nonzero(random.random(missing) < loss)):
        sizes.append(round(size * missing / segments))
    return sizes


def arriving(total: float, loss: float) -> int:
    """The bytes that can be planned, if with their retries they must not pass the total.

    By Chernoff's bound, fewer than a share `a` of n tries succeed with a chance below exp(-n KL(a, 1 -
    loss)).
    """

    def is_risky(planned: int) -> bool:
        share = planned / total
        divergence = share * math.log(share / (1 - loss)) + (1 - share) * math.log((1 - share) / loss)
        return divergence * total / SEGMENT < -math.log(RISK)

    return bisect_left(range(1, math.ceil(total * (1 - loss))), True, key=is_risky) if loss else int(total)


def needed(planned: float, loss: float) -> int:
    """The least total of which so many bytes can be planned."""
    return bisect_left(range(2**50), planned, key=lambda total: arriving(total, loss))
