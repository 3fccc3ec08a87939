"""One cell's data: its settings, and the draw of a replication with its truth."""

import functools
import inspect
from typing import Annotated, Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from msgspec import Meta, Struct
from msgspec.structs import replace

from fsim_jax import _checks
from fsim_jax.core.index import bases
from fsim_jax.core.numerics.compilation import compiled
from fsim_jax.simulation import curves, plugins, responses
from fsim_jax.simulation.methods import Options

_PILOT_ROWS = 20_000
_CENTRAL = 0.9

INDICES = {
    "smooth": lambda t: np.sin(2 * np.pi * t) + 0.5 * np.cos(3 * np.pi * t) + 0.3,
    "peak": lambda t: np.exp(-50 * (t - 0.3) ** 2) - 0.5 * t,
    "waves": lambda t: (
        np.sqrt(2 / 3) * (np.sin(np.pi * t) + np.cos(np.pi * t))
        + np.sqrt(1 / 3) * (np.sin(3 * np.pi * t) + np.cos(3 * np.pi * t))
    ),
    "principal": None,
}


Count = Annotated[int, Meta(ge=1)]
Size = Annotated[float, Meta(ge=0)]
Share = Annotated[float, Meta(ge=0, le=0.95)]


class Scenario(Struct, frozen=True):
    """The keys of a study's [data] table. docs/studies.md describes them.

    A cell's draws depend on which settings differ from these defaults, so the defaults must never change.
    """

    design: Any = "independent"
    n: Annotated[int, Meta(ge=10)] = 200
    points: Annotated[int, Meta(ge=4)] = 50
    index: Any = "principal"
    link: Any = "rational"
    standardise: bool | Literal[0, 1] = False
    noise: str = "normal"
    noise_sd: Size = 1.0
    heteroscedasticity: float = 0.0
    autocorrelation: float = 0.0
    rate: Size = 0.0
    share: Share = 0.0
    dependence: float = 0.0
    follow_up: Annotated[float, Meta(ge=0, le=1)] = 1.0
    n_linear: Annotated[int, Meta(ge=0)] = 0
    missing: Share = 0.0
    n_curves: Count = 1
    queries: Count = 200
    options: Options = ()
    """Keyword arguments of the design."""

    @property
    def censored(self) -> bool:
        return self.rate > 0 or self.share > 0 or self.follow_up < 1

    def check(self) -> None:
        if self.rate and self.share:
            raise ValueError("Give the censoring by rate or by share, not both.")
        plugins.resolve("index", self.index, INDICES)
        plugins.resolve("link", self.link, responses.LINKS)
        accepted = plugins.keywords(plugins.resolve("design", self.design, curves.DESIGNS), 3)
        for name, _ in self.options if accepted is not None else ():
            _checks.one_of(f"An option of the design {plugins.label(self.design)!r}", name, accepted or [])
        # Tracing runs the simulators' own checks, such as for an explosive setting, and computes nothing.
        shape = jax.eval_shape(lambda key: _curves(key, self.shared(), self.n), jax.random.key(0)).shape
        if shape != (self.n, self.points * self.n_curves):
            raise ValueError(f"A design must return the shape (n, points) = {self.n, self.points}; found {shape}.")
        jax.eval_shape(lambda key: responses.noise(key, 2, self.noise, self.autocorrelation), jax.random.key(0))

    def shared(self) -> "Scenario":
        """Only what the curves depend on, so that cells with the same curves share a compilation."""
        return Scenario(self.design, 0, self.points, n_curves=self.n_curves, options=self.options)

    def draw(self, keys: Array) -> "Replicate":
        """A batch of replications, each of which depends on its own key alone."""
        population = population_of(replace(self, n=0, queries=0))
        samples = _draw_curves(keys, self.shared(), self.n + self.queries)
        # The rate and share now stand in the population, and the design in the curves, so cells can share the program.
        rest = replace(self, design=None, options=(), index=None, rate=float(self.censored), share=0.0)
        return _draw_rest(keys, samples, population, rest)


class Truth(NamedTuple):
    """At some rows, the response is mean + scale·noise."""

    scores: Array
    mean: Array
    scale: Array


