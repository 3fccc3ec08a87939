"""The stack, the classifier and the hazard model, each beside the search that it replaces."""

from functools import partial

import numpy as np
from measuring import curves, error, measure
from scipy.signal import savgol_filter
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler, scale

import fsim_jax as fj

US = "fsim_jax"


def noisy(n, points):
    X, y, new, mean = curves(n, points)
    rng = np.random.default_rng(0)
    return X + 0.01 * rng.normal(size=X.shape), y, new + 0.01 * rng.normal(size=new.shape), mean


def preprocess(X, snv, derivative):
    X = scale(X, axis=1) if snv else X
    return savgol_filter(X, 15, 2, derivative) if derivative else X


def stack_beside_a_search(sizes):
    X, y, new, mean = noisy(500, 700)
    measure(US, "stack, 500 × 700", partial(fj.StackedRegressor().fit, X, y), accuracy=error(new, mean))
    settings = {
        "functiontransformer__kw_args": [{"snv": snv, "derivative": d} for snv in (False, True) for d in range(3)],
        "kernelridge__alpha": np.geomspace(1e-6, 1, 5),
        "kernelridge__gamma": np.geomspace(1e-3, 1, 4) / 700,
    }
    search = GridSearchCV(
        make_pipeline(FunctionTransformer(preprocess), StandardScaler(), KernelRidge(kernel="rbf")), settings
    )
    measure(
        "scikit-learn", "120 kernel ridges in 5 folds", partial(search.fit, X, y), accuracy=error(new, mean), budget=0
    )


def large_stack(sizes):
    for n in sizes(10_000, 100_000):
        X, y, new, mean = noisy(n, 100)
        measure(
            US, f"stack, {n:,} × 100", partial(fj.StackedRegressor().fit, X, y), accuracy=error(new, mean), budget=0
        )


def classifier(sizes):
    for n in sizes(400, 100_000):
        X, y, *_ = noisy(n, 100)
        measure(US, f"classifier, {n:,} × 100", partial(fj.SingleIndexClassifier().fit, X, y > 0))
        peer = LogisticRegressionCV(scoring="neg_log_loss", solver="newton-cholesky")
        measure("scikit-learn", f"LogisticRegressionCV, {n:,} × 100", partial(peer.fit, X, y > 0), budget=0)


def hazard(sizes):
    for n in sizes(400, 100_000):
        X, y, *_ = noisy(n, 100)
        limit = np.random.default_rng(0).exponential(4, n)
        outcome = np.rec.fromarrays([np.exp(y) <= limit, np.minimum(np.exp(y), limit)], names="event,time")
        measure(US, f"hazard model, {n:,} × 100", partial(fj.SingleIndexSurvival().fit, X, outcome), budget=0)


CASES = {case.__name__: case for case in (stack_beside_a_search, large_stack, classifier, hazard)}
