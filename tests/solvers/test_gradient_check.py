import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

import fastgd


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("x", [[1, 1, 1], [0, 0, 0], [-1.2, 1, 300]])
def test_a_right_gradient_passes(x, dtype):
    assert fastgd.check_gradient(rosen, rosen_der, np.array(x, dtype))


def test_right_gradients_pass_on_badly_scaled_problems(classic_problems, nist_problems):
    assert [
        p.name for p in classic_problems + nist_problems if not fastgd.check_gradient(p.both, True, p.x0)
    ] == []


@pytest.mark.parametrize("factor", [-1, 0, 1.001, np.nan])
@pytest.mark.parametrize("size", [1e-9, 1, 1e9])
def test_the_wrong_entry_is_named(factor, size):
    factors = np.array([[1, 1, 1], [1, 1, factor]])
    check = fastgd.check_gradient(
        lambda x, c: c * np.sin(x).sum(), lambda x, c: c * np.cos(x) * factors, np.ones((2, 3)), (size,)
    )
    assert not check
    assert check.wrong == [(1, 2)]
    assert "[1, 2]: given" in str(check)


def test_a_point_outside_the_domain_is_refused():
    with pytest.raises(ValueError, match="domain"):
        fastgd.check_gradient(np.log, np.reciprocal, -1.0)
