"""The linear candidates: ridges under several priors for θ, judged on held-out groups, and their blend."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jaxtyping import Array, Float, Int
from scipy.fft import dct
from scipy.linalg import block_diag

from fsim_jax.core.index import bases, features, ridge
from fsim_jax.core.index.problem import Problem
from fsim_jax.core.numerics import constants, padding, weighted
from fsim_jax.core.numerics.batches import eigh
from fsim_jax.core.numerics.chunks import map_over
from fsim_jax.core.numerics.compilation import namespace, step, widest_float
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import groups as grouping
from fsim_jax.core.response import outliers
from fsim_jax.core.response.groups import Groups

_WINDOWS = 8
_BLEND_STEPS = 30


class Design(NamedTuple):
    """What the line is fitted on."""

    values: Float[Array, "n r"]
    scales: Float[Array, "priors r"]
    """The prior standard deviations of the coefficients."""
    cosines: Any = None
    """(r, r). The priors from `first_of_cosines` on are for the coefficients of these."""
    first_of_cosines: Any = 0


class Line(NamedTuple):
    """level + values·coef + covariates·linear_coef, for the standardised response."""

    coef: Float[Array, " r"]
    linear_coef: Float[Array, " q"]
    level: Array
    residuals: Rows
    """With each row's group held out."""
    scores: Rows
    """values·coef, with the coefficients that did not see the row's group."""
    resistance: Array
    """The share of the blend that resists outliers."""
    belief: Any = None
    """The log of how well its prior explains the data."""


