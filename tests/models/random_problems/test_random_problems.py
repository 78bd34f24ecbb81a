"""Every loss, penalty and container in random combinations, against an independent minimiser.

For a longer search, run this file with `--seeds 1000:4000`.
"""

import warnings
from dataclasses import replace

import numpy as np
from scipy import optimize, special, stats
from sklearn.base import clone

import fastgd

from .oracle import negative_binomial
from .problems import draw_problem

# Each of these once showed a fault. They keep their meaning only while `draw_problem` stays as it is.
HARD_SEEDS = [164, 208, 222, 237, 324, 340, 556, 980, 1560, 1758, 2990, 3048, 3272, 3650, 3686, 3706, 4072]
QUICK_SEEDS = [*range(150), *HARD_SEEDS]
RESOLUTION = 1e-10  # of the oracle's objective, as a share of it


def pytest_generate_tests(metafunc):
    given = metafunc.config.getoption("--seeds")
    metafunc.parametrize("seed", range(*map(int, given.split(":"))) if given else QUICK_SEEDS)


def shape_of(seed):
    return "tall" if seed % 100 == 0 else "wide" if seed % 10 == 0 else "small"


def with_warnings(method, **arguments):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = method(**arguments)
    categories = {warning.category for warning in caught}
    assert RuntimeWarning not in categories, [str(warning.message) for warning in caught]
    return result, categories


def true_gap(problem, model, warned, *other_models):
    """The share by which the oracle improves on a model, from its coefficients or those of the others."""
    objective, point = problem.objective_of(model), problem.point_of(model)
    assert np.all((objective.low <= point) & (point <= objective.high)), "a bound is broken"
    start = min((problem.point_of(other) for other in (model, *other_models)), key=objective)
    best = objective.least(start)
    least = scale = objective(best)
    if fastgd.CollinearityWarning in warned:
        blur = np.finfo(problem.dtype).eps * np.abs(objective.X) @ np.abs(best - point).T
        if np.median(blur.max(axis=1)) > 0.01:  # the oracle has fitted the columns' rounding errors
            return 0.0
    if fastgd.SeparationWarning in warned:
        no_columns = replace(objective, low=np.zeros(point.shape[1]), high=np.zeros(point.shape[1]))
        no_columns.low[-1], no_columns.high[-1] = -np.inf, np.inf
        scale = max(least, 0.01 * objective(no_columns.least(0 * point)))
    excess = objective(point) - least - objective.rounding(point) - objective.rounding(best)
    return excess / scale - RESOLUTION


def check_converged(problem, model, warned):
    gap = true_gap(problem, model, warned)
    assert model.converged_, f"unconverged, with gap_ {model.gap_:.2g} and a true gap of {gap:.2g}"
    assert gap <= 1e-6, f"wrong by {gap:.2g}, with gap_ {model.gap_:.2g}"
    assert not model.gap_ < gap, f"gap_ {model.gap_:.2g} is below the true {gap:.2g}"


def check_scale(problem, model):
    """Half of the weight lies on each side of the median residual that the scale stands for."""
    objective = problem.objective_of(model)
    sizes = np.abs(objective.y - objective.predictors(problem.point_of(model)))[:, 0]
    median, slack = model.scale_ * special.ndtri(0.75), 1e-9 * np.abs(objective.y).max()
    assert objective.share[sizes < 0.999 * median - slack].sum() <= 0.5 + 1e-9, "scale_ is too large"
    assert objective.share[sizes > 1.001 * median + slack].sum() <= 0.5 + 1e-9, "scale_ is too small"


def check_dispersion(problem, model):
    objective, is_in = problem.objective_of(model), ~problem.counts_left_out()
    y, eta = objective.y[is_in, 0], objective.predictors(problem.point_of(model))[is_in, 0]

    def loss(dispersion):
        """Half the deviance, less the log-likelihood of a perfect fit."""
        dispersion = max(dispersion, 1e-7)
        perfect = stats.nbinom.logpmf(y, 1 / dispersion, 1 / (1 + dispersion * y))
        return objective.share[is_in] @ (negative_binomial(dispersion, y, eta)[0] - perfect)

    best = optimize.minimize_scalar(loss, bounds=(0, 100), options={"xatol": 1e-7})
    assert loss(model.dispersion_) <= best.fun * (1 + 1e-6), f"{model.dispersion_=}, not {best.x}"


def check_fit(problem):
    model, warned = with_warnings(clone(problem.model).fit, **problem.arguments)
    check_converged(problem, model, warned)
    if problem.kind == "huber":
        check_scale(problem, model)
    if problem.kind == "negative_binomial":
        check_dispersion(problem, model)
    return model


def check_early_stop(problem, finished, rng):
    setting = (
        {"max_iter": int(rng.integers(1, 6))} if rng.random() < 0.5 else {"tol": 0.1 ** rng.integers(1, 5)}
    )
    model, warned = with_warnings(clone(problem.model).set_params(**setting).fit, **problem.arguments)
    gap = true_gap(problem, model, warned, finished)
    assert not model.gap_ < gap, f"with {setting}, gap_ {model.gap_:.2g} is below the true {gap:.2g}"
    if model.converged_:
        assert gap <= setting.get("tol", 1e-6), f"with {setting}, wrong by {gap:.2g}"


def check_path(problem, rng):
    path, warned = with_warnings(problem.model.path, **problem.arguments, alphas=int(rng.choice([4, 20])))
    assert path.converged.all(), f"unconverged path, with gaps up to {path.gaps.max():.2g}"
    for alpha in (rng.choice(path.alphas[:-1]), path.alphas[-1]):
        check_converged(problem, path.model(alpha), warned)


def test_fits_reach_the_optimum_and_bound_their_gap(seed):
    problem, rng = draw_problem(seed, shape_of(seed)), np.random.default_rng(seed)
    print(problem)
    finished = check_fit(problem)
    check_early_stop(problem, finished, rng)
    if problem.model.alpha and problem.factor.any() and not problem.model.absorb and rng.random() < 0.4:
        check_path(problem, rng)
