"""In-place steps on the user's own arrays, from the user's own gradients."""

from .base import Optimizer
from .classes import SGD, Adagrad, Adam, AdamW, RMSprop
from .methods import METHODS, Method, resolve_method
from .rows import Rows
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
    "Rows",
    "Rule",
    "resolve_method",
]
