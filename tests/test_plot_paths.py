import numpy as np
import pytest

import fastgd

plt = pytest.importorskip("matplotlib.pyplot")


@pytest.fixture
def path():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 6))
    y = np.array(["a", "b", "_c"])[(X[:, :3] + rng.gumbel(size=(120, 3))).argmax(axis=1)]
    yield fastgd.LogisticRegression(l1_ratio=1).path(X, y, alphas=12, cv=3)
    plt.close("all")


def test_the_largest_coefficient_is_named_first(path):
    ax = fastgd.plot.regularization_path(path, n_named=2, output="b")
    coefs = path.coefs[:, path.outputs.index("b")]
    largest = np.abs(coefs).max(axis=0).argmax()
    assert [text.get_text() for text in ax.get_legend().get_texts()][::2] == [f"x{largest}"]
    assert any(np.array_equal(line.get_ydata(), coefs[:, largest]) for line in ax.lines)
    assert ax.xaxis_inverted() and len(fastgd.plot.regularization_path(path).get_legend().get_texts()) == 8


def test_cross_validation_draws_the_mean_and_both_choices(path):
    curve, best, sparser = fastgd.plot.cross_validation(path).lines
    np.testing.assert_array_equal(curve.get_ydata(), path.cv_loss.mean(axis=0))
    assert (best.get_xdata()[0], sparser.get_xdata()[0]) == (path.best_alpha, path.alpha_1se)
    with pytest.raises(ValueError, match="not cross-validated"):
        fastgd.plot.cross_validation(fastgd.LinearRegression().path(np.eye(3), [1, 2, 4]))
