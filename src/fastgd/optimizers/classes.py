"""The optimizers. Argument names, defaults and arithmetic are those of ``torch.optim``.

In the equations p is a parameter, t counts that array's steps from 1, and g is its gradient: clipped if
``clip_norm`` is set, negated if ``maximize`` is, and with ``weight_decay * p`` added.

``state_dtype="bfloat16"`` halves the size of float32 state. It is rounded stochastically, as bfloat16
parameters are, so that small updates survive.
"""

from functools import partial

from ..schedules import LearningRate
from .base import Optimizer
from .parameters import Params
from .rules import adagrad_rule, adam_rule, rmsprop_rule, sgd_rule


class SGD(Optimizer):
    """Gradient descent, with optional momentum μ::

        b = μ b + (1 - dampening) g     (b = g at the first step)
        p -= lr b                       (p -= lr (g + μ b) if nesterov)

    At a constant rate this is the textbook's ``v = μ v + lr g; p -= v``, with v = lr b. With ``nesterov``,
    p is the textbook's look-ahead point, so take the gradient at p itself.

    >>> import numpy as np
    >>> p = np.array([3.0, 2.0])
    >>> SGD(p, lr=0.1).step(np.array([6.0, 8.0]))
    >>> p
    array([2.4, 1.2])
    """

    __slots__ = ()
    _name, _make_rule = "SGD", sgd_rule

    def __init__(
        self,
        params: Params,
        lr: LearningRate = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | None = None,
    ):
        super().__init__(
            params,
            lr,
            clip_norm,
            n_threads,
            state_dtype,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )


class Adagrad(Optimizer):
    """Steps that shrink with the sum of each element's squared gradients::

        s += g²                         (s starts at initial_accumulator_value)
        p -= lr / (1 + (t - 1) lr_decay) * g / (√s + eps)

    >>> import numpy as np
    >>> p = np.ones(2)
    >>> Adagrad(p, lr=0.5).step(np.array([100.0, -0.1]))
    >>> p
    array([0.5, 1.5])
    """

    __slots__ = ()
    _name, _make_rule = "Adagrad", adagrad_rule

    def __init__(
        self,
        params: Params,
        lr: LearningRate = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | None = None,
    ):
        super().__init__(
            params,
            lr,
            clip_norm,
            n_threads,
            state_dtype,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )


class RMSprop(Optimizer):
    """Steps divided by the recent size of each element's gradient::

        v = alpha v + (1 - alpha) g²
        a = alpha a + (1 - alpha) g     (a = 0 unless centered)
        b = momentum b + g / (√max(v - a², 0) + eps)
        p -= lr b

    >>> import numpy as np
    >>> p = np.zeros(1)
    >>> RMSprop(p, lr=1, eps=0.01).step(np.ones(1))
    >>> p.round(2)
    array([-9.09])
    """

    __slots__ = ()
    _name, _make_rule = "RMSprop", rmsprop_rule

    def __init__(
        self,
        params: Params,
        lr: LearningRate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | None = None,
    ):
        super().__init__(
            params,
            lr,
            clip_norm,
            n_threads,
            state_dtype,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )


class Adam(Optimizer):
    """The mean gradient over its root mean square, both corrected for having started at zero::

        m = β₁ m + (1 - β₁) g
        v = β₂ v + (1 - β₂) g²          (amsgrad divides by the largest v so far)
        p -= lr m / (1 - β₁ᵗ) / (√(v / (1 - β₂ᵗ)) + eps)

    >>> import numpy as np
    >>> params = {"w": np.ones(2), "b": np.zeros(1)}
    >>> Adam(params, lr=0.1).step({"w": np.array([5.0, -3.0]), "b": None})
    >>> params
    {'w': array([0.9, 1.1]), 'b': array([0.])}
    """

    __slots__ = ()
    _name, _make_rule = "Adam", staticmethod(partial(adam_rule, decoupled_weight_decay=False))

    def __init__(
        self,
        params: Params,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | None = None,
    ):
        super().__init__(
            params,
            lr,
            clip_norm,
            n_threads,
            state_dtype,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )


class AdamW(Adam):
    """`Adam` whose weight decay stays out of the gradient: a step starts with ``p *= 1 - lr weight_decay``.

    >>> import numpy as np
    >>> p = np.ones(1)
    >>> AdamW(p, lr=0.5, weight_decay=0.1).step(np.ones(1))
    >>> p.round(6)
    array([0.45])
    """

    __slots__ = ()
    _name, _make_rule = "AdamW", staticmethod(partial(adam_rule, decoupled_weight_decay=True))

    def __init__(
        self,
        params: Params,
        lr: LearningRate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | None = None,
    ):
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            clip_norm=clip_norm,
            n_threads=n_threads,
            state_dtype=state_dtype,
        )


# Pickles name a class by its module, and only the public one is sure to last.
for public in (SGD, Adagrad, RMSprop, Adam, AdamW):
    public.__module__ = "fastgd"
