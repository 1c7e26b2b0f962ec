"""The inputs of a program: outside tensors, and numbers that change from call to call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from congeal.jit.spec import InputSpec
from congeal.runtime import dtypes, gpu, prims, views
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import TensorType, Value
from congeal.runtime.numbers import Number
from congeal.runtime.placement import anchor
from congeal.runtime.places import CPU, Place, as_place
from congeal.runtime.sizes import Size, fresh_size
from congeal.runtime.state import grad_mode, untraced
from congeal.runtime.tensor import Tensor, wrap

if TYPE_CHECKING:
    from congeal.jit.staging.outside import Outside, Source

_OWN_STATE = (
    "_data",
    "_stop_gradient",
    "_version",
    "_external",
    "_is_pinned",
    "_floats",
    "_base",
    "_path",
    "_contiguous",
    "_follows_base",
    "_node",
    "_output_index",
    "_grad",
    "_grad_present",
    "_seal",
    "_anchor",
)


@dataclass(eq=False)
class Input:
    """One input: the expression that gives its tensor on each call, and what stands for it."""

    expression: str
    value: Value
    twin: Tensor
    label: str
    real: Tensor | None = None  # the tensor of this trace's call; None for a number
    is_argument: bool = False
    wants_gradient: bool = False
    is_steady: bool = False
    ends_with_gradient: bool = False  # of one that is written to
    is_leaf: bool = False


def number_tensor(value: Any, dtype: dtypes.DType) -> Tensor:
    """A Python number as a program's input."""
    return wrap(np.array(value, dtype))


