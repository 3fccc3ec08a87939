"""Simulated data of one shape, so that tests share compilations."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

GRID = np.linspace(0, 1, 20)
THETA = np.sin(2 * np.pi * GRID) + 0.5
WEIGHTS = np.r_[0.5, np.ones(18), 0.5] / 19
THETA /= np.sqrt(WEIGHTS @ THETA**2)


class Data(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    z: np.ndarray
    mean: np.ndarray


def draw(seed=0, n=200, link=np.tanh, noise=0.2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 8)) / np.arange(1, 9) ** 0.5 @ np.cos(np.pi * np.outer(np.arange(8), GRID))
    z = X @ (WEIGHTS * THETA) / 0.54
    return Data(X, link(z) + noise * rng.normal(size=n), z, link(z))


def censored(y, seed=0, scale=2.0):
    limit = np.quantile(y, 0.01) + np.random.default_rng(seed + 10_000).exponential(scale, len(y))
    return np.minimum(y, limit), y <= limit


def structured(time, event):
    return np.array(list(zip(event, time, strict=True)), dtype=[("event", bool), ("time", float)])


def autoregressive(rng, n, correlation=0.7):
    errors = rng.normal(size=n)
    for i in range(1, n):
        errors[i] = correlation * errors[i - 1] + np.sqrt(1 - correlation**2) * errors[i]
    return errors


def frame(X, **columns):
    return pd.concat([pd.DataFrame(columns), pd.DataFrame(X, columns=850.0 + 10 * np.arange(X.shape[1]))], axis=1)


def tricube(distance):
    """With a constant that the library must scale away, and no care for a negative distance."""
    return 70 / 81 * jnp.maximum(1 - distance**3, 0) ** 3


def covered(interval, truth):
    return (interval[:, 0] <= truth) & (truth <= interval[:, 1])


def assert_same(found, expected):
    """A GPU adds scattered terms in no fixed order, so two runs there differ by rounding."""
    assert_allclose(found, expected, rtol=1e-8, atol=1e-8)
