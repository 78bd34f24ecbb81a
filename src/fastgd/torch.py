"""Drop-in replacements for ``torch.optim``'s classes, for float32, float64 and bfloat16 tensors on the CPU.

Each is a subclass of its namesake with the same arguments, state and ``state_dict``, and three more
arguments: ``clip_norm``, which clips over all groups without changing ``.grad``; ``state_dtype``, which a
group may set for itself; and ``n_threads``. A sparse gradient moves only the rows that it names.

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
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ._native._fastgd import TensorStep
from ._native.runtime import native_threads
from .optimizers import checkpoints, rules
from .optimizers.base import native_clip_norm, non_finite_error
from .optimizers.formats import checked_state_dtype
from .optimizers.parameters import overlapping_pairs, overlaps_itself
from .optimizers.rows import Entries, located

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop"]

Group = dict[str, Any]

# NumPy has no bfloat16 of its own, so memory is shown to it as integers of the same size.
_AS_INTEGERS = frozendict(
    {torch.bfloat16: torch.int16, torch.float32: torch.int32, torch.float64: torch.int64}
)


class _NativeOptimizer(torch.optim.Optimizer):
    """Replaces the step of the torch optimizer that follows it among a class's bases."""

    _make_rule: ClassVar[Callable[..., rules.Rule]]
    _last_step: TensorStep | None = None
    _sharing: list[tuple[Tensor, Tensor]] | None  # the parameters that share memory, once they are known

    def __init__(
        self,
        params: Any,
        *args: Any,
        clip_norm: float | None = None,
        n_threads: int | None = None,
        state_dtype: str | torch.dtype | None = None,
        **kwargs: Any,
    ):
        native_clip_norm(clip_norm), native_threads(n_threads)
        self.clip_norm, self.n_threads = clip_norm, n_threads
        self._lock = threading.RLock()
        super().__init__(params, *args, **kwargs)
        if state_dtype is not None:
            self.defaults["state_dtype"] = checked_state_dtype(state_dtype)
            for group in self.param_groups:
                group.setdefault("state_dtype", self.defaults["state_dtype"])
        for group in self.param_groups:  # torch's Adagrad makes its state at once, in the parameters' type
            for param in filter(self.state.get, group["params"]):
                for name, value in self._rule(group).initial_state.items():
                    self.state[param][name] = torch.full_like(param, value, dtype=_state_type(group, param))
        # With fused=True, torch would tell a GradScaler to leave unscaling to the step.
        self._step_supports_amp_scaling = False

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        self._sharing = None
        try:
            self._rule(param_group), _state_bytes(param_group)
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
                with checkpoints.refusing_damage(), torch.optim.preserve_state_dtype_on_load():
                    super().load_state_dict(state_dict)
                    names = {id(param): name for name, param in self._named_params()}
                    for group, earlier in zip(self.param_groups, before[1], strict=True):
                        if "state_dtype" in earlier:
                            group.setdefault("state_dtype", earlier["state_dtype"])
                        self._adopt_loaded_state(group, names)
            except BaseException:
                self.state, self.param_groups = before
                raise

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "clip_norm": self.clip_norm, "n_threads": self.n_threads}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        vars(self).setdefault("_lock", threading.RLock())
        self._sharing = None

    def _rule(self, group: Group) -> rules.Rule:
        if group.get("differentiable"):
            raise ValueError("differentiable=True needs torch.optim: autograd cannot follow a native step")
        if not math.isfinite(group["lr"]):
            raise ValueError(f"lr must be finite; got {group['lr']}")
        make_rule = type(self)._make_rule
        return make_rule(*[group[name] for name in _argument_names(make_rule)])

    def _update(self) -> None:
        self._check_disjoint()
        step = TensorStep(Tensor, sum(len(group["params"]) for group in self.param_groups), self._last_step)
        updated: list[Tensor] = []
        stand_ins: list[tuple[Tensor, Tensor]] = []
        for group in self.param_groups:
            rule, lr, params = self._rule(group), float(group["lr"]), list(group["params"])
            grads = [param.grad for param in params]
            updated += [param for param, grad in zip(params, grads, strict=True) if grad is not None]
            add = partial(step.add, rule, lr, _state_bytes(group))
            for index in add(params, grads, self.state):
                param, grad = params[index], grads[index]
                if grad.is_sparse and not add([param], [self._entries(param, param, grad)], self.state):
                    continue
                dense, state = self._make_fit(rule, param, _state_type(group, param))
                if add([dense], [self._fit_gradient(param, dense, grad)], {dense: state}):
                    raise TypeError(f"{self._name(param)} does not keep its elements in ordinary memory")
                if dense is not param:
                    stand_ins.append((param, dense))

        refused, applied = step.run(native_clip_norm(self.clip_norm), native_threads(self.n_threads))
        self._last_step = step
        if applied:
            for param, dense in stand_ins:
                param.data.copy_(dense)
            torch.autograd.graph.increment_version(updated)
        if refused:
            owners = {id(param): param for param in updated} | {
                id(dense): param for param, dense in stand_ins
            }
            raise non_finite_error({self._name(owners[key]): n for key, n in refused.items()}, applied)

    def _make_fit(self, rule: rules.Rule, param: Tensor, state_type: torch.dtype) -> tuple[Tensor, Group]:
        """A dense parameter or stand-in, with its state, new if need be, in the same layout."""
        self._check_supported(param)
        dense, state = self._laid_out(param, "data", param, param.dtype), self.state[param]
        arrays = {
            name: torch.full_like(dense, value, dtype=state_type)
            if state.get(name) is None
            else self._laid_out(param, name, state[name], state_type)
            for name, value in rule.initial_state.items()
        }
        # float64 counts exactly to 2^53, where torch's float32 sticks at 2^24.
        state.update(arrays, step=torch.tensor(_count(rule, state), dtype=torch.float64, device="cpu"))
        return dense, state

    def _fit_gradient(self, param: Tensor, dense: Tensor, grad: Tensor) -> Tensor | Entries:
        if grad.is_sparse:
            return self._entries(param, dense, grad)
        self._check_gradient(param, grad)
        return self._laid_out(param, "gradient", grad, _arithmetic_type(param))

    def _entries(self, param: Tensor, dense: Tensor, grad: Tensor) -> Entries | Tensor:
        """A sparse gradient's rows in the memory of `dense`, without the sort that coalescing would take."""
        self._check_gradient(param, grad)
        index, values = grad._indices(), grad._values()
        if not len(index):  # with no sparse axis, each entry is the whole gradient
            return self._fit_gradient(param, dense, values.sum(0))
        if values.dtype != param.dtype:
            values = values.to(_arithmetic_type(param))
        try:
            return located(
                "the gradient", tuple(index.numpy()), values.contiguous(), dense.shape, dense.stride()
            )
        except ValueError as error:
            raise ValueError(f"{self._name(param)}: {error}") from None

    @torch.no_grad()
    def _laid_out(self, param: Tensor, name: str, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """The tensor, or a copy, with this type and in the order of the parameter's elements."""
        self._check_shape(param, name, tensor)
        if tensor._is_zerotensor():  # which autograd makes without memory
            return torch.zeros_like(param, dtype=dtype)
        last = sum(
            (length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        needed = (int(tensor.storage_offset()) + last + 1) * tensor.itemsize
        if tensor.numel() and (held := tensor.untyped_storage().nbytes()) < needed:
            raise ValueError(
                f"the storage of the {name} of {self._name(param)} was resized to {held} bytes, "
                f"but its shape needs {needed}"
            )
        template = torch.empty_like(param, dtype=dtype)
        is_fit = (tensor.dtype, tensor.device, tensor.stride()) == (dtype, param.device, template.stride())
        return tensor if is_fit and not tensor.is_neg() else template.copy_(tensor)

    def _check_gradient(self, param: Tensor, grad: Tensor) -> None:
        if grad.layout not in (torch.strided, torch.sparse_coo) or not grad.is_cpu or grad.is_complex():
            raise TypeError(
                f"the gradient of {self._name(param)} is {_describe(grad)}, but fastgd.torch takes dense or "
                "sparse COO real gradients on the CPU; use torch.optim for this parameter"
            )
        self._check_shape(param, "gradient", grad)

    def _check_shape(self, param: Tensor, name: str, tensor: Tensor) -> None:
        if tensor.shape != param.shape:
            shapes = f"has shape {tuple(tensor.shape)}, not {tuple(param.shape)}"
            raise ValueError(f"the {name} of {self._name(param)} {shapes}")

    def _adopt_loaded_state(self, group: Group, names: dict[int, str]) -> None:
        rule, _ = self._rule(group), _state_bytes(group)
        for param in filter(self.state.get, group["params"]):
            state, owner = _cloned(self.state[param]), names[id(param)]
            self.state[param] = state
            _count(rule, state)
            for name in rule.initial_state:
                if _is_adaptive(rule) or state.get(name) is not None:  # SGD makes its buffer when it needs it
                    state[name] = state[name].to(_state_type(group, param))
                    values = state[name].to("cpu", _arithmetic_type(param)).numpy()
                    checkpoints.check_state_array(rule, name, values, owner, tuple(param.shape))

    def _check_supported(self, param: Tensor) -> None:
        if not _is_supported(param):
            raise TypeError(
                f"{self._name(param)} is {_describe(param)}, but fastgd.torch takes dense float32, "
                "float64 and bfloat16 tensors on the CPU; use torch.optim for this parameter"
            )

    def _check_disjoint(self) -> None:
        if self._sharing is None:
            params = [
                p for _, p in self._named_params() if _is_supported(p) and not torch.nn.parameter.is_lazy(p)
            ]
            arrays = [np.from_dlpack(param.detach().view(_AS_INTEGERS[param.dtype])) for param in params]
            self._sharing = [(params[i], params[j]) for i, j in overlapping_pairs(arrays)]
            self._sharing += [
                (p, p) for p, array in zip(params, arrays, strict=True) if overlaps_itself(array)
            ]
        for first, second in self._sharing:
            if first.grad is None or second.grad is None:
                continue
            if first is second:
                raise ValueError(f"{self._name(first)} has elements that share memory, or is listed twice")
            names = f"{self._name(first)} and {self._name(second)}"
            raise ValueError(f"{names} share memory, so a step would update it twice")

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
    if rule.kind == "sgd":
        count = state.get("step", 0)
    elif not _is_adaptive(rule):
        count = 0 if state.get("momentum_buffer") is None else state.get("step", 1)
    else:
        count = state["step"] if state else 0
    return checkpoints.checked_count("step", int(count))


def _is_supported(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.layout == torch.strided and tensor.dtype in _AS_INTEGERS


def _arithmetic_type(param: Tensor) -> torch.dtype:
    return torch.float64 if param.dtype == torch.float64 else torch.float32


def _state_type(group: Group, param: Tensor) -> torch.dtype:
    name = checked_state_dtype(group.get("state_dtype"))
    return getattr(torch, name) if name else _arithmetic_type(param)


def _state_bytes(group: Group) -> int:
    """The size of a number of the group's state, or 0 if that depends on the parameter."""
    name = checked_state_dtype(group.get("state_dtype"))
    return getattr(torch, name).itemsize if name else 0


def _describe(tensor: Tensor) -> str:
    layout = "dense" if tensor.layout == torch.strided else tensor.layout
    return f"a {layout} {tensor.dtype} tensor on {tensor.device}"


def _cloned(state: Any) -> Any:
    if isinstance(state, dict):
        return {name: _cloned(value) for name, value in state.items()}
    return state.detach().clone() if isinstance(state, Tensor) else state
