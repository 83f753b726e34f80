"""What a sum of the agents' outputs misses: where to look for it, and what can be had for no bytes."""

from dataclasses import replace
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from colonnade.fusion.combiners import Layered, Outputs, Product
from colonnade.fusion.crowd.neighbours import correction
from colonnade.fusion.stack import stack
from colonnade.protocol.frugal.board import Board, significance

LEADING = 12  # only this many agents are paired, so that the search does not grow as their number squared
TRIALS = 6  # products of contributions that are tried
EVIDENCE = 3.0  # standard errors; more than a correction needs, since the best of many pairs is taken
LEAD_EVIDENCE = 4.0  # and more again for a product that must be paid for
LEAST_ROWS = 100  # fewer cannot show an interaction


class Lead(NamedTuple):
    """A sign that two agents interact: the residual follows `factor`, from the second, times the first's."""

    pair: tuple[int, int]
    factor: np.ndarray
    share: float  # of the residual, at least: their outputs show only part of an interaction
    clear: bool  # more than luck


def leads(board: Board) -> list[Lead]:
    """For each pair, the functions of their outputs whose product is clearest in the residual. Best first."""
    shapes = {i: _shapes(board, i) for i in _leading(board)}
    found = []
    for i, j in combinations(shapes, 2):
        left, _, right = np.linalg.svd(shapes[i].T @ (board.residual * shapes[j]))
        u, v = shapes[i] @ left[:, :1], shapes[j] @ right[:1].T
        # Choosing the two functions adds about this much to the squared statistic, even of pure noise.
        evidence = significance(board.residual, u * v) ** 2 - 1.5 * (len(left) + len(right) - 2)
        found.append(Lead((i, j), v, evidence / len(board.y), evidence > LEAD_EVIDENCE**2))
    return sorted(found, key=lambda lead: -lead.share)


def _leading(board: Board) -> list[int]:
    spreads = np.array([board.contribution(i).std() for i in range(board.agents)])
    return [int(i) for i in np.argsort(-spreads, kind="stable")[:LEADING] if spreads[i] > 1e-9]


def _shapes(board: Board, agent: int) -> np.ndarray:
    """Centred, orthonormal cubics in an agent's contribution and in its latest factors."""
    known = np.hstack([board.contribution(agent), *(board.sent[agent][m] for m in board.factors(agent)[-2:])])
    z = ((known - known.mean(axis=0)) / (known.std(axis=0) + 1e-100)).clip(-3, 3)
    powers = np.hstack([z, z**2, z**3])
    basis, sizes, _ = np.linalg.svd(powers - powers.mean(axis=0), full_matrices=False)
    return basis[:, sizes > 1e-3 * sizes[0]]


def polished(board: Board) -> Layered:
    """The board's combiner, with products of contributions and the crowd wherever they clearly help."""
    layered = board.combiner()
    if len(board.y) < LEAST_ROWS or board.width > 1 or not layered.base.weights.any():
        return layered
    outputs = board.outputs()
    parts = {i: outputs[i][:, :1] - outputs[i][:, 0].mean() for i in _leading(board)}
    evidence = {
        (i, j): abs(significance(board.residual, parts[i] * parts[j]))
        for i, j in combinations_with_replacement(parts, 2)
    }
    for i, j in sorted(evidence, key=lambda pair: -evidence[pair])[:TRIALS]:
        if evidence[i, j] > EVIDENCE:
            trial = _refitted(layered, Product(i, 0, j, 0, 0.0), outputs, board.y)
            before = layered.combine(outputs)
            if significance(board.y - before, trial.combine(outputs) - before) > EVIDENCE:
                layered = trial
    if not board.logistic:
        layered.crowd = correction(layered.contributions(outputs), board.y - layered.total(outputs))
    return layered


def _refitted(layered: Layered, product: Product, outputs: Outputs, y: np.ndarray) -> Layered:
    base, products = layered.base, [*layered.products, product]
    used = np.flatnonzero(base.weights).tolist()
    channels = [outputs[i][:, 0] for i in used]
    channels += [
        outputs[p.first][:, p.first_column] * outputs[p.second][:, p.second_column] for p in products
    ]
    prior = np.r_[base.weights[used], [p.weight for p in products], base.offset]
    fitted, offset = stack(np.array(channels)[:, :, None], y, prior, 1e-3 * np.eye(len(prior)), base.logistic)
    weights = np.zeros_like(base.weights)
    weights[used] = fitted[: len(used)]
    products = [replace(p, weight=float(w)) for p, w in zip(products, fitted[len(used) :], strict=True)]
    return Layered(replace(base, weights=weights, offset=offset), layered.width, products)