@functools.lru_cache(maxsize=4)
def _fixed_priors(sizes: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Local windows; bands of cosine frequencies, from smooth to rough; and the cosines."""
    place = (np.arange(sum(sizes)) + 0.5) / sum(sizes)
    windows = np.exp(-0.5 * (12 * (place - (np.arange(_WINDOWS)[:, None] + 0.5) / _WINDOWS)) ** 2)
    number, size = np.concatenate([np.arange(size) for size in sizes]), np.repeat(sizes, sizes)
    bands = [(1.0 + number) ** a * np.exp(-0.5 * (number * c / size) ** 2) for a in (-1, 0, 1, 2) for c in (3, 12)]
    return windows, np.array(bands), block_diag(*(dct(np.eye(size), norm="ortho", axis=1) for size in sizes))


def on_grid(curves: Any, grids: list[np.ndarray], centre: Any, weights: Any, order: Any) -> tuple[Design, Callable]:
    """The curves at full resolution, in the sample's `order`, and the map from the line's coefficients to θ."""
    xp, parts, bins = namespace(), [], []
    spans: list[np.ndarray] = []
    for (part, grid), (own_centre, _) in zip(bases.by_curve(curves, grids), bases.by_curve(centre, grids), strict=True):
        width, quadrature = -(-sum(map(len, grids)) // constants.FINEST_GRID), bases.quadrature_weights(grid)
        # Each row lists the points of one bin, and the last is filled with points of weight 0.
        points = np.pad(np.argsort(grid), (0, -len(grid) % width)).reshape(-1, width)
        shares = quadrature[points] * (np.arange(points.size) < len(grid)).reshape(points.shape)
        bins.append(sum(map(len, spans)) + np.argsort(np.argsort(grid)) // width)
        spans.append(shares.sum(axis=1) / shares.sum())
        parts.append(xp.einsum("nbw,bw->nb", part[:, points], shares) - (own_centre[points] * shares).sum(axis=1)[None])
    variances = [weights @ part**2 / weights.sum() for part in parts]
    # Every curve gets the same total variance, so that its units do not matter.
    factors = [
        features.inverse_root(v @ (1 / span)) * np.ones(len(span)) for v, span in zip(variances, spans, strict=True)
    ]
    factor, white = xp.concatenate(factors), np.concatenate([1 / (span * len(span) ** 0.5) for span in spans])
    windows, bands, cosines = _fixed_priors(tuple(map(len, spans)))
    scaled = features.inverse_root(xp.concatenate(variances) * factor**2)
    scales = xp.concatenate([scaled[None], white[None], white[None] * windows, bands])
    values = (xp.hstack(parts) * factor[None])[slice(None) if order is None else order]
    # A copy, since JAX remembers the precision in which it first saw a NumPy array.
    design = Design(padding.pad(values, padding.padded_size(len(values)), 0), scales, cosines.copy(), 2 + _WINDOWS)
    return design, lambda coef: (coef * factor)[np.concatenate(bins)]


def _held_out(identity: float, vectors: Array, factors: Array, y: Rows, root: Rows, groups: Groups) -> Array:
    """Held-out residuals for each column of `factors`, where identity·I + V·diag(factors)·Vᵀ makes the plain ones.

    Leaving a group out frees its level, which is solved for exactly. Rows differ within it as when left out alone.
    """
    residuals = identity * y[:, None] + vectors @ (factors * (y @ vectors)[:, None])
    sums, weight = grouping.totals(root[:, None] * vectors, groups), grouping.totals(root**2, groups)[:, None]

    def ratio(numerator: Array, whole: Array, parts: Array) -> Array:
        # A row that a covariate fits alone has nothing left to divide by.
        floor = jnp.finfo(y.dtype).eps ** 0.5 * identity * whole + jnp.finfo(y.dtype).eps * whole
        return divide(numerator, jnp.maximum(identity * whole + parts**2 @ factors, floor))

    alone = ratio(divide(residuals, root[:, None]), jnp.ones((1, 1), y.dtype), vectors)
    level = ratio(grouping.totals(root[:, None] * residuals, groups), weight, sums)
    return level + alone - divide(grouping.totals(root[:, None] ** 2 * alone, groups), weight)


def _between_groups(directions: Float[Array, "n r"], root: Rows, groups: Groups) -> Float[Array, " r"]:
    """The share of each direction's variance that lies between groups."""
    means = divide(grouping.totals(root[:, None] * directions, groups), grouping.totals(root**2, groups)[:, None])
    return divide(root**2 @ means**2, (directions**2).sum(axis=0))


def _unseen(
    logs: Float[Array, " K"], residuals: Float[Array, "n K"], weights: Rows, groups: Groups, worth: Array
) -> Array:
    """For each row, the belief in each candidate without its own group's say, which would flatter its error."""
    losses = weights[:, None] * residuals**2
    own = divide(grouping.totals(losses, groups), losses.sum(axis=0, keepdims=True))
    return nn.softmax(logs[None] - worth / 2 * jnp.log1p(-jnp.minimum(own, 0.9)), axis=1)


def _ridges(
    design: Design, fixed: Float[Array, "n 1+q"], y: Rows, weights: Rows, groups: Groups, worth: Array, repeats: Array
) -> Line:
    """For each prior, the ridge averaged over penalties by how well they do. The `fixed` columns have none."""
    root, eps, share = jnp.sqrt(weights), jnp.finfo(y.dtype).eps, constants.LIKELIHOOD_SHARE
    values, vectors = eigh(fixed.T @ (weights[:, None] * fixed))
    to_span = vectors * jnp.where(values > eps**0.7 * values[-1], divide(1, jnp.sqrt(jnp.abs(values))), 0)[None]
    span = root[:, None] * (fixed @ to_span)

    def beside(columns: Array) -> Array:
        return columns - span @ (span.T @ columns)

    views, response = beside(root[:, None] * design.values)[None], beside(root * y)
    views = views if design.cosines is None else jnp.concatenate([views, views @ design.cosines[None]])
    least, most, count = constants.PENALTIES
    shares = np.geomspace(max(least, 30 * eps), most, count).astype(y.dtype)
    # Subtracting the fit from I would leave only rounding where the rows can be interpolated.
    by_rows = len(y) <= max(64, 1.5 * views.shape[2])

    def under_prior(prior: tuple[Array, Array]) -> Line:
        scale, in_cosines = prior
        columns = views[in_cosines * (len(views) - 1)] * scale[None]
        values, vectors = eigh(columns @ columns.T if by_rows else columns.T @ columns)
        penalties = shares * (values.sum() + jnp.finfo(y.dtype).tiny ** 0.5)
        inverse = 1 / (jnp.maximum(values, 0)[:, None] + penalties[None])
        if by_rows:
            vectors = beside(vectors)
            path = _held_out(0.0, vectors, penalties[None] * inverse, response, root, groups)
        else:
            factors = -jnp.concatenate([inverse, jnp.ones((span.shape[1], count), y.dtype)])
            path = _held_out(1.0, jnp.hstack([columns @ vectors, span]), factors, response, root, groups)
        # The marginal likelihood is steady but trusts the prior. The held-out error is noisy but trusts nothing.
        rows, along = weighted.count(weights), (response if by_rows else response @ columns) @ vectors
        squares = along**2 @ (inverse * penalties[None]) if by_rows else response @ response - along**2 @ inverse
        # Replicates multiply the rows but not the evidence, so a direction between groups costs that much more.
        costs = 1 + (repeats - 1) * _between_groups(vectors if by_rows else columns @ vectors, root, groups)
        floor, volume = eps * (response @ response) + eps**2, -costs @ jnp.log(inverse * penalties[None])
        marginal = (rows - 1) * jnp.log(jnp.maximum(squares, floor)) + volume
        predictive = rows * jnp.log(weights @ path**2 + floor)
        logs = -worth / rows / 2 * (share * (marginal - predictive) + predictive)
        belief = nn.softmax(logs)
        solved = vectors @ ((inverse @ belief) * along)
        coef = scale * (solved @ columns if by_rows else solved)
        coef = coef if design.cosines is None else jnp.where(in_cosines, design.cosines @ coef, coef)
        scores = design.values @ coef
        free = to_span @ ((root * (y - scores)) @ span)
        plain = y - scores - fixed @ free
        # A row of weight 0 is held out already.
        residuals = jnp.where(
            weights > 0, (path * _unseen(logs, path, weights, groups, (1 - share) * worth)).sum(axis=1), plain
        )
        of_fixed = grouping.totals((span**2).sum(axis=1), groups) * divide(
            *(grouping.totals(v, groups) for v in (weights * residuals, weights))
        )
        return Line(
            coef, free[1:], free[0], residuals, scores + plain - residuals + of_fixed, 0 * free[0], nn.logsumexp(logs)
        )

    in_cosines = (jnp.arange(len(design.scales)) >= design.first_of_cosines).astype(jnp.int32)
    return map_over(under_prior, (design.scales, in_cosines), 8 * len(y) * (views.shape[2] + count))


def _blend(residuals: Float[Array, "K n"], weights: Rows, ranks: Int[Array, " n"]) -> tuple[Array, Array]:
    """Shares that sum to 1, averaged over halves of the groups, and for each row the shares that did not see it."""
    draws = np.random.default_rng(0).random((len(ranks), constants.BLEND_RESAMPLES // 2)) < 0.5
    halves = jnp.asarray(np.hstack([draws, ~draws]), weights.dtype)[ranks].T

    def of_half(half: Rows) -> Array:
        gram = residuals @ (residuals * (half * weights)[None]).T

        # Each step adds one more vote, for the candidate that helps the others most.
        def vote(_: int, votes: Array) -> Array:
            errors = votes @ gram @ votes + 2 * (gram @ votes) + jnp.diag(gram)
            return votes + (jnp.arange(len(gram)) == weighted.first_minimum(errors))

        return lax.fori_loop(0, _BLEND_STEPS, vote, jnp.zeros(len(gram), gram.dtype)) / _BLEND_STEPS

    shares = jax.vmap(of_half)(halves)
    return shares.mean(axis=0), 2 * shares.T @ (1 - halves) / len(halves)


@step()
def blend(design: Design, linear: Array, y: Rows, weights: Rows, trust: Rows, groups: Groups, ranks: Array) -> Line:
    """The blend of every prior's ridge and, where some rows are outlying, of the same ridges resisting them."""
    dtype, wide = y.dtype, widest_float()
    design = design._replace(values=design.values.astype(wide), scales=design.scales.astype(wide))
    fixed, y, weights = (a.astype(wide) for a in (jnp.column_stack([jnp.ones_like(y), linear]), y, weights))
    worth = weighted.effective_count(weights, grouping.repeats(y, weights, groups))
    repeats, share = weighted.effective_count(weights) / worth, constants.LIKELIHOOD_SHARE

    def add_pass(state: tuple[Line, Rows, Array]) -> tuple[Line, Rows, Array]:
        lines, resistant, done = state
        found = _ridges(design, fixed, y, weights * resistant, groups, worth, repeats)._replace(
            resistance=done + 0 * lines.level[0]
        )
        # The first pass fills both places, in case there is no second.
        lines = jax.tree.map(lambda old, new: jnp.stack([jnp.where(done, old[0], new), new]), lines, found)
        best = found.residuals[weighted.first_minimum(jnp.abs(found.residuals) @ (weights * trust))]
        return lines, trust * outliers.resistant_weights(best, weights * trust), done + 1

    def unfinished(state: tuple[Line, Rows, Array]) -> Array:
        return (state[2] == 0) | (state[2] == 1) & ((state[1] < 0.5) & (weights > 0)).any()

    shapes = [design.values.shape[1:], linear.shape[1:], (), y.shape, y.shape, (), ()]
    blank = Line(*(jnp.zeros((2, len(design.scales), *shape), wide) for shape in shapes))
    lines = lax.while_loop(unfinished, add_pass, (blank, jnp.ones_like(y), jnp.int32(0)))[0]
    lines = jax.tree.map(lambda values: values.reshape(2 * len(design.scales), *values.shape[2:]), lines)
    counted = outliers.say(weights, trust) * outliers.loss_shares(jnp.abs(lines.residuals).min(axis=0), weights)
    # Resisting skewed noise would lose its mean, so that goes back into the level.
    shift = lines.resistance * weighted.mean(lines.residuals.T, counted)
    lines = lines._replace(level=lines.level + shift, residuals=lines.residuals - shift[:, None])
    shares, unseen = _blend(lines.residuals, counted, ranks)
    # Shares that are fitted so freely are noisy, so half goes by belief, with more on the plain ridges beforehand.
    plain = np.log(constants.PLAIN_RIDGE_ODDS) * (jnp.arange(len(design.scales)) < 2 * (design.cosines is not None))
    within = nn.log_softmax(lines.belief.reshape(2, -1) / 2 + plain[None], axis=1)
    losses = (jnp.exp(within)[..., None] * lines.residuals.reshape(2, -1, len(y))).sum(axis=1) ** 2 @ counted
    logs = (within - worth / 4 * jnp.log(losses + jnp.finfo(wide).tiny)[:, None]).ravel()
    shares, unseen = (
        (shares + nn.softmax(logs)) / 2,
        (unseen + _unseen(logs, lines.residuals.T, counted, groups, (1 - share) * worth / 2).T) / 2,
    )
    line = jax.tree.map(lambda values: jnp.tensordot(shares, values, 1), lines)
    line = line._replace(residuals=(unseen * lines.residuals).sum(axis=0), scores=(unseen * lines.scores).sum(axis=0))
    return jax.tree.map(lambda values: values.astype(dtype), line)


@step()
def in_basis(problem: Problem, linear_coef: Array) -> tuple[Line, ridge.Ridge]:
    """The likeliest ridge on the fit's own columns. It is the line of a large sample, and gives any line's error."""
    size, weights, columns = problem.size, problem.weights, problem.columns
    y = problem.y - columns @ jnp.append(jnp.zeros(size, columns.dtype), linear_coef) if len(linear_coef) else problem.y
    centred, dtype = y - weighted.mean(y, weights), problem.covariance.dtype
    cross, total = ((weights * centred) @ columns)[:size].astype(dtype), (weights @ centred**2).astype(dtype)
    normal, rows = ridge.NormalEquations(problem.covariance * weights.sum(), cross, total), problem.rows.astype(dtype)
    best = ridge.best_ridge(normal, problem.priors.astype(dtype), jnp.maximum(rows - 1, 2))
    best = jax.tree.map(lambda values: values.astype(y.dtype) if values.dtype == dtype else values, best)
    scores = columns @ jnp.pad(best.coef, (0, len(linear_coef)))
    level = weighted.mean(y - scores, weights)
    residuals = (y - scores - level) / (1 - (1 + best.spent) / problem.rows)
    return Line(best.coef, linear_coef, level, residuals, scores, 0 * level), best
