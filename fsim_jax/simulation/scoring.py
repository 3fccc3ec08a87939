"""Judging a replication's forecasts, intervals and quantiles against the truth."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from fsim_jax.core.numerics import weighted
from fsim_jax.simulation import scenario
from fsim_jax.simulation.methods import Numbers
from fsim_jax.simulation.scenario import Replicate, Scenario

LEVEL = 0.95
QUANTILES = (0.1, 0.5, 0.9)


def _mean(values: Array, counted: Array) -> Array:
    return weighted.mean(values.astype(float), counted.astype(float))


def _covers(interval: Array, truth: Array) -> Array:
    return (interval[:, 0] <= truth) & (truth <= interval[:, 1])


def score_forecasts(
    found: Numbers, replicate: Replicate, cell: Scenario, measure: tuple[str, ...] = ("error",), **_: Any
) -> Numbers:
    """Errors are against the mean that the fit targets, which is restricted at its horizon."""
    target = functools.partial(scenario.restricted_mean, horizon=found["horizon"], noise=cell.noise)
    truth, scores, central = target(replicate.new_truth), replicate.new_truth.scores, replicate.central
    halves = {"low": scores[:, 0] <= 0, "high": scores[:, 0] > 0}
    numbers = dict(found.get("numbers", {}))
    if "probability" in found:
        chance = scenario.chance_above(replicate.new_truth, jnp.zeros(1), cell.noise)[:, 0]
        numbers["log_loss"] = -jnp.log(
            jnp.where(replicate.new_y > 0, found["probability"], 1 - found["probability"])
        ).mean()
        found, truth = found | {"mean": found["probability"]}, chance
    if "survival" in found:
        alive = scenario.chance_above(replicate.new_truth, found["times"], cell.noise)
        numbers["survival_error"] = jnp.abs(found["survival"] - alive).mean()
        pairs = jnp.sign(found["risk"][:, None] - found["risk"][None]) * (
            replicate.new_y[:, None] < replicate.new_y[None]
        )
        numbers["concordance"] = 0.5 + pairs.sum() / (len(pairs) * (len(pairs) - 1))
    if "error" in measure:
        errors = found["mean"] - truth
        numbers |= {"error": jnp.mean(errors**2), "mean_error": errors.mean()}
        numbers |= {f"mean_error_{name}": _mean(errors, half) for name, half in halves.items()}
        if "scores" in found:
            numbers["score_correlation"] = jnp.abs(jnp.corrcoef(found["scores"], scores[:, 0])[0, 1])
    inner = central & (jnp.abs(replicate.new_time - 0.5) < 0.4) if "end_interval" in found else central
    for name, prefix in (("interval", ""), ("bootstrap", "bootstrap_")):
        if name in found:
            numbers[f"{prefix}coverage"] = _mean(_covers(found[name], truth), inner)
            numbers[f"{prefix}length"] = _mean(jnp.diff(found[name])[:, 0], inner)
    if "end_interval" in found:
        shift = [scenario.link_value(cell, replicate.population, scores, u) for u in (1.0, replicate.new_time)]
        at_end = replicate.new_truth._replace(mean=replicate.new_truth.mean + shift[0] - shift[1])
        numbers["end_coverage"] = _mean(_covers(found["end_interval"], target(at_end)), central)
    if "coef" in found:
        misses = jnp.abs(found["coef"] - scenario.linear_coefficients(len(found["coef"]))) / found["coef_error"]
        numbers["coef_coverage"] = (misses <= 1.959964).mean(dtype=float)
    if "first" in found:
        first = target(jax.tree.map(lambda a: a[:1], replicate.truth))[0]
        numbers["statistic"] = 1.959964 * (found["first"].mean() - first) / (jnp.diff(found["first"])[0] / 2)
    if "observation" in measure:
        numbers["observation_coverage"] = _covers(found["observation"], replicate.new_y).mean(dtype=float)
        # An upper bound past the end of follow-up is infinite, and counts as that end.
        bounds = jnp.where(jnp.isinf(found["observation"]), replicate.y.max(), found["observation"])
        numbers["observation_length"] = jnp.diff(bounds).mean()
    if "quantiles" in measure:
        for (name, half), (column, level) in itertools.product(halves.items(), enumerate(QUANTILES)):
            numbers[f"below_q{100 * level:.0f}_{name}"] = _mean(replicate.new_y <= found["quantiles"][:, column], half)
    if "p_value" in found:
        numbers["rejected"] = (found["p_value"] <= 0.05).astype(float)
    return numbers
