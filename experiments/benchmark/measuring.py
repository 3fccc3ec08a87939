"""Timing, and the data that every contestant gets."""

import json
import resource
import sys
import time

import numpy as np

BANDWIDTHS = np.linspace(0.05, 0.7, 10)
NEIGHBOURS = tuple(range(2, 21, 2))


def report(who, work, cold=None, warm=None, units=None, accuracy=None, peak=True):
    """`units` is a count and its name, such as the pairs of candidate and bandwidth."""
    unit = f"{1e9 * warm / units[0]:,.1f} ns a {units[1]}" if units else None
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) // 10**6
    row = {
        "cold": cold,
        "warm": warm and 1e3 * warm,
        "unit": unit,
        "peak": megabytes if peak else None,
        "accuracy": accuracy,
    }
    print(json.dumps({"who": who, "work": work, **row}), flush=True)


def measure(who, work, call, units=None, accuracy=None, budget=2.0, peak=True):
    """The first call is cold. Warm is the best of those that follow within the budget."""
    times = []
    while len(times) < 2 or (sum(times[1:]) < budget and len(times) < 30):
        start = time.perf_counter()
        result = call()
        getattr(result, "block_until_ready", lambda: None)()
        times.append(time.perf_counter() - start)
    report(who, work, times[0], min(times[1:]), units, accuracy and accuracy(result), peak)
    return result


def covariates(n, p=10):
    """Training data, then new rows with their true mean."""
    rng = np.random.default_rng(n)
    X, direction = rng.normal(size=(n + 1000, p)), rng.normal(size=p)
    z = X @ direction / np.linalg.norm(direction)
    mean = z + np.sin(2 * z)
    return X[:n], mean[:n] + 0.5 * rng.normal(size=n), X[n:], mean[n:]


def curves(n, points=100):
    rng = np.random.default_rng(n)
    t = np.linspace(0, 1, points)
    X = rng.normal(size=(n + 1000, 12)) / np.arange(1, 13) @ np.cos(np.pi * np.outer(np.arange(12), t))
    z = X @ np.exp(-20 * (t - 0.6) ** 2)
    mean = np.tanh(z / z.std()) + 0.2 * (z / z.std()) ** 2
    return X[:n], mean[:n] + 0.3 * rng.normal(size=n), X[n:], mean[n:]


def scores(n):
    """Enough candidates that a call's overhead does not count."""
    rng = np.random.default_rng(n)
    return rng.normal(size=(max(2, 200_000 // n), n)), rng.normal(size=n)


def error(new, mean):
    return lambda model: f"MSE {np.mean((model.predict(new) - mean) ** 2):.3g}"


def agrees(expected):
    return lambda found: f"differs by {np.abs(np.asarray(found) / expected - 1).max():.1g}"
