"""`Tensor.register_hook` and `Tensor.retain_grads`."""

from __future__ import annotations

import weakref

from congeal.runtime import gradients
from congeal.runtime.errors import StagingError, user_location
from congeal.runtime.hooks import Hook, HookHandle, Hooks
from congeal.runtime.ir import Value
from congeal.runtime.reverse.custom import hooks_of, with_hooks
from congeal.runtime.state import state, structure_changed
from congeal.runtime.tensor import Tensor, method
from congeal.runtime.tracer import Tracer


@method
def register_hook(x: Tensor, hook: Hook) -> HookHandle:
    """Call `hook(grad)` with each gradient of `x`; a tensor that it returns replaces the gradient.

    The hooks of a leaf see what `backward` is about to add to its `grad`. In compiled code, a hook
    becomes part of the program if `backward` is called there too, and otherwise runs in Python.
    """
    if not callable(hook):
        raise TypeError(f"a hook must be callable, not {type(hook).__name__}")
    return HookHandle(_hooks_on(x), hook, is_on_leaf=state.tracer is None and x.is_leaf)


@method
def retain_grads(x: Tensor) -> None:
    """Make `backward` fill the `grad` of a tensor that is no leaf."""
    if not x.is_leaf:
        hooks = _hooks_on(x)
        if not any(isinstance(hook, _Retain) for hook in hooks.functions.values()):
            HookHandle(hooks, _Retain(x), is_on_leaf=False)


class _Retain:
    def __init__(self, x: Tensor) -> None:
        self.tensor, self.is_traced = weakref.ref(x), type(x._data) is Value
        self.block = state.tracer.blocks[-1] if state.tracer else None
        self.location = user_location() if self.is_traced else None

    def __call__(self, grad: Tensor) -> None:
        if self.is_traced and (state.tracer is None or state.tracer.blocks[-1] is not self.block):
            raise StagingError(
                "`retain_grads` in compiled code needs `backward()` right there too, on every path",
                "get this gradient with `grad`, or register a hook",
                at=self.location,
            )
        if (tensor := self.tensor()) is not None:
            gradients.accumulate_grad(tensor, grad)


def _hooks_on(x: Tensor) -> Hooks:
    if x.stop_gradient:
        raise RuntimeError("a tensor with stop_gradient set gets no gradient, so it takes no hook")
    x = x._local()
    if state.tracer is not None:
        _check_made_here(state.tracer, x)
    if x.is_leaf:
        if state.tracer is None:
            structure_changed()
        if x._hooks is None:
            x._hooks = Hooks()
        return x._hooks
    if state.tracer is not None:
        if (hooks := hooks_of(x._data)) is None:
            state.tracer.before_write(x, data=False)
            x._data = with_hooks(state.tracer, x._data, hooks := Hooks())
        return hooks
    assert x._node is not None
    if x._node.hooks is None:
        x._node.hooks = {}
    return x._node.hooks.setdefault(x._output_index, Hooks())


def _check_made_here(tracer: Tracer, x: Tensor) -> None:
    """A hook stays on its tensor, so it cannot be put on one that outlives the current block."""
    values = [tracer.value_of(x), *(value for value, leaf in tracer.leaves.items() if leaf is x)]
    if any(value.block is tracer.root and value.producer is None for value in values):
        raise StagingError(
            "a hook is registered on a tensor from outside the compiled function",
            "register it once, outside; or on a `clone()` that the function goes on with",
        )
    if any(value.block is not tracer.blocks[-1] for value in values):
        raise StagingError(
            "a hook is registered on a tensor that was made outside this branch or loop",
            "register it where the tensor is made",
        )