class Replicate(NamedTuple):
    r"""One replication of a study, as an estimator is given it: n rows to fit, and m new rows to test on.

    The response before censoring is :math:`Y = g(\langle X, \theta \rangle) + W^\top \beta + \sigma \varepsilon`.
    In a real series the truth is unknown: the responses stand in for the mean, and scores and scales are 0.

    Attributes
    ----------
    curves : array of shape (n, points)
        The curves X. Several curves of a row lie side by side.
    y : array of shape (n,)
        The responses, censored where ``event`` is false.
    event : bool array of shape (n,), or None
        Whether the lifetime was seen. None with no censoring.
    lifetimes : array of shape (n,)
        ``y`` before it was censored.
    observed : bool array of shape (n,)
        False where the response is to be treated as missing.
    linear : array of shape (n, q)
        The linear covariates W.
    truth : named tuple
        The true ``scores`` on two indices, of shape (n, 2), and the response's ``mean`` and noise ``scale``.
    new_curves : array of shape (m, points)
        The new rows' curves.
    new_linear : array of shape (m, q)
        Their linear covariates.
    new_time : array of shape (m,)
        Their rescaled times, from 0 to 1.
    new_y : array of shape (m,)
        Their responses, which are never censored.
    new_truth : named tuple
        Their truth.
    central : bool array of shape (m,)
        Whether a new curve's score is among the central 90%.
    population : named tuple, or None
        Constants of the cell, such as the true ``indices``. None for a real series.
    """

    curves: Float[Array, "n points"]
    y: Float[Array, " n"]
    event: Array | None
    lifetimes: Float[Array, " n"]
    observed: Array
    linear: Float[Array, "n q"]
    truth: Truth
    new_curves: Float[Array, "m points"]
    new_linear: Float[Array, "m q"]
    new_time: Float[Array, " m"]
    new_y: Float[Array, " m"]
    new_truth: Truth
    central: Array
    population: "Population"

    @property
    def time(self) -> np.ndarray:
        """The rescaled time i/n of each row."""
        return curves.grid(self.y.shape[-1])


class Population(NamedTuple):
    """Constants of a cell, measured once on a long pilot sample with a fixed key."""

    indices: Float[Array, "2 points"]
    """The index and a second one, with the quadrature weights and any standardisation folded in."""
    link_scale: Any = 1.0
    central: Any = 0.0
    mean: Any = 0.0
    rate: Any = 0.0
    start: Any = 0.0
    end: Any = np.inf
    score_scale: Any = 1.0


@compiled("scenario", "rows")
def _curves(key: Array, scenario: Scenario, rows: int) -> Array:
    design = plugins.resolve("design", scenario.design, curves.DESIGNS)
    keys = jax.random.split(key, scenario.n_curves)
    return jnp.hstack([design(part, rows, scenario.points, **dict(scenario.options)) for part in keys])


def link_value(scenario: Scenario, population: Population, scores: Float[Array, "... 2"], time: Any) -> Array:
    link = plugins.resolve("link", scenario.link, responses.LINKS)
    given = {"u": time, "second": scores[..., 1]}
    wanted = {name: given[name] for name in inspect.signature(link).parameters if name in given}
    return link(scores[..., 0], **wanted) * population.link_scale


def linear_coefficients(count: int) -> np.ndarray:
    """1, −0.5, and then zeros."""
    return np.pad([1.0, -0.5], (0, count))[:count]


def _respond(key: Array, scenario: Scenario, population: Population, sample: Any, time: Any, series: bool) -> tuple:
    """The responses, linear covariates and truth at these curves. Only a `series` has dependent noise."""
    noise_key, linear_key = jax.random.split(key)
    scores = sample @ population.indices.T
    unit = scores[:, :1] / population.score_scale
    linear = 0.6 * unit + 0.8 * jax.random.normal(linear_key, (len(sample), scenario.n_linear))
    mean = link_value(scenario, population, scores, time) + linear @ linear_coefficients(scenario.n_linear)
    scale = scenario.noise_sd * jnp.exp(scenario.heteroscedasticity * unit[:, 0])
    errors = responses.noise(noise_key, len(sample), scenario.noise, scenario.autocorrelation * series)
    return mean + scale * errors, linear, Truth(scores, mean, scale)


@functools.lru_cache(maxsize=2)
def _pilot_curves(shared: Scenario) -> np.ndarray:
    return np.asarray(_curves(jax.random.key(0), shared, _PILOT_ROWS))


