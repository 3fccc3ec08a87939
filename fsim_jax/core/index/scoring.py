"""Fisher scoring for classes and lifetimes: the usual ridge and smoother, applied to a working response."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsim_jax.core.index import ridge
from fsim_jax.core.index.problem import Problem, outer_sum
from fsim_jax.core.numerics import constants, weighted
from fsim_jax.core.numerics.batches import pick, pseudo_inverse
from fsim_jax.core.numerics.chunks import items_per_chunk, map_over, sum_in_chunks
from fsim_jax.core.numerics.compilation import step
from fsim_jax.core.numerics.status import Status
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response.outcomes import Outcome, Predictor
from fsim_jax.core.smoothing import bandwidth, binned, mesh
from fsim_jax.core.smoothing.smoother import Smoother

_LINE_STEPS, _LINK_STEPS, _LINK_FIRST, _START_STEPS, _CURVE_STEPS = 40, 12, 2, 5, 7
_STEPS_BETWEEN_TUNING = 4
# On the scale of the predictor, where the likelihood is nearly quadratic only so far.
_LONGEST_STEP, _NEGLIGIBLE_STEP = 2.0, 0.003
_PERIOD_BANDWIDTHS = (bandwidth.UNBOUNDED, 3.0, 0.8)


class Surface(NamedTuple):
    """The predictor at each node of the score, in each period."""

    axis: mesh.Axis
    table: Float[Array, "G periods"]

    def at(self, scores: Array) -> Predictor:
        return mesh.read(mesh.locate((self.axis,), scores[:, None]), self.table)


class Scored(NamedTuple):
    """A fit's predictor is level + score + linear part for a line, and else its `surface` + linear part."""

    coef: Float[Array, " p"]
    linear_coef: Float[Array, " q"]
    level: Array
    prior: Array
    precision: Float[Array, " p"]
    spent: Array
    """The index's degrees of freedom."""
    criterion: Array
    """The deviance, plus a charge for the degrees of freedom."""
    status: Array
    surface: Any = None
    bandwidth: Any = None

    def project(self, problem: Problem) -> tuple[Rows, Rows]:
        """The scores, and the linear part."""
        both = jax.scipy.linalg.block_diag(self.coef[:, None], self.linear_coef[:, None])
        scores, linear = (problem.columns @ both - (problem.centre @ both)[None]).T
        return scores, linear


_Descent = tuple[Scored, Predictor]


@step("periods")
def predictor(fit: Scored, problem: Problem, periods: int) -> Predictor:
    scores, linear = fit.project(problem)
    own = (fit.level + scores)[:, None] if fit.surface is None else fit.surface.at(scores)
    return jnp.broadcast_to(own + linear[:, None], (len(scores), periods))


def _period_positions(periods: int, dtype: Any) -> np.ndarray:
    """About the log of the cumulative hazard, standardised. The log ratio of two Weibull hazards is straight in it."""
    logs = np.log(np.arange(periods) + 0.5)
    return ((logs - logs.mean()) / (logs.std() or 1)).astype(dtype)


def _worth(problem: Problem) -> Rows:
    """Weights under which the likelihood holds as much information as the rows do."""
    return problem.weights * problem.rows / problem.weights.sum()


def _criterion(problem: Problem, outcome: Outcome, current: Predictor, spent: Array) -> Array:
    deviance = _worth(problem) @ outcome.evaluate(current, problem.weights).deviance
    return (deviance + 2 * constants.CAUTION * spent).astype(current.dtype)


