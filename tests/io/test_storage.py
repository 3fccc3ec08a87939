import json
import pickle
from pathlib import Path

import cloudpickle
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fsim_jax as fj
from fsim_jax.io import storage
from tests import samples

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y, _, _ = samples.draw()


@pytest.fixture
def saved(tmp_path):
    fj.save(fj.SingleIndexRegressor().fit(X, Y), tmp_path / "model")
    return tmp_path / "model"


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 99),
    names=st.lists(st.text("aé$<'\0 ", min_size=1), min_size=20, max_size=20, unique=True) | st.none(),
    model=st.sampled_from([
        fj.SingleIndexRegressor(),
        fj.SingleIndexRegressor(samples.GRID.tolist(), preprocessor=fj.CurveTransformer(derivative=1)),
        fj.SingleIndexRegressor(dtype=np.float64),
        fj.FunctionalKernelRegressor(metric="pca"),
    ]),
)  # fmt: skip
def test_a_model_comes_back_whole(tmp_path_factory, seed, names, model):
    data, path = samples.draw(seed), tmp_path_factory.mktemp("model") / "m.npz"
    curves = samples.frame(data.X).set_axis(names, axis=1) if names else data.X
    fj.save(model.fit(curves, data.y), path)
    loaded = fj.load(path)
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded.summary() == model.summary()
    samples.assert_same(loaded.predict_interval(curves), model.predict_interval(curves))


@pytest.mark.parametrize("name", ["single_index", "time_varying", "functional_kernel"])
def test_files_of_format_version_1_still_predict_the_same(name):
    expected = np.load(FIXTURES / "version1_expected.npz")
    model = fj.load(FIXTURES / f"version1_{name}.npz")
    assert_allclose(model.predict(expected["X"][:, : model.n_features_in_]), expected[name], rtol=1e-8)
    assert type(model).__name__ in model.summary()


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("model_format_*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_stored_models_open_whole(path, tmp_path):
    """expected.json holds new rows, and what the release that wrote the file said of them."""
    expected, model = json.loads(path.with_name("expected.json").read_text())[path.stem], fj.load(path)
    X, where = pd.DataFrame(**expected.pop("X")), expected.pop("where")
    assert_allclose(model.predict(X, **where), expected.pop("predict"), rtol=0, atol=1e-7)
    interval = model.predict_interval(X, **where)
    assert samples.covered(interval, model.predict(X, **where)).all()
    assert np.all(np.diff(model.predict_interval(X, kind="observation", **where)) > 0)
    assert np.all((np.diff(interval) > 0) & (np.diff(interval) < 20 * np.diff(expected.pop("interval"))))
    for name, value in expected.items():
        assert_allclose(getattr(model, name), value, rtol=1e-6, err_msg=name)
    fj.save(model, tmp_path / "again.npz")
    samples.assert_same(fj.load(tmp_path / "again.npz").predict_interval(X, **where), interval)


def test_the_manual_names_every_field_of_the_format(saved):
    page = (Path(__file__).parents[2] / "docs" / "model-format.md").read_text(encoding="utf-8")
    rows = {line.split("`")[1]: line for line in page.splitlines() if line.startswith("| `")}
    for name, record in storage.RECORDS.items():
        assert [field for field in record.__annotations__ if f"`{field}`" not in rows[name]] == [], name
    assert [field for field in storage.ATTRIBUTES if f"`{field}`" not in page] == []
    with np.load(saved) as arrays:
        assert '"_' not in arrays["description"].tobytes().decode()
        assert "fitted.model.index.theta" in arrays


@pytest.mark.smoke
def test_numpy_numbers_as_parameters_survive(tmp_path):
    model = fj.SingleIndexRegressor(degree=np.int64(1), n_indices=np.int32(1), time_series=np.False_).fit(X, Y)
    fj.save(model, tmp_path / "m")
    loaded = fj.load(tmp_path / "m")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    samples.assert_same(loaded.fit(X, Y).predict(X), model.predict(X))


def test_a_loss_is_left_out_and_a_kernel_is_refused(tmp_path):
    model = fj.SingleIndexRegressor(
        index=samples.THETA, kernel=samples.tricube, loss=lambda e: jnp.abs(e), degree=0
    ).fit(X, Y)
    with pytest.raises(ValueError, match="kernel of your own"):
        fj.save(model, tmp_path / "m")
    assert np.array_equal(cloudpickle.loads(cloudpickle.dumps(model)).predict(X), model.predict(X))
    fj.save(model.set_params(kernel="gaussian").fit(X, Y), tmp_path / "m")
    assert np.array_equal(fj.load(tmp_path / "m").predict(X), model.predict(X))


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    before, model = saved.read_bytes(), fj.load(saved)

    def interrupted(file, **_):
        file.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(np, "savez", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fj.save(model, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_truncated_and_foreign_files_are_refused(saved):
    whole = saved.read_bytes()
    for content in (
        b"",
        whole[: len(whole) // 2],
        whole[:9000] + bytes(99) + whole[9099:],
        b"a,b\n1,2\n",
        pickle.dumps([1]),
    ):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not an fsim_jax model"):
            fj.load(saved)


def test_a_pickle_inside_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.savez(tmp_path / "trap.npz", description=np.array([Trap()]))
    with pytest.raises(ValueError, match="not an fsim_jax model"):
        fj.load(tmp_path / "trap.npz")
    assert not (tmp_path / "ran").exists()


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    description = json.dumps({"format": "fsim_jax model", "version": 3}).encode()
    np.savez(tmp_path / "new.npz", description=np.frombuffer(description, np.uint8))
    with pytest.raises(ValueError, match="newer model format version 3"):
        fj.load(tmp_path / "new.npz")


@pytest.mark.parametrize("name", ["survival", "classifier", "stack"])
def test_stored_models_of_the_other_kinds_predict_the_same(name):
    model, expected = (
        fj.load(FIXTURES / "other_kinds" / f"{name}.npz"),
        np.load(FIXTURES / "other_kinds" / "expected.npz"),
    )
    assert_allclose(getattr(model, "predict_proba", model.predict)(X[:5]), expected[name], atol=1e-7)
    assert_allclose(model.predict_interval(X[:5]), expected[f"{name}_interval"], atol=1e-6)
    assert model.diagnose(X[:5] + np.eye(20)[7])["outside"].all()
