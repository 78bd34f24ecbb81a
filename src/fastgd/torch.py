"""Drop-in replacements for ``torch.optim``'s optimizers, for float32 and float64 tensors on the CPU.

Each is a subclass of its namesake with the same arguments, state and ``state_dict``, and two more
arguments: ``clip_norm``, which clips over all groups without changing ``.grad``, and ``n_threads``.

>>> import torch
>>> weight = torch.ones(2, requires_grad=True)
>>> optimizer = Adam([weight], lr=0.1)
>>> weight.sum().backward()
>>> optimizer.step()
>>> weight.detach()
tensor([0.9000, 0.9000])
"""

import inspect
import math
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ._native._fastgd import TensorStep
from ._native.runtime import native_threads
from .optimizers import checkpoints, rules
from .optimizers.base import native_clip_norm, non_finite_error
from .optimizers.parameters import overlapping_pair, overlaps_itself

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop"]

Group = dict[str, Any]


class _NativeOptimizer(torch.optim.Optimizer):
    """Replaces the step of the torch optimizer that follows it among a class's bases."""

    _make_rule: ClassVar[Callable[..., rules.Rule]]

    def __init__(
        self,
        params: Any,
        *args: Any,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        **kwargs: Any,
    ):
        native_clip_norm(clip_norm), native_threads(n_threads)
        self.clip_norm, self.n_threads = clip_norm, n_threads
        self._lock = threading.RLock()
        super().__init__(params, *args, **kwargs)
        # With fused=True, torch would tell a GradScaler to leave unscaling to the step.
        self._step_supports_amp_scaling = False

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._known_disjoint = False
        try:
            self._rule(param_group)
            for param in param_group["params"]:
                if param.requires_grad:
                    self._check_supported(param)
        except TypeError, ValueError:
            self.param_groups.pop()
            raise

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates every parameter that has a gradient, and returns what ``closure`` returns, if given."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        with self._lock:
            self._update()
        return loss

    def state_dict(self) -> dict[str, Any]:
        """torch's ``state_dict``, but a copy, which later steps do not change."""
        with self._lock:
            stored = super().state_dict()
            return {**stored, "state": {key: _cloned(state) for key, state in stored["state"].items()}}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies in a ``state_dict`` of this class or torch's. A damaged one raises and changes nothing."""
        with self._lock:
            before = self.state, self.param_groups
            try:
                with checkpoints.refusing_damage():
                    super().load_state_dict(state_dict)
                    names = {id(param): name for name, param in self._named_params()}
                    for group in self.param_groups:
                        self._adopt_loaded_state(group, names)
            except BaseException:
                self.state, self.param_groups = before
                raise

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "clip_norm": self.clip_norm, "n_threads": self.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_lock", threading.RLock())
        self._known_disjoint = False

    def _rule(self, group: Group) -> rules.Rule:
        if group.get("differentiable"):
            raise ValueError("differentiable=True needs torch.optim: autograd cannot follow a native step")
        if not math.isfinite(group["lr"]):
            raise ValueError(f"lr must be finite; got {group['lr']}")
        make_rule = type(self)._make_rule
        return make_rule(*[group[name] for name in _argument_names(make_rule)])

    def _update(self) -> None:
        if not self._known_disjoint:
            self._check_disjoint()
        step = TensorStep(Tensor, sum(len(group["params"]) for group in self.param_groups))
        updated: list[Tensor] = []
        stand_ins: list[tuple[Tensor, Tensor]] = []
        for group in self.param_groups:
            rule, lr, params = self._rule(group), float(group["lr"]), list(group["params"])
            grads = [param.grad for param in params]
            updated += [param for param, grad in zip(params, grads, strict=True) if grad is not None]
            for index in step.add(rule, lr, params, grads, self.state):
                param = params[index]
                dense, grad, state = self._make_fit(rule, param, grads[index])
                if step.add(rule, lr, [dense], [grad], {dense: state}):
                    raise TypeError(f"{self._name(param)} does not keep its elements in ordinary memory")
                if dense is not param:
                    stand_ins.append((param, dense))

        refused, applied = step.run(native_clip_norm(self.clip_norm), native_threads(self.n_threads))
        if applied:
            for param, dense in stand_ins:
                param.data.copy_(dense)
            torch.autograd.graph.increment_version(updated)
        if refused:
            owners = {id(param): param for param in updated} | {
                id(dense): param for param, dense in stand_ins
            }
            raise non_finite_error({self._name(owners[key]): n for key, n in refused.items()}, applied)

    @torch.no_grad()
    def _make_fit(self, rule: rules.Rule, param: Tensor, grad: Tensor) -> tuple[Tensor, Tensor, Group]:
        """A dense parameter or stand-in, with its gradient and state, new if need be, in the same layout."""
        self._check_supported(param)
        if grad.layout != torch.strided or not grad.is_cpu or grad.is_complex():
            raise TypeError(
                f"the gradient of {self._name(param)} is {_describe(grad)}, but fastgd.torch takes dense "
                "real gradients on the CPU; use torch.optim for this parameter"
            )
        template = torch.empty_like(param)

        def laid_out(name: str, tensor: Tensor) -> Tensor:
            if tensor.shape != param.shape:
                shapes = f"has shape {tuple(tensor.shape)}, not {tuple(param.shape)}"
                raise ValueError(f"the {name} of {self._name(param)} {shapes}")
            fit = (tensor.dtype, tensor.device, tensor.stride()) == (
                param.dtype,
                param.device,
                template.stride(),
            )
            return tensor if fit and not tensor.is_neg() else torch.empty_like(template).copy_(tensor)

        dense, grad, state = laid_out("data", param), laid_out("gradient", grad), self.state[param]
        count = _count(rule, state)
        for name, value in rule.initial_state.items():
            state[name] = (
                torch.full_like(template, value) if state.get(name) is None else laid_out(name, state[name])
            )
        # float64 counts exactly to 2^53, where torch's float32 sticks at 2^24.
        state["step"] = torch.tensor(count, dtype=torch.float64, device="cpu")
        return dense, grad, state

    def _adopt_loaded_state(self, group: Group, names: dict[int, str]) -> None:
        rule = self._rule(group)
        for param in filter(self.state.get, group["params"]):
            state, owner = _cloned(self.state[param]), names[id(param)]
            self.state[param] = state
            _count(rule, state)
            for name in rule.initial_state:
                if _is_adaptive(rule) or state.get(name) is not None:  # SGD makes its buffer when it needs it
                    values = state[name].detach().to("cpu", torch.float64).numpy()
                    checkpoints.check_state_array(rule, name, values, owner, tuple(param.shape))

    def _check_supported(self, param: Tensor) -> None:
        if not _is_supported(param):
            raise TypeError(
                f"{self._name(param)} is {_describe(param)}, but fastgd.torch takes dense float32 and "
                "float64 tensors on the CPU; use torch.optim for this parameter"
            )

    def _check_disjoint(self) -> None:
        params = [
            p for _, p in self._named_params() if _is_supported(p) and not torch.nn.parameter.is_lazy(p)
        ]
        arrays = [np.from_dlpack(param.detach()) for param in params]
        for param, array in zip(params, arrays, strict=True):
            if overlaps_itself(array):
                raise ValueError(f"{self._name(param)} has elements that share memory")
        if pair := overlapping_pair(arrays):
            first, second = (self._name(params[index]) for index in pair)
            raise ValueError(f"{first} and {second} share memory, so a step would update it twice")
        self._known_disjoint = True

    def _named_params(self) -> Iterator[tuple[str, Tensor]]:
        for number, group in enumerate(self.param_groups):
            names = group.get("param_names", ())
            for index, param in enumerate(group["params"]):
                yield names[index] if index < len(names) else f"parameter {index} of group {number}", param

    def _name(self, param: Tensor) -> str:
        return next(name for name, other in self._named_params() if other is param)


