"""Damped Gauss–Newton steps on the index, with the link profiled out."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.index import ridge
from fsim_jax.core.index.problem import Estimate, Problem, outer_sum, whiten
from fsim_jax.core.numerics.batches import anyone, pick, pseudo_inverse, when
from fsim_jax.core.numerics.chunks import items_per_chunk, sum_in_chunks
from fsim_jax.core.numerics.compilation import T
from fsim_jax.core.numerics.constants import SMALL_SAMPLE
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response.outliers import resistant_weights
from fsim_jax.core.smoothing import bandwidth, binned, mesh
from fsim_jax.core.smoothing.smoother import Smoother

_LONGEST_STEP = 0.6
# Squared steps in standard errors. On many rows the problem is nearly linear, so a step leaves far less to do.
_NEGLIGIBLE_STEP, _LAST_STEP = 0.02, 4.0


class Plan(NamedTuple):
    """How long to descend. With `tune`, the prior and the bandwidth, within its limits, are chosen on the way.

    Where its fields are plain numbers, what they rule out is not compiled.
    """

    steps: Any
    tune: Any
    narrowest: Any
    widest: Any


class Jacobian(NamedTuple):
    """How each row's fit moves with the coefficients: its slopes, times what the link's point leaves of its columns."""

    columns: Float[Array, "n p+q"]
    cells: mesh.Cells
    slopes: Float[Array, "n k"]

    def matrix(self, means: Float[Array, "*G p+q"], centre: Array, size: int) -> Float[Array, "n kp+q"]:
        unexplained = self.columns - centre[None] - mesh.read(self.cells, means)
        return jnp.hstack([*(slope[:, None] * unexplained[:, :size] for slope in self.slopes.T), unexplained[:, size:]])

    def total(
        self, function: Callable[[Array, Any, Rows], T], problem: Problem, means: Array, extra: Any, weights: Rows
    ) -> T:
        """Add up `function(matrix, extra, weights)` over chunks of rows."""

        def of_chunk(rows: tuple[Jacobian, Any], share: Rows) -> T:
            return function(rows[0].matrix(means, problem.centre, problem.size), rows[1], share)

        chunk = items_per_chunk(16 * self.slopes.shape[1] * self.columns.shape[1])
        return sum_in_chunks(of_chunk, (self, extra), weights, chunk)


def conditional_means(problem: Problem, operator: binned.Operator) -> Float[Array, "*G p+q"]:
    """E[columns | the link's point] at each node, about the centre."""
    binning, chunk = operator.binning, items_per_chunk(16 * len(problem.centre))

    def spread(rows: tuple[mesh.Cells, Array], weights: Rows) -> Array:
        return mesh.spread(binning.mesh, rows[0], weights[:, None] * (rows[1] - problem.centre[None]))

    return operator.coefficients(sum_in_chunks(spread, (binning.cells, problem.columns), binning.weights, chunk))[0]


def scale_anchor(problem: Problem, coef: Array, slopes: Array, weights: Rows) -> Float[Array, "kp kp"]:
    """The link absorbs a rescaling of the scores, so the data say nothing of it. This holds it in place."""
    loadings = problem.covariance @ coef
    return jnp.kron(outer_sum(slopes, weights), loadings @ loadings.T)


def _solve(
    problem: Problem, estimate: Estimate, products: Array, anchor: Array, tune: Any
) -> tuple[Estimate, Array, Array]:
    """The linearised solution, the squared step to it in standard errors, and the root of its covariance."""
    unknowns, rows = len(anchor), problem.rows.astype(products.dtype)
    gram, gradient, squares = products[:-1, :-1], products[:-1, -1], products[-1, -1]
    current = estimate.coef.T.ravel().astype(products.dtype)
    support, linear_coef = estimate.support, estimate.linear_coef.astype(products.dtype)
    index_gram, index_gradient = gram[:unknowns, :unknowns] + anchor, gradient[:unknowns]
    if len(linear_coef):
        own, mixed = gram[unknowns:, unknowns:], gram[unknowns:, :unknowns]
        # From here on the residuals still hold the linear part, which is solved for afresh with no penalty.
        squares += linear_coef @ (2 * gradient[unknowns:] + own @ linear_coef)
        cross, index_gradient = gradient[unknowns:] + own @ linear_coef, index_gradient + linear_coef @ mixed
        if problem.sparsity is not None:
            support = ridge.sparse_support(ridge.NormalEquations(own, cross, squares), rows, problem.sparsity)
        inverse = pseudo_inverse(own * jnp.outer(support, support), 1e-10)
        index_gram -= mixed.T @ inverse @ mixed
        index_gradient -= mixed.T @ inverse @ cross
        squares -= cross @ inverse @ cross
    normal = ridge.NormalEquations(
        index_gram,
        index_gradient + index_gram @ current,
        squares + current @ (2 * index_gradient + index_gram @ current),
    )
    priors = jnp.tile(problem.priors, (1, estimate.coef.shape[1])).astype(products.dtype)
    best = ridge.best_ridge(normal, priors, jnp.maximum(rows - 1 - support.sum(), 2), estimate.prior, tune)
    if len(linear_coef):
        linear_coef = jnp.where(support, inverse @ (cross - mixed @ (best.coef - current)), 0)
    coef = whiten(best.coef.reshape(-1, problem.size).T, problem.covariance)
    step = jnp.append(coef.T.ravel() - current, linear_coef - estimate.linear_coef)
    penalty = (best.prior, best.precision[: problem.size], best.deviance, best.spent)
    solution = Estimate(coef, linear_coef, support, estimate.bandwidth, *penalty, estimate.status)
    solution = jax.tree.map(lambda new, old: new.astype(old.dtype), solution, estimate)
    return solution, divide(step @ gram @ step * rows, squares).astype(problem.y.dtype), best.root


class _State(NamedTuple):
    estimate: Estimate
    resistant: Rows
    leverage: Rows
    last_step: Float[Array, "p k"]
    damping: Array
    steps: Array
    settled: Array
    """How many times the steps have become negligible. Tuning follows the first."""


def footprint(problem: Problem, smoother: Smoother) -> int:
    """About how many numbers a descent holds."""
    nodes = math.prod(binned.node_counts(smoother, 0, binned.COARSE))
    return 16 * (smoother.n_indices * len(problem.y) + nodes) * problem.columns.shape[1] + 64 * len(problem.y)


def descend(problem: Problem, start: Estimate, plan: Plan, smoother: Smoother) -> Estimate:
    small_sample = len(problem.y) <= SMALL_SAMPLE
    detail, needed = binned.COARSE if small_sample else binned.MEDIUM, jnp.where(plan.tune & small_sample, 3, 1)
    has_choice = smoother.timed or plan.narrowest < plan.widest

    def advance(state: _State, tune: Any) -> _State:
        estimate = state.estimate
        binning, y = problem._replace(weights=problem.weights * state.resistant).binned_at(estimate, smoother, detail)
        width = when(
            has_choice is not False and tune is not False and has_choice & tune,
            lambda: bandwidth.tune(binning, y, estimate.bandwidth, plan.narrowest, plan.widest).bandwidth,
            lambda: estimate.bandwidth,
        )
        operator = binning.operator(width)
        local = mesh.read(binning.cells, operator.values_and_slopes(y))
        residuals, means = operator.leave_out(y - local[:, 0]), conditional_means(problem, operator)
        # A flexible index can bend toward an outlier and hide it, so rows are judged as if left out.
        resistant = resistant_weights(residuals / (1 - state.leverage), problem.weights)
        weights, leverage = problem.weights * resistant, state.leverage
        jacobian = Jacobian(problem.columns, binning.cells, local[:, 1 : 1 + smoother.n_indices])
        products = jacobian.total(lambda rows, e, w: outer_sum(jnp.c_[rows, e], w), problem, means, residuals, weights)
        anchor = scale_anchor(problem, estimate.coef, jacobian.slopes, weights)
        solution, length, root = _solve(problem, estimate._replace(bandwidth=width), products, anchor, tune)
        if small_sample:
            whitened = jacobian.matrix(means, problem.centre, problem.size)[:, : len(root)] @ root
            leverage = jnp.minimum(
                weights * problem.repeats * (whitened**2 @ jnp.ones(len(root), root.dtype)), 0.9
            ).astype(y.dtype)

        # Where the linearised problem has no signal at all, there is nowhere to go.
        step = jnp.where(jnp.any(solution.coef != 0), solution.coef - estimate.coef, 0)
        moved = problem.covariance.astype(step.dtype) @ step
        reverses = (moved * state.last_step).sum() < 0
        damping = jnp.where(reverses, state.damping / 2, jnp.minimum(1.25 * state.damping, 1))
        share = jnp.minimum(damping, _LONGEST_STEP / jnp.sqrt(jnp.abs((moved * step).sum()) + 1e-30))
        solution = solution._replace(coef=whiten(estimate.coef + share * step, problem.covariance).astype(step.dtype))
        overdue = small_sample & plan.tune & (state.settled == 0) & (state.steps >= plan.steps // 3)
        small = (length * damping**2 < (_NEGLIGIBLE_STEP if small_sample else _LAST_STEP)) | overdue
        settled = state.settled + small + (state.settled == 1)
        return _State(solution, resistant, leverage, step, damping, state.steps + 1, settled)

    def unfinished(state: _State) -> Array:
        return (state.steps < plan.steps) & (state.settled < needed)

    def take_turn(state: _State) -> _State:
        # In a batch, those due for tuning wait for the rest, so that its cost is paid twice and not at every step.
        due = plan.tune & ((state.steps == 0) | (state.settled == 1) & small_sample)
        tune = plan.tune is not False and ~anyone(unfinished(state) & ~due)
        return pick(unfinished(state) & (due == tune), advance(state, tune), state)

    # Before any fit, only a response far outside all the others is known to be an outlier.
    resistant, zero = jnp.minimum(4 * resistant_weights(problem.y, problem.weights), 1), jnp.int32(0)
    first = _State(start, resistant, 0 * resistant, 0 * start.coef, jnp.ones((), problem.y.dtype), zero, zero)
    last = lax.while_loop(lambda state: anyone(unfinished(state)), take_turn, first)
    status = jnp.where(last.settled < needed, Status.OUT_OF_STEPS, Status.CONVERGED)
    return last.estimate._replace(status=status.astype(jnp.int32))
