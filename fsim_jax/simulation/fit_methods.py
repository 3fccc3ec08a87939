"""The library's own fit in a study: batched through `fit`, or one at a time through an estimator."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core import bands, conditional
from fsim_jax.core.model import Model, scores_of
from fsim_jax.core.numerics.compilation import namespace
from fsim_jax.estimators.classifier import SingleIndexClassifier
from fsim_jax.estimators.functional_kernel import FunctionalKernelRegressor
from fsim_jax.estimators.single_index import SingleIndexRegressor
from fsim_jax.estimators.survival import SingleIndexSurvival
from fsim_jax.estimators.time_varying import TimeVaryingSingleIndexRegressor
from fsim_jax.functions import model as functions
from fsim_jax.functions.options import Options
from fsim_jax.simulation import curves
from fsim_jax.simulation.methods import Method, Numbers
from fsim_jax.simulation.scenario import Replicate
from fsim_jax.simulation.scoring import LEVEL, QUANTILES, score_forecasts

_MODELS = {
    "single_index": SingleIndexRegressor,
    "time_varying": TimeVaryingSingleIndexRegressor,
    "functional_kernel": FunctionalKernelRegressor,
    "survival": SingleIndexSurvival,
    "classifier": SingleIndexClassifier,
}
_FAMILY_MEASURES = {"binomial": ("error", "coverage"), "cox": ("error", "observation", "quantiles", "survival")}
_MEASURES = ("error", "coverage", "observation", "quantiles", "survival")
_DRAWS = 99
_DEFAULT_KEYS = ("measure", "uncensored", "drift", "n_curves", *vars(Options()))


def _forecasts(model: Model, new: dict[str, Any], measure: tuple[str, ...], interval: str = "default") -> Numbers:
    predicted = functions.predict(model, **new)
    found = {"probability" if model.family == "binomial" else "mean": predicted, "horizon": model.target.horizon}
    if model.family == "cox":
        found["mean"] = conditional.restricted_mean(model, functions.query_of(model, **new), model.target.horizon)
    if "survival" in measure:
        xp, (_, y, weights, *_) = namespace(), model.sample
        times = xp.nanquantile(xp.where(weights > 0, y, np.nan), np.linspace(0.1, 0.9, 9))
        alive = xp.exp(-conditional.cumulative_hazard(model, functions.query_of(model, **new), times))
        found |= {"times": times, "survival": alive, "risk": predicted if model.family == "cox" else -predicted}
    if "coverage" in measure:
        found["interval"] = functions.predict_interval(model, level=LEVEL, method=interval, **new)
    if "observation" in measure:
        found["observation"] = functions.predict_interval(model, level=LEVEL, kind="observation", **new)
    if "quantiles" in measure:
        found["quantiles"] = functions.predict_quantiles(model, quantiles=QUANTILES, **new)
    return found


def _classes(replicate: Replicate) -> Any:
    """A study's class is whether the response is positive."""
    return (replicate.lifetimes > 0).astype(replicate.y.dtype)


def _check_measures(measure: tuple[str, ...], family: str | None, of_mean: tuple[str, ...]) -> None:
    for name in measure:
        _checks.one_of("measure", name, _FAMILY_MEASURES.get(family or "", of_mean))