class SGD(_NativeOptimizer, torch.optim.SGD):
    """``torch.optim.SGD`` with the step of `fastgd.SGD`."""

    _make_rule = rules.sgd_rule


class Adagrad(_NativeOptimizer, torch.optim.Adagrad):
    """``torch.optim.Adagrad`` with the step of `fastgd.Adagrad`."""

    _make_rule = rules.adagrad_rule


class RMSprop(_NativeOptimizer, torch.optim.RMSprop):
    """``torch.optim.RMSprop`` with the step of `fastgd.RMSprop`."""

    _make_rule = rules.rmsprop_rule


class Adam(_NativeOptimizer, torch.optim.Adam):
    """``torch.optim.Adam`` with the step of `fastgd.Adam`."""

    _make_rule = rules.adam_rule


class AdamW(_NativeOptimizer, torch.optim.AdamW):
    """``torch.optim.AdamW`` with the step of `fastgd.AdamW`."""

    _make_rule = rules.adam_rule


@cache
def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def _is_adaptive(rule: rules.Rule) -> bool:
    return rule.state_names[1] is not None


def _count(rule: rules.Rule, state: Group) -> int:
    """The steps taken. torch's SGD keeps no count, and takes a missing buffer to mean the first step."""
    if not _is_adaptive(rule):
        count = 0 if state.get("momentum_buffer") is None else state.get("step", 1)
    else:
        count = state["step"] if state else 0
    return checkpoints.checked_count("step", int(count))


def _is_supported(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.dtype in (torch.float32, torch.float64)


def _describe(tensor: Tensor) -> str:
    layout = "dense" if tensor.layout == torch.strided else tensor.layout
    return f"a {layout} {tensor.dtype} tensor on {tensor.device}"


def _cloned(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _cloned(value) for name, value in state.items()}
    return state.detach().clone() if isinstance(state, Tensor) else state
