"""Intervals for the link's value at new rows."""

from typing import Any

import numpy as np

from fsim_jax.core import fitting
from fsim_jax.core.inference import bootstrap, variance
from fsim_jax.core.inference.variance import Margin, Residuals, Uncertainty
from fsim_jax.core.model import Model, Query, from_link_scale, link_points, predict, problem_of, regression
from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.compilation import namespace, remembered
from fsim_jax.core.numerics.padding import in_batches
from fsim_jax.core.smoothing import bandwidth, link, mesh

_BATCH = 4096
_UNDERSMOOTHING = 0.75
# Around a typical normal score, a share of the rows lies within √π times that many standard deviations.
_REACH_OF_A_SHARE = np.pi**0.5


def gaussian_bandwidth(model: Model) -> Any:
    """The link's bandwidth as a Gaussian's on the common scale, in which form the tables for inference take it."""
    width, smoother = model.link.bandwidth, model.smoother
    if smoother.adaptive:
        return width
    units = fitting.link_units(model.index, model.scaling, smoother)
    width = _REACH_OF_A_SHARE * width / weighted.count(model.link.weights) if smoother.neighbors else width / units
    return (width * np.array([kernel.standard_deviation for kernel in smoother.kernels])).astype(model.link.y.dtype)


@remembered
def plain_residuals(model: Model) -> Any:
    return model.link.y - fitting.left_out_fits(model.link, model.smoother)


def tabulate(model: Model, width: Any, degree: int) -> link.TabulatedLink:
    return fitting.tabulated(problem_of(model), model.estimate, width, model.smoother.as_adaptive(degree=degree))


def _measure(model: Model, corrected: bool) -> tuple[Uncertainty, Residuals]:
    table, residuals, evidence, smoother = model.link, None, model.evidence, model.smoother.as_adaptive()
    if model.family != "gaussian":
        # A likelihood says how large a working response's errors are, where most rows' own would mislead.
        weights = model.target.weights
        residuals, evidence = (weights > 0) / (weights + (weights == 0)) ** 0.5, None
    elif not model.smoother.adaptive:
        # A plain link's own slopes are too rough to say how an error in the score would move it.
        width, pilot = gaussian_bandwidth(model), bandwidth.pilot(smoother, model.target.weights)
        table = tabulate(model, namespace().maximum(width, pilot), 1)._replace(bandwidth=width)
        residuals = plain_residuals(model) / model.scaling.y_scale
    index = "estimated" if model.method == "auto" else "on a grid" if model.method in fitting.SEARCHES else "known"
    is_mean = model.family == "gaussian"
    tables, errors = variance.measure(
        problem_of(model), model.estimate, table, residuals, evidence, smoother, index, corrected, is_mean
    )
    return tables if is_mean else tables._replace(doubt=model.evidence.doubt), errors


uncertainty = remembered(lambda model: _measure(model, True))
_uncorrected = remembered(lambda model: _measure(model, False))


def _columns(model: Model, query: Query) -> tuple[Any, Any]:
    dtype, time = model.target.y.dtype, model.scaling.standardised_time(query.time)
    columns = model.features.columns(query.curves, query.linear, dtype)[: len(query.curves)]
    return columns, None if time is None else time.astype(dtype)


def _narrower(model: Model) -> link.PlainLink:
    """With less smoothing, the bias that an interval cannot see is smaller beside the noise that it can."""
    width = model.link.bandwidth
    fewer = namespace().minimum(width, namespace().maximum(2, width // 2))
    return model.link._replace(bandwidth=fewer if model.smoother.neighbors else _UNDERSMOOTHING * width)


def _margin(model: Model, query: Query, corrected: bool) -> Margin:
    smoother, scaling = model.smoother, model.scaling
    if model.index is None or not (corrected or smoother.adaptive):
        plain, residuals = _narrower(model) if corrected else model.link, plain_residuals(model)
        return in_batches(
            lambda at: variance.plain_margin(plain, residuals, at, smoother), link_points(model, query, False)
        )
    tables, default = (uncertainty if corrected else _uncorrected)(model)[0], smoother.as_adaptive()
    found = in_batches(
        lambda rows: variance.margin(tables, model.estimate, scaling.centre, rows, default),
        _columns(model, query),
        _BATCH,
    )
    square = scaling.y_scale**2
    return Margin(
        scaling.in_units(found.centre), square * found.link_variance, found.freedom, square * found.index_variance
    )


def _bootstrap(model: Model, query: Query, margin: Margin, keys: Any, level: float) -> Any:
    smoother, scaling = model.smoother, model.scaling
    if model.index is None:
        parts, points = (keys, _narrower(model), plain_residuals(model)), link_points(model, query, False)
        half = in_batches(lambda at: bootstrap.plain_half_width(*parts, at, smoother, level), points, _BATCH)
        # Signs alone cannot stretch a window of a few rows, so the heavier tails come from Student's t.
        return half * margin.student(level) / variance.normal(level)
    (tables, residuals), smoother = uncertainty(model), smoother.as_adaptive()
    known, ceiling = model.method not in ("auto", *fitting.SEARCHES), scaling.standardised_y(model.target.horizon)
    refits = bootstrap.refit(
        keys, problem_of(model), model.estimate, residuals.left_out, tables.bandwidth, smoother, known
    )

    def half_width(rows: Any) -> Any:
        return bootstrap.refit_half_width(refits, (*rows, scaling.centre), ceiling, smoother, level)

    half = scaling.y_scale * in_batches(half_width, _columns(model, query), _BATCH)
    if model.method == "grid":
        # Refits from the grid's own index cannot show how far that is from the truth.
        return namespace().maximum(half, margin.half_width(level))
    return half


def mean_interval(model: Model, query: Query, level: float, method: str, keys: Any = None) -> Any:
    mean, margin = predict(model, query), _margin(model, query, method != "asymptotic")
    if model.family != "gaussian":
        return from_link_scale(
            model, variance.bounds(margin.centre, margin.half_width(level), regression(model, query))
        )
    if method == "asymptotic":
        return variance.bounds(mean, variance.normal(level) * margin.link_variance**0.5, mean)
    half = margin.half_width(level) if method == "default" else _bootstrap(model, query, margin, keys, level)
    centre = namespace().clip(margin.centre, *model.limits)
    return namespace().clip(variance.bounds(centre, half, mean, model.target.horizon), *model.limits).astype(mean.dtype)


def read_table_at(model: Model, axes: mesh.Mesh, table: Any, query: Query) -> Any:
    return in_batches(lambda points: mesh.interpolate(axes, table, points), link_points(model, query, True))