def _index_step(
    problem: Problem, outcome: Outcome, fit: Scored, current: Predictor, slopes: Array, tune: Any, plain: Any = None
) -> Any:
    """A Newton step with the link held, each period's level and the linear part being solved for beside the ridge."""
    (_, gradient, information), size = outcome.evaluate(current, problem.weights), problem.size
    periods, count, worth = outcome.periods, len(fit.linear_coef), _worth(problem)

    def sums(rows: tuple[Array, ...], weights: Rows) -> tuple[Array, ...]:
        (columns, gradient, information, slopes), own = rows, weights[:, None]
        x, linear = jnp.split(columns - problem.centre[None], [size], axis=1)
        sloped = own * information * slopes
        mixed = x.T @ jnp.hstack([sloped, sloped.sum(axis=1, keepdims=True) * linear])
        of_linear = linear.T @ jnp.hstack([own * information, (own * information).sum(axis=1, keepdims=True) * linear])
        pulls = (weights * (gradient * slopes).sum(axis=1)) @ x, (weights * gradient.sum(axis=1)) @ linear
        return outer_sum(x, (sloped * slopes).sum(axis=1)), mixed, of_linear, *pulls

    rows = (problem.columns, gradient, information, jnp.broadcast_to(slopes, current.shape))
    gram, *parts = sum_in_chunks(sums, rows, worth, items_per_chunk(8 * (size + count + periods)))
    mixed, of_linear, pull, linear_pull = (part.astype(gram.dtype) for part in parts)
    fixed = jnp.vstack([jnp.hstack([jnp.diag(worth @ information), of_linear[:, :periods].T]), of_linear])
    inverse = pseudo_inverse(fixed + np.diag([0.0] * periods + [constants.LINEAR_PRECISION] * count), 1e-9)
    fixed_pull = jnp.append(worth @ gradient, linear_pull - constants.LINEAR_PRECISION * fit.linear_coef)
    gram -= mixed @ inverse @ mixed.T
    normal = ridge.NormalEquations(gram, pull - mixed @ (inverse @ fixed_pull) + gram @ fit.coef, None)
    best = ridge.best_ridge(normal, problem.priors.astype(gram.dtype), problem.rows, fit.prior, tune)
    coef = best.coef
    if plain is not None:
        averaged = partial(
            ridge.averaged_ridge, normal, problem.priors.astype(gram.dtype), plain[0].astype(gram.dtype), problem.rows
        )
        coef = lax.cond(plain[1] & jnp.isfinite(best.deviance), averaged, lambda: best.coef)
    change = (coef - fit.coef).astype(current.dtype)
    others = (inverse @ (fixed_pull - change @ mixed)).astype(current.dtype)
    move = fit._replace(coef=change, linear_coef=others[periods:], level=others[0] * (periods == 1))
    scores, linear = move.project(problem)
    shift = slopes * scores[:, None] + (linear + move.level)[:, None]
    length = jnp.sqrt(divide(worth @ (information * shift**2).sum(axis=1), (worth @ information).sum()))
    share = jnp.minimum(1, divide(_LONGEST_STEP / 2, length))
    coef, linear_coef, level = (old + share * new for old, new in zip(fit[:3], move[:3], strict=True))
    penalty = best.prior, best.precision.astype(current.dtype), best.spent.astype(current.dtype)
    return Scored(coef, linear_coef, level, *penalty, *fit[6:]), share * shift, length


def _blank(problem: Problem, outcome: Outcome) -> Scored:
    coef, linear_coef = jnp.split(jnp.zeros_like(problem.centre), [problem.size])
    level, prior = outcome.constant(problem.weights), jnp.int32(0)
    return Scored(coef, linear_coef, level, prior, 0 * coef, 0 * level, 0 * level, jnp.int32(Status.CONVERGED))


@step()
def line(problem: Problem, outcome: Outcome, plain: Float[Array, "p p"] | None) -> Scored:
    """Logistic or Cox regression under the likeliest prior, then a last step to the average over all priors.

    `plain` is the precision under which every grid point counts alike.
    """

    def advance(state: tuple[Scored, Array, Array]) -> tuple[Scored, Array, Array]:
        fit, steps, settled = state
        current, slopes = predictor(fit, problem, outcome.periods), jnp.ones((1, 1), fit.coef.dtype)
        tune, averaging = (
            (steps == 0) | (steps == _STEPS_BETWEEN_TUNING - 1),
            None if plain is None else (plain, settled > 0),
        )
        fit, _, length = _index_step(problem, outcome, fit, current, slopes, tune, averaging)
        return (
            fit,
            steps + 1,
            settled + ((settled > 0) | (length < _NEGLIGIBLE_STEP) & (steps >= _STEPS_BETWEEN_TUNING - 1)),
        )

    start = (_blank(problem, outcome), jnp.int32(0), jnp.int32(0))
    fit, _, settled = lax.while_loop(lambda state: (state[2] < 2) & (state[1] < _LINE_STEPS), advance, start)
    criterion = _criterion(problem, outcome, predictor(fit, problem, outcome.periods), fit.spent)
    status = jnp.where(settled > 0, Status.CONVERGED, Status.OUT_OF_STEPS).astype(jnp.int32)
    return fit._replace(criterion=criterion, status=status)


