import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fsim_jax.core import fit, ridge
from tests import samples

pytestmark = pytest.mark.usefixtures("x64")


def sample_of(seed, size):
    """A censored sample of 60 rows, padded with junk."""
    data = samples.draw(seed, 60)
    time, event = samples.censored(data.y, seed)
    junk = np.random.default_rng(seed).normal(0, 1e3, (size - 60, 6))
    return fit.Sample(
        np.r_[data.X[:, ::5], junk[:, :4]],
        np.r_[time, junk[:, 4]],
        1.0 * (np.arange(size) < 60),
        np.r_[event, junk[:, 5] > 0],
    )


def forecast(sample):
    fitted = fit.fit(sample)
    return fit.predict(fitted, sample.columns[:60]), fitted.horizon


def test_the_fit_batches_under_vmap_and_ignores_padding():
    batch = jax.tree.map(lambda *parts: np.stack(parts), *(sample_of(seed, 83) for seed in range(3)))
    predictions, horizons = jax.jit(jax.vmap(forecast))(batch)
    for seed in range(3):
        alone, horizon = forecast(sample_of(seed, 60))
        assert_allclose(predictions[seed], alone, atol=1e-7)
        assert_allclose(horizons[seed], horizon)


def test_sparse_support_keeps_the_real_columns_and_drops_a_decoy():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(100, 30))
    columns[:, 0] = columns[:, 3] + columns[:, 7] + 0.5 * columns[:, 0]
    y = columns[:, 3] + columns[:, 7] + 0.1 * rng.normal(size=100)
    normal = ridge.Normal(columns.T @ columns, columns.T @ y, y @ y)
    assert np.flatnonzero(jax.jit(ridge.sparse_support)(normal, 100.0, 12.0)).tolist() == [3, 7]