class Inputs:
    """Makes inputs, with the guards on their types."""

    def __init__(self, guards: Outside) -> None:
        self.guards, self.checks, self.session = guards, guards.checks, guards.session
        self.all: list[Input] = []
        self.specs: dict[int, InputSpec] = {}  # by the id of the argument that each describes
        self.all_differentiable = False  # for a saved program, whose gradients nobody can foresee
        self._real: dict[Tensor, Tensor] = {}
        self._named_sizes: dict[str, tuple[Size, str]] = {}
        self._grads_read: set[Tensor] = set()
        self._first_placed = ""
        self._host: dict[Any, Number] = {}

    def admit(self, source: Source, tensor: Tensor) -> Tensor:
        """Guard that a place holds a tensor. Arguments become inputs at once, in order."""
        checks, name = self.checks, source.expression
        other = f"isinstance({name}, Tensor)"
        if source.is_argument:
            other += f" or type({name}) is ndarray and ({name} := as_argument({name})) is not None"
        checks.require(f"type({name}) is Tensor or {other}", source.label)
        if tensor is not source.value:
            self.guards.outside[id(tensor)] = replace(source, value=tensor)
            if id(source.value) in self.specs:
                self.specs[id(tensor)] = self.specs[id(source.value)]
        if source.is_argument:
            self.session.twin(tensor)
        return tensor

    def _add(self, type: TensorType, expression: str, label: str, name: str | None = None) -> Input:
        twin = self.session.input(type, name or label)
        self.all.append(Input(expression, twin._data, twin, label))
        return self.all[-1]

    def number(self, value: Any, expression: str, label: str) -> Number:
        """A staged number that each call fetches."""
        checks, kind = self.checks, type(value)
        name, dtype = checks.fetch(expression), dtypes.OF_PYTHON_TYPE[kind]
        checks.require(
            f"type({name}) is {kind.__name__}" + f" and abs({name}) < {2**63}" * (kind is int),
            label,
        )
        fetch = f"{checks.constant(number_tensor)}({name}, {checks.constant(dtype)})"
        return Number(kind, self._add(TensorType(dtype, ()), fetch, label).twin)

    def host_input(self, read: Callable[[], float]) -> Number:
        """A staged float that `read` gives before each call."""
        if read not in self._host:
            self._host[read] = self.number(
                0.0, f"float({self.checks.constant(read)}())", "a learning rate"
            )
        return self._host[read]

    def capture(self, tensor: Tensor) -> Tensor:
        """The traced tensor that stands for an outside one."""
        with untraced():
            tensor._read()
        source = self.guards.known(tensor)
        if gpu.is_started:
            self._settle_device(tensor, f"`{source.label}`")
        is_shared = (
            tensor._base is not None and id(tensor._base) in self.session.lessons.shared_bases
        )
        twin = (
            self._capture_view(tensor, source) if is_shared else self._capture_whole(tensor, source)
        )
        twin.__class__ = type(tensor)
        vars(twin).update({key: x for key, x in vars(tensor).items() if key not in _OWN_STATE})
        self._real[twin] = tensor
        self.guards.outside[id(twin)] = replace(source, value=twin)
        return twin

    def _capture_whole(self, tensor: Tensor, source: Source) -> Tensor:
        checks, name, spec = self.checks, source.expression, self.specs.get(id(tensor))
        stable = name in checks.namespace
        if not stable:
            checks.lines.append(f"if {name}._base is not None: {name}._read()")
        type = TensorType(tensor._data.dtype, self._guard_shape(tensor, spec, source, stable))
        entry = self._add(type, name, source.label, spec.name if spec else None)
        entry.real, entry.is_argument = tensor, source.is_argument
        entry.is_steady = not source.is_argument and not tensor._root()._external
        is_dense = tensor._data.flags.c_contiguous
        if entry.is_steady and tensor._base is None and not (is_dense or tensor._is_released):
            tensor._data = gpu.copy(tensor._data)  # once, and not in every call
        checks.require(
            f"{name}._data.dtype == {checks.constant(type.dtype)}", source.label, stable, True
        )
        conditions = [
            f"{name}._stop_gradient is {tensor._stop_gradient}",
            *[f"not {name}._root()._external"] * entry.is_steady,
            *[f"{name}._base is {checks.constant(tensor._base)}"] * stable,
        ]
        checks.require(" and ".join(conditions), source.label, stable)
        may_want = self.all_differentiable and source.is_argument and type.dtype in dtypes.FLOATS
        entry.wants_gradient = may_want or not tensor._stop_gradient
        entry.twin._stop_gradient = not entry.wants_gradient
        if tensor._node is not None:
            self.session.carried_gradients.add(entry.value)
        elif not tensor._stop_gradient:
            self.session.leaves[entry.value] = entry.twin
        return entry.twin

    def _settle_device(self, tensor: Tensor, label: str) -> None:
        """The program runs where its tensors are, which must be one device."""
        if (device := anchor(tensor)) is None or (device is CPU and not tensor._data.ndim):
            return
        if self.session.device not in (None, device):
            first = self._first_placed or "what it has made"
            raise StagingError(
                f"a compiled function runs on one device, but {first} is on "
                f"{self.session.device.name} and {label} is on {device.name}",
                "move one of them with `.to()`, `.cuda()` or `.cpu()` before the call",
            )
        self.session.device, self._first_placed = device, self._first_placed or label

    def guard_devices(self) -> Place | None:
        """Guard where each input is, and give the program's device: None while no GPU is in use."""
        checks = self.checks
        if not gpu.is_started:
            checks.require(f"not {checks.constant(gpu)}.is_started", "the devices in use", True)
            return None
        reals = [(entry, anchor(entry.real)) for entry in self.all if entry.real is not None]
        device = self.session.device or (CPU if any(at for _, at in reals) else as_place(None))
        if not any(at for _, at in reals):
            condition = f"{checks.constant(as_place)}(None) == {checks.constant(as_place(None))}"
            checks.require(condition, "the current device", True)
        for entry, at in reals:
            allowed = checks.constant((at,) if at else (None, device))
            condition = f"{checks.constant(anchor)}({entry.expression}) in {allowed}"
            checks.require(condition, entry.label, entry.expression in checks.namespace)
        return device

    def _guard_shape(
        self, tensor: Tensor, spec: InputSpec | None, source: Source, stable: bool
    ) -> tuple[Size, ...]:
        shape = f"{source.expression}._data.shape"
        if spec is None or all(type(size) is int and size >= 0 for size in spec.sizes):
            self.checks.require(f"{shape} == {tensor._data.shape}", source.label, stable, True)
            return tensor._data.shape
        conditions, sizes = [f"len({shape}) == {len(spec.sizes)}"], list[Size]()
        for axis, size in enumerate(spec.sizes):
            if isinstance(size, str):
                first = fresh_size(size), f"{shape}[{axis}]"
                symbol, expected = self._named_sizes.setdefault(size, first)
            else:
                symbol, expected = (fresh_size(), "") if size == -1 else (size, str(size))
            conditions += [f"{shape}[{axis}] == {expected}"] * bool(expected)
            sizes.append(symbol)
        self.checks.require(" and ".join(conditions), source.label, is_repeated=True)
        return tuple(sizes)

    def _capture_view(self, view: Tensor, source: Source) -> Tensor:
        name, base = source.expression, view._root()
        settings = view._path, view._follows_base
        self.checks.require(
            f"({name}._path, {name}._follows_base) == {self.checks.constant(settings)}",
            source.label,
        )
        self.guards.admit(base, f"{name}._base", f"the base of {source.label}")
        with self.session.inside_root(), grad_mode(view._follows_base):
            twin = views.view(base, *view._path, contiguous=view._contiguous)
            if not (view._follows_base or view._stop_gradient):  # a leaf of its own, when fused
                own = self._capture_whole(view, source)._data
                self.all[-1].is_steady = False
                (twin._data,) = self.session.emit(prims.with_gradient_of, twin._data, own)
                twin._stop_gradient, self.session.leaves[own] = False, twin
        return twin

    def read_grad(self, twin: Tensor) -> None:
        """Guard, and make an input of, the gradient that an outside tensor has before the call."""
        if twin not in self._real or twin in self._grads_read:
            return
        self._grads_read.add(twin)
        real, source = self._real[twin], self.guards.known(twin)
        name, label = source.expression, f"{source.label}.grad"
        hooks = (
            f"list({name}._hooks.functions) == {self.checks.constant(list(real._hooks.functions))}"
            if real._hooks is not None
            else "True"
        )
        self.checks.require(
            f"{name}._hooks is {self.checks.constant(real._hooks)} and {hooks}",
            label,
            name in self.checks.namespace,
        )
        grad = self.guards.admit(real._grad, f"{name}._grad", label)
        twin._grad = None if grad is None else self.session.twin(grad)

    def guard_leafness(self) -> None:
        """Whether an input is a leaf matters once the trace writes, or differentiates."""
        for entry in self.all:
            if entry.real is not None and entry.wants_gradient:
                condition = f"({entry.expression}._node is None) is {entry.real._node is None}"
                self.checks.require(
                    condition, entry.label, entry.expression in self.checks.namespace
                )
