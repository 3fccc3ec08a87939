import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import fsim_jax as fj
from fsim_jax.core.index import kernel_ridge
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")


def draw(seed, n=200):
    """No single index describes it."""
    data = samples.draw(seed, n)
    mean = np.tanh(data.z) + 0.3 * data.X[:, 3] * data.X[:, 12] + np.sin(data.X[:, 18])
    return data.X, mean + data.y - data.mean, mean


NEW_X, NEW_Y, NEW_MEAN = draw(1, 1000)


@pytest.fixture(scope="module")
def model():
    return fj.StackedRegressor().fit(*draw(0)[:2])


def error(model):
    return np.mean((model.predict(NEW_X) - NEW_MEAN) ** 2)


def test_it_beats_one_index_where_that_is_wrong_and_says_so(model):
    single = fj.SingleIndexRegressor().fit(*draw(0)[:2])
    assert error(model) < 0.5 * error(single)
    assert model._clear_gain_over(single) < 0.6
    assert model.members_["weight"].sum() == pytest.approx(1)
    assert f"% {model.members_.index[0]} (" in model.summary()
    assert 0.91 < samples.covered(model.predict_interval(NEW_X), NEW_Y).mean() < 0.98


def test_it_loses_little_where_one_index_is_right():
    data, new = samples.draw(0), samples.draw(1)
    stack, single = fj.StackedRegressor().fit(data.X, data.y), fj.SingleIndexRegressor().fit(data.X, data.y)
    assert np.mean((stack.predict(new.X) - new.mean) ** 2) < 1.5 * np.mean((single.predict(new.X) - new.mean) ** 2)
    assert stack._clear_gain_over(single) is None


def test_it_is_saved_whole_and_ignores_units_and_order(model, tmp_path):
    fj.save(model, tmp_path / "m")
    loaded, (X, y, _) = fj.load(tmp_path / "m"), draw(0)
    assert np.array_equal(loaded.predict_interval(NEW_X), model.predict_interval(NEW_X))
    assert loaded.diagnose(NEW_X).equals(model.diagnose(NEW_X))
    other = fj.StackedRegressor().fit(X[::-1] * 0.001 + 7, y[::-1] * 1000 + 5)
    assert_allclose((other.predict(NEW_X * 0.001 + 7) - 5) / 1000, model.predict(NEW_X), atol=1e-3)
    with pytest.raises(ValueError, match="only for a new observation"):
        model.predict_interval(NEW_X, kind="mean")


def test_it_is_a_pure_function_of_a_batch(model, x64):
    X, y, _ = draw(0)
    batched = jax.jit(jax.vmap(lambda y: fj.predict(fj.fit_stack(X, y), NEW_X[:9])))(np.stack([y, 2 * y]))
    assert_allclose(batched, np.outer([1, 2], model.predict(NEW_X[:9])), atol=1e-5)


def test_several_responses_share_their_work_and_equal_separate_fits(model):
    X, y, _ = draw(0)
    both = fj.StackedRegressor().fit(X, np.c_[samples.draw(0).y, y])
    assert_allclose(both.predict(NEW_X)[:, 1], model.predict(NEW_X), atol=1e-7)


def naive_kernel(first, second, length, is_gaussian):
    d = cdist(first, second) / length
    return np.exp(-(d**2) / 2) if is_gaussian else (1 + 5**0.5 * d + 5 * d**2 / 3) * np.exp(-(5**0.5) * d)


@pytest.mark.parametrize("low_rank", [False, True])
def test_a_kernel_ridge_solves_its_normal_equations(low_rank, x64):
    rng, weights, numbers = np.random.default_rng(0), np.ones(64), np.arange(64)
    rows = rng.normal(size=(64, 1, 8))
    y = np.sin(rows[:, 0, 0]) + 0.3 * rng.normal(size=64)
    if low_rank:
        ridges, _ = kernel_ridge.low_rank(rows, np.ones((1, 8)), y, weights, numbers, numbers[:16], weights[:16])
    else:
        ridges, _ = kernel_ridge.exact(rows, np.ones((1, 8)), y, weights, numbers)
    for share, shape, coef, level in zip(np.eye(3), ridges.shapes[0], ridges.coef[0], ridges.levels[0], strict=True):
        fitted = level + naive_kernel(rows[:, 0], rows[:, 0], *shape) @ coef
        assert_allclose(kernel_ridge.predict(ridges, share, rows), fitted, atol=1e-6)
        # A ridge's residuals are its coefficients times the penalty, and nearly so for an average of ridges.
        assert np.corrcoef(y - fitted, coef)[0, 1] > (0.9999 if low_rank else 0.9)
        assert np.mean(y - fitted) == pytest.approx(0, abs=1e-7)


def test_a_large_sample_goes_low_rank_and_still_gains(model):
    large = fj.StackedRegressor().fit(*draw(0, 2100)[:2])
    assert large.model_.ridges.coef.shape[-1] == 512
    assert error(large) < 0.4 * error(model)
    assert 0.92 < samples.covered(large.predict_interval(NEW_X), NEW_Y).mean() < 0.98
