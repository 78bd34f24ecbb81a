"""One pass for the loss and gradient, beside the quickest bare read that NumPy has: a threaded X @ v."""

import numpy as np
import pytest
from problems import dense
from scipy import special

from fastgd.data import open_source
from fastgd.models.problem.design import Design, Kernel
from fastgd.models.problem.families import class_family
from fastgd.models.problem.layout import Layout
from fastgd.models.problem.passes import Request

SHAPES = [(1_000_000, 100, "C"), (200_000, 300, "C"), (200_000, 300, "F"), (20_000, 3000, "C")]


@pytest.mark.parametrize("contender", ["fastgd", "bare read"])
@pytest.mark.parametrize(("n", "p", "order"), SHAPES)
def test_one_pass(race, n, p, order, contender):
    X, y = dense(n, p)
    X, coef = np.asarray(X, order=order), np.full(p, 0.01)
    source = open_source(X, y, labels=True)
    design = Design(source, Kernel(class_family(2), Layout.plain(source.schema, source.block, True)))
    name = f"one pass, {n:,} x {p:,}, {order} order, {X.nbytes / 1e6:.0f} MB"
    if contender == "fastgd":
        sums = race(name, contender, lambda: design.differentiate(np.r_[coef, 0], Request()))
        np.testing.assert_allclose(sums.gradient[0, :-1], (special.expit(X @ coef) - y) @ X, atol=1e-7)
    else:
        assert race(name, contender, lambda: X @ coef)[-1] == pytest.approx((X[-1] * coef).sum())
