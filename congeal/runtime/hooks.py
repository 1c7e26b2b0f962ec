"""Functions that see a tensor's gradient on its way back, and may replace it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from congeal.runtime.errors import StagingError
from congeal.runtime.state import grad_mode, state, structure_changed, untraced
from congeal.runtime.tensor import Tensor, from_program

Hook: TypeAlias = Callable[[Tensor], Tensor | None]

_listener_numbers = itertools.count()


class Hooks:
    """The hooks of one tensor, in the order in which they run."""

    def __init__(self, functions: Iterable[tuple[HookHandle, Hook]] = ()) -> None:
        self.functions = dict(functions)

    def __bool__(self) -> bool:
        return bool(self.functions)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled tensor has no hooks."""
        return Hooks, ()

    def listeners(self) -> list[Listener]:
        """The hooks that follow whole backward passes."""
        return [hook for hook in self.functions.values() if isinstance(hook, Listener)]

    def run(self, grad: Tensor) -> Tensor:
        """What the hooks make of a gradient."""
        from congeal.runtime import prims  # the primitives are built on the tape, which runs hooks

        for hook in list(self.functions.values()):
            if isinstance(hook, Listener):
                continue
            function = hook if state.tracer is None else state.tracer.callee(hook)
            # Each gets its own tensor, since the same gradient may be on its way elsewhere too.
            given = prims.reshape(grad, shape=grad.sizes)
            result = function(given)
            if result is None:
                result = given
            elif not isinstance(result, Tensor) or result.dtype != grad.dtype:
                found = result.dtype if isinstance(result, Tensor) else type(result).__name__
                raise TypeError(f"a hook must return None or a {grad.dtype} tensor, not {found}")
            grad = prims.fit(result, grad.sizes, "a hook's result")
        return grad

    def __call__(self, grad: Any) -> list[Any]:
        """`run` as the function of a host call."""
        with untraced(), grad_mode(False):
            return [self.run(from_program(grad)).numpy()]


class Listener:
    """A hook of several leaves, which is told how each `backward` that reaches one goes on."""

    def __init__(self, leaves: Iterable[Tensor]) -> None:
        self.order = next(_listener_numbers)  # in which they end, whatever path a pass has taken
        structure_changed()
        for leaf in leaves:
            if leaf._hooks is None:
                leaf._hooks = Hooks()
            HookHandle(leaf._hooks, self, is_on_leaf=True)

    def __call__(self, grad: Tensor) -> None:
        """It changes no gradient on its way."""

    def begin(self, leaves: Sequence[Tensor]) -> None:
        """A pass begins, which can reach only these of the leaves."""

    def in_batches(self, leaves: list[Tensor]) -> list[list[Tensor]]:
        """Those of `begin` whose arrival matters, in lists of which it needs all to act."""
        return [leaves]

    def arrived(self, leaf: Tensor) -> None:
        """The `grad` of a leaf is final, and the pass goes on. A trace does not tell this."""

    def end(self) -> None:
        """Every `grad` is final."""


class HookHandle:
    """What `register_hook` returns."""

    def __init__(self, hooks: Hooks, hook: Hook, is_on_leaf: bool) -> None:
        hooks.functions[self] = hook
        self._hooks, self._is_on_leaf = weakref.ref(hooks), is_on_leaf
        self._block = None if state.tracer is None else state.tracer.blocks[-1]

    def remove(self) -> bool:
        """Take the hook off its tensor; the result says whether it was still there."""
        if self._block is not (None if state.tracer is None else state.tracer.blocks[-1]):
            raise StagingError(
                "a hook is removed in another branch, loop or function than it was registered in",
                "register and remove it side by side, inside the compiled code or outside",
            )
        if self._is_on_leaf:
            structure_changed()
        hooks = self._hooks()
        return hooks is not None and hooks.functions.pop(self, None) is not None
