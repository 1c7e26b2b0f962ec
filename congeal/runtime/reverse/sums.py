"""Gradients that may be absent, and their running sums."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from congeal.runtime import control, dtypes, prims
from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.numbers import scalar_tensor
from congeal.runtime.tensor import Tensor, wrap


class Gradient(NamedTuple):
    """A gradient in a trace. Its tensors have `stop_gradient` set, so nothing is ever detached.

    Attributes:
        present: a flag, if only the run knows whether there is a gradient.
        raw: where absent, `tensor` may not be zero: a rule can make NaN of 0 * inf.
    """

    tensor: Tensor
    present: Tensor | None = None
    raw: bool = False

    @property
    def flag(self) -> Tensor:
        return scalar_tensor(True, bool) if self.present is None else self.present


def absent(like: Value) -> Gradient:
    """No gradient for `like`, in the form that control flow can carry."""
    return Gradient(prims.zeros(like.shape, like.dtype), scalar_tensor(False, bool))


def either(gradients: Iterable[Gradient]) -> Tensor | None:
    """The flag that says that at least one is present; None if that is certain."""
    flags = {}
    for gradient in gradients:
        if gradient.present is None:
            return None
        flags[gradient.present._data] = gradient.present
    combined, *rest = flags.values()
    for flag in rest:
        combined = combined | flag
    return combined


def only_if(
    present: Tensor | None, compute: Callable[[], Sequence[Tensor]], likes: Sequence[Value]
) -> Sequence[Tensor]:
    """What `compute` gives; or, without running it, zeros where there is no gradient."""
    if present is None:
        return compute()
    return control.cond(present, compute, lambda: [absent(like).tensor for like in likes])


def gradient_param(block: Block, type: TensorType, flagged: bool) -> Gradient:
    """Make a gradient a parameter of `block`, followed by its flag if it has one."""
    tensor = wrap(block.add_param(type))
    return Gradient(
        tensor, wrap(block.add_param(TensorType(dtypes.bool_, ()))) if flagged else None
    )


def values_of(gradient: Gradient, flagged: bool) -> list[Value]:
    """The values that stand for a gradient, to match `gradient_param`."""
    return [gradient.tensor._data, gradient.flag._data] if flagged else [gradient.tensor._data]


def gradients_from(values: Iterable[Value], flagged: Iterable[bool]) -> list[Gradient]:
    """The inverse of `values_of`, for several gradients."""
    tensors = map(wrap, values)
    return [Gradient(next(tensors), next(tensors) if has_flag else None) for has_flag in flagged]


class Sums(dict[Value, Gradient]):
    """The gradient so far of each value that has one."""

    def __init__(self, differentiable: bool) -> None:
        super().__init__()
        self.differentiable = differentiable

    def settled(self, gradient: Gradient) -> Gradient:
        """The same gradient, with zeros where it is absent."""
        tensor, present, raw = gradient
        if not raw or present is None:
            return Gradient(tensor, present)
        if self.differentiable:  # the gradient of a branch is absent too; that of `where` is zero
            return Gradient(only_if(present, lambda: [tensor], [tensor._data])[0], present)
        return Gradient(prims.where(present, tensor, prims.zeros((), tensor.dtype)), present)

    def total(self, value: Value) -> Gradient:
        """The gradient of `value`, settled, and absent if it has none."""
        return self.settled(self[value]) if value in self else absent(value)

    def put(self, value: Value, gradient: Gradient) -> None:
        """Replace the gradient of `value`."""
        self[value] = gradient._replace(tensor=prims.fit(gradient.tensor, value.shape, "gradient"))

    def add(self, value: Value, gradient: Gradient) -> None:
        """Add to the gradient of `value`."""
        old = self.get(value)
        self.put(value, gradient)
        if old is None:
            return
        new = self[value]
        present = either([old, new])
        if present is None or old.present._data is not new.present._data:  # type: ignore[union-attr]
            old, new = self.settled(old), self.settled(new)
        self[value] = Gradient(old.tensor + new.tensor, present, old.raw or new.raw)
