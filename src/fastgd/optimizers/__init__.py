"""In-place steps on the user's own arrays, from the user's own gradients."""

from .base import Optimizer
from .classes import SGD, Adagrad, Adam, AdamW, RMSprop
from .methods import METHODS, Method, resolve_method
from .rules import Rule

__all__ = [
    "METHODS",
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "Method",
    "Optimizer",
    "RMSprop",
    "Rule",
    "resolve_method",
]
