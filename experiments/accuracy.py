"""Test errors of the default fit against tuned PLS and against the grid search.

python experiments/accuracy.py [gasoline.csv]
"""

import sys
import warnings

import jax
import numpy as np
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold

import fsim_jax as fj
from fsim_jax.simulation import LINKS, curves

SHUFFLES = 3


def tuned_pls(X, y, new):
    def path(X, y, new):
        model = PLSRegression(min(20, len(y) // 2), scale=False).fit(X, y)
        return y.mean() + np.cumsum(model.transform(new) * model.y_loadings_[0], axis=1)[:, :most]

    most = min(20, len(y) * 2 // 5 - 1)
    folds = KFold(5, shuffle=True, random_state=0).split(X)
    errors = sum(((path(X[a], y[a], X[b]) - y[b, None]) ** 2).sum(axis=0) for a, b in folds)
    return path(X, y, new)[:, errors.argmin()]


def ours(**parameters):
    return lambda X, y, new: fj.SingleIndexRegressor(**parameters).fit(X, y).predict(new)


def ten_fold(method, X, y, shuffles=SHUFFLES):
    folds = (fold for seed in range(shuffles) for fold in KFold(10, shuffle=True, random_state=seed).split(X))
    return sum(((method(X[a], y[a], X[b]) - y[b]) ** 2).sum() for a, b in folds) / len(y) / shuffles


def real_spectra(gasoline):
    X, y, *_ = fj.datasets.load_tecator()
    for name, method in (("PLS", tuned_pls), ("default", ours()), ("two indices", ours(n_indices=2))):
        print(f"Tecator fat, usual split, {name}: {np.mean((method(X[:160], y[:160], X[160:]) - y[160:]) ** 2):.3g}")
    first = np.sort(np.unique(X, axis=0, return_index=True)[1])
    print(f"Tecator fat, 10-fold, two indices: {ten_fold(ours(n_indices=2), X[first], y[first]):.3g}")
    cases = {f"Tecator {name}": (X[first], fj.datasets.load_tecator(name).y[first]) for name in ("fat", "protein")}
    if gasoline:
        table = fj.read_table(gasoline)
        cases["gasoline"] = (table.curves().to_numpy(), table["octane"])
    for name, data in cases.items():
        own, pls = ten_fold(ours(), *data), ten_fold(tuned_pls, *data)
        print(f"{name}, 10-fold: {own:.3g} against PLS {pls:.3g}, ratio {own / pls:.2f}")


def mixture_spectra(rng, rows, outliers):
    """Eight absorption peaks on a random baseline, with a nearly linear response."""
    t = np.linspace(0, 1, 100)
    peaks = np.exp(-0.5 * ((t - rng.uniform(0, 1, (8, 1))) / rng.uniform(0.02, 0.12, (8, 1))) ** 2)
    amounts = rng.gamma(4, 0.25, (rows, 8))
    X = amounts @ peaks + rng.normal(0, 0.3, (rows, 2)) @ [np.ones(100), t] + rng.normal(0, 0.01, (rows, 100))
    z = (amounts[:, 0] + 0.5 * amounts[:, 1] - 1.5) / 0.56
    y = z + 0.02 * z**2 + rng.normal(0, 0.2, rows)
    if "responses" in outliers:
        y[:3] += rng.choice([-1, 1], 3) * rng.uniform(1, 3, 3)
    if "curves" in outliers:
        X[3:5] = X.mean(axis=0) + 4 * (X[3:5] - X.mean(axis=0))
    return X, y


def simulated_spectra():
    for outliers in ("none", "responses", "curves", "responses and curves"):
        samples = [mixture_spectra(np.random.default_rng(1000 + k), (60, 120)[k % 2], outliers) for k in range(12)]
        ratios = [ten_fold(ours(), *data, 1) / ten_fold(tuned_pls, *data, 1) for data in samples]
        print(f"Simulated spectra, outliers {outliers}: ratio to PLS {np.mean(ratios):.2f}, worst {max(ratios):.2f}")


def index_off_the_grid():
    t = curves.grid(50)
    for name in ("tanh", "cubic", "bump", "square"):
        errors = np.zeros(3)
        for seed in range(8):
            rng = np.random.default_rng(seed)
            X = rng.normal(size=(3000, 9)) / np.arange(1, 10) @ curves.wave_basis(50, 9, constant=True)
            z = X @ (np.exp(-50 * (t - 0.3) ** 2) - 0.5 * t)
            mean = np.asarray(LINKS[name](z / z.std()))
            y = mean[:1000] + 0.3 * mean.std() * rng.normal(size=1000)
            errors += [
                np.mean((ours(index=i)(X[:1000], y, X[1000:]) - mean[1000:]) ** 2) for i in ("auto", "refine", "grid")
            ]
        print(
            f"Index off the grid, {name} link: default {errors[0] / errors[2]:.2f}, refined "
            f"{errors[1] / errors[2]:.2f} of the grid's error"
        )


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", fj.ExtrapolationWarning)
    real_spectra(sys.argv[1] if len(sys.argv) > 1 else None)
    simulated_spectra()
    index_off_the_grid()