@functools.cache
def population_of(scenario: Scenario) -> Population:
    sample, grid = _pilot_curves(scenario.shared()), curves.grid(scenario.points)
    quadrature = np.tile(bases.quadrature_weights(grid), scenario.n_curves)
    shape = plugins.resolve("index", scenario.index, INDICES)
    if shape is None:
        index = bases.principal_components(sample, quadrature, 1).functions[:, 0]
    else:
        index = np.tile(shape(grid), scenario.n_curves)
    indices = np.stack([index, np.tile(np.cos(2 * np.pi * grid) + grid, scenario.n_curves)]) * quadrature
    covariance = np.cov(sample @ indices.T, rowvar=False)
    indices[1] -= indices[0] * covariance[0, 1] / covariance[0, 0]
    if scenario.standardise:
        indices /= (sample @ indices.T).std(axis=0)[:, None]
    scores, time = sample @ indices.T, curves.grid(_PILOT_ROWS)
    central = np.quantile(scores[:, 0], [(1 - _CENTRAL) / 2, (1 + _CENTRAL) / 2])
    population = Population(indices, central=central, score_scale=scores[:, 0].std())
    if scenario.standardise:
        signal = np.asarray(link_value(scenario, population, scores, time))
        population = population._replace(link_scale=1 / signal.std())
    y, _, truth = jax.tree.map(np.asarray, _respond(jax.random.key(1), scenario, population, sample, time, False))
    rate, start, end = scenario.rate, 0.0, np.inf if scenario.follow_up == 1 else np.quantile(y, scenario.follow_up)
    if scenario.share:
        start, relative = np.quantile(y, 0.01), np.exp(scenario.dependence * scores[:, 0] / population.score_scale)
        rate = float(jax.jit(responses.rate_for_share)(y, scenario.share, start, relative))
    population = population._replace(mean=truth.mean.mean(), rate=rate, start=start, end=end)
    return jax.tree.map(lambda value: np.asarray(value, float), population)


@compiled("scenario", "rows")
def _draw_curves(keys: Array, scenario: Scenario, rows: int) -> Array:
    return jax.vmap(lambda key: _curves(key, scenario, rows))(keys)


@compiled("scenario")
def _draw_rest(keys: Array, samples: Array, population: Population, scenario: Scenario) -> Replicate:
    def one(key: Array, sample: Array) -> Replicate:
        own_key, new_key, time_key, censoring_key, missing_key = jax.random.split(jax.random.fold_in(key, 1), 5)
        own, new = sample[: scenario.n], sample[scenario.n :]
        lifetimes, linear, truth = _respond(own_key, scenario, population, own, curves.grid(scenario.n), True)
        new_time = jax.random.uniform(time_key, (len(new),))
        new_y, new_linear, new_truth = _respond(new_key, scenario, population, new, new_time, False)
        unit, y, event = truth.scores[:, 0] / population.score_scale, lifetimes, None
        if scenario.censored:
            rate = population.rate * jnp.exp(scenario.dependence * unit)
            y, event = responses.censor(censoring_key, lifetimes, rate, population.start, population.end)
        # A normal threshold makes the missing share exact for normal scores.
        threshold = jax.scipy.special.ndtri(float(scenario.missing))
        observed = 0.5 * unit + 0.75**0.5 * jax.random.normal(missing_key, unit.shape) > threshold
        central = (new_truth.scores[:, 0] >= population.central[0]) & (new_truth.scores[:, 0] <= population.central[1])
        training = own, y, event, lifetimes, observed, linear, truth
        return Replicate(*training, new, new_linear, new_time, new_y, new_truth, central, population)

    return jax.vmap(one)(keys, samples)


def restricted_mean(truth: Truth, horizon: Array, noise: str) -> Array:
    """E[min(Y, horizon)] at each row."""
    values = truth.mean[:, None] + truth.scale[:, None] * responses.noise_nodes(noise)[None]
    return truth.mean - jnp.maximum(values - horizon, 0).mean(axis=1)


def chance_above(truth: Truth, limits: Array, noise: str) -> Array:
    """P(Y > limit), with a row for each row and a column for each limit."""
    nodes = responses.noise_nodes(noise)
    standardised = (limits[None] - truth.mean[:, None]) / truth.scale[:, None]
    return jnp.interp(standardised, nodes, 1 - (np.arange(len(nodes)) + 0.5) / len(nodes))
