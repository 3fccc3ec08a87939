"""The whole method as three pure functions: `fit`, `predict` and `predict_interval`."""

import dataclasses
import warnings
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core import conditional, index_count, intervals, stack
from fsim_jax.core import model as core
from fsim_jax.core.model import Model, Query
from fsim_jax.core.numerics.compilation import computing, in_transformation, is_traced, namespace, remembered, to_numpy
from fsim_jax.core.numerics.constants import TIME_REACH
from fsim_jax.core.numerics.widening import needs_float64
from fsim_jax.core.stack import Stack
from fsim_jax.functions import arguments, training
from fsim_jax.functions.arguments import matrix, public
from fsim_jax.functions.options import Options


class ExtrapolationWarning(UserWarning):
    """Some queries lie far outside the training scores or times. Inside a transformation it is never raised."""


@computing()
@needs_float64
def fit(
    X: ArrayLike,
    y: ArrayLike,
    grid: Any = None,
    *,
    weights: ArrayLike | None = None,
    event: ArrayLike | None = None,
    time: ArrayLike | None = None,
    groups: Any = None,
    linear: ArrayLike | None = None,
    **settings: Any,
) -> Model:
    """Fit Y = βᵀW + r(⟨θ, X⟩) + ε or, with times, Y = βᵀW + m(u, ⟨θ, X⟩) + ε. The default needs no tuning.

    It works under `jit` and `vmap`, where the grid and the settings are static, and follows the dtype of X and y.
    There its input cannot be checked, so look at the model's `status`. To batch samples of different lengths, pad
    them with finite rows of weight 0.

    Parameters
    ----------
    X : array of shape (n, points)
        The curves.
    y : array of shape (n,)
        The responses, or the censored times.
    grid : array of shape (points,), or a list of grids, optional
        The curves' positions. With none they are even on [0, 1], and fewer than 12 columns are plain covariates.
    weights : array of shape (n,), optional
        They count in the smoother and in cross-validation, where a row is left out whole.
    event : array of shape (n,), optional
        True or 1 where the lifetime was seen, and false or 0 where y is censored.
    time : array of shape (n,), optional
        Numbers, in any order. The link may then drift.
    groups : array of shape (n,), optional
        A label for each row, shared by the repeated measurements of one sample. They are always held out together.
        With none, replicates are recognised from the data.
    linear : array of shape (n, q), optional
        W, the covariates that enter linearly.
    **settings
        The parameters of `SingleIndexRegressor` or, with `time`, of `TimeVaryingSingleIndexRegressor`, except
        `missing`, `preprocessor` and `time_column`. `n_indices="auto"` changes shapes, so it needs a plain call.
        `index=None` is Nadaraya–Watson on the Euclidean distance between the rows of X. `family="binomial"`, for a y
        of 0 or 1, is the fit of `SingleIndexClassifier`, and `family="cox"` is that of `SingleIndexSurvival`.

    Returns
    -------
    Model
        The same that an estimator holds as `model_`.

    Examples
    --------
    >>> from fsim_jax.datasets import load_tecator
    >>> X, y, grid, _ = load_tecator()
    >>> model = fit(X[:160], y[:160], grid)
    >>> float(np.mean((np.asarray(predict(model, X[160:])) - y[160:]) ** 2)) < 3
    True
    """
    for name in settings:
        _checks.one_of("A setting of fit", name, [field.name for field in dataclasses.fields(Options)])
    options = Options(**settings)
    rows = training.checked(options, X, y, weights, event, time, groups, linear)
    if options.n_indices == "auto" and in_transformation():
        raise ValueError("n_indices='auto' changes the model's shapes, so it cannot be used under jit or vmap.")

    def prepare(count: int) -> Any:
        return training.prepare(dataclasses.replace(options, n_indices=count), rows, grid)

    *problem, remembered_rows = prepare(1 if options.n_indices == "auto" else options.n_indices)
    model = core.fit(*problem)
    if options.n_indices == "auto":
        model = index_count.choose(
            model,
            lambda count: prepare(count)[:3],
            min(rows.curves.shape[1], options.n_basis or 3, 3 - (time is not None)),
        )
    if model.index and not is_traced(model.index.theta) and not np.all(model.index.theta.any(axis=0)):
        raise ValueError(
            "The scores are the same for every curve: X does not vary along the index or within its basis."
        )
    return dataclasses.replace(model, **remembered_rows)


