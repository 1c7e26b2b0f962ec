"""Primitives, and the one point where an operation either runs or is recorded."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from congeal.runtime import tape
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor

Rule: TypeAlias = Callable[..., Tensor]
Kind: TypeAlias = Literal["elementwise", "layout", "reduction", "opaque", "control"]

PRIMITIVES: dict[str, Primitive] = {}

_REMEMBERED_CALLS = 512
_new = object.__new__


@dataclass(eq=False, repr=False)
class Primitive:
    """An operation that every back end knows. Inputs are positional; attributes are keywords.

    Attributes:
        infer: `(*inputs, **attrs)` to the output's type, or a list of types. It reads only
            `dtype`, `shape` and `ndim`, and raises for inputs that cannot be right.
        reference: the same on arrays, which it never changes. It checks what `infer` cannot
            prove about dynamic sizes and indices, and every back end must check the same.
        vjp: a rule `(g, out, *inputs, **attrs)` for each input, None where no gradient flows; or
            a function from an input's position to its rule.
        kind: how it fuses. The reference of a "layout" primitive may return a view.
        prepare: while tracing, makes the inputs' sizes provably fit, with run-time checks.
        effect: it must run, in order, even if nothing uses its outputs.
        checks_itself: the reference raises where `infer` would, so an eager call skips that.
            So do all elementwise primitives.
    """

    name: str
    infer: Callable[..., Any]
    reference: Callable[..., Any]
    vjp: Sequence[Rule | None] | Callable[[int], Rule] = ()
    kind: Kind = "opaque"
    prepare: Callable[..., Sequence[Tensor]] | None = None
    effect: bool = False
    checks_itself: bool = False

    def __post_init__(self) -> None:
        PRIMITIVES[self.name] = self
        self.checks_itself |= self.kind == "elementwise"
        self._accepted: set[Any] = set()

    def __call__(self, *inputs: Tensor, **attrs: Any) -> Tensor:
        """Apply a primitive that has one output."""
        if state.tracer is not None:
            return state.tracer.apply(self, inputs, attrs)
        arrays, wanted = [], False
        for x in inputs:
            arrays.append(x._data if x._base is None else x._read())
            if not x._stop_gradient:
                wanted = True
        if not self.checks_itself:
            self._check(arrays, attrs)
        try:
            result = state.quiet.run(self.reference, *arrays, **attrs)
        except (ValueError, TypeError):
            self._explain(arrays, attrs)
            raise
        if type(result) is not np.ndarray:
            result = np.asarray(result)
        elif self.kind == "layout" and inputs[0]._root()._external:
            result = result.copy()  # the original can change without notice
        out = _new(Tensor)  # `wrap`, without the call
        out._data = result
        if wanted and state.grad_enabled and self.vjp and result.dtype in FLOATS:
            tape.record(self, inputs, attrs, out)
        return out

    def _check(self, arrays: Sequence[Any], attrs: dict[str, Any]) -> None:
        """Apply the type rule, which outweighs small work, unless it lately accepted the same."""
        call = tuple(attrs.items())
        for array in arrays:
            call += (array.dtype, array.shape)
        try:
            if call in self._accepted:
                return
        except TypeError:  # an array is among the attributes
            call = ()
        self.infer(*arrays, **attrs)
        if len(self._accepted) >= _REMEMBERED_CALLS:
            self._accepted.clear()
        if call:
            self._accepted.add(call)

    def _explain(self, arrays: Sequence[Any], attrs: dict[str, Any]) -> None:
        """Raise the error that tracing would, in place of NumPy's."""
        try:
            self.infer(*arrays, **attrs)
        except (ValueError, TypeError) as error:
            raise error from None

    def rule(self, position: int) -> Rule | None:
        """The gradient rule for one input."""
        if callable(self.vjp):
            return self.vjp(position)
        return self.vjp[position] if position < len(self.vjp) else None

    def __repr__(self) -> str:
        return self.name
