"""A model's error on rows that it has not seen, in the terms of its field, beside simpler methods."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.metrics import roc_auc_score
from sklearn.utils.validation import check_is_fitted

from fsim_jax.core.numerics.compilation import computing
from fsim_jax.estimators import baselines, folds, lifetime_scores, response
from fsim_jax.estimators.folds import Trial
from fsim_jax.estimators.novelty import STATISTICS
from fsim_jax.estimators.response import Response
from fsim_jax.functions.model import ExtrapolationWarning
from fsim_jax.functions.survival import kaplan_meier

_REASONS = {
    "T2": "leverage",
    "Q": "residual distance",
    "peak": "a stray point",
    "error": "large error",
    "score": "score out of range",
}
_METHODS = ("model", "PLS", "ridge", "constant")
_BRIER_LEVELS = np.linspace(0.1, 0.9, 9)


class Validation(NamedTuple):
    """What `validate` returns.

    Attributes
    ----------
    scheme : str
        The folds, or the test rows, in words.
    figures : DataFrame
        A row for each method, and a column for each measure.
    predictions : DataFrame
        A row for each tested row, labelled by its place in X: `measured`, its `weight`, and each method's prediction.
        Lifetimes add `event` and `risk`. Then come `T2`, `Q` and `peak` as multiples of their limits, and `outside`.
    probabilities : DataFrame or None
        For the same rows, the model's probability of each class, or of outlasting each of a few times.
    """

    scheme: str
    figures: pd.DataFrame
    predictions: pd.DataFrame
    probabilities: pd.DataFrame | None

    @property
    def suspects(self) -> pd.DataFrame:
        """The rows of `predictions` with an unusual curve or an outlying error, worst first, with the `reason`."""
        rows = self.predictions
        errors = (
            abs(rows["model"] - rows["measured"]) if "constant" in rows and "event" not in rows else 0 * rows["weight"]
        )
        # The cut-off is what the largest of so many normal errors passes once in twenty samples.
        limit = errors.quantile(0.9) / ndtri(0.95) * ndtri(1 - 0.025 / len(rows))
        sizes = rows[list(STATISTICS)].assign(error=errors / (limit or np.inf))
        flags = (sizes > 1).assign(score=rows["outside"] & (sizes[list(STATISTICS)] <= 1).all(axis=1))
        order = sizes.max(axis=1)[flags.any(axis=1)].sort_values(ascending=False).index
        return rows.loc[order].assign(
            reason=[", ".join(_REASONS[name] for name in flags.columns[own]) for own in flags.loc[order].to_numpy()]
        )

    @property
    def confusion(self) -> pd.DataFrame:
        """For classes: how many rows of each true class, down the side, were given each label."""
        classes, rows = self.probabilities.columns, self.predictions  # type: ignore[union-attr]
        return pd.crosstab(rows["measured"], rows["model"]).reindex(index=classes, columns=classes, fill_value=0)


def _means(trial: Trial, horizon: float, training: Response) -> dict[str, Any]:
    y, weights = response.known_targets(trial.model._response, horizon, training)
    # Linear columns are scaled far up, so that a penalty leaves them nearly free.
    factors = 10 * np.sqrt(trial.seen.curves.var(axis=0).sum()) / trial.seen.linear.std(axis=0)
    design, new = (np.hstack([rows.curves, rows.linear * factors]) for rows in (trial.seen, trial.unseen))
    paths = {"PLS": baselines.pls_path, "ridge": baselines.ridge_path}
    linear_fits = {name: baselines.tuned(path, design, y, weights, trial.groups, new) for name, path in paths.items()}
    return {"model": trial.model.predict(trial.unseen)} | linear_fits | {"constant": np.average(y, weights=weights)}


def _calibration_figures(y: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> dict[str, float]:
    """The bias is of predicted less measured, and the slope is of predicted on measured."""
    errors, rows = predicted - y, int(np.count_nonzero(weights))
    bias, square = np.average(errors, weights=weights), np.average(errors**2, weights=weights)
    (variance, covariance), (_, error_variance) = np.cov(y, errors, aweights=weights, ddof=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = {
            "slope": 1 + covariance / variance,
            "R²": 1 - square / variance,
            "RPD": (variance / error_variance) ** 0.5,
        }
    return {"RMSE": square**0.5, "bias": bias, "SEP": (rows / max(rows - 1, 1) * error_variance) ** 0.5} | ratios


def _class_figures(observed: Response, chances: np.ndarray) -> dict[str, float]:
    truth, shares = observed.y[:, None] == np.arange(chances.shape[1]), observed.weights / observed.weights.sum()
    areas = [
        roc_auc_score(own, p, sample_weight=shares)
        for own, p in zip(truth.T, chances.T, strict=True)
        if 0 < own.sum() < len(own)
    ]
    return {
        "log loss": shares @ -np.log(chances[truth]),
        "Brier score": shares @ ((truth - chances) ** 2).sum(axis=1) / 2,
        "accuracy": shares @ (chances.argmax(axis=1) == observed.y),
        "AUC": float(np.mean(areas)) if areas else np.nan,
    }


def _forecasts(trial: Trial, horizon: float, training: Response, times: Any) -> tuple[dict[str, Any], Any]:
    """Each method's predictions, and the model's and a constant's probabilities where there are any."""
    model, own, unseen = trial.model, trial.model._response, trial.unseen
    if hasattr(model, "classes_"):
        shares = np.bincount(own.y.astype(int), own.weights) / own.weights.sum()
        return {"model": model.predict(unseen)}, np.broadcast_arrays(model.predict_proba(unseen), shares)
    is_risk = hasattr(model, "predict_median")
    found = {"risk": model.predict(unseen)} if is_risk else _means(trial, horizon, training)
    if times is None:
        return found, None
    overall = kaplan_meier(own.y, _events(own), times, weights=own.weights)
    found = found if is_risk else found | {"risk": -found["model"]}
    return found, np.broadcast_arrays(model.predict_survival_function(unseen, times), overall)