def _grids(replicate: Replicate, n_curves: int) -> list[np.ndarray]:
    return [curves.grid(replicate.curves.shape[1] // n_curves)] * n_curves


def _default(
    replicate: Replicate,
    key: Array,
    *,
    measure: tuple[str, ...] = ("error",),
    uncensored: bool = False,
    drift: bool = False,
    n_curves: int = 1,
    **settings: Any,
) -> Numbers:
    (y, event), grids = (replicate.lifetimes, None) if uncensored else replicate[1:3], _grids(replicate, n_curves)
    own = {"X": replicate.curves, "linear": replicate.linear, "time": replicate.time if drift else None}
    new: Numbers = {"X": replicate.new_curves, "linear": replicate.new_linear}
    new["time"] = replicate.new_time if drift else None
    if settings.get("n_basis"):
        settings["n_basis"] = min(settings["n_basis"], len(grids[0]))
    if settings.get("family") == "binomial":
        y, event = _classes(replicate), None
    model = functions.fit(y=y, grid=grids, weights=replicate.observed, event=event, **own, **settings)  # type: ignore[arg-type]
    found = _forecasts(model, new, measure) | {"scores": scores_of(model, replicate.new_curves)[:, 0]}
    if "drift_test" in measure:
        found["p_value"] = bands.drift_test(model, jax.random.split(key, _DRAWS)).p_value
    if "coverage" in measure and drift:
        found["end_interval"] = functions.predict_interval(model, new["X"], LEVEL, time=1.0, linear=new["linear"])
    if "coverage" in measure and replicate.linear.size:
        found |= {"coef": bands.linear_coefficients(model), "coef_error": bands.linear_standard_errors(model)}
    if "bootstrap" in measure:
        resampling: Numbers = {"method": "bootstrap", "n_bootstrap": _DRAWS, "random_state": key}
        found["bootstrap"] = functions.predict_interval(model, level=LEVEL, **resampling, **new)
    if "statistic" in measure:
        found["first"] = functions.predict_interval(model, level=LEVEL, **jax.tree.map(lambda a: a[:1], own))[0]
    return found


def _check_default(measure: tuple[str, ...] = (), drift: bool = False, **settings: Any) -> None:
    for name in settings:
        _checks.one_of("An option of the default", name, _DEFAULT_KEYS)
    _check_measures(measure, settings.get("family"), (*_MEASURES, "statistic", "drift_test", "bootstrap"))
    if "drift_test" in measure and not drift:
        raise ValueError("The measure 'drift_test' needs drift = true.")
    options = Options(**{name: value for name, value in settings.items() if hasattr(Options, name)})
    options.check(drift, has_linear=True)
    _checks.whole_number("n_indices", options.n_indices)
    options.smoothing(drift, rows=2**31)


def _estimator(
    replicate: Replicate,
    key: Any,
    *,
    model: str = "single_index",
    measure: tuple[str, ...] = ("error",),
    interval: str = "default",
    n_curves: int = 1,
    **parameters: Any,
) -> Numbers:
    X, new = np.hstack([replicate.curves, replicate.linear]), np.hstack([replicate.new_curves, replicate.new_linear])
    settings: dict[str, Any] = {"grid": _grids(replicate, n_curves)}
    if replicate.linear.size:
        settings["linear"] = list(range(replicate.curves.shape[1], X.shape[1]))
    if not replicate.observed.all():
        settings["missing"] = "impute"
    fitted, numbers = _MODELS[model](**settings | parameters), Numbers()
    times, where = ({"time": time} if model == "time_varying" else {} for time in (replicate.time, replicate.new_time))
    if model == "classifier":
        fitted.fit(X, _classes(replicate))
    else:
        fitted.fit(X, np.where(replicate.observed, replicate.y, np.nan), event=replicate.event, **times)
    if parameters.get("n_indices") == "auto":
        numbers |= {f"chose_{count}": float(fitted.n_indices_ == count) for count in (1, 2, 3)}
    if hasattr(fitted, "response_mean_"):
        numbers["response_mean_error"] = fitted.response_mean_ - replicate.lifetimes.mean()
    with warnings.catch_warnings(action="ignore", category=functions.ExtrapolationWarning):
        return _forecasts(fitted.model_, fitted._arguments(new, **where), measure, interval) | {"numbers": numbers}


def _check_estimator(
    model: str = "single_index", measure: tuple[str, ...] = (), interval: str = "default", **parameters: Any
) -> None:
    _checks.one_of("model", model, _MODELS)
    _checks.one_of("interval", interval, ("default", "asymptotic", "bootstrap"))
    _check_measures(measure, {"survival": "cox", "classifier": "binomial"}.get(model), _MEASURES)
    for name in parameters:
        _checks.one_of(f"A parameter of {model}", name, [*_MODELS[model]().get_params(), "n_curves"])


DEFAULT = Method(_default, score_forecasts, batched=False, check=_check_default)
ESTIMATOR = Method(_estimator, score_forecasts, on_host=True, check=_check_estimator)
