"""The default search for the indices: many starts, then a long descent from the best."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from fsim_jax.core.index import starts
from fsim_jax.core.index.descent import Plan, descend, footprint
from fsim_jax.core.index.problem import Estimate, Problem, whiten
from fsim_jax.core.index.ridge import DEVIANCE_MARGIN
from fsim_jax.core.numerics.batches import pick
from fsim_jax.core.numerics.chunks import map_over, take_rows
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.devices import is_batched
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import outliers
from fsim_jax.core.smoothing.bandwidth import UNBOUNDED, pilot
from fsim_jax.core.smoothing.smoother import Smoother

_START_STEPS = 5
_POLISH_STEPS = 40
_FINISH_STEPS = 6


def _initial(problem: Problem, coef: Array, smoother: Smoother) -> Estimate:
    dtype, linear = problem.y.dtype, problem.columns.shape[1] - problem.size
    return Estimate(
        coef=whiten(coef, problem.covariance).astype(dtype),
        linear_coef=jnp.zeros(linear, dtype),
        support=jnp.ones(linear, bool),
        bandwidth=pilot(smoother, problem.weights),
        prior=jnp.int32(min(2, len(problem.priors) - 1)),
        precision=jnp.zeros(problem.size, dtype),
        deviance=jnp.full((), jnp.inf, dtype),
        spent=jnp.zeros((), dtype),
        status=jnp.int32(Status.CONVERGED),
    )


def polishing(problem: Problem, smoother: Smoother, straight: Any = False, steps: Any = _POLISH_STEPS) -> Plan:
    """A long descent. A curved link keeps near the pilot bandwidth, as tuning it with the index overfits."""
    if straight is True:
        return Plan(steps, True, UNBOUNDED, UNBOUNDED)
    width = pilot(smoother, problem.weights)[0]
    return Plan(steps, True, *(jnp.where(straight, UNBOUNDED, factor * width) for factor in (0.7, 2.01)))


@step("smoother")
def improve(problem: Problem, estimate: Estimate, smoother: Smoother) -> Estimate:
    """Descend again, as the response has changed, or as only a subsample has been seen."""
    plan = polishing(problem, smoother)
    if len(problem.y) > SMALL_SAMPLE:
        # All the rows may reveal a curve that the subsample could not.
        plan = polishing(problem, smoother, False, _FINISH_STEPS)._replace(widest=UNBOUNDED)
    return descend(problem, estimate, plan, smoother)


@step("smoother")
def given(problem: Problem, coef: Any, smoother: Smoother) -> Estimate:
    """The estimate for indices that are known, which leaves only the linear coefficients to find."""
    estimate, count, smoother = _initial(problem, coef, smoother), smoother.n_indices, smoother.for_descent()
    if not len(estimate.linear_coef):
        return estimate
    # With the scores as the only features, the descent has no other direction to take.
    reduced = problem._replace(
        columns=jnp.column_stack([problem.project(estimate)[0][:, :count], problem.columns[:, problem.size :]]),
        centre=jnp.append(jnp.zeros(count, coef.dtype), problem.centre[problem.size :]),
        covariance=jnp.eye(count, dtype=problem.covariance.dtype),
        priors=jnp.ones((1, count), coef.dtype),
    )
    found = descend(reduced, _initial(reduced, jnp.eye(count), smoother), polishing(reduced, smoother), smoother)
    return found._replace(coef=estimate.coef, prior=estimate.prior, precision=estimate.precision)


def _add_index(problem: Problem, previous: Estimate, residuals: Rows, smoother: Smoother) -> Estimate:
    """Descend with a straight link, then briefly from there and from each guess, then at length from the best."""
    guesses = starts.next_index(problem, previous.coef, residuals)
    first, last = 0 if smoother.n_indices == 1 else 2, len(guesses) + 2
    is_index = jnp.arange(len(smoother.kernels)) < smoother.n_indices

    def from_guess(number: Any, linear_coef: Array) -> Estimate:
        fresh = _initial(problem, jnp.column_stack([previous.coef, guesses[number]]), smoother)
        return fresh._replace(linear_coef=linear_coef, prior=previous.prior)

    def run(number: Any, straight: Estimate, best: Estimate, linear: Any = False, final: Any = False) -> Estimate:
        fresh = from_guess(jnp.clip(number - 2, 0, len(guesses) - 1), straight.linear_coef)
        start = pick(final, best, pick(number == 1, fresh._replace(coef=straight.coef, prior=straight.prior), fresh))
        start = start._replace(bandwidth=jnp.where(linear & is_index, UNBOUNDED, start.bandwidth))
        plan = polishing(problem, smoother, linear, jnp.where(final, _POLISH_STEPS, _START_STEPS))
        return descend(problem, start, plan._replace(tune=linear | final), smoother)

    def keep(best: Estimate, result: Estimate) -> Estimate:
        return pick(result.deviance < best.deviance - DEVIANCE_MARGIN, result, best)

    blank = from_guess(0, previous.linear_coef)
    if is_batched():
        straight = blank if first else run(0, blank, blank, linear=True)
        numbers = jnp.arange(max(first, 1), last)
        results = map_over(lambda number: run(number, straight, blank), numbers, footprint(problem, smoother))
        best = functools.reduce(keep, (take_rows(results, i) for i in range(len(numbers))), blank)
        return run(last, straight, best, final=True)

    # One loop for all three, so that a CPU compiles the descent once.
    def take_turn(number: Array, state: tuple[Estimate, Estimate]) -> tuple[Estimate, Estimate]:
        (straight, best), linear, final = state, number == 0, number == last
        result = run(number, straight, best, linear, final)
        return pick(linear, result, straight), pick(final, result, pick(linear, best, keep(best, result)))

    return lax.fori_loop(first, last + 1, take_turn, (blank, blank))[1]


@step()
def subsample(problem: Problem) -> Problem:
    """A pseudo-random share of the rows that depends on their values and not on their order or units."""
    rows, present = len(problem.y), problem.weights > 0
    spread = outliers.squared_distances(problem.columns, problem.centre, problem.size)
    key = (1009 * divide(spread, jnp.trace(problem.covariance)) + 997 * jnp.abs(problem.y)) % 1
    share = 0.94 * SMALL_SAMPLE / present.sum()
    by_value = present & (key < share)
    # Data with few distinct values defeat the key, and then every so many rows will do.
    in_range = (by_value.sum() <= SMALL_SAMPLE) & (by_value.sum() >= 0.7 * jnp.minimum(SMALL_SAMPLE, present.sum()))
    chosen = jnp.where(in_range, by_value, present & (jnp.cumsum(present) * share % 1 < share))
    place = jnp.where(chosen, jnp.cumsum(chosen) - 1, SMALL_SAMPLE)
    picked = jnp.zeros(SMALL_SAMPLE, jnp.int32).at[place].set(jnp.arange(rows, dtype=jnp.int32), mode="drop")
    part = Problem(*take_rows(problem[:5], picked), *problem[5:])
    return part._replace(weights=jnp.where(jnp.arange(SMALL_SAMPLE) < chosen.sum(), part.weights, 0))


def _less_linear_part(problem: Problem) -> Rows:
    """The response less a lightly penalised regression on the linear covariates, for the starts to look at."""
    linear = problem.columns[:, problem.size :] - problem.centre[None, problem.size :]
    weighted, size = problem.weights[:, None] * linear, linear.shape[1]
    gram = linear.T @ weighted + size * jnp.eye(size, dtype=linear.dtype)
    return problem.y - linear @ jnp.linalg.solve(gram, problem.y @ weighted)


@step("smoother")
def _search(problem: Problem, smoother: Smoother) -> Estimate:
    estimate = _initial(problem, jnp.zeros((problem.size, 1), problem.y.dtype), smoother)
    estimate = estimate._replace(coef=estimate.coef[:, :0])
    residuals = _less_linear_part(problem) if len(estimate.linear_coef) else problem.y
    for count in range(1, smoother.n_indices + 1):
        if count > 1:
            residuals = problem.y - problem.left_out(estimate, smoother.for_descent(count - 1))[1]
        estimate = _add_index(problem, estimate, residuals, smoother.for_descent(count))
    return estimate


def search(problem: Problem, smoother: Smoother) -> Estimate:
    """Find the indices one after another, each time descending on all of them together."""
    if len(problem.y) > SMALL_SAMPLE:
        problem, smoother = subsample(problem), smoother._replace(blocked=False)
    return _search(problem, smoother)
