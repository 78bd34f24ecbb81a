"""Random combinations of a loss, a penalty and a container, on columns as messy as real ones."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

import fastgd

from . import oracle

SHAPES = {"small": ((60, 1200), (3, 10)), "wide": ((20, 80), (15, 70)), "tall": ((13_000, 35_000), (3, 5))}
GLMS = ["gaussian", "logistic", "poisson", "gamma", "tweedie", "negative_binomial"]
KINDS = [*GLMS, "softmax", "targets", "hinge", "hinges", "huber", "huber", "quantile", "quantile"]


def with_sentinel(rng, X, signal):
    rows = rng.integers(len(X), size=rng.integers(1, 4))
    X[rows, : rng.integers(1, 3)] = rng.choice([-99999, 999999, 1e9])


def with_heavy_tail(rng, X, signal):
    X[:, 0] = rng.choice([np.exp, np.sinh])(3 * signal)


def with_total(rng, X, signal):
    """The last column is the sum of the others and a small fee."""
    X[:, :-1] = 10 ** rng.uniform(2, 6) * rng.lognormal(0, 0.5, X[:, :-1].shape)
    X[:, -1] = X[:, :-1].sum(axis=1) + 5 + signal


def with_rare_level(rng, X, signal):
    X[:, 0] = 0
    X[rng.integers(len(X), size=rng.integers(2, 15)), 0] = 1


def with_timestamps(rng, X, signal):
    X[:, 0] = rng.integers(1_700_000_000, 1_730_000_000, len(X))
    X[:, 1] = X[:, 0] + np.round(600 + 100 * signal)


MESSES = [with_heavy_tail, with_total, with_rare_level, with_timestamps, with_sentinel]


def draw_columns(rng, n_rows, n_columns):
    """X, the predictor behind it, and the names of its messes."""
    X = rng.standard_normal((n_rows, n_columns))
    eta = X @ rng.normal(0, 0.6 / n_columns**0.5, n_columns)
    X *= 10 ** rng.uniform(-1, 4, n_columns)
    messes = [mess for mess in MESSES if rng.random() < 0.3]
    for mess in messes:
        signal, columns = rng.standard_normal(n_rows), rng.permutation(n_columns)[:4]
        part = X[:, columns]
        mess(rng, part, signal)
        X[:, columns] = part
        eta += 0.3 * signal
    return X, eta, [mess.__name__ for mess in messes]


def draw_response(rng, kind, eta):
    n_rows, mean = len(eta), np.exp(eta)
    match kind:
        case "gaussian":
            return (eta + rng.standard_normal(n_rows)) * 10 ** rng.uniform(-2, 4)
        case "targets":
            return (eta[:, None] + rng.standard_normal((n_rows, 3))) * 10 ** rng.uniform(-2, 4, 3)
        case "huber" | "quantile":
            y = (eta + rng.standard_t(2, n_rows)) * 10 ** rng.uniform(-2, 4)
            y[rng.integers(n_rows, size=rng.integers(3))] = 99999
            return y.round() if rng.random() < 0.2 and np.median(abs(y)) > 2 else y
        case "logistic" | "hinge":
            return np.r_[0, 1, eta[2:] + rng.logistic(size=n_rows - 2) > 0]
        case "softmax" | "hinges":
            utility = np.outer(eta, [-1, 0, 1]) + rng.gumbel(size=(n_rows, 3))
            return np.r_[0, 1, 2, utility[3:].argmax(axis=1)]
        case "poisson":
            return rng.poisson(mean)
        case "gamma":
            return rng.gamma(2, mean) * 10 ** rng.uniform(-2, 4)
        case "tweedie":
            return rng.gamma(2 * rng.poisson(mean), 10 ** rng.uniform(-1, 3))
    shape = 10 ** rng.uniform(-0.3, 1.5)
    return rng.poisson(rng.gamma(shape, 3 * mean / shape))


def draw_estimator(rng, kind):
    match kind:
        case "gaussian" | "targets":
            return fastgd.LinearRegression()
        case "logistic" | "softmax":
            return fastgd.LogisticRegression()
        case "hinge" | "hinges":
            return fastgd.LinearSVC()
        case "huber":
            return fastgd.HuberRegressor()
        case "quantile":
            return fastgd.QuantileRegressor(float(rng.choice([0.05, 0.3, 0.5, 0.5, 0.9])))
    return fastgd.GLM(kind)


def draw_factor(rng, n_rows, n_levels):
    """Its last levels are rare."""
    chances = 1 / np.arange(1, n_levels + 1) ** 2
    return np.char.add("v", rng.choice(n_levels, n_rows, p=chances / chances.sum()).astype(str))


@dataclass
class Problem:
    """`columns` has one for each coefficient that the model may have, and for each absorbed level."""

    kind: str
    model: object
    arguments: dict
    columns: pd.DataFrame
    factor: pd.Series
    limits: pd.DataFrame
    dtype: type
    notes: list

    def __str__(self):
        return " ".join([self.kind, *self.notes, *repr(self.model).split()])

    def point_of(self, model):
        """Its coefficients in the order of `columns`, and then its intercept."""
        point = pd.DataFrame(np.atleast_2d(model.coef_), columns=model.coef_names_)
        assert set(point) <= set(self.columns)
        point = point.reindex(columns=self.columns.columns, fill_value=0.0)
        for name, effects in getattr(model, "fixed_effects_", {}).items():
            point[[f"{name}[{level}]" for level in effects]] = [list(effects.values())]
        return np.column_stack([point, np.ravel(model.intercept_)])

    def counts_left_out(self):
        """The rows of each absorbed level that has one row or only zeros, once others like it have gone."""
        levels = self.columns.filter(like="[").to_numpy(bool) & bool(self.model.absorb)
        is_out = np.zeros(len(levels), bool)
        while True:
            rest, y = levels[~is_out], self.arguments["y"][~is_out]
            found = levels[:, (rest.sum(axis=0) == 1) | (y @ rest == 0)].any(axis=1)
            if not (found & ~is_out).any():
                return is_out
            is_out |= found

    def objective_of(self, model):
        """With the model's own alpha, threshold or dispersion."""
        X, y = self.columns.to_numpy(float), np.asarray(self.arguments["y"], float)
        if self.kind in ("softmax", "hinges"):
            y = np.eye(3)[y.astype(int)]
        weight = self.arguments.get("sample_weight", np.ones(len(X)))
        share, spread = weight / weight.sum(), 1.0
        if model.standardize:
            spread = np.sqrt(share @ (X - share @ X) ** 2)
            spread[np.ptp(X[share > 0], axis=0) == 0] = 1
        strength = model.alpha * self.factor.to_numpy()
        return oracle.Objective(
            np.c_[X, np.ones(len(X))][share > 0],
            y.reshape(len(X), -1)[share > 0],
            self._loss_of(model),
            share[share > 0],
            self.arguments.get("offset", np.zeros(len(X)))[share > 0],
            l1=np.append(strength * model.l1_ratio * spread, 0),
            l2=np.append(strength * (1 - model.l1_ratio) * spread**2, 0),
            low=np.append(self.limits.low, -np.inf),
            high=np.append(self.limits.high, np.inf),
        )

    def _loss_of(self, model):
        match self.kind:
            case "gaussian" | "targets":
                return oracle.squared
            case "hinge" | "hinges":
                return oracle.squared_hinge
            case "huber":
                return partial(oracle.huber, model.epsilon * model.scale_)
            case "quantile":
                return oracle.Pinball(model.quantile)
            case "negative_binomial":
                return partial(oracle.negative_binomial, model.dispersion_)
        return getattr(oracle, self.kind)


