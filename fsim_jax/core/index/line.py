"""The linear candidates: ridges under several priors for θ, judged on held-out groups, and their blend."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn
from jaxtyping import Array, Float
from scipy.fft import dct
from scipy.linalg import block_diag

from fsim_jax.core.index import bases, features, paths, ridge
from fsim_jax.core.index.paths import Unpenalised
from fsim_jax.core.index.problem import Problem
from fsim_jax.core.numerics import constants, padding, weighted
from fsim_jax.core.numerics.batches import eigh, when
from fsim_jax.core.numerics.chunks import map_over
from fsim_jax.core.numerics.compilation import T, namespace, step, widest_float
from fsim_jax.core.numerics.sharing import shared
from fsim_jax.core.numerics.weighted import Rows, divide
from fsim_jax.core.response import groups as grouping
from fsim_jax.core.response import outliers
from fsim_jax.core.response.groups import Groups

_WINDOWS = 8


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


def _under_priors(function: Callable[..., T], design: Design, free: Unpenalised, extra: Any) -> T:
    """Map `function(columns, scale, in_cosines, extra)` over the priors. The columns are ready for the ridge."""
    views = free.beside(free.root[:, None] * design.values)[None]
    views = views if design.cosines is None else jnp.concatenate([views, views @ design.cosines[None]])

    def under_prior(prior: tuple[Array, Array, Any]) -> T:
        return function(views[prior[1] * (len(views) - 1)] * prior[0][None], *prior)

    in_cosines = (jnp.arange(len(design.scales)) >= design.first_of_cosines).astype(jnp.int32)
    numbers = 8 * len(free.root) * (views.shape[2] + constants.PENALTIES[2])
    return map_over(under_prior, (design.scales, in_cosines, extra), numbers)


def _is_wide(columns: Array) -> bool:
    return len(columns) <= max(64, 1.5 * columns.shape[1])


def _decomposed(columns: Array, *_: Any) -> Any:
    return eigh(columns @ columns.T if _is_wide(columns) else columns.T @ columns)


def _widened(design: Design, linear: Array, weights: Rows) -> tuple[Design, Array, Rows]:
    wide = widest_float()
    design = design._replace(values=design.values.astype(wide), scales=design.scales.astype(wide))
    return design, jnp.column_stack([jnp.ones_like(weights), linear]).astype(wide), weights.astype(wide)


@step()
def _decompositions(design: Design, linear: Array, weights: Rows) -> Any:
    design, fixed, weights = _widened(design, linear, weights)
    return _under_priors(_decomposed, design, Unpenalised.of(fixed, weights), None)


def _ridges(
    design: Design, fixed: Array, y: Rows, weights: Rows, groups: Groups, evidence: Any, known: Any, are_known: Any
) -> Line:
    """For each prior, the ridge averaged over penalties. The `fixed` columns have none."""
    free = Unpenalised.of(fixed, weights)

    def under_prior(columns: Array, scale: Array, in_cosines: Array, own: Any) -> Line:
        decomposition = when(own is not None and are_known, lambda: own, lambda: _decomposed(columns))
        solved, held_out, belief = paths.averaged(
            decomposition, None if _is_wide(columns) else columns, free, y, groups, evidence
        )
        coef = scale * (solved @ columns if _is_wide(columns) else solved)
        coef = coef if design.cosines is None else jnp.where(in_cosines, design.cosines @ coef, coef)
        scores = design.values @ coef
        others = free.coefficients(y - scores)
        plain = y - scores - fixed @ others
        # A row of weight 0 is held out already.
        residuals = jnp.where(weights > 0, held_out, plain)
        of_fixed = grouping.totals((free.span**2).sum(axis=1), groups) * divide(
            *(grouping.totals(v, groups) for v in (weights * residuals, weights))
        )
        return Line(
            coef, others[1:], others[0], residuals, scores + plain - residuals + of_fixed, 0 * others[0], belief
        )

    return _under_priors(under_prior, design, free, known)


def blend(design: Design, linear: Any, y: Any, weights: Any, trust: Any, groups: Any, ranks: Any) -> Line:
    """The blend of every prior's ridge and, where some rows are outlying, of the same ridges resisting them."""
    return _blend(
        design, linear, y, weights, trust, groups, ranks, shared(_decompositions, design, linear, weights, rows=len(y))
    )


@step()
def _blend(
    design: Design, linear: Array, y: Rows, weights: Rows, trust: Rows, groups: Groups, ranks: Array, known: Any
) -> Line:
    dtype, (design, fixed, weights) = y.dtype, _widened(design, linear, weights)
    wide, y, share = weights.dtype, y.astype(weights.dtype), constants.LIKELIHOOD_SHARE
    worth, _ = evidence = paths.worth_of(y, weights, groups)

    def add_pass(state: tuple[Line, Rows, Array]) -> tuple[Line, Rows, Array]:
        lines, resistant, done = state
        found = _ridges(design, fixed, y, weights * resistant, groups, evidence, known, done == 0)._replace(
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
    shares, unseen = paths.blend_shares(lines.residuals, counted, ranks)
    # Shares that are fitted so freely are noisy, so half goes by belief, with more on the plain ridges beforehand.
    plain = np.log(constants.PLAIN_RIDGE_ODDS) * (jnp.arange(len(design.scales)) < 2 * (design.cosines is not None))
    within = nn.log_softmax(lines.belief.reshape(2, -1) / 2 + plain[None], axis=1)
    losses = (jnp.exp(within)[..., None] * lines.residuals.reshape(2, -1, len(y))).sum(axis=1) ** 2 @ counted
    logs = (within - worth / 4 * jnp.log(losses + jnp.finfo(wide).tiny)[:, None]).ravel()
    shares, unseen = (
        (shares + nn.softmax(logs)) / 2,
        (unseen + paths.unseen_belief(logs, lines.residuals.T, counted, groups, (1 - share) * worth / 2).T) / 2,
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