def _novelty(trial: Trial) -> dict[str, Any]:
    found = trial.model._diagnosis(trial.unseen.curves)
    return {name: found[name] / found[f"{name}_limit"] for name in STATISTICS} | {"outside": found["outside"]}


def _events(observed: Response) -> np.ndarray:
    return np.ones(len(observed.y), bool) if observed.event is None else observed.event


def _test_trial(model: Any, X: Any, test: tuple[Any, Any]) -> Trial:
    unseen, y = model._read(test[0]), test[1]
    if hasattr(model, "classes_") and (y := pd.Index(model.classes_).get_indexer(np.ravel(y))).min() < 0:
        raise ValueError(
            f"The test rows have the class {np.ravel(test[1]).tolist()[y.argmin()]!r}, which the model never saw."
        )
    observed = response.read(y, None, None, len(unseen.curves), "validate", allow_missing=True)
    response.check_events_given(observed, model._response)
    return Trial(model, folds.training_inputs(model, X), model.groups_, unseen, observed, np.arange(len(observed.y)))


def _brier_times(training: Response) -> np.ndarray:
    times = np.unique(np.quantile(training.y[_events(training)], _BRIER_LEVELS, method="lower"))
    return times[(times < training.y.max()) | (times == times[0])]


def _pooled(trials: Iterator[Trial], *settings: Any) -> tuple[Response, pd.DataFrame, dict[str, np.ndarray]]:
    """For all tested rows that count, in their own order: the response, the predictions and any probabilities."""
    tables, responses, chances = [], [], []
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        for trial in trials:
            found, probabilities = _forecasts(trial, *settings)
            tables.append(pd.DataFrame(found | _novelty(trial), trial.rows))
            responses.append(trial.observed)
            chances.append(probabilities)
    table = pd.concat(tables)
    fields: Any = [None if parts[0] is None else np.concatenate(parts) for parts in zip(*responses, strict=True)]
    observed = Response(*fields)
    order = np.argsort(table.index)
    order = order[observed.weights[order] > 0]
    pooled: Any = [] if chances[0] is None else np.concatenate(chances, axis=1)[:, order]
    return observed.rows(order), table.iloc[order].copy(), dict(zip(("model", "constant"), pooled, strict=False))


@computing()
def validate(model: Any, X: Any, *, cv: int = 10, test: tuple[Any, Any] | None = None) -> Validation:
    """Measure a fitted model's error on held-out rows. Each fold refits everything, preprocessing included.

    A regressor gets RMSECV (or RMSEP), bias, SEP, slope, R² and RPD, beside tuned PLS, tuned ridge and a constant.
    Lifetimes get the concordance and the integrated Brier score. Classes get log loss, Brier score, accuracy and AUC.
    Groups stay whole, and a series is tested forward in time.

    Parameters
    ----------
    model : estimator
        One of this library's, fitted.
    X : table of shape (n, columns)
        The rows that it was fitted to.
    cv : int
        The number of folds.
    test : (X, y), optional
        Test rows, in place of folds. Censored times are a structured array.

    Returns
    -------
    Validation
        The figures, and the held-out predictions.
    """
    if hasattr(model, "response_names_"):
        raise ValueError("This model has several responses. Validate each of its estimators_.")
    check_is_fitted(model)
    training = model._response
    if test is None:
        scheme, horizon, trials = folds.cross_validation(model, X, cv)
    else:
        trials = iter([trial := _test_trial(model, X, test)])
        scheme, horizon = f"{np.count_nonzero(trial.observed.weights):,} test rows", getattr(model, "horizon_", np.inf)
    times = _brier_times(training) if training.is_censored or hasattr(model, "predict_median") else None
    observed, table, chances = _pooled(trials, horizon, training, times)
    figures: dict[str, dict[str, float]] = {}
    if "constant" in table:
        y, weights = response.known_targets(observed, horizon, training)
        figures = {name: _calibration_figures(y, table[name].to_numpy(), weights) for name in _METHODS}
    table.insert(0, "weight", observed.weights)
    if times is not None:
        table.insert(0, "event", _events(observed))
        for name, alive in chances.items():
            ranking = lifetime_scores.concordance(observed, table["risk"].to_numpy()) if name == "model" else 0.5
            brier = lifetime_scores.integrated_brier_score(observed, times, alive, training)
            figures[name] = figures.get(name, {}) | {"concordance": ranking, "Brier score": brier}
    elif chances:
        figures = {name: _class_figures(observed, values) for name, values in chances.items()}
    table.insert(0, "measured", model.classes_[observed.y.astype(int)] if hasattr(model, "classes_") else observed.y)
    probabilities = pd.DataFrame(chances["model"], table.index, getattr(model, "classes_", times)) if chances else None
    named = pd.DataFrame.from_dict(figures, orient="index").rename(
        columns={"RMSE": "RMSECV" if test is None else "RMSEP"}
    )
    return Validation(scheme, named, table, probabilities)
