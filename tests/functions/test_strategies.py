"""An accelerator's strategy against the CPU's. With a GPU, the first runs there and the second on the CPU."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.core import selection
from fsim_jax.core.numerics import devices
from tests import samples
from tests.reference import naive
from tests.samples import GRID

pytestmark = pytest.mark.usefixtures("batched")

NEW = samples.draw(1, 30).X / 2
X, Y, Z, _ = samples.draw(0, 200, lambda z: np.sin(1.5 * z), 0.6)


def agree(work):
    with jax.default_device("cpu"), devices.following(devices.FOR_CPU):
        expected = work()
    jax.tree.map(lambda *pair: assert_allclose(*pair, rtol=0, atol=1e-7), work(), expected)


def test_a_hazard_model_with_its_free_link():
    time, event = samples.censored(samples.draw(link=np.square).y)
    agree(lambda: fj.predict(fj.fit(samples.draw().X, time, event=event, family="cox"), NEW))


def test_a_censored_fit_with_its_folds_and_every_interval(monkeypatch):
    refitted, strategies = selection._Contest.refitted, []
    monkeypatch.setattr(
        selection._Contest, "refitted", lambda *given: strategies.append(devices.is_batched()) or refitted(*given)
    )

    def work():
        time, event = samples.censored(Y, scale=4)
        model = fj.fit(X, time, GRID, event=event)
        options = {}, {"kind": "observation"}, {"method": "bootstrap", "n_bootstrap": 20}
        return model.evidence, fj.predict(model, NEW), [fj.predict_interval(model, NEW, **own) for own in options]

    agree(work)
    assert strategies == [False, True]


def test_a_link_that_drifts():
    agree(lambda: fj.predict(fj.fit(X, Y + Z * np.arange(200) / 200, GRID, time=np.arange(200)), NEW, time=30))


@pytest.mark.parametrize("memory", [8e9, 4e7])
@pytest.mark.parametrize(
    ("kernel", "degree", "k"),
    [("epanechnikov", 0, None), ("biweight", 1, None), ("gaussian", 1, None), ("biweight", 0, 40)],
)
def test_searches_match_the_formula_in_one_piece_and_in_many(kernel, degree, k, memory):
    rng = np.random.default_rng(0)
    features, candidates, y = rng.normal(size=(270, 2)), rng.normal(size=(50, 2)), rng.normal(size=270)
    # Distant clusters defeat the quick sums.
    features[::2, 0] += 1e5
    rule = {"neighbors": [k, 3]} if k else {"bandwidths": [0.4, 2.0]}
    with devices.following(devices.Strategy.for_accelerator(memory)):
        found = fj.grid_search(candidates, features, y, kernel=kernel, degree=degree, **rule).cv[::7, 0]
    expected = [naive.loo_cv(features @ c, y, None if k else 0.4, kernel, degree, None, k) for c in candidates[::7]]
    assert_allclose(found, expected, rtol=1e-8)
