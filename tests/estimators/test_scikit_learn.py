import pytest
from sklearn.utils.estimator_checks import estimator_checks_generator

import fsim_jax as fj

# The estimators take NumPy's arrays, and that one check only runs under an environment variable.
CHECKS = [
    pytest.param(*pair, id=f"{pair[0]}-{pair[1].func.__name__}")
    for estimator in (
        fj.SingleIndexRegressor(),
        fj.FunctionalKernelRegressor(),
        fj.SingleIndexClassifier(),
        fj.CurveTransformer(ends="hold"),
    )
    for pair in estimator_checks_generator(estimator)
    if pair[1].func.__name__ != "check_array_api_input"
]


@pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")
@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_estimator_checks(estimator, check):
    check(estimator)
