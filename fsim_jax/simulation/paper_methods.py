"""The two papers' estimators and statistics, as printed."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from fsim_jax import _checks
from fsim_jax.core.index import bases
from fsim_jax.core.index.starts import sign_patterns
from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.functions.arguments import kernel_of, loss_of
from fsim_jax.functions.index import grid_search
from fsim_jax.functions.smoothing import time_varying_cv, time_varying_nadaraya_watson
from fsim_jax.simulation import curves, scenario
from fsim_jax.simulation.methods import Method, Numbers
from fsim_jax.simulation.scenario import Replicate, Scenario


def _printed_censored(
    replicate: Replicate,
    key: Array,
    *,
    components: int = 5,
    neighbors: tuple[int, ...] = (5, 15, 25, 35, 45, 55),
    kernel: Any = "epanechnikov",
    loss: Any = None,
    dtype: str = "float64",
) -> Numbers:
    """The censored paper to the letter: its equations 7, 8, 11 and 15, at the first curve of the sample."""
    times, rows, shape = replicate.y, len(replicate.y), kernel_of(kernel)
    event = jnp.ones(rows, bool) if replicate.event is None else replicate.event
    order = jnp.argsort(times)
    uncensored = jnp.cumprod(1 - ~event[order] / jnp.arange(rows, 0, -1.0)).at[-1].set(0)
    # Ḡ is 0 at the largest time, and the quotient then counts as 0.
    synthetic = jnp.zeros(rows).at[order].set(weighted.divide(jnp.where(event, times, 0)[order], uncensored))

    scaled = replicate.curves * np.sqrt(bases.quadrature_weights(curves.grid(replicate.curves.shape[1])))[None]
    features = scaled @ eigh(jnp.cov(scaled, rowvar=False))[1][:, ::-1][:, :components]
    patterns, counts = sign_patterns(components), [k for k in neighbors if k < rows - 1]
    candidates = patterns / np.linalg.norm(patterns, axis=1, keepdims=True)
    rows_seen = features.astype(dtype), synthetic.astype(dtype)
    best = grid_search(candidates, *rows_seen, kernel=kernel, neighbors=counts, loss=loss, target=times)

    distances = jnp.abs((features - features[:1]) @ best.coef)
    ranked = jnp.sort(distances)
    weights = shape.weight(distances, (ranked[best.bandwidth - 1] + ranked[best.bandwidth]) / 2)
    estimate = weighted.mean(synthetic, weights)
    # n·φ̂·Ĉ₁²/Ĉ₂ is (ΣK)²/ΣK².
    precision = weighted.divide(weights.sum() / jnp.linalg.norm(weights), jnp.abs(estimate))
    return {"statistic": precision * (estimate - replicate.truth.mean[0])}


def _shared_bandwidth(
    replicate: Replicate,
    key: Array,
    *,
    u: tuple[float, ...] = (0.5,),
    bandwidth: float | None = None,
    time_kernel: Any = "uniform",
    kernel: Any = "gaussian",
    loss: Any = None,
    bandwidths: int = 100,
    row: int = 3,
    dtype: str = "float64",
) -> Numbers:
    """The locally stationary paper's estimator with θ known, at one curve of the sample and at the new curves."""
    time, scores, y, kernels = replicate.time, replicate.truth.scores[:, 0], replicate.y, (time_kernel, kernel)
    h: Any = bandwidth
    if bandwidth is None:
        ladder = jnp.linspace(0.01, 0.99, bandwidths)
        seen = time.astype(dtype), scores.astype(dtype), y.astype(dtype)
        h = ladder[weighted.first_minimum(time_varying_cv(*seen, ladder, None, *kernels, loss=loss))]
    at_u = jnp.append(jnp.array(u), replicate.new_time)
    at_z = jnp.append(jnp.full(len(u), scores[row - 1]), replicate.new_truth.scores[:, 0])
    fits = time_varying_nadaraya_watson(time, scores, y, at_u, at_z, h, h, *kernels)
    # The estimate less its bias is the smoothed noise, whose variance is σ²·∫K₁²·M₂/M₁² over T·h·φ̂.
    noise, nodes = (y - replicate.truth.mean) / replicate.truth.scale, (jnp.arange(8000) + 0.5) / 1000
    smoothed_noise = time_varying_nadaraya_watson(time, scores, noise, at_u[0], at_z[0], h, h, *kernels)
    heights = [kernel_of(k).weight(nodes, jnp.ones(())) for k in kernels]
    roughness = [(k**2).sum() * 1000 / k.sum() ** 2 for k in heights]
    statistic = smoothed_noise * jnp.sqrt(
        (jnp.abs(scores - at_z[0]) <= h).sum() * h / (roughness[0] * roughness[1] / 2)
    )
    # The theorem counts the scores within h, which describes the window only for a compact kernel.
    numbers = {"bandwidth": jnp.asarray(h)} | ({"statistic": statistic} if kernel_of(kernel).compact else {})
    return {"at_row": fits[: len(u)], "mean": fits[len(u) :], "numbers": numbers}


def _score_shared(
    found: Numbers, replicate: Replicate, cell: Scenario, u: tuple[float, ...] = (0.5,), row: int = 3, **_: Any
) -> Numbers:
    truth = [scenario.link_value(cell, replicate.population, replicate.truth.scores[row - 1], time) for time in u]
    errors = {
        f"error_u{time:g}": (value - mean) ** 2 for time, value, mean in zip(u, found["at_row"], truth, strict=True)
    }
    return {**errors, "error": jnp.mean((found["mean"] - replicate.new_truth.mean) ** 2), **found["numbers"]}


def _check(
    kernel: Any = "gaussian", time_kernel: Any = "gaussian", loss: Any = None, dtype: str = "float64", **_: Any
) -> Any:
    _checks.one_of("dtype", dtype, ("float64", "float32"))
    return kernel_of(kernel), kernel_of(time_kernel), loss_of(loss)


PRINTED_CENSORED = Method(_printed_censored, batched=False, check=_check)
SHARED_BANDWIDTH = Method(_shared_bandwidth, _score_shared, batched=False, check=_check)
