"""From the settings that users give, under torch's names, to the update rule that the C core runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._settings import checked_flag, checked_number


@dataclass(frozen=True)
class Rule:
    """An update rule with checked settings: ``fg_rule`` in C, which ``as_fg_rule`` makes from it.

    ``state_names`` holds torch's name for the state array in each role (velocity, squares, extra), or
    None where the rule keeps none. All start at zero, but the squares at ``initial_accumulator``.
    """

    kind: str
    state_names: tuple[str | None, str | None, str | None]
    weight_decay: float
    maximize: bool
    momentum: float = 0.0
    dampening: float = 0.0
    smoothing: float = 0.0
    eps: float = 0.0
    lr_decay: float = 0.0
    initial_accumulator: float = 0.0
    decoupled: bool = False

    @property
    def initial_state(self) -> dict[str, float]:
        """The name and first value of each state array that the rule keeps."""
        values = (0.0, self.initial_accumulator, 0.0)
        return {name: value for name, value in zip(self.state_names, values, strict=True) if name}

    def new_state(self, shape: tuple[int, ...]) -> list[NDArray[np.float64] | None]:
        initial = self.initial_state
        return [np.full(shape, initial[name]) if name else None for name in self.state_names]


def sgd_rule(momentum: float, dampening: float, weight_decay: float, nesterov: bool, maximize: bool) -> Rule:
    momentum = checked_number("momentum", momentum)
    dampening = checked_number("dampening", dampening, at_most=1)
    if checked_flag("nesterov", nesterov) and (momentum == 0 or dampening != 0):
        raise ValueError("nesterov=True needs a positive momentum and no dampening")
    return Rule(
        "nesterov" if nesterov else "momentum" if momentum else "sgd",
        ("momentum_buffer" if momentum else None, None, None),
        checked_number("weight_decay", weight_decay),
        checked_flag("maximize", maximize),
        momentum=momentum,
        dampening=dampening,
    )


def adagrad_rule(
    lr_decay: float, weight_decay: float, initial_accumulator_value: float, eps: float, maximize: bool
) -> Rule:
    return Rule(
        "adagrad",
        (None, "sum", None),
        checked_number("weight_decay", weight_decay),
        checked_flag("maximize", maximize),
        eps=checked_number("eps", eps),
        lr_decay=checked_number("lr_decay", lr_decay),
        initial_accumulator=checked_number("initial_accumulator_value", initial_accumulator_value),
    )


def rmsprop_rule(
    alpha: float, eps: float, weight_decay: float, momentum: float, centered: bool, maximize: bool
) -> Rule:
    momentum, centered = checked_number("momentum", momentum), checked_flag("centered", centered)
    return Rule(
        "rmsprop" + ("_centered" if centered else "") + ("_momentum" if momentum else ""),
        ("momentum_buffer" if momentum else None, "square_avg", "grad_avg" if centered else None),
        checked_number("weight_decay", weight_decay),
        checked_flag("maximize", maximize),
        momentum=momentum,
        smoothing=checked_number("alpha", alpha, below=1),
        eps=checked_number("eps", eps),
    )


def adam_rule(
    betas: Sequence[float],
    eps: float,
    weight_decay: float,
    amsgrad: bool,
    maximize: bool,
    decoupled_weight_decay: bool,
) -> Rule:
    try:
        beta1, beta2 = betas
    except TypeError, ValueError:
        raise ValueError(f"betas must be a pair of numbers; got {betas!r}") from None
    amsgrad = checked_flag("amsgrad", amsgrad)
    return Rule(
        "amsgrad" if amsgrad else "adam",
        ("exp_avg", "exp_avg_sq", "max_exp_avg_sq" if amsgrad else None),
        checked_number("weight_decay", weight_decay),
        checked_flag("maximize", maximize),
        momentum=checked_number("betas[0]", beta1, below=1),
        smoothing=checked_number("betas[1]", beta2, below=1),
        eps=checked_number("eps", eps),
        decoupled=checked_flag("decoupled_weight_decay", decoupled_weight_decay),
    )
