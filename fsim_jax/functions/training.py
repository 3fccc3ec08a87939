"""The arguments of `fit`, checked and screened, and then as the core takes them."""

from typing import Any, NamedTuple

import numpy as np

from fsim_jax import _checks
from fsim_jax.core.fitting import Settings
from fsim_jax.core.index import line
from fsim_jax.core.index.features import centre_and_variance
from fsim_jax.core.index.problem import Sample
from fsim_jax.core.model import in_time_order
from fsim_jax.core.numerics import constants, padding
from fsim_jax.core.numerics.compilation import is_traced, namespace
from fsim_jax.core.response import screening
from fsim_jax.functions import arguments, basis_options
from fsim_jax.functions.arguments import array, floats, matrix, rows_that_count
from fsim_jax.functions.options import Options

_FEWEST_ROWS = 5
# For a distance between rows, as multiples of its typical size.
_DISTANCE_LADDER = np.geomspace(0.01, 1, 20)


class Training(NamedTuple):
    """In the user's own row order. A blunder has weight 0."""

    curves: Any
    linear: Any
    y: Any
    weights: Any
    event: Any
    time: Any
    groups: Any
    blunders: Any
    dtype: Any


def _check_response(y: np.ndarray, event: np.ndarray | None, horizon: Any) -> None:
    """Given the rows that count."""
    if len(y) < _FEWEST_ROWS:
        raise ValueError(
            f"X and y have too few rows: found {len(y)} sample(s) with a response, and {_FEWEST_ROWS} are needed."
        )
    if event is not None and event.sum() < 2:
        found = "only one event" if event.any() else "no events: all rows are censored"
        raise ValueError(
            f"event has {found}, so no lifetime can be estimated. True or 1 marks a lifetime that was seen."
        )
    if horizon is None or isinstance(horizon, str):
        return
    if np.ndim(horizon) or not horizon > y.min():
        raise ValueError(
            f"horizon must be 'auto', None or a number above the smallest time, {y.min():g}; found {horizon!r}."
        )
    if event is not None and horizon > y.max() and (np.isfinite(horizon) or not event[y == y.max()].all()):
        raise ValueError(
            f"horizon={horizon:g} is past the end of follow-up, {y.max():g}, where the data say nothing. Use an "
            "earlier one, or 'auto'."
        )


def _check_classes(y: Any, weights: Any, event: Any) -> None:
    if event is not None:
        raise ValueError("family='binomial' takes no event.")
    if not (is_traced(y) or is_traced(weights)) and (found := np.unique(y[weights > 0]).tolist()) != [0, 1]:
        raise ValueError(f"family='binomial' needs both 0 and 1 in y, and nothing else; found {found[:5]}.")


def redundant_columns(linear: np.ndarray) -> np.ndarray:
    """Whether each column is a constant plus a combination of those before it."""
    centred = linear - linear.mean(axis=0)
    centred = np.where(np.ptp(linear, axis=0) > 0, centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-300), 0)
    span, redundant = centred[:, :0], []
    for column in centred.T:
        rest = column - span @ (column @ span)
        redundant.append(np.linalg.norm(rest) < 1e-6)
        span = span if redundant[-1] else np.column_stack([span, rest / np.linalg.norm(rest)])
    return np.array(redundant, bool)


def _check_linear(linear: np.ndarray, names: Any, selects: bool) -> None:
    """Given the rows that count. Where `sparsity` selects, it passes over a column that adds nothing."""
    if (constant := np.ptp(linear, axis=0) == 0).any():
        raise ValueError(
            f"The linear column {names[constant.argmax()]!r} is constant, and the link already holds the level."
        )
    if selects:
        return
    if linear.shape[1] > len(linear) / 2:
        raise ValueError(
            f"{linear.shape[1]} linear coefficients are too many for {len(linear)} rows. "
            "Pass sparsity='auto' to select among them."
        )
    if (redundant := redundant_columns(linear)).any():
        last = redundant.argmax()
        standardised = (linear - linear.mean(axis=0)) / linear.std(axis=0)
        used = np.flatnonzero(abs(np.linalg.lstsq(standardised[:, :last], standardised[:, last])[0]) > 1e-6)
        raise ValueError(
            f"The linear column {names[last]!r} is collinear with {[names[i] for i in used]}, so their coefficients "
            "cannot be told apart. Drop one."
        )


def _group_codes(groups: Any, weights: Any) -> Any:
    if is_traced(groups):
        return namespace().unique(groups, return_inverse=True, size=len(groups))[1]
    labels = np.asarray(groups)
    if (missing := (labels != labels) | (labels == None)).any():  # noqa: E711
        raise ValueError(f"groups has no value at row {missing.argmax()}.")
    codes = np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]
    if not is_traced(weights) and (count := len(np.unique(codes[weights > 0]))) < _FEWEST_ROWS:
        raise ValueError(
            f"groups has {count} distinct values, and holding groups out needs {_FEWEST_ROWS}. "
            "For a few sites or batches, use linear=."
        )
    return codes