def draw_problem(seed, shape):
    rng = np.random.default_rng([seed, list(SHAPES).index(shape)])
    n_rows, n_columns = (round(np.exp(rng.uniform(*np.log(ends)))) for ends in SHAPES[shape])
    kind = str(rng.choice(KINDS))
    forms = ["dense", "dense", "csr", "frame", "formula"] + 3 * ["absorbed"] * (kind in GLMS)
    form, dtype = str(rng.choice(forms)), np.float32 if rng.random() < 0.2 else np.float64
    X, eta, messes = draw_columns(rng, n_rows, n_columns)
    X, names = X.astype(dtype), [f"x{column}" for column in range(n_columns)]
    table = columns = pd.DataFrame(X, columns=names)

    model, arguments = draw_estimator(rng, kind), {"X": sparse.csr_array(X) if form == "csr" else X}
    if form not in ("dense", "csr"):
        n_levels = (2, 3) if shape == "tall" else (6, 20)  # the oracle holds them as dense columns
        table = table.assign(g=draw_factor(rng, n_rows, n_levels[0]), h=draw_factor(rng, n_rows, n_levels[1]))
        arguments["X"] = table
        for name in "gh":
            levels = pd.get_dummies(table[name], dtype=float).rename(columns=f"{name}[{{}}]".format)
            columns = columns.join(levels)
            eta += levels.to_numpy() @ rng.normal(0, 0.3, levels.shape[1])
    if form == "formula":
        model.formula = f"~ {' + '.join(names[1:])} + x0:g + g + h"
        slopes = columns.filter(like="g[").mul(columns.x0, axis=0).add_prefix("x0:")
        columns, names = columns.drop(columns="x0").join(slopes), names[1:]
    factor = pd.Series(1.0, columns.columns)
    if form == "absorbed":
        model.absorb, factor.iloc[n_columns:] = ["g", "h"], 0

    if rng.random() < 0.3:
        arguments["sample_weight"] = rng.lognormal(0, 1, n_rows)
    if rng.random() < 0.25 and kind not in ("softmax", "hinges"):
        arguments["offset"] = np.log(rng.uniform(0.2, 2, n_rows))
    arguments["y"] = draw_response(rng, kind, eta + arguments.get("offset", 0))

    if rng.random() < 0.7 or shape == "wide":
        model.alpha = float(f"{10 ** rng.uniform(-6, -0.5):.0e}")
        model.l1_ratio, model.standardize = float(rng.choice([0, 0.5, 1])), bool(rng.random() < 0.4)
    by_name = form not in ("dense", "csr")
    if model.alpha and rng.random() < 0.35:
        chosen = list(rng.permutation(names)[:3])
        factor[chosen] = rng.choice([0, 0, 0.1, 5], len(chosen))
        model.penalty_factor = factor[chosen].to_dict() if by_name else factor.tolist()
    limits = pd.DataFrame({"low": -np.inf, "high": np.inf}, columns.columns)
    if rng.random() < 0.3:
        for name in rng.permutation(names)[: rng.integers(1, len(names) + 1)]:
            end = float(f"{0.1 / np.abs(columns[name] - columns[name].median()).mean():.0e}")
            limits.loc[name] = [(0, np.inf), (-np.inf, 0), (-end, end)][rng.integers(3)]
        pairs = {name: tuple(limits.loc[name].tolist()) for name in names}
        model.bounds = pairs if by_name else list(pairs.values())
    notes = [f"{n_rows}x{n_columns}", form, dtype.__name__, *messes, *sorted(set(arguments) - {"X", "y"})]
    return Problem(kind, model, arguments, columns, factor, limits, dtype, notes)