class _Smoothed(NamedTuple):
    surface: Surface
    values: Predictor
    slopes: Predictor
    bandwidth: Array
    spent: Array


def _link_step(
    problem: Problem, outcome: Outcome, scores: Rows, own: Predictor, linear: Rows, width: Array, tune: Any
) -> _Smoothed:
    """Smooth the working response over the score and the periods. `own` is the predictor less its linear part."""
    periods, worth, dtype = outcome.periods, _worth(problem), scores.dtype
    _, gradient, information = outcome.evaluate(own + linear[:, None], problem.weights)
    smoother = Smoother((), 1).as_adaptive(1)
    rows = binned.bin_rows(scores[:, None], problem.weights, smoother, binned.COARSE, problem.repeats)
    # Where all rows have one outcome, this keeps the predictor finite.
    prior = constants.LINK_PRECISION / (problem.rows * periods)
    totals = information * own + gradient + prior * outcome.constant(problem.weights)
    binned_rows = mesh.spread(rows.mesh, rows.cells, worth[:, None] * jnp.hstack([information + prior, totals]))
    mass, totals = jnp.split(binned_rows, 2, axis=1)
    positions = _period_positions(periods, dtype)
    grid = rows._replace(
        smoother=smoother._replace(timed=True, kernels=2 * smoother.kernels, degree=2),
        mesh=(*rows.mesh, rows.mesh[0]._replace(nodes=jnp.asarray(positions))),
        mass=mass[..., None],
        floors=[*rows.floors, jnp.zeros(periods, dtype)],
    )

    def smooth(width: Array) -> tuple[Array, Array, Array, Array]:
        operator = grid.operator(width)

        def backfit(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            local = operator.coefficients((totals - mass * state[1][None])[..., None], 2)[..., 0]
            return local, divide((totals - mass * local[0]).sum(axis=0), mass.sum(axis=0))

        start = jnp.zeros((2, *mass.shape), dtype), jnp.zeros(periods, dtype)
        # A lifetime's baseline takes each period's level, so the surface need not.
        (values, slopes), levels = lax.fori_loop(0, 1 if periods == 1 else 3, backfit, start)
        fitted, spent = values + levels[None], (mass * operator.inverse[0, 0]).sum()
        misfit = (mass * fitted**2 - 2 * totals * fitted).sum()
        values = fitted if periods == 1 else values - weighted.mean(values, rows.mass[:, 0])[None]
        return values, slopes / operator.axes[0].unit[:, None], spent, misfit + (2 + constants.PARAMETER_COST) * spent

    def tuned() -> Array:
        widths = jnp.append(bandwidth.UNBOUNDED, bandwidth.rungs(-4, 7)[::-1] * bandwidth.pilot(smoother, worth))
        pairs = [jnp.stack([widths, 0 * widths + h], axis=1) for h in _PERIOD_BANDWIDTHS[:periods]]
        ladder = jnp.concatenate(pairs).astype(dtype)
        return ladder[weighted.first_minimum(map_over(lambda h: smooth(h)[3], ladder, grid.footprint))]

    width = lax.cond(tune, tuned, lambda: width)
    values, slopes, spent, _ = smooth(width)
    at_rows, slopes = jnp.split(mesh.read(rows.cells, jnp.hstack([values, slopes])), 2, axis=1)
    at_rows = jnp.clip(at_rows, own - _LONGEST_STEP, own + _LONGEST_STEP)
    return _Smoothed(Surface(rows.mesh[0], values), at_rows, slopes, width, spent)


def flat(problem: Problem, outcome: Outcome) -> Predictor:
    return jnp.full((len(problem.y), outcome.periods), outcome.constant(problem.weights))


def _first_bandwidth(problem: Problem) -> Array:
    """Wide, as a first step from a constant overshoots in the tails."""
    return jnp.array([2.0, _PERIOD_BANDWIDTHS[1]], problem.weights.dtype)


def link_on(scores: Rows, problem: Problem, outcome: Outcome) -> Surface:
    """The free link for standardised scores that are known."""

    def advance(turn: Any, last: _Smoothed) -> _Smoothed:
        tune = turn % _STEPS_BETWEEN_TUNING == 1
        return _link_step(problem, outcome, scores, last.values, 0 * scores, last.bandwidth, tune)

    start, width = flat(problem, outcome), _first_bandwidth(problem)
    shapes = jax.eval_shape(advance, 0, _Smoothed(None, start, start, width, None))  # type: ignore[arg-type]
    return lax.fori_loop(
        0, _LINK_STEPS, advance, jax.tree.map(jnp.zeros_like, shapes)._replace(values=start, bandwidth=width)
    ).surface


@step()
def curve(problem: Problem, outcome: Outcome, straight: Scored, guess: Float[Array, " p"]) -> Scored:
    """A free link with its index. It descends briefly from each start, and then at more length from the best.

    The starts are the line's index, a `guess`, and for lifetimes the index whose effect most changes over time.
    """
    dtype, level, starts = guess.dtype, flat(problem, outcome), [straight.coef, guess]
    if outcome.periods > 1:
        contrast = jnp.asarray(_period_positions(outcome.periods, dtype))[None]
        starts.append(_index_step(problem, outcome, _blank(problem, outcome), level, contrast, True)[0].coef)

    def standardised(coef: Array) -> Array:
        return coef * divide(1, jnp.sqrt(jnp.abs(coef @ problem.covariance @ coef))).astype(dtype)

    def advance(turn: Any, state: tuple[_Descent, _Descent]) -> tuple[_Descent, _Descent]:
        (fit, own), best = state
        scores, linear = fit.project(problem)
        link = _link_step(problem, outcome, scores, own, linear, fit.bandwidth, turn % _STEPS_BETWEEN_TUNING == 1)
        criterion = _criterion(problem, outcome, link.surface.at(scores) + linear[:, None], fit.spent) + (
            2 + constants.PARAMETER_COST
        ) * (link.spent - 2)
        here = fit._replace(surface=link.surface, bandwidth=link.bandwidth, criterion=criterion), link.values

        def move() -> _Descent:
            current = link.values + linear[:, None]
            moved, shift, _ = _index_step(problem, outcome, here[0], current, link.slopes, turn == _LINK_FIRST)
            own = current + jnp.clip(shift, -_LONGEST_STEP, _LONGEST_STEP) - moved.project(problem)[1][:, None]
            return pick(jnp.any(moved.coef != 0), (moved._replace(coef=standardised(moved.coef)), own), here)

        # Until the index has been solved for, what it spends is unknown.
        is_best = (turn > _LINK_FIRST) & (criterion < best[0].criterion - ridge.DEVIANCE_MARGIN)
        return lax.cond(turn < _LINK_FIRST, lambda: here, move), pick(is_best, here, best)

    axis = binned.bin_rows(level[:, :1], problem.weights, Smoother((), 1).as_adaptive(1), binned.COARSE).mesh[0]
    blank = straight._replace(
        coef=standardised(guess),
        surface=Surface(axis, jnp.full((len(axis.nodes), outcome.periods), level[0, 0])),
        bandwidth=_first_bandwidth(problem),
        criterion=jnp.full((), jnp.inf, dtype),
    )

    # One loop for all, so that the descent is compiled once.
    def take_turn(number: Array, best: _Descent) -> _Descent:
        final, fresh = number == len(starts), blank._replace(coef=standardised(jnp.stack(starts)[number]))
        first, last = jnp.where(final, _START_STEPS, 0), _START_STEPS + final * _CURVE_STEPS
        return lax.fori_loop(first, last, advance, (pick(final, best, (fresh, level)), best))[1]

    return lax.fori_loop(0, len(starts) + 1, take_turn, (blank, level))[0]
