import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import fsim_jax as fj
from tests import samples

pytestmark = pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")

NEW = samples.draw(1, 200)


def labelled(seed, odds=lambda z: 1.5 * z):
    data = samples.draw(seed + 10, 250)
    return data.X, np.random.default_rng(seed + 500).random(250) < expit(odds(data.z))


@pytest.mark.parametrize(("odds", "straight"), [(lambda z: 1.5 * z, True), (lambda z: 3 - 5 * z**2, False)])
def test_the_link_is_chosen_and_the_intervals_cover(odds, straight):
    models, truth = [fj.SingleIndexClassifier().fit(*labelled(seed, odds)) for seed in range(12)], expit(odds(NEW.z))
    assert np.mean([model.facts()["held_out"]["straight"] == straight for model in models]) > 0.8
    assert np.mean([(model.predict_proba(NEW.X)[:, 1] - truth) ** 2 for model in models]) < 0.012
    assert 0.88 < np.mean([samples.covered(m.predict_interval(NEW.X), truth)[abs(NEW.z) < 1.3] for m in models]) < 0.995


@pytest.mark.smoke
def test_separable_classes_keep_their_probabilities_inside():
    data = samples.draw(0, 250)
    model = fj.SingleIndexClassifier().fit(data.X, data.z > 0)
    chances = model.predict_proba(np.vstack([NEW.X, 1000 * NEW.X]))
    assert np.all((chances > 0) & (chances < 1))
    assert model.score(NEW.X, NEW.z > 0) > 0.95
    assert_allclose(logit(chances[:200, 1]), model.decision_function(NEW.X).clip(-30, 30), rtol=1e-3)


def test_three_classes_with_text_labels_are_saved_and_validated(tmp_path):
    data = samples.draw(0, 250)
    labels = pd.Series(pd.cut(data.y, [-9, -0.4, 0.4, 9], labels=["low", "middle", "high"]))
    fj.save(fj.SingleIndexClassifier().fit(data.X, labels), tmp_path / "m")
    model = fj.load(tmp_path / "m")
    chances, bounds = model.predict_proba(NEW.X), model.predict_interval(NEW.X)
    assert model.classes_.tolist() == ["high", "low", "middle"]
    assert_allclose(chances.sum(axis=1), 1)
    assert np.all((bounds[..., 0] <= chances) & (chances <= bounds[..., 1]))
    assert model.index_.shape == (3, 20)
    assert "middle: link" in model.summary()
    with pytest.raises(AttributeError, match=r"estimators_\[k\].model_"):
        model.index_band()
    found = fj.validate(model, data.X, cv=5)
    assert found.confusion.sum(axis=1).to_dict() == labels.value_counts().to_dict()
    assert np.trace(found.confusion) / 250 == pytest.approx(found.figures.loc["model", "accuracy"])
    assert found.figures.loc["model", "accuracy"] > 0.75


def test_weights_move_the_odds_and_a_row_of_weight_zero_has_no_say():
    X, y = labelled(0)
    plain, heavier = (
        fj.SingleIndexClassifier().fit(X, y, weights=w).decision_function(NEW.X) for w in (None, 1 + 2.0 * y)
    )
    assert np.mean(heavier - plain) == pytest.approx(np.log(3), abs=0.2)
    without = fj.SingleIndexClassifier().fit(X, np.r_[y[:200], ~y[200:]], weights=np.arange(250) < 200)
    assert_allclose(
        without.predict_proba(NEW.X), fj.SingleIndexClassifier().fit(X[:200], y[:200]).predict_proba(NEW.X), atol=1e-6
    )


def test_repeated_scans_of_noise_are_no_signal():
    rng, X = np.random.default_rng(0), np.repeat(samples.draw(0, 25).X, 10, axis=0)
    y, groups = np.repeat(rng.random(25) < 0.5, 10), np.arange(250) // 10
    model = fj.SingleIndexClassifier().fit(X + 0.01 * rng.normal(size=X.shape), y, groups=groups)
    assert "No signal" in model.summary()
    assert model.predict_proba(NEW.X)[:, 1].std() < 0.15


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a"] * 250, "found 1 class"), (["a", None] * 125, "no label at row 1"), (np.arange(250), "found 250 class")],
)
def test_unusable_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        fj.SingleIndexClassifier().fit(labelled(0)[0], y)


def test_studies_score_classes_and_lifetimes(tmp_path):
    data = {"design": "brownian", "points": 20, "index": "smooth", "standardise": True, "link": "linear", "n": 250}
    variants = {
        "classes": {"estimator": "estimator", "model": "classifier", "measure": ["error", "coverage"]},
        "lifetimes": {"estimator": "estimator", "model": "survival", "measure": ["error", "survival", "observation"]},
    }
    cells = [
        data | {"noise": "logistic", "variants": ["classes"]},
        data | {"noise": "gumbel", "share": 0.3, "variants": ["lifetimes"]},
    ]
    table = fj.run_study({"seed": 1, "replications": 3, "data": cells, "variants": variants}, tmp_path).set_index(
        "variant"
    )
    assert table.loc["classes", "error"] < 0.01
    assert table.loc["lifetimes", "survival_error"] < 0.05
    assert table.loc["lifetimes", "concordance"] > 0.7
