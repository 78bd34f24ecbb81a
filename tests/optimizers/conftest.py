from dataclasses import dataclass

import numpy as np
import pytest

import fastgd

RULES = {
    "sgd": ("SGD", {}),
    "sgd-decay": ("SGD", {"weight_decay": 0.1, "maximize": True}),
    "momentum": ("SGD", {"momentum": 0.9, "dampening": 0.3}),
    "nesterov": ("SGD", {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    "adagrad": ("Adagrad", {}),
    "adagrad-decay": ("Adagrad", {"lr_decay": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1}),
    "rmsprop": ("RMSprop", {}),
    "rmsprop-momentum": ("RMSprop", {"momentum": 0.5, "alpha": 0.9, "eps": 0.01}),
    "rmsprop-centered": ("RMSprop", {"centered": True}),
    "rmsprop-all": ("RMSprop", {"centered": True, "momentum": 0.9, "weight_decay": 0.1, "eps": 0.01}),
    "adam": ("Adam", {}),
    "amsgrad": ("Adam", {"amsgrad": True, "betas": (0.5, 0.6), "weight_decay": 0.1, "eps": 0.01}),
    "adamw": ("AdamW", {"weight_decay": 0.2, "maximize": True}),
}


@dataclass
class Rule:
    """Makes the same optimizer from any library that has torch's names."""

    name: str
    settings: dict

    def __call__(self, params, library=fastgd, **more):
        return getattr(library, self.name)(params, **{"lr": 0.01, **self.settings, **more})


@pytest.fixture(params=RULES, scope="session")
def rule(request):
    return Rule(*RULES[request.param])


@pytest.fixture(params=[np.float32, np.float64], scope="session")
def dtype(request):
    return request.param


@pytest.fixture(scope="session")
def assert_close():
    """Compares, to a few roundings of its precision, an array of values near 1."""

    def check(actual, expected):
        tolerance = 50 * np.finfo(np.asarray(actual).dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)

    return check


@pytest.fixture
def rng():
    return np.random.default_rng(0)
