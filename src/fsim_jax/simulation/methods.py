"""The estimators that a study can run. Each turns one replicate into a few named numbers, in JAX.

They come in two parts, so that all the cells of one size share the costly one: the method, which sees data
alone, and the scoring against the truth, which knows the scenario.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core import backends, basis, bootstrap, distribution, fit, moments, search, uncertainty
from fsim_jax.core.kernels import kernel_named
from fsim_jax.core.smoother import Smoother
from fsim_jax.core.starts import sign_patterns
from fsim_jax.simulation import curves, scenario
from fsim_jax.simulation.scenario import Replicate, Scenario

Numbers = dict[str, Any]

MEASURES = ("error", "coverage", "statistic", "observation", "quantiles", "drift_test", "bootstrap")
_LEVEL = 0.95
_QUANTILES = (0.1, 0.5, 0.9)


class Method(NamedTuple):
    """`estimate(replicate, key, **options)`, then `score(estimates, replicate, scenario, **options)` if given.

    A method that iterates or branches is not `batched` on a CPU, where every replication would pay for the slowest.
    A method `on_host` gets NumPy arrays, one replication at a time, and may call anything.
    """

    estimate: Callable[..., Any]
    score: Callable[..., Numbers] | None = None
    batched: bool = True
    on_host: bool = False
    check: Callable[..., Any] | None = None


def _default(
    replicate: Replicate,
    key: Array,
    *,
    measure: tuple[str, ...] = ("error",),
    censoring: Any = "doubly_robust",
    horizon: float = np.nan,
    uncensored: bool = False,
    time_series: bool = False,
    drift: bool = False,
    cv: str = "block",
    n_indices: int = 1,
    n_basis: int = 100,
    n_curves: int = 1,
) -> Numbers:
    """The estimators' default fit, through the same core function."""
    grid = curves.grid(replicate.curves.shape[1] // n_curves)
    functions, roughness = basis.ordered_splines(grid, min(n_basis, len(grid)))
    projection, roughness = (
        np.kron(np.eye(n_curves), basis.quadrature_weights(grid)[:, None] * functions),
        np.tile(roughness, n_curves),
    )
    columns, new = (
        jnp.hstack([x @ projection, w])
        for x, w in ((replicate.curves, replicate.linear), (replicate.new_curves, replicate.new_linear))
    )
    y, event = (replicate.lifetimes, None) if uncensored else (replicate.y, replicate.event)
    sample = fit.Sample(
        columns, y, replicate.observed.astype(y.dtype), event, jnp.asarray(replicate.time) if drift else None
    )
    settings = fit.Settings(
        n_indices, min(n_indices, 2), replicate.linear.shape[1], time_series or (drift and cv == "block"), censoring
    )
    fitted = fit.fit(sample, roughness, settings, horizon)
    time = replicate.new_time if drift else None
    points, mean = fit.place(fitted, new, time)[0], fit.predict(fitted, new, time, settings)
    found: Numbers = {"mean": mean, "horizon": fitted.horizon, "scores": points[:, 0]}
    if "drift_test" in measure:
        gains = bootstrap.drift_gains(jax.random.split(key, 99), sample, fitted, settings)
        found["p_value"] = (gains >= gains[0]).mean(dtype=y.dtype)
    if set(measure) <= {"error", "drift_test"}:
        return found
    tables = uncertainty.assess(sample, fitted, settings)

    def interval(rows: Array, when: Array | None) -> Array:
        margin = uncertainty.margin(fitted, tables, rows, when, settings)
        return uncertainty.around(
            margin.centre, margin.half_width(_LEVEL), fit.predict(fitted, rows, when, settings), fitted.horizon
        )

    if "coverage" in measure:
        found["interval"] = interval(new, time)
        if drift:
            found["end_interval"] = interval(new, jnp.ones(len(new)))
        if settings.n_linear:
            found["coef"] = fitted.frame.y_scale * fitted.estimate.linear_coef
            found["coef_error"] = fitted.frame.y_scale * jnp.sqrt(jnp.diag(tables.covariance)[-settings.n_linear :])
    if "bootstrap" in measure:
        refits = bootstrap.refit(jax.random.split(key, 99), sample, fitted, tables, roughness, settings, False)
        half = bootstrap.half_width(refits, new, time, settings, _LEVEL)
        found["bootstrap"] = uncertainty.around(
            uncertainty.margin(fitted, tables, new, time, settings).centre, half, mean, fitted.horizon
        )
    if "statistic" in measure:
        found["first"] = interval(columns[:1], None if sample.time is None else sample.time[:1])[0]
    if {"observation", "quantiles"} & set(measure):
        law = distribution.of_fit(sample, fitted, tables, settings)
        risk = fit.risk_of(fitted.frame, fitted.estimate, points, mean)
        levels = jnp.array([(1 - _LEVEL) / 2, (1 + _LEVEL) / 2, *_QUANTILES])
        found["quantiles"] = mean[:, None] + fitted.frame.y_scale * distribution.quantiles(law, points, risk, levels)
    return found


def _check_default(
    measure: tuple[str, ...] = (),
    censoring: str = "ipcw",
    cv: str = "block",
    drift: bool = False,
    n_indices: int = 1,
    **_: Any,
) -> None:
    for name in measure:
        _checks.one_of("measure", name, MEASURES)
    _checks.one_of("censoring", censoring, ("doubly_robust", "ipcw", "synthetic"))
    _checks.one_of("cv", cv, ("block", "global"))
    _checks.one_of("n_indices", n_indices, (1, 2) if drift else (1, 2, 3))
    if "drift_test" in measure and not drift:
        raise ValueError("The measure 'drift_test' needs drift = true.")


def _covers(interval: Array, truth: Array, counted: Array) -> Array:
    return moments.mean(
        ((interval[:, 0] <= truth) & (truth <= interval[:, 1])).astype(truth.dtype), counted.astype(truth.dtype)
    )


def score_forecasts(
    found: Numbers, replicate: Replicate, cell: Scenario, measure: tuple[str, ...] = ("error",), **_: Any
) -> Numbers:
    """Errors are against the mean that the fit targets, which is restricted at its horizon."""
    truth, central = (scenario.restricted_mean(replicate.new_truth, found["horizon"], cell.noise), replicate.central)
    scores, everywhere = replicate.new_truth.scores, jnp.ones_like(central)
    numbers = dict(found.get("numbers", {}))
    if "error" in measure:
        numbers |= {"error": jnp.mean((found["mean"] - truth) ** 2), "mean_error": jnp.mean(found["mean"] - truth)}
        for name, half in (("low", scores[:, 0] <= 0), ("high", scores[:, 0] > 0)):
            numbers[f"mean_error_{name}"] = moments.mean(found["mean"] - truth, half.astype(truth.dtype))
        if "scores" in found:
            numbers["score_correlation"] = jnp.abs(jnp.corrcoef(found["scores"], scores[:, 0])[0, 1])
    inner = central & (jnp.abs(replicate.new_time - 0.5) < 0.4) if "end_interval" in found else central
    for name, prefix in (("interval", ""), ("bootstrap", "bootstrap_")):
        if name in found:
            numbers[f"{prefix}coverage"] = _covers(found[name], truth, inner)
            numbers[f"{prefix}length"] = moments.mean(jnp.diff(found[name])[:, 0], inner.astype(truth.dtype))
    if "end_interval" in found:
        shift = [scenario.link_value(cell, replicate.population, scores, u) for u in (1.0, replicate.new_time)]
        at_end = replicate.new_truth._replace(mean=replicate.new_truth.mean + shift[0] - shift[1])
        numbers["end_coverage"] = _covers(
            found["end_interval"], scenario.restricted_mean(at_end, found["horizon"], cell.noise), central
        )
    if "coef" in found:
        misses = jnp.abs(found["coef"] - scenario.linear_coefficients(len(found["coef"]))) / found["coef_error"]
        numbers["coef_coverage"] = (misses <= 1.959964).mean(dtype=truth.dtype)
    if "first" in found:
        first = scenario.restricted_mean(jax.tree.map(lambda a: a[:1], replicate.truth), found["horizon"], cell.noise)[
            0
        ]
        numbers["statistic"] = 1.959964 * (found["first"].mean() - first) / (jnp.diff(found["first"])[0] / 2)
    if "observation" in measure:
        numbers["observation_coverage"] = _covers(found["quantiles"], replicate.new_y, everywhere)
        numbers["observation_length"] = jnp.mean(found["quantiles"][:, 1] - found["quantiles"][:, 0])
    if "quantiles" in measure:
        for name, half in (("low", scores[:, 0] <= 0), ("high", scores[:, 0] > 0)):
            shares = moments.mean(
                (replicate.new_y[:, None] <= found["quantiles"][:, 2:]).astype(truth.dtype), half.astype(truth.dtype)
            )
            numbers |= {
                f"below_q{100 * level:.0f}_{name}": share for level, share in zip(_QUANTILES, shares, strict=True)
            }
    if "p_value" in found:
        numbers["rejected"] = (found["p_value"] <= 0.05).astype(truth.dtype)
    return numbers


def _printed_censored(
    replicate: Replicate,
    key: Array,
    *,
    components: int = 5,
    neighbors: tuple[int, ...] = (5, 15, 25, 35, 45, 55),
    kernel: str = "epanechnikov",
) -> Numbers:
    """The censored paper to the letter: its equations 7, 8, 11 and 15, at the first curve of the sample."""
    times, rows, shape = replicate.y, len(replicate.y), kernel_named(kernel)
    event = jnp.ones(rows, bool) if replicate.event is None else replicate.event
    order = jnp.argsort(times)
    uncensored = jnp.cumprod(1 - ~event[order] / jnp.arange(rows, 0, -1.0)).at[-1].set(0)
    # Ḡ is 0 at the largest time, and the quotient then counts as 0.
    synthetic = jnp.zeros(rows).at[order].set(moments.divide(jnp.where(event, times, 0)[order], uncensored))

    weighted = replicate.curves * np.sqrt(basis.quadrature_weights(curves.grid(replicate.curves.shape[1])))[None]
    features = weighted @ jnp.linalg.eigh(jnp.cov(weighted, rowvar=False))[1][:, ::-1][:, :components]
    patterns = sign_patterns(components)
    candidates = jnp.asarray(patterns / np.linalg.norm(patterns, axis=1, keepdims=True))
    counts = tuple(k for k in neighbors if k < rows - 1)
    cv = search.surface(
        candidates,
        features,
        synthetic,
        jnp.ones(rows),
        jnp.ones((len(candidates), 1, 1)),
        Smoother((shape,), 0, counts),
        target=times,
    )
    best = search.best_of(cv, candidates, jnp.array(counts))

    distances = jnp.abs((features - features[:1]) @ best.coef)
    ranked = jnp.sort(distances)
    weights = shape.weight(distances, (ranked[best.bandwidth - 1] + ranked[best.bandwidth]) / 2)
    estimate = moments.mean(synthetic, weights)
    # n·φ̂·Ĉ₁²/Ĉ₂ is (ΣK)²/ΣK².
    precision = moments.divide(weights.sum() / jnp.linalg.norm(weights), jnp.abs(estimate))
    return {"statistic": precision * (estimate - replicate.truth.mean[0])}


def _shared_bandwidth(
    replicate: Replicate,
    key: Array,
    *,
    u: tuple[float, ...] = (0.5,),
    bandwidth: float | None = None,
    time_kernel: str = "uniform",
    kernel: str = "gaussian",
    bandwidths: int = 100,
    row: int = 3,
) -> Numbers:
    """The locally stationary paper's estimator with θ known, at one curve of the sample and at the new curves."""
    smoother = Smoother((kernel_named(kernel), kernel_named(time_kernel)))
    points, ones = (jnp.column_stack([replicate.truth.scores[:, 0], replicate.time]), jnp.ones(len(replicate.y)))
    ladder = jnp.repeat(
        (jnp.linspace(0.01, 0.99, bandwidths) if bandwidth is None else jnp.array([bandwidth]))[:, None], 2, axis=1
    )
    if bandwidth is None:
        ladder = ladder[
            moments.first_minimum(backends.cross_validate(points[None], replicate.y, ones, ladder[None], smoother))
        ][None]
    at, h = jnp.column_stack([jnp.full(len(u), points[row - 1, 0]), jnp.array(u)]), ladder[0, 0]
    new = jnp.column_stack([replicate.new_truth.scores[:, 0], replicate.new_time])
    fits = backends.smooth(points, replicate.y, ones, jnp.concatenate([at, new]), ladder, smoother)[0]
    # The estimate less its bias is the smoothed noise, whose variance is σ²·∫K₁²·M₂/M₁² over T·h·φ̂.
    smoothed_noise = backends.smooth(
        points, (replicate.y - replicate.truth.mean) / replicate.truth.scale, ones, at[:1], ladder, smoother
    )[0, 0]
    nodes = (jnp.arange(8000) + 0.5) / 1000
    roughness = [
        (k.weight(nodes, jnp.ones(())) ** 2).sum() * 1000 / k.weight(nodes, jnp.ones(())).sum() ** 2
        for k in smoother.kernels
    ]
    near = (jnp.abs(points[:, 0] - at[0, 0]) <= h).sum()
    statistic = smoothed_noise * jnp.sqrt(near * h / (roughness[0] * roughness[1] / 2))
    # The theorem counts the scores within h, which describes the window only for a compact kernel.
    numbers = {"bandwidth": h} | ({"statistic": statistic} if smoother.kernels[0].compact else {})
    return {"at_row": fits[: len(u)], "mean": fits[len(u) :], "numbers": numbers}


def _score_shared(
    found: Numbers, replicate: Replicate, cell: Scenario, u: tuple[float, ...] = (0.5,), row: int = 3, **_: Any
) -> Numbers:
    truth = [scenario.link_value(cell, replicate.population, replicate.truth.scores[row - 1], time) for time in u]
    errors = {
        f"error_u{time:g}": (value - mean) ** 2 for time, value, mean in zip(u, found["at_row"], truth, strict=True)
    }
    return {**errors, "error": jnp.mean((found["mean"] - replicate.new_truth.mean) ** 2), **found["numbers"]}


DEFAULT = Method(_default, score_forecasts, batched=False, check=_check_default)
PRINTED_CENSORED = Method(_printed_censored, batched=False, check=lambda kernel="gaussian", **_: kernel_named(kernel))
SHARED_BANDWIDTH = Method(
    _shared_bandwidth,
    _score_shared,
    batched=False,
    check=lambda kernel="gaussian", time_kernel="uniform", **_: (kernel_named(kernel), kernel_named(time_kernel)),
)
