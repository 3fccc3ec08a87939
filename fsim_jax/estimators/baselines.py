"""The linear methods that a model is compared with: PLS and ridge regression, each tuned on held-out groups."""

from collections.abc import Callable

import numpy as np

_INNER_FOLDS = 5
_MOST_COMPONENTS = 30
_PENALTIES = np.geomspace(1e-11, 10, 37)

Path = Callable[[np.ndarray, np.ndarray], np.ndarray]


def pls_path(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """For centred data, the coefficients with each number of components, one a column."""
    rotations, loadings, steps = np.zeros((3, _MOST_COMPONENTS, X.shape[1]))
    covariance, floor = y @ X, 1e-24 * np.vdot(X, X)
    for k in range(min(_MOST_COMPONENTS, len(X) - 1, X.shape[1])):
        direction = covariance / (np.linalg.norm(covariance) or 1)
        rotations[k] = direction - (loadings @ direction) @ rotations
        scores = X @ rotations[k]
        if (square := scores @ scores) <= floor:
            break
        loadings[k], slope = scores @ X / square, rotations[k] @ covariance / square
        steps[k], covariance = slope * rotations[k], covariance - slope * square * loadings[k]
    return np.cumsum(steps, axis=0).T


def ridge_path(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The same for each penalty, from the smaller of the two Gram matrices."""
    is_wide = X.shape[1] > len(X)
    values, vectors = np.linalg.eigh(X @ X.T if is_wide else X.T @ X)
    along = (y if is_wide else y @ X) @ vectors
    solved = vectors @ (along[:, None] / (abs(values)[:, None] + _PENALTIES * (values.sum() or 1)))
    return X.T @ solved if is_wide else solved


def tuned(
    path: Path, X: np.ndarray, y: np.ndarray, weights: np.ndarray, groups: np.ndarray, new: np.ndarray
) -> np.ndarray:
    """Predictions at the point of the path with the least error in inner folds."""

    def predictions(rows: np.ndarray, at: np.ndarray) -> np.ndarray:
        centre, level, root = (
            np.average(X[rows], 0, weights[rows]),
            np.average(y[rows], 0, weights[rows]),
            weights[rows] ** 0.5,
        )
        return level + (at - centre) @ path(root[:, None] * (X[rows] - centre), root * (y[rows] - level))

    used, codes = weights > 0, np.unique(groups, return_inverse=True)[1]
    # Dealt in the order of their responses, so that the order of the rows does not matter.
    folds = np.argsort(np.argsort(np.bincount(codes, y) / np.bincount(codes)))[codes] % _INNER_FOLDS
    tests = [test for fold in range(_INNER_FOLDS) if (used & ~(test := folds == fold)).any()]
    errors = sum(weights[test] @ (y[test, None] - predictions(used & ~test, X[test])) ** 2 for test in tests)
    return predictions(used, new)[:, np.argmin(errors)]
