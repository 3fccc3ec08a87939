import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import fsim_jax as fj


@pytest.mark.filterwarnings("ignore::fsim_jax.ExtrapolationWarning")
@parametrize_with_checks([fj.SingleIndexRegressor(), fj.FunctionalKernelRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)
