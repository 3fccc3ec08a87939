"""The default beside a ridge and a constant, on designs where a flexible fit easily goes wrong, and on real sets.

python experiments/held_out.py designs [REPLICATIONS [ROWS,ROWS [NAME ...]]]
python experiments/held_out.py real FOLDER [float32]

FOLDER holds baselines.csv and an .npz for each set, with X, y, grid and fold, as docs/results.md describes them.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeCV

import fsim_jax as fj

GRID = np.linspace(0, 1, 40)
WAVES = np.cos(np.pi * np.outer(np.arange(25), GRID)) / (1 + np.arange(25))[:, None]
NEW_ROWS = 400


def ordinary(rng, rows):
    return rng.normal(size=(rows, len(WAVES))) @ WAVES + 0.05 * rng.normal(size=(rows, len(GRID)))


def score(X, centre=0.4):
    theta = np.exp(-((GRID - centre) ** 2) / 0.02) - 0.4 * GRID
    return X @ theta / np.linalg.norm(WAVES @ theta)


def with_noise(link, sd):
    def design(rng, rows):
        mean = link(score(X := ordinary(rng, rows)))
        return X, mean + sd * rng.normal(size=rows), mean

    return design


def mostly_zeros(rng, rows):
    chance = 1 / (1 + np.exp(1.8 - 0.8 * score(X := ordinary(rng, rows))))
    return X, (rng.random(rows) < chance) * rng.lognormal(0.5, 1, rows), chance * np.e


def rare_outcome(rng, rows):
    chance = 1 / (1 + np.exp(2.9 - score(X := ordinary(rng, rows))))
    return X, 1.0 * (rng.random(rows) < chance), chance


def counts(rng, rows):
    mean = np.exp(0.7 + 0.5 * score(X := ordinary(rng, rows)))
    return X, 1.0 * rng.poisson(mean), mean


def scans(link):
    def design(rng, rows):
        samples = ordinary(rng, rows // 3 + 1)
        X, mean = np.repeat(samples, 3, axis=0)[:rows], np.repeat(link(score(samples)), 3)[:rows]
        return X + 0.1 * ordinary(rng, rows), mean + np.repeat(0.7 * rng.normal(size=len(samples)), 3)[:rows], mean

    return design


def second_site(rng, rows):
    X = ordinary(rng, rows) + np.outer(np.arange(rows) % 16 == 0, 9 * np.sin(3 * GRID) + 4)
    return X, (mean := 0.5 * score(X)) + rng.normal(size=rows), mean


def heavy_tails(rng, rows):
    X = ordinary(rng, rows) / np.sqrt(rng.chisquare(3, (rows, 1)) / 3)
    return X, (mean := 0.2 * score(X)) + rng.lognormal(0, 0.8, rows) - np.exp(0.32), mean


DESIGNS = {
    "pure noise": with_noise(np.zeros_like, 1),
    "weak line": with_noise(lambda z: 0.27 * z, 1),
    "mostly zeros": mostly_zeros,
    "rare outcome": rare_outcome,
    "three scans": scans(lambda z: 0.8 * z),
    "second site": second_site,
    "heavy tails": heavy_tails,
    "uneven weights": with_noise(lambda z: 0.7 * z, 1),
    "curved": with_noise(lambda z: 2 * np.exp(-(z**2)), 0.4),
    "counts": counts,
    "curved scans": scans(np.square),
    "gentle curve": with_noise(np.tanh, 0.5),
}


def replicate(name, rows, seed):
    """The errors of the default, a ridge and a constant against the true mean, and the coverage of both intervals."""
    rng = np.random.default_rng([seed, rows, 1])
    (X, y, _), (new, new_y, mean) = DESIGNS[name](rng, rows), DESIGNS[name](rng, NEW_ROWS)
    weights = rng.lognormal(0, 1.5, rows) if name == "uneven weights" else None
    model = fj.SingleIndexRegressor(GRID).fit(X, y, weights=weights)
    ridge = RidgeCV(np.geomspace(1e-3, 1e6, 37)).fit(X, y, weights)
    errors = [
        np.mean((found - mean) ** 2)
        for found in (model.predict(new), ridge.predict(new), np.average(y, weights=weights))
    ]
    intervals = model.predict_interval(new), model.predict_interval(new, kind="observation")
    covered = [
        np.mean((ends[:, 0] <= truth) & (truth <= ends[:, 1]))
        for ends, truth in zip(intervals, (mean, new_y), strict=True)
    ]
    return *errors, *covered, np.diff(intervals[0]).mean(), model.facts()["link"]["linear"]


def designs(replications="20", sizes="60,180,1000", *names):
    print("| design | n | error | ÷ ridge | ÷ constant | mean covered | observation covered | length | straight |")
    for rows in map(int, sizes.split(",")):
        for name in names or DESIGNS:
            own, ridge, constant, *rest = np.mean([replicate(name, rows, seed) for seed in range(int(replications))], 0)
            cells = " | ".join(f"{value:.2f}" for value in (own / ridge, own / constant, *rest))
            print(f"| {name} | {rows} | {own:.3g} | {cells} |", flush=True)


def real(folder, dtype="float64"):
    peers, ratios = pd.read_csv(Path(folder) / "baselines.csv", index_col="set"), []
    for name, errors in peers.iterrows():
        with np.load(Path(folder) / f"{name}.npz") as data:
            X, y, grid, folds = (data[key] for key in ("X", "y", "grid", "fold"))
        fits = [fj.SingleIndexRegressor(grid, dtype=dtype).fit(X[folds != k], y[folds != k]) for k in range(5)]
        error = sum(((fit.predict(X[folds == k]) - y[folds == k]) ** 2).sum() for k, fit in enumerate(fits)) / len(y)
        ratios.append([error / errors["pls"], error / errors["ridge"]])
        print(f"{name}: {error:.4g}, {ratios[-1][0]:.2f} of PLS's and {ratios[-1][1]:.2f} of ridge's", flush=True)
    over_pls, over_ridge = np.transpose(ratios)
    print(f"Geometric mean ÷ PLS {np.exp(np.log(over_pls).mean()):.3f}; worst ÷ ridge {over_ridge.max():.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", fj.ExtrapolationWarning)
    {"designs": designs, "real": real}[sys.argv[1]](*sys.argv[2:])