def _warn_of(far: Any, text: str) -> None:
    if not in_transformation() and far.any():
        warnings.warn(f"{far.sum()} of {len(far)} {text}.", ExtrapolationWarning, stacklevel=5)


def rescaled_time(model: Model, time: Any, rows: int) -> Any:
    """u for each query. Far outside the training span it is held at the nearer end."""
    if (time is None) != (model.clock is None):
        raise ValueError("time= is needed by a model that was fitted with times, and by no other.")
    if time is None:
        return None
    xp, (times,), first = namespace(), arguments.floats(time=time), model.sample.time[0]  # type: ignore[index]
    _checks.same_length(rows, "X", time=times if times.ndim else None)
    u = model.clock.rescale(xp.broadcast_to(times, (rows,)))
    far = abs(u - xp.clip(u, first, 1)) > 2 * TIME_REACH * (1 - first)
    _warn_of(far, "times are far outside the training span, so the link is held at its end")
    return xp.where(far, xp.clip(u, first, 1), u)


_in_numpy = remembered(to_numpy)


def _usable(model: Any) -> Any:
    """With the arrays, and so the precision, of where it is used: inside a transformation or outside."""
    if not isinstance(model, Model | Stack):
        raise ValueError(f"model must be what fit returns, or an estimator's model_; found {type(model).__name__}.")
    if in_transformation():
        return model if is_traced(model.status) else jax.tree.map(jax.numpy.asarray, model)
    return _in_numpy(model) if isinstance(model.status, jax.Array) else model


def leading(model: Model | Stack) -> Model:
    """The model that knows the training rows: for a stack, its first member."""
    return model.models[0] if isinstance(model, Stack) else model


def query_of(model: Model | Stack, X: Any, time: Any = None, linear: Any = None) -> Query:
    """New rows, checked. The user is told of those far from the training rows."""
    model = leading(model)
    features = model.features
    curves = matrix("X", X, width=len(features.centre) if features else model.sample.columns.shape[1])
    (linear,) = arguments.floats(
        linear=matrix("linear", linear, len(curves), len(features.linear_scale) if features else 0)
    )
    with np.errstate(invalid="ignore"):
        query = Query(core.scores_of(model, curves), rescaled_time(model, time, len(curves)), linear, curves)
    # The scores show a value that is not finite, and are far fewer than the curves' points.
    if not is_traced(query.scores) and not np.isfinite(query.scores).all():
        _checks.finite("X", curves)
    if features and not in_transformation():
        _warn_of(core.is_far(model, query), "curves score far outside the training range, where the data say little")
    return query


def _in_dtype(values: Any, model: Model | Stack, query: Query) -> Array:
    return values.astype(arguments.float_dtype(query.curves, leading(model).target.y), copy=False)


@public
def predict(
    model: Model | Stack, X: ArrayLike, *, time: ArrayLike | None = None, linear: ArrayLike | None = None
) -> Array:
    """The mean response βᵀW + r̂(⟨θ, X⟩), or the restricted mean E[min(Y, τ)] where the model has a horizon τ.

    For the family "binomial" that is a probability. For "cox" it is a risk score, the log hazard ratio.

    Parameters
    ----------
    model : Model or Stack
        From `fit` or `fit_stack`, or an estimator's `model_`.
    X : array of shape (m, points)
        New curves, on the training grid.
    time : float or array of shape (m,)
        For a model that was fitted with times.
    linear : array of shape (m, q)
        For a model that was fitted with linear covariates.

    Returns
    -------
    array of shape (m,)
        The predictions.
    """
    query = query_of(fitted := _usable(model), X, time, linear)
    values = stack.predict(fitted, query.curves) if isinstance(fitted, Stack) else core.predict(fitted, query)
    return _in_dtype(values, fitted, query)