def checked(
    options: Options, X: Any, y: Any, weights: Any, event: Any, time: Any, groups: Any, linear: Any
) -> Training:
    xp, curves, names = namespace(), matrix("X", X), getattr(linear, "columns", None)
    linear = matrix("linear", linear, len(curves))
    options.check(time is not None, linear.size > 0)
    _checks.same_length(len(curves), "X", y=y, weights=weights, event=event, time=time, groups=groups)
    _checks.same_order(X, y=y, weights=weights, event=event, time=time, groups=groups)
    dtype = arguments.float_dtype(*([np.zeros(0, options.dtype)] if options.dtype else [curves, array(y)]))
    curves, linear, y = (floats(**{name: values})[0] for name, values in (("X", curves), ("linear", linear), ("y", y)))
    share = arguments.checked_weights(weights, len(curves), arguments.float_dtype())
    event = None if event is None else arguments.checked_events(event)
    time = None if time is None else floats(time=time)[0]
    if options.family == "binomial":
        _check_classes(y, share, event)
    if not any(map(is_traced, (y, share, event, time, linear, options.horizon))):
        counts = share > 0
        # With nothing censored, the plain fit serves.
        event = None if event is None or event[counts].all() else event
        _check_response(y[counts], None if event is None else event[counts], options.horizon)
        if linear.size:
            _check_linear(
                linear[counts], range(linear.shape[1]) if names is None else names, options.sparsity is not None
            )
        if time is not None and not np.ptp(time[counts]):
            raise ValueError("time is the same in every row, so no drift can be seen. Use SingleIndexRegressor.")
    codes, blunders = None if groups is None else _group_codes(groups, share), None
    if options.family != "gaussian":
        # Only the order of lifetimes counts, so none is a blunder.
        event = xp.ones(len(y), bool) if event is None and options.family == "cox" else event
        share = share if weights is None else screening.truncated(share)
    elif options.has_default_link(time is not None):
        blunders = screening.blunders(xp.asarray(y), share, constants.BLUNDER_GAP)
        blunders |= time is not None and screening.blunders(xp.asarray(time), share, constants.TIME_GAP)
        share = (share if weights is None else screening.truncated(share)) * ~blunders
    elif groups is not None:
        raise ValueError(
            "groups needs the default link: leave index='grid', kernel, bandwidth, loss and neighbors as they are."
        )
    return Training(xp.asarray(curves), xp.asarray(linear), xp.asarray(y), share, event, time, codes, blunders, dtype)


def prepare(
    options: Options, training: Training, grid: Any, with_line: bool = True
) -> tuple[Sample, Any, Settings, dict[str, Any]]:
    """The sample, its features, the settings, and what the model must remember of the rows."""
    xp, (curves, linear, y, weights, event, time, groups, blunders, dtype) = namespace(), training
    neighbours = rows_that_count(weights if event is None or options.censoring == "synthetic" else weights * event)
    (smoother, rule), weights = options.smoothing(time is not None, neighbours), xp.asarray(weights)
    horizon = np.nan if options.word("horizon") else np.inf if options.horizon is None else options.horizon
    sparsity = options.sparsity_penalty((weights > 0).sum(), linear.shape[1])
    settings = Settings(options.method, smoother, rule, options.censoring, horizon, sparsity, options.optimizer)
    features = clock = order = None
    if options.method == "none":
        if grid is not None:
            raise ValueError("index=None takes the distance between the rows as they are, so it has no use for a grid.")
        spread = basis_options.checked_moments(curves, weights)[1].sum() ** 0.5 / smoother.kernels[0].standard_deviation
        if rule.bandwidths is None:
            settings = settings._replace(rule=rule._replace(bandwidths=_DISTANCE_LADDER * spread))
        columns = padding.padded_matrix(lambda block: curves[block], curves, curves.shape[1], dtype)
    else:
        features, roughness, candidates, grids = basis_options.build(options, curves, linear, weights, grid)
        if time is not None:
            clock, order = in_time_order(time, curves, y, weights, features.centre)
        settings = settings._replace(candidates=candidates, roughness=roughness, family=options.family)
        is_default = options.method == "auto" and smoother.adaptive and (smoother.n_indices, smoother.degree) == (1, 1)
        if options.family != "gaussian" and roughness is not None:
            settings = settings._replace(plain_prior=features.plain_precision(centre_and_variance(curves, weights)[1]))
        elif is_default and with_line and options.family == "gaussian":
            design: Any = (None, lambda coef: features.functions @ coef)
            if len(curves) <= constants.SMALL_SAMPLE:
                # One more basis function, zero for now, will be the line's index.
                features = features._replace(functions=xp.pad(features.functions, [(0, 0), (0, 1)]))
                settings = settings._replace(roughness=None if roughness is None else np.append(roughness, 0))
                design = line.on_grid(curves, grids, features.centre, weights, order) if grids else design
            settings = settings._replace(line=design)
        columns = features.columns(curves, linear, dtype, order)
    if smoother.adaptive:
        settings = settings._replace(
            grouping="given" if groups is not None else "blocks" if smoother.blocked else "recognised"
        )

    def padded(values: Any, dtype: Any, fill: Any = None) -> Any:
        rows = slice(None) if order is None else order
        return None if values is None else padding.pad(xp.asarray(values)[rows].astype(dtype), len(columns), fill)

    rows = padded(y, dtype), padded(weights / weights.max(), dtype, 0), padded(event, bool)
    sample = Sample(columns, *rows, padded(clock and clock.rescale(time), dtype), padded(groups, np.int32))
    return sample, features, settings, {"clock": clock, "order": order, "blunders": blunders}
