"""A sample, the regression that it poses on a common scale, and an estimate of its indices."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from fsim_jax.core.index import ridge
from fsim_jax.core.numerics import weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.core.numerics.chunks import items_per_chunk, sum_in_chunks
from fsim_jax.core.numerics.compilation import step, widest_float
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import outliers
from fsim_jax.core.response.censoring import Events, Target
from fsim_jax.core.smoothing import binned, link
from fsim_jax.core.smoothing.smoother import Points, Smoother


class Sample(NamedTuple):
    """The training rows, padded with finite rows of weight 0. A series is in time order."""

    columns: Float[Array, "n p+q"]
    """The curves' inner products with the basis functions, then any linear covariates, scaled to a spread near 1."""
    y: Rows
    weights: Rows
    """With a mean of 1 over the rows that count."""
    event: Events | None = None
    time: Rows | None = None
    """Rescaled to (0, 1]."""
    groups: Any = None
    """Rows of one group are held out together."""


class Estimate(NamedTuple):
    """On the common scale, where the scores are uncorrelated and have a variance of 1."""

    coef: Float[Array, "p k"]
    linear_coef: Float[Array, " q"]
    support: Bool[Array, " q"]
    bandwidth: Float[Array, " D"]
    prior: Array
    precision: Float[Array, " p"]
    deviance: Array
    spent: Any
    status: Any

    def project(self, columns: Float[Array, "n p+q"], time: Rows | None, centre: Array) -> tuple[Points, Any]:
        """The link's points, and the linear part of the response."""
        has_linear = len(self.linear_coef) > 0
        both = jax.scipy.linalg.block_diag(self.coef, self.linear_coef[:, None]) if has_linear else self.coef
        scores = columns @ both - (centre @ both)[None]
        return link.with_time(scores[:, : self.coef.shape[1]], time), scores[:, -1] if has_linear else 0


class Problem(NamedTuple):
    """A regression on the common scale. Its weights include the trust in each curve."""

    columns: Float[Array, "n p+q"]
    y: Rows
    weights: Rows
    time: Rows | None
    repeats: Rows
    """How many rows of each row's group are worth one independent row."""
    centre: Float[Array, " p+q"]
    covariance: Float[Array, "p p"]
    priors: Float[Array, "priors p"]
    sparsity: Any
    """What a linear covariate must gain, in n·log(RSS), to be kept."""

    @property
    def size(self) -> int:
        return len(self.covariance)

    @property
    def rows(self) -> Array:
        return weighted.effective_count(self.weights, self.repeats)

    def project(self, estimate: Estimate) -> tuple[Points, Rows]:
        """The link's points, and the response less its linear part."""
        points, linear = estimate.project(self.columns, self.time, self.centre)
        return points, self.y - linear

    def binned_at(self, estimate: Estimate, smoother: Smoother, detail: int) -> tuple[binned.Binning, Rows]:
        points, y = self.project(estimate)
        return binned.bin_rows(points, self.weights, smoother, detail, self.repeats), y

    def tabulate(self, estimate: Estimate, bandwidth: Array, smoother: Smoother) -> link.TabulatedLink:
        return link.tabulate(*self.binned_at(estimate, smoother, binned.FINE), bandwidth)

    def left_out(self, estimate: Estimate, smoother: Smoother) -> tuple[Points, Rows]:
        """The link's points, and each row's fit from the others at the estimate's own bandwidth."""
        binning, y = self.binned_at(estimate, smoother, binned.COARSE)
        operator = binning.operator(estimate.bandwidth)
        return binning.points, self.y - operator.leave_out(operator.residuals(y))


class Scaling(NamedTuple):
    """The shifts and scales that put a sample on the common scale, and what else depends on its columns alone."""

    centre: Float[Array, " p+q"]
    covariance: Float[Array, "p p"]
    trust: Rows
    repeats: Rows
    priors: Float[Array, "priors p"]
    y_centre: Array
    y_scale: Array
    time_centre: Array
    time_scale: Array

    def in_units(self, standardised: Any) -> Any:
        return self.y_centre + self.y_scale * standardised

    def standardised_y(self, y: Any) -> Any:
        return (y - self.y_centre) / self.y_scale

    def standardised_time(self, time: Any) -> Any:
        return None if time is None else (time - self.time_centre) / self.time_scale

    def problem(self, sample: Sample, target: Target, sparsity: Any = None) -> Problem:
        rows = self.standardised_y(target.y), target.weights * self.trust, self.standardised_time(sample.time)
        return Problem(sample.columns, *rows, self.repeats, self.centre, self.covariance, self.priors, sparsity)


@step("size")
def measure_scaling(sample: Sample, roughness: Float[Array, " p"] | None, size: int) -> Scaling:
    """`roughness` says how rough each of the `size` basis functions is, and is None for plain covariates."""
    columns, y, weights, _, time, _ = sample
    trust, centre = outliers.trust_in_curves(columns, weights, size)
    covariance = sum_in_chunks(
        lambda rows, share: outer_sum(rows[:, :size] - centre[None, :size], share),
        columns,
        weights * trust / (weights @ trust),
        items_per_chunk(4 * size),
    )
    values = (y, 0 * y if time is None else time)
    moments = [moment(column, weights) for column in values for moment in (weighted.mean, weighted.deviation)]
    return Scaling(centre, covariance, trust, jnp.ones_like(y), ridge.prior_scales(roughness, size, y.dtype), *moments)


def outer_sum(columns: Float[Array, "n C"], weights: Rows) -> Float[Array, "C C"]:
    """Σw·xxᵀ. Spectra are so collinear that it needs float64, even where the rows are float32."""
    return jnp.dot(columns.T, weights[:, None] * columns, preferred_element_type=widest_float())


def whiten(coef: Float[Array, "p k"], covariance: Float[Array, "p p"]) -> Float[Array, "p k"]:
    """The nearest indices whose scores are uncorrelated, with variance 1."""
    gram = coef.T @ covariance @ coef
    if len(gram) == 1:
        return coef * divide(1, jnp.sqrt(jnp.maximum(gram, 0)))
    values, vectors = eigh(gram)
    return coef @ (vectors * divide(1, jnp.sqrt(jnp.maximum(values, 1e-12 * values[-1])))[None]) @ vectors.T
