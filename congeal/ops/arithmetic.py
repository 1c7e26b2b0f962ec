"""Arithmetic on several tensors, which broadcast and promote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from congeal.ops.arguments import Name, Out, agree, fresh, into, number
from congeal.ops.declaration import named, operation
from congeal.runtime import dtypes, operators, prims
from congeal.runtime.creation import as_tensor, unify
from congeal.runtime.numbers import convert, require
from congeal.runtime.operators import Binary, promoting
from congeal.runtime.primitive import Primitive
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor

__all__ = [
    "add", "add_n", "atan2", "clip", "divide", "floor_divide", "floor_mod", "lerp", "maximum",
    "minimum", "mod", "multiply", "pow", "remainder", "scale", "subtract",
]  # fmt: skip

_add, _subtract, _multiply = map(promoting, (prims.add, prims.subtract, prims.multiply))
_divide = promoting(prims.divide, floating=True)


def binary(label: str, compute: Binary, doc: str) -> Callable[..., Tensor]:
    """An operation on two tensors or numbers."""

    def apply(x: Any, y: Any, name: Name = None, *, out: Out = None) -> Tensor:
        return into(out, compute(x, y))

    return named(apply, label, doc)


def _sharing_ties(extreme: Primitive) -> Binary:
    """The primitive gives a tie's gradient to its second input; both orders together share it."""

    def compute(x: Any, y: Any) -> Tensor:
        x, y = unify(x, y)
        result = extreme(x, y)
        if not state.grad_enabled or result.stop_gradient:
            return result
        return prims.with_gradient_of(result, (result + extreme(y, x)) * 0.5)

    return compute


multiply = binary("multiply", _multiply, "`x * y`.")
floor_divide = binary("floor_divide", promoting(prims.floor_divide), "`x // y`, rounding down.")
remainder = binary("remainder", promoting(prims.remainder), "`x % y`, with the sign of `y`.")
mod = binary("mod", promoting(prims.remainder), "Another name for `remainder`.")
floor_mod = binary("floor_mod", promoting(prims.remainder), "Another name for `remainder`.")
pow = binary("pow", operators.power, "`x ** y`.")
maximum = binary("maximum", _sharing_ties(prims.maximum), "The larger of each pair; NaN wins.")
minimum = binary("minimum", _sharing_ties(prims.minimum), "The smaller of each pair; NaN wins.")
atan2 = binary("atan2", promoting(prims.atan2, floating=True), "The angle of the point (y, x).")


def scaled(y: Any, factor: Any) -> Any:
    """`y * factor`, without an op where the factor is plainly 1."""
    return y if type(factor) in (int, float) and factor == 1 else y * factor


@operation
def add(x: Any, y: Any, name: Name = None, *, alpha: Any = 1, out: Out = None) -> Tensor:
    """`x + alpha * y`."""
    return into(out, _add(x, scaled(y, alpha)))


@operation
def subtract(x: Any, y: Any, name: Name = None, *, alpha: Any = 1, out: Out = None) -> Tensor:
    """`x - alpha * y`."""
    return into(out, _subtract(x, scaled(y, alpha)))


@operation
def divide(
    x: Any, y: Any, name: Name = None, *, rounding_mode: str | None = None, out: Out = None
) -> Tensor:
    """`x / y`, as floats; or rounded by "floor" or "trunc", which keep integers integers."""
    if rounding_mode is None:
        return into(out, _divide(x, y))
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"divide: rounding_mode is 'floor' or 'trunc', not {rounding_mode!r}")
    x, y = unify(x, y)
    if rounding_mode == "floor":
        return into(out, x // y)
    if x.dtype in dtypes.FLOATS:
        return into(out, prims.trunc(x / y))
    return into(out, x // y + ((x % y != 0) & ((x < 0) != (y < 0))))


@operation
def clip(
    x: Tensor, min: Any = None, max: Any = None, name: Name = None, *, out: Out = None
) -> Tensor:
    """Hold each element between two bounds. One that lies on a bound keeps its gradient."""
    low, high = (b if b is None or _has_axes(b) else number(b) for b in (min, max))
    if isinstance(low, (int, float)) and isinstance(high, (int, float)):
        require((low > high) ^ True, ValueError, "clip: min {} is above max {}", low, high)
    result = x
    for extreme, bound in (prims.maximum, low), (prims.minimum, high):
        if bound is not None:
            result = extreme(*unify(bound, result))
    return into(out, fresh(result, x))


def _has_axes(bound: Any) -> bool:
    """A bound of one element is a number, as in Paddle; a larger one broadcasts."""
    return isinstance(bound, Tensor) and any(size != 1 for size in bound.sizes)


@operation
def lerp(x: Tensor, y: Tensor, weight: Any, name: Name = None) -> Tensor:
    """`x + weight * (y - x)`."""
    return x + weight * (y - x)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": prims.tanh,
    "sigmoid": prims.sigmoid,
    "relu": lambda x: prims.maximum(*unify(x, 0)),
}


@operation
def scale(
    x: Tensor,
    scale: Any = 1.0,
    bias: Any = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: Name = None,
) -> Tensor:
    """`x * scale + bias` or `(x + bias) * scale` in the dtype of `x`, then the activation `act`."""
    if act is not None and act not in _ACTIVATIONS:
        raise NotImplementedError(f"scale: act is one of {list(_ACTIVATIONS)}, not {act!r}")
    kind = float if x.dtype in dtypes.FLOATS else int
    scale, bias = (convert(number(value), kind) for value in (scale, bias))
    if (bias == 0) is True:
        result = x * scale
    else:
        result = x * scale + bias if bias_after_scale else (x + bias) * scale
    return result if act is None else _ACTIVATIONS[act](result)


@operation
def add_n(inputs: Tensor | Sequence[Tensor], name: Name = None) -> Tensor:
    """The sum of tensors of one shape."""
    terms = [inputs] if isinstance(inputs, Tensor) else [as_tensor(x) for x in inputs]
    if not terms:
        raise ValueError("add_n: there must be at least one tensor")
    for term in terms[1:]:
        agree("add_n", term.shape == terms[0].shape, terms[0], term)
    fitted = (prims.fit(term, terms[0].sizes, "add_n") for term in terms)
    return fresh(functools.reduce(_add, fitted), terms[0])
