"""Random streams. Every party draws the same numbers from the run's seed, so row indices never travel."""

import zlib

import numpy as np

# The streams that results of the first release depend on keep their numbers. Any other is named by text.
SAMPLES, FOLDS = 0, 1
_TEST_SPLIT = (0, 0, 0, 2)


def generator(seed: int, *stream: int | str) -> np.random.Generator:
    words = [zlib.crc32(word.encode()) if isinstance(word, str) else word for word in stream]
    return np.random.default_rng([seed, len(words), *words])


def random_test_rows(rows: int, test_size: float, seed: int) -> np.ndarray:
    """Which of so many rows are held out, as a mask."""
    tested = max(1, round(test_size * rows)) if test_size else 0
    return np.random.default_rng([seed, *_TEST_SPLIT]).permutation(rows) < tested
