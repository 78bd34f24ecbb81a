"""The plots hold the right data and labels, and can be drawn."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastgd
from fastgd import plot

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.fixture(autouse=True)
def draw_and_close():
    plt.switch_backend("Agg")
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 3))
    return X, X @ [1, -2, 0] + rng.standard_normal(200)


def bowl(x):
    return x[0] ** 2 + 2 * x[1] ** 2


def descend(lr, **options):
    return fastgd.minimize(
        bowl, [3.0, 2.0], method="gd", jac=lambda x: x * [2, 4], lr=lr, max_iter=40, **options
    )


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves_take_every_kind_of_run(data):
    model, result, given = fastgd.LinearRegression(solver="adam").fit(*data), descend(0.1), plt.subplots()[1]
    error = fastgd.DivergenceError("", [20, 1e9, 1e308, np.inf])
    ax = plot.loss_curves({"model": model, "result": result, "error": error, "list": [3, 2]}, ax=given)
    assert ax is given and legend(ax) == ["model", "result", "error", "list"]
    assert_allclose(ax.lines[0].get_xydata(), np.c_[1 + np.arange(model.n_iter_), model.loss_curve_])
    assert_allclose(ax.lines[1].get_ydata(), result.loss_curve)
    assert ax.get_ylim()[1] < 1e9


def test_loss_above_the_optimum():
    ax = plot.loss_curves([-1, -2.5, -3], optimum=-3)
    assert_allclose(ax.lines[0].get_ydata(), [2, 0.5, np.nan])
    assert ax.get_yscale() == "log" and ax.get_legend() is None


@pytest.mark.parametrize(
    "losses", [[], [1.0], [0.0, 0.0], [-1, -2], [1, 0], [np.nan], [1, 1e300], [1e300, np.inf]]
)
def test_odd_curves_can_be_drawn(losses):
    assert np.isfinite(plot.loss_curves(losses).get_ylim()).all()


def test_learning_rates_are_judged():
    verdicts = ["lr = 0.01: too small", "lr = 0.3: best", "lr = 0.49: too large", "lr = 0.8: diverging"]
    assert legend(plot.learning_rates(descend, [0.8, 0.01, 0.3, 0.49])) == verdicts


def test_learning_rates_of_an_estimator(data):
    def fit(lr):
        return fastgd.LinearRegression(solver="gd", lr=lr, max_iter=30, tol=0, precondition=False).fit(*data)

    verdicts = [label.partition(": ")[2] for label in legend(plot.learning_rates(fit, [0.01, 0.5, 50]))]
    assert verdicts == ["too small", "best", "diverging"]


def test_paths_stay_in_view_unless_they_run_away():
    good, bad = descend(0.1, keep_path=True), descend(0.8, keep_path=True)
    ax = plot.paths(bowl, {"good": good, "bad": bad})
    assert_allclose(ax.lines[0].get_xydata(), good.path)
    assert -20 < ax.get_ylim()[0] < 0 < 2 < ax.get_ylim()[1] < 20 and ax.collections
    assert plot.paths(bowl, good, bounds=((-1, 4), (-2, 3))).get_xlim() == (-1, 4)


def test_coefficients(data):
    X, y = pd.DataFrame(data[0], columns=["a", "$_$", "c"]).assign(constant=1), data[1]
    with pytest.warns(fastgd.CollinearityWarning):
        summary = fastgd.LinearRegression().fit(X, y).summary(X, y)
    ax = plot.coefficients(summary)
    points, _, (bars,) = ax.containers[0]
    assert_allclose(points.get_xdata().astype(float), summary.params[1:4])
    assert_allclose(np.array(bars.get_segments())[:, :, 0], summary.conf_int[1:4])
    assert [text.get_text() for text in ax.texts] == ["collinear"]
    chosen = plot.coefficients(summary, names=["c", "intercept"])
    assert [label.get_text() for label in chosen.get_yticklabels()] == ["c", "intercept"]
    with pytest.raises(ValueError, match="'d'"):
        plot.coefficients(summary, names=["d"])


def test_bad_input_opens_no_figure():
    with pytest.raises(ValueError, match="keep_path=True"):
        plot.paths(bowl, descend(0.1))
    with pytest.raises(ValueError, match="two numbers"):
        plot.paths(bowl, np.ones((4, 3)))
    with pytest.raises(ValueError, match="fitted estimator"):
        plot.loss_curves(fastgd.LinearRegression())
    assert not plt.get_fignums()
