"""Lasso paths of 100 alphas, alone and with five-fold cross-validation. Every peer gets fastgd's alphas."""

from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
import pytest
import texts
from interpreters import Python, R
from scipy import sparse
from sklearn import linear_model

import fastgd


def correlated(n, p, family):
    """Neighbouring columns are correlated, all share a factor, and thirty matter."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X[:, 1:] += 0.5 * X[:, :-1]
    X += 0.5 * rng.standard_normal((n, 1))
    signal = X[:, rng.choice(p, 30, replace=False)] @ rng.normal(0, 0.4, 30)
    if family == "gaussian":
        return X, signal + rng.standard_normal(n)
    return X, (signal + rng.logistic(size=n) > 0).astype(float)


def word_counts():
    return texts.word_counts("gcide", max_features=50_000)


@dataclass(frozen=True)
class Case:
    """The fastest peer stands first."""

    make: object
    family: str
    peers: tuple
    target: float
    cv_target: float
    decades: int = 3


def dense(n, p, family, *more):
    return Case(partial(correlated, n, p, family), family, *more, decades=2 if n < p else 3)


CASES = {
    "500 x 20k, least squares": dense(500, 20_000, "gaussian", ("adelie", "glmnet", "scikit-learn"), 2, 4),
    "500 x 20k, logistic": dense(500, 20_000, "binomial", ("adelie", "glmnet"), 2, 4),
    "10k x 1,000, least squares": dense(10_000, 1000, "gaussian", ("scikit-learn", "adelie", "glmnet"), 2, 4),
    "10k x 1,000, logistic": dense(10_000, 1000, "binomial", ("adelie", "glmnet"), 3, 4),
    "500k x 100, least squares": dense(
        500_000, 100, "gaussian", ("scikit-learn", "glmnet", "adelie"), 10, 10
    ),
    "500k x 100, logistic": dense(500_000, 100, "binomial", ("adelie", "glmnet"), 8, 8),
    "word counts, 127k x 50k, logistic": Case(word_counts, "binomial", ("adelie", "glmnet"), 2, 4, decades=2),
}


@lru_cache(1)
def data(name):
    return CASES[name].make()


@cache
def our_path(name):
    """The alphas, and the objective at each."""
    case = CASES[name]
    model = fastgd.GLM(case.family, l1_ratio=1)
    alphas = model.path(*data(name), alphas=1).alphas * np.logspace(0, -case.decades, 100)
    return alphas, model.path(*data(name), alphas=alphas).objectives


def entry(contender, family, X, y, alphas, cv):
    """Something to time, whose result has the coefficients (columns x alphas) and the intercepts."""
    given = {"X": X, "y": y, "alphas": alphas, "family": family}
    if contender == "glmnet":
        options = "X, y, family = family, lambda = alphas, standardize = FALSE"
        return R(
            setup="suppressMessages(library(glmnet)); glmnet.control(fdev = 0, devmax = 1)",
            call=f"cv.glmnet({options}, nfolds = {cv})$glmnet.fit" if cv else f"glmnet({options})",
            result="list(coefs = as.matrix(fit$beta), intercepts = fit$a0)",
            data=given,
        )
    if contender == "adelie":
        return _adelie(given, cv)

    def ours():
        path = fastgd.GLM(family, l1_ratio=1).path(X, y, alphas=alphas, cv=cv)
        assert path.converged.all()
        return {"coefs": path.coefs.T, "intercepts": path.intercepts}

    def scikit_learn():
        if cv:
            model = linear_model.LassoCV(alphas=alphas, cv=cv, n_jobs=-1).fit(X, y)
            return {"alphas": [model.alpha_], "coefs": model.coef_[:, None], "intercepts": model.intercept_}
        means = X.mean(axis=0)
        coefs = linear_model.lasso_path(X - means, y - y.mean(), alphas=alphas)[1]
        return {"coefs": coefs, "intercepts": y.mean() - means @ coefs}

    return ours if contender == "fastgd" else scikit_learn


def _adelie(given, cv):
    X = given["X"]
    given = given | {"X": sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)}
    fit = "ad.grpnet(matrix, glm(y, weights=weights), lmda_path=alphas, early_exit=False, **options)"
    return Python(
        version="3.12",
        setup=f"""
            import os, adelie as ad, numpy as np
            options = dict(n_threads=os.cpu_count(), progress_bar=False)
            wrap = ad.matrix.dense if isinstance(X, np.ndarray) else ad.matrix.sparse
            matrix, glm = wrap(X, n_threads=os.cpu_count()), getattr(ad.glm, family)
            fold = np.arange(len(y)) % {cv or 1}
            masks = [fold != k for k in range({cv or 0})] + [fold >= 0]
        """,
        call=f"[{fit} for weights in (mask / mask.sum() for mask in masks)][-1]",
        result="dict(coefs=fit.betas.toarray().T, intercepts=fit.intercepts)",
        data=given,
    )


def objectives(found, family, X, y, alphas):
    eta = X @ found["coefs"] + found["intercepts"]
    y = y[:, None]
    losses = (eta - y) ** 2 / 2 if family == "gaussian" else np.logaddexp(0, eta) - y * eta
    return losses.mean(axis=0) + alphas * np.abs(found["coefs"]).sum(axis=0)


def _rows():
    for name, case in CASES.items():
        for cv in (None, 5):
            for contender in ("fastgd", *case.peers):
                marks = [pytest.mark.runner_up] * (contender in case.peers[1:])
                yield pytest.param(
                    name, cv, contender, marks=marks + [pytest.mark.slow] * (contender != "fastgd")
                )


@pytest.mark.parametrize(("name", "cv", "contender"), list(_rows()))
def test_path(race, name, cv, contender):
    case, (X, y), (alphas, ours) = CASES[name], data(name), our_path(name)
    target = None if contender == "fastgd" else case.cv_target if cv else case.target
    group = f"path, {name}" + (f", {cv} folds" if cv else "")
    found = race(group, contender, entry(contender, case.family, X, y, alphas, cv), target=target)
    if "alphas" in found:
        alphas, ours = found["alphas"][0], ours[alphas == found["alphas"][0]]
    else:
        found, alphas, ours = {key: part[..., ::9] for key, part in found.items()}, alphas[::9], ours[::9]
    excess = objectives(found, case.family, X, y, alphas) / ours - 1
    assert excess.min() > -1e-6 and excess.max() < (1e-6 if contender == "fastgd" else 2e-2)
