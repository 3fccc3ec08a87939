"""The law of a lifetime on the time axis itself: a baseline hazard, times a hazard ratio for each period."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsim_jax.core.index.problem import Problem
from fsim_jax.core.index.scoring import Surface, link_on
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response.outcomes import Lifetimes, Predictor, relative_hazard


class Hazard(NamedTuple):
    """A row's cumulative hazard is `baseline` times exp(`surface` at its score + its offset), summed over periods."""

    surface: Surface
    knots: Float[Array, " J"]
    baseline: Float[Array, "J+1 periods"]
    """After so many knots."""
    tail: Float[Array, " periods"]
    """The last period's mean rate, at which the hazard is taken to go on once follow-up has ended."""

    def ratios(self, scores: Array, offsets: Array) -> Array:
        return relative_hazard(self.surface.at(scores) + offsets[:, None])


def of(outcome: Lifetimes, surface: Surface, predictor: Predictor, weights: Rows) -> Hazard:
    baseline, knots = outcome.cumulative(outcome.baseline(predictor, weights)), outcome.knots
    start = jnp.where(outcome.period < outcome.period[-1], knots, knots[0]).max()
    return Hazard(surface, knots, baseline, divide(baseline[-1] * outcome.in_period()[-1], knots[-1] - start))


@step()
def on_scores(scores: Rows, problem: Problem, outcome: Lifetimes) -> Hazard:
    surface = link_on(scores, problem, outcome)
    return of(outcome, surface, surface.at(scores), problem.weights)


@step()
def cumulative(
    law: Hazard, scores: Array, offsets: Array, times: Float[Array, " T"], end: Array
) -> Float[Array, "m T"]:
    """`end` is that of follow-up."""
    passed = law.baseline[jnp.searchsorted(law.knots, times, "right")]
    return law.ratios(scores, offsets) @ (passed + jnp.outer(jnp.maximum(times - end, 0), law.tail)).T


@step()
def quantiles(
    law: Hazard, scores: Array, offsets: Array, levels: Float[Array, " Q"], end: Array
) -> Float[Array, "m Q"]:
    """The first time by which each share has died."""
    ratios, wanted = law.ratios(scores, offsets), -jnp.log1p(-levels)
    totals = ratios @ law.baseline[1:].T
    place = jax.vmap(lambda row: jnp.searchsorted(row, wanted))(totals)
    beyond = end + (wanted[None] - totals[:, -1:]) / (ratios @ law.tail)[:, None]
    return jnp.where(place < len(law.knots), law.knots[jnp.minimum(place, len(law.knots) - 1)], beyond)


@step()
def restricted_mean(law: Hazard, scores: Array, offsets: Array, horizon: Array, end: Array) -> Float[Array, " m"]:
    """E[min(Y, horizon)], the area under the survival curve."""
    ratios, edges = law.ratios(scores, offsets), jnp.minimum(jnp.append(law.knots, end), horizon)
    alive, rate = jnp.exp(-ratios @ law.baseline[1:].T), ratios @ law.tail
    beyond = divide(-jnp.expm1(-rate * jnp.maximum(horizon - end, 0)), rate)
    return edges[0] + alive @ jnp.diff(edges) + alive[:, -1] * beyond


@step()
def period_losses(alive: Float[Array, "n periods"], edges: Float[Array, " periods"], time: Rows, event: Array) -> Rows:
    """−log of the chance, from survival at the `edges`, of dying in the period that each row did, or of reaching it."""
    passed = jnp.where(event[:, None], time[:, None] > edges[None], time[:, None] >= edges[None])
    before, after = jnp.where(passed, alive, 1).min(axis=1), jnp.where(passed, 0, alive).max(axis=1)
    # No law is trusted to call a row rarer than the sample could show.
    return -jnp.log(before - event * after + 1 / len(time))
