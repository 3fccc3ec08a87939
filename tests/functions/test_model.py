import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.core.index import multistart
from tests import samples
from tests.samples import GRID

NEW = samples.draw(1, 30).X / 2
X, Y, _, _ = samples.draw()


def sample_of(seed, extras):
    """With weights, its last rows are junk of weight 0. With events, the last sample has nothing censored."""
    data, rng = samples.draw(seed), np.random.default_rng(seed)
    sample = {"X": data.X, "y": data.y + 2}
    if "event" in extras:
        sample["y"], sample["event"] = samples.censored(data.y + 2, seed, 1e9 if seed == 2 else 2)
    if "time" in extras:
        sample["time"] = rng.integers(0, 150, 200).astype(float)
    if "weights" in extras:
        sample["weights"] = rng.uniform(0.5, 2, 200) * (np.arange(200) < 195)
        for name in {"X", "y", "time"} & set(sample):
            sample[name][195:] *= -300
    return sample


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("extras", [(), ("weights", "event"), ("weights", "time")])
def test_a_batch_under_jit_equals_the_estimator(extras):
    where = {"time": 100.0} if "time" in extras else {}

    def forecast(sample):
        model = fj.fit(**sample, grid=GRID)
        intervals = [] if extras else [fj.predict_interval(model, NEW, 0.9, kind) for kind in ("mean", "observation")]
        return model, fj.predict(model, NEW, **where), intervals

    batch = [sample_of(seed, extras) for seed in range(3)]
    models, means, intervals = jax.jit(jax.vmap(forecast))(jax.tree.map(lambda *parts: np.stack(parts), *batch))
    for seed, sample in enumerate(batch):
        counted = {name: values[: 195 if extras else 200] for name, values in sample.items()}
        estimator = (fj.TimeVaryingSingleIndexRegressor if where else fj.SingleIndexRegressor)(GRID).fit(**counted)
        assert_allclose(means[seed], estimator.predict(NEW, **where), rtol=0, atol=1e-6)
        assert models.status[seed] == estimator.model_.status
        alone = jax.tree.map(lambda leaf, seed=seed: leaf[seed], models)
        assert_allclose(fj.predict(alone, NEW, **where), means[seed])
        for found, kind in zip(intervals, ("mean", "observation"), strict=False):
            assert_allclose(found[seed], estimator.predict_interval(NEW, 0.9, kind), rtol=0, atol=1e-6)


@pytest.mark.usefixtures("x64")
def test_the_papers_estimator_is_a_setting_of_the_same_fit_under_jit():
    settings = {"index": "grid", "basis": "pca", "n_basis": 3, "degree": 0, "neighbors": (4, 9), "censoring": "ipcw"}
    time, event = samples.censored(Y)
    model = jax.jit(lambda X, y, event: fj.fit(X, y, GRID, event=event, **settings))(X, time, event)
    estimator = fj.SingleIndexRegressor(GRID, **settings).fit(X, time, event=event)
    assert jax.tree.structure(model) == jax.tree.structure(estimator.model_)
    assert_allclose(fj.predict(model, NEW), estimator.predict(NEW), rtol=0, atol=1e-9)


@pytest.mark.smoke
def test_a_plain_call_gives_the_estimators_model_and_keeps_float64():
    model, estimator = fj.fit(X, Y, GRID), fj.SingleIndexRegressor(GRID).fit(X, Y)
    assert isinstance(estimator.model_, fj.Model)
    jax.tree.map(samples.assert_same, model, estimator.model_)
    assert model.status == fj.Status.CONVERGED
    assert_allclose(fj.predict(model, NEW), estimator.predict(NEW), atol=1e-8, strict=True)
    assert_allclose(fj.predict_interval(model, NEW), estimator.predict_interval(NEW), atol=1e-8, strict=True)


@pytest.mark.smoke
def test_a_fitted_model_works_inside_transformations_and_keeps_no_tracer():
    model = fj.fit(X, Y, GRID)
    with jax.checking_leaks():
        inside = jax.jit(lambda new: fj.predict_interval(model, new))(NEW)
    assert inside.dtype == np.float32
    assert_allclose(inside, fj.predict_interval(model, NEW), atol=0.01)
    gradient = jax.grad(lambda curve: fj.predict(model, curve[None])[0])(NEW[0])
    assert np.corrcoef(gradient / samples.WEIGHTS, model.index.theta[:, 0])[0, 1] > 0.9999


def test_float32_stays_float32_and_nan_shows_in_the_status():
    @jax.jit
    def forecast(X, y):
        model = fj.fit(X, y, GRID)
        return model.status, fj.predict(model, NEW)

    status, mean = forecast(X, Y)
    assert (status, mean.dtype) == (fj.Status.CONVERGED, np.float32)
    assert_allclose(mean, fj.predict(fj.fit(X, Y, GRID), NEW), atol=0.05)
    assert forecast(X, np.r_[np.nan, Y[1:]])[0] == forecast(np.r_[np.nan * X[:1], X[1:]], Y)[0] == fj.Status.NOT_FINITE
    single = [values.astype(np.float32) for values in (X, Y, NEW)]
    assert fj.predict(fj.fit(*single[:2]), single[2]).dtype == np.float32


def test_collinear_spectra_keep_their_accuracy_in_a_batch_with_the_64_bit_mode_off():
    X, y, grid, _ = fj.datasets.load_tecator("protein")
    X, grid, halves = X[:128, ::3], grid[::3], 1.0 * (np.arange(128) % 2 == np.arange(2)[:, None])
    found = jax.vmap(jax.jit(lambda X, y, rows: fj.predict(fj.fit(X, y, grid, weights=rows), X)), (None, None, 0))
    expected = [fj.predict(fj.fit(X, y[:128], grid, weights=rows), X) for rows in halves]
    assert_allclose(found(X, y[:128], halves), expected, atol=0.01)


def test_a_descent_that_is_cut_short_says_so(monkeypatch):
    search = multistart.search
    monkeypatch.setattr(multistart, "search", lambda *given: search(*given)._replace(status=fj.Status.OUT_OF_STEPS))
    assert "stopped at its limit of steps" in fj.SingleIndexRegressor().fit(X, Y).summary()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: fj.fit(X, Y, kernal="uniform"), "Did you mean 'kernel'"),
        (lambda model: fj.fit(X[0], Y), "X must have shape"),
        (lambda model: fj.fit(X, Y, cv="global"), "need time="),
        (lambda model: fj.fit(X, Y, weights=-np.ones(200)), "weights must not be negative"),
        (lambda model: jax.eval_shape(lambda X: fj.fit(X, Y, n_indices="auto"), X), "under jit"),
        (lambda model: fj.predict(model, NEW[:, 1:]), r"X must have shape \(rows, 20\)"),
        (lambda model: fj.predict(model, np.where(NEW[3, 5] == NEW, np.inf, NEW)), "infinity at row 3, column 5"),
        (lambda model: fj.predict(model, NEW, time=1.0), "fitted with times"),
        (lambda model: fj.predict(model, NEW, linear=jnp.ones((30, 1))), "linear must have shape"),
        (lambda model: fj.predict(fj.SingleIndexRegressor(), NEW), "model_"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(fj.fit(X, Y))
