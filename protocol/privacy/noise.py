"""Label differential privacy by randomized response, on the classes or on a grid of real values."""

import hashlib
import math
import secrets

import numpy as np

MOST_LEVELS = 256


def private_generator(secret: int | None, *stream: int | str) -> np.random.Generator:
    """ChaCha20, keyed by a party's secret or else afresh.

    NumPy's own generators can be told from their outputs.
    """
    from randomgen import ChaCha  # type: ignore[import-untyped]

    words = [word if isinstance(word, str) else int(word) for word in stream]
    key = hashlib.sha256(
        repr([secrets.randbits(128) if secret is None else secret, *words]).encode()
    ).digest()
    return np.random.Generator(ChaCha(np.random.SeedSequence(int.from_bytes(key), pool_size=8), rounds=20))


def stray_chance(epsilon: float, levels: int) -> float:
    """The chance that a label becomes one given other level. Its own is e^ε times as likely."""
    odds = math.exp(-epsilon)
    return odds / (1 + (levels - 1) * odds)


def randomize_classes(
    codes: np.ndarray, classes: int, epsilon: float, random: np.random.Generator
) -> np.ndarray:
    redrawn = random.random(len(codes)) < classes * stray_chance(epsilon, classes)
    return np.where(redrawn, random.integers(classes, size=len(codes)), codes)


def randomize_values(
    values: np.ndarray, bounds: tuple[float, float], epsilon: float, random: np.random.Generator
) -> np.ndarray:
    """Values whose mean is the true one, once that is held within the bounds, so that fits stay unbiased.

    Each is rounded at random to a grid, randomized as a class is, and stretched to undo the pull to the
    middle.
    """
    (low, high), levels = bounds, min(range(2, MOST_LEVELS + 1), key=lambda count: _variance(epsilon, count))
    place = np.clip((values - low) / (high - low), 0, 1) * (levels - 1)
    rounded = np.floor(place + random.random(len(values))).clip(max=levels - 1).astype(int)
    noisy = randomize_classes(rounded, levels, epsilon, random) / (levels - 1)
    return low + (high - low) * (0.5 + (noisy - 0.5) / _kept(epsilon, levels))


def _kept(epsilon: float, levels: int) -> float:
    return -math.expm1(-epsilon) / (1 + (levels - 1) * math.exp(-epsilon))


def _variance(epsilon: float, levels: int) -> float:
    """Of a randomized value, for true ones that lie evenly on [0, 1]. No label enters the grid's choice."""
    kept, rounding = _kept(epsilon, levels), 1 / (6 * (levels - 1) ** 2)
    redrawn = (levels + 1) / (12 * (levels - 1))
    return (kept * (1 / 12 + rounding) + (1 - kept) * redrawn) / kept**2
