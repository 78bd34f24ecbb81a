"""Fit a Weibull distribution to lifetimes, some of which were still running when the study ended."""

import numpy as np

import fastgd

TRUTH = {"shape": 1.5, "scale": 1200.0}
STUDY_HOURS = 1500.0

lifetimes = TRUTH["scale"] * np.random.default_rng(0).weibull(TRUTH["shape"], 2000)
failed = lifetimes < STUDY_HOURS
hours = np.minimum(lifetimes, STUDY_HOURS)


def loglike(params):
    """One term a unit: the log density if it failed, and otherwise the log chance of lasting this long."""
    shape, scale = params
    log_hazard = np.log(shape / scale) + (shape - 1) * np.log(hours / scale)
    return failed * log_hazard - (hours / scale) ** shape


fit = fastgd.mle(loglike, [1.0, hours.mean()])

print(f"{failed.sum()} of {failed.size} units failed. {fit.message} Log-likelihood {fit.loglike:.2f}.")
for (name, truth), estimate, error in zip(TRUTH.items(), fit.params, fit.std_errors, strict=True):
    print(f"{name}: {estimate:.4g} with standard error {error:.2g} (truth {truth:g})")
