"""Scores for predictions of censored lifetimes."""

import numpy as np

from fsim_jax.estimators.response import Response, known_targets


def _weight_below(ranks: np.ndarray, weights: np.ndarray, ends: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For each end, the weight of the rows before it whose rank is under its limit. Each bit of it is a block."""
    totals, size = np.zeros(len(ends)), len(ranks) + 1
    for bit in range(len(ranks).bit_length()):
        order = np.argsort(keys := (np.arange(len(ranks)) >> bit) * size + ranks)
        running, block = np.append(0, np.cumsum(weights[order])), (ends >> bit) - 1
        inside = running[np.searchsorted(keys[order], block * size + limits)] - running[np.maximum(block, 0) << bit]
        totals += (ends >> bit & 1) * inside
    return totals


def concordance(observed: Response, risks: np.ndarray) -> float:
    """Harrell's. A row censored at another's event outlived it, and tied risks count a half."""
    event = np.ones(len(risks), bool) if observed.event is None else observed.event
    lateness = 2 * np.unique(observed.y, return_inverse=True)[1] + ~event
    order = np.argsort(-lateness)
    ranks, weights, seen = np.unique(risks, return_inverse=True)[1][order], observed.weights[order], event[order]
    outlived_by = np.searchsorted(-lateness[order], -lateness[order][seen])
    pairs = weights[seen] @ np.append(0, np.cumsum(weights))[outlived_by]
    if not pairs:
        raise ValueError("No row to score outlives another's event, so no pair has a known order.")
    right = sum(_weight_below(ranks, weights, outlived_by, ranks[seen] + tied) for tied in (0, 1)) / 2
    return float(weights[seen] @ right / pairs)


def integrated_brier_score(observed: Response, times: np.ndarray, alive: np.ndarray, training: Response) -> float:
    """The mean over the span of `times` of (1{Y > t} − S(t))², where the rows whose state is known stand for all."""
    scores = []
    for time, chances in zip(times, alive.T, strict=True):
        weights = known_targets(observed, np.nextafter(time, np.inf), training)[1]
        scores.append(weights @ ((observed.y > time) - chances) ** 2 / observed.weights.sum())
    return float(np.trapezoid(scores, times) / np.ptp(times) if len(times) > 1 else scores[0])