@public
@computing()
def predict_interval(
    model: Model | Stack,
    X: ArrayLike,
    level: float = 0.95,
    kind: str = "mean",
    *,
    method: str = "default",
    n_bootstrap: int = 200,
    random_state: Any = 0,
    time: ArrayLike | None = None,
    linear: ArrayLike | None = None,
) -> Array:
    """An interval for the mean, or for a new observation, from the link that predicts.

    For the mean it is Σlᵢyᵢ ± √(t²·Σlᵢ²eᵢ² + q²·V): lᵢ are local quadratic weights, eᵢ left-out residuals, V the
    error of θ, and t and q the Student and normal quantiles. It always holds the prediction. For an observation it
    runs between two of `predict_quantiles`, and holds the interval for the mean. If the upper one is infinite, the
    lower one alone has the chance `level` of being passed.

    Parameters
    ----------
    level : float
        The chance of covering. Static under `jit`.
    kind : {"mean", "observation"}
        What is to be covered.
    method : {"default", "bootstrap", "asymptotic"}
        For the mean: that formula; the wild bootstrap, with refits; or the papers' interval with its variance
        corrected, which is right only for a known index and a small bandwidth.
    n_bootstrap : int
        The number of refits.
    random_state : int, numpy.random.RandomState or JAX key
        Their seed.
    model, X, time, linear
        As in `predict`.

    Returns
    -------
    array of shape (m, 2)
        The lower and upper bounds.
    """
    model, level, keys = _usable(model), _checks.probabilities("level", level).item(), None
    _checks.one_of("kind", kind, ("mean", "observation"))
    _checks.one_of("method", method, ("default", "bootstrap", "asymptotic"))
    if kind == "observation" and method != "default":
        raise ValueError(f"method={method!r} gives an interval for the mean; kind='observation' has only the default.")
    if isinstance(model, Stack):
        if kind != "observation":
            raise ValueError("A stack has an interval only for a new observation: pass kind='observation'.")
        return predict_quantiles.__wrapped__(model, X, [(1 - level) / 2, (1 + level) / 2], time=time, linear=linear)  # type: ignore[attr-defined]
    if model.family != "gaussian" and method != "default":
        raise ValueError(f"method={method!r} has no use with family={model.family!r}, which has only the default.")
    if method == "bootstrap":
        fewest = int(np.ceil(1 / (1 - level) - 1e-9))
        keys = arguments.random_keys(random_state, _checks.whole_number("n_bootstrap", n_bootstrap, fewest))
    query = query_of(model, X, time, linear)
    if kind == "observation":
        return _in_dtype(conditional.observation_interval(model, query, level), model, query)
    return _in_dtype(intervals.mean_interval(model, query, level, method, keys), model, query)


@public
@computing()
def predict_quantiles(
    model: Model | Stack,
    X: ArrayLike,
    quantiles: Any = (0.1, 0.5, 0.9),
    *,
    time: ArrayLike | None = None,
    linear: ArrayLike | None = None,
) -> Array:
    """Quantiles r̂(z) + s(z)·Q(p ∣ z) of a new response, with s the residuals' local size and Q their Beran quantile.

    Censored times get the quantiles of a hazard model on the score, if that predicts held-out rows better.

    Parameters
    ----------
    quantiles : sequence of float
        The levels p. Static under `jit`.
    model, X, time, linear
        As in `predict`.

    Returns
    -------
    array of shape (m, len(quantiles))
        They never cross, and are not negative if no training response is. One past the end of follow-up is infinite.
    """
    levels = _checks.probabilities("quantiles", quantiles).ravel()
    query = query_of(fitted := _usable(model), X, time, linear)
    if isinstance(fitted, Stack):
        return _in_dtype(stack.quantiles(fitted, query.curves, levels), fitted, query)
    return _in_dtype(conditional.quantiles(fitted, query, levels), fitted, query)
