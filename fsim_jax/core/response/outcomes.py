"""The likelihoods of a class and of a lifetime, as what each row says of its own log odds or log hazards.

A lifetime has a log relative hazard for each period of follow-up. A class has one period.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax, nn
from jaxtyping import Array, Float, Int

from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.weighted import Rows, divide

FAMILIES = ("gaussian", "binomial", "cox")
Predictor = Float[Array, "n periods"]

_KNOTS, _TEST_BINS = 512, 32
_BASELINE_STEPS = 6
# Keeps exponentials, and their products, finite in float32.
_LARGEST_PREDICTOR = 20.0


class Evaluation(NamedTuple):
    """Twice each row's negative log-likelihood, then the likelihood's slope and curvature in the predictor."""

    deviance: Rows
    gradient: Predictor
    information: Predictor


class Classes(NamedTuple):
    """y is 0 or 1, and the predictor is its log odds."""

    y: Rows

    @property
    def periods(self) -> int:
        return 1

    def constant(self, weights: Rows) -> Array:
        return jnp.log((weights @ self.y + 0.25) / (weights @ (1 - self.y) + 0.25))

    def evaluate(self, predictor: Predictor, weights: Rows) -> Evaluation:
        odds, y = jnp.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR), self.y[:, None]
        deviance = 2 * nn.softplus((1 - 2 * y) * odds)[:, 0]
        return Evaluation(deviance, y - nn.sigmoid(odds), nn.sigmoid(odds) * nn.sigmoid(-odds))

    def test_deviance(self, predictor: Predictor, weights: Rows) -> Rows:
        return _bounded_deviance(nn.sigmoid((2 * self.y - 1) * predictor[:, 0]), weighted.count(weights))


class Lifetimes(NamedTuple):
    """The cumulative hazard jumps at the knots, by a free baseline times the exponential of the predictor.

    A row at risk dies at a jump x with chance 1 − exp(−x), so tied times need no approximation.
    """

    knots: Float[Array, " J"]
    """Rising event times: all of them, or evenly spaced ranks. A repeated one has no event."""
    period: Int[Array, " J"]
    reached: Int[Array, " n"]
    """At how many knots each row was at risk. An event is at the last of them."""
    event: Array

    @property
    def periods(self) -> int:
        return constants.PERIODS

    def constant(self, weights: Rows) -> Array:
        return jnp.zeros((), weights.dtype)

    def in_period(self) -> Array:
        return self.period[:, None] == jnp.arange(self.periods)[None]

    def cumulative(self, jumps: Float[Array, " J"]) -> Float[Array, "J+1 periods"]:
        """Each period's baseline hazard after so many knots."""
        return jnp.pad(jnp.cumsum(jumps[:, None] * self.in_period(), axis=0), [(1, 0), (0, 0)])

    def _own(self) -> tuple[Array, Array]:
        """The knot of each row's event, and which period holds it."""
        knot = jnp.maximum(self.reached - 1, 0)
        return knot, self.in_period()[knot] & self.event[:, None]

    def baseline(self, predictor: Predictor, weights: Rows) -> Float[Array, " J"]:
        """Kalbfleisch and Prentice's jumps, by EM from Breslow's."""
        risks, size, (knot, own) = relative_hazard(predictor), len(self.knots), self._own()
        leaving = jax.ops.segment_sum(weights[:, None] * risks, self.reached, size + 1)
        at_risk = (lax.cumsum(leaving[1:], reverse=True) * self.in_period()).sum(axis=1)
        own_risk = (risks * own).sum(axis=1)

        def update(_: int, jumps: Array) -> Array:
            counts = weights * self.event * _hits(jumps[knot] * own_risk)
            return divide(jax.ops.segment_sum(counts, knot, size), at_risk)

        return lax.fori_loop(0, _BASELINE_STEPS, update, jnp.zeros(size, weights.dtype))

    def evaluate(self, predictor: Predictor, weights: Rows) -> Evaluation:
        jumps, risks, (knot, own) = self.baseline(predictor, weights), relative_hazard(predictor), self._own()
        expected, fatal = self.cumulative(jumps)[self.reached] * risks, jumps[knot] * (risks * own).sum(axis=1)
        hits, chance = _hits(fatal), jnp.maximum(-jnp.expm1(-fatal), jnp.finfo(fatal.dtype).tiny)
        deviance = 2 * (expected.sum(axis=1) - jnp.where(self.event, fatal + jnp.log(chance), 0))
        information = jnp.maximum(expected - own * (hits * (1 + fatal - hits))[:, None], 0)
        return Evaluation(jnp.maximum(deviance, 0), own * hits[:, None] - expected, information)

    def test_deviance(self, predictor: Predictor, weights: Rows) -> Rows:
        """Under the baseline of the rows that have weight. That has no jump at another's time, so knots are pooled."""
        totals, risks, width = (
            self.cumulative(self.baseline(predictor, weights)),
            relative_hazard(predictor),
            len(self.knots) // _TEST_BINS,
        )
        start = jnp.where(self.event, self._own()[0] // width * width, self.reached)
        before, after = (
            jnp.exp(-(totals[knot] * risks).sum(axis=1))
            for knot in (start, jnp.minimum(start + width, len(self.knots)))
        )
        return _bounded_deviance(before - self.event * after, _TEST_BINS * weighted.count(weights))


Outcome = Classes | Lifetimes


def relative_hazard(predictor: Array) -> Array:
    return jnp.exp(jnp.clip(predictor, -_LARGEST_PREDICTOR, _LARGEST_PREDICTOR))


def _bounded_deviance(chance: Rows, rarest: Array) -> Rows:
    """No fit is trusted to call a row rarer than the sample could show, so that one row cannot decide a contest."""
    return -2 * jnp.log((chance * rarest + 1) / (rarest + 1))


def _hits(jump: Array) -> Array:
    """The mean of a Poisson count that is known not to be 0."""
    return jnp.where(jump > 0, divide(jump, -jnp.expm1(-jump)), 1)


@step()
def lifetimes(time: Rows, event: Array, weights: Rows) -> Lifetimes:
    """Periods hold about equal numbers of events."""
    event, size = event & (weights > 0), min(_KNOTS, len(time))
    share = jnp.arange(1, size + 1, dtype=time.dtype) / size
    ranks = jnp.ceil(share * weighted.count(weights * event) - 1e-3).astype(jnp.int32) - 1
    knots = jnp.sort(jnp.where(event, time, jnp.inf))[jnp.maximum(ranks, 0)]
    first, last = (jnp.searchsorted(knots, knots, side=side) for side in ("left", "right"))
    reached = jnp.where(event, jnp.searchsorted(knots, time, "left") + 1, jnp.searchsorted(knots, time, "right"))
    period = (first + last) * constants.PERIODS // (2 * size)
    return Lifetimes(knots, period.astype(jnp.int32), reached.astype(jnp.int32), event)
