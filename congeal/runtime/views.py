"""Views, and writes in place: a write gives the base a new value, which its views then show."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.runtime import gpu, prims, tape
from congeal.runtime.creation import cast
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.errors import StagingError
from congeal.runtime.numbers import as_size
from congeal.runtime.placement import array_on, beside, device_of
from congeal.runtime.primitive import Primitive
from congeal.runtime.state import grad_mode, state, structure_changed
from congeal.runtime.tensor import Step, Tensor, follow, versions


def view(x: Tensor, *steps: Step, contiguous: bool = True) -> Tensor:
    """A tensor that shares the storage of `x`, through `slice`, `reshape`, `transpose`, `detach`.

    Sizes in the steps come from `as_size`. `contiguous` says that they keep rows adjacent.
    """
    x = x._local()
    x._read()
    detaches = any(step.primitive is prims.detach for step in steps)
    return tie(follow(x, steps), x, steps, contiguous, state.grad_enabled and not detaches)


def tie(out: Tensor, x: Tensor, steps: tuple[Step, ...], contiguous: bool, follows: bool) -> Tensor:
    """Make `out`, which `steps` gave, a view of `x`; `follows` says that gradients flow to `x`."""
    out._base = base = x if x._base is None else x._base
    out._path, out._version = x._path + steps, base._version
    out._contiguous = contiguous and x._contiguous
    out._follows_base = x._follows_base and follows
    if follows and not x._follows_base:
        out._anchor = x if x._anchor is None else x._anchor
    return out


def step(primitive: Primitive, **attrs: Any) -> Step:
    """One step of a view."""
    return Step(primitive, attrs)


def reshape(x: Tensor, shape: Any, keeps_order: bool = False) -> Tensor:
    """A view where `x` is contiguous, or where `keeps_order` says only axes of size 1 change."""
    sizes = tuple(map(as_size, shape))
    if keeps_order or x._local()._contiguous:
        return view(x, step(prims.reshape, shape=sizes))
    return prims.reshape(x, shape=sizes)


def transpose(x: Tensor, perm: Any) -> Tensor:
    """A view with the axes, which are not negative, in another order."""
    perm = tuple(perm)
    return view(x, step(prims.transpose, perm=perm), contiguous=perm == tuple(sorted(perm)))


def clone(x: Tensor) -> Tensor:
    """A tensor with storage of its own, through which gradients flow."""
    return prims.reshape(x, shape=x.sizes)


def assign(target: Tensor, value: Tensor) -> Tensor:
    """Write `value`, cast and broadcast to fit, over all of `target`; return `target`."""
    local = target._local()
    value = cast(value, local.dtype)
    if value.sizes != local.sizes:
        value = prims.broadcast(value, shape=local.sizes)
    write_through(local, (), value)
    return target


def write_through(x: Tensor, steps: Sequence[Step], value: Tensor) -> None:
    """Write to the part of `x` that `steps` lead to.

    A detached view shares its base's data but not its gradient: a write that has a gradient is
    recorded on that view alone.
    """
    base, path, tracer = x._root(), (*x._path, *steps), state.tracer
    anchor = x if x._anchor is None else x._anchor
    is_apart = not x._follows_base and state.grad_enabled and x.dtype in FLOATS
    if not is_apart or (anchor.stop_gradient and value.stop_gradient):
        return write(base, path, value, x._follows_base)
    _refuse_leaf(anchor)
    if tracer is not None and tracer.value_of(base).block is not tracer.blocks[-1]:
        raise StagingError(
            "a branch or loop writes a value with a gradient to a tensor detached before it",
            "use `.detach().clone()`",
        )
    new = _replaced(anchor, path[len(anchor._path) :], value)
    if tracer is None:
        tape.allow_overwrite(base, value)
    write(base, anchor._path, new, tracked=False)
    if tracer is not None:
        tracer.before_write(anchor, data=False)
    anchor._data, anchor._version = new._data, base._version
    anchor._stop_gradient, anchor._node, anchor._output_index = False, new._node, new._output_index
    if base._external:  # show the shared memory again
        anchor._version = -1


def _refuse_leaf(x: Tensor) -> None:
    if not x._stop_gradient and x.is_leaf:
        raise ValueError(
            "a leaf tensor that requires a gradient cannot be changed in place; "
            "do it under `no_grad()`, or on a `clone()`"
        )


def write(base: Tensor, path: tuple[Step, ...], value: Tensor, tracked: bool = True) -> None:
    """Give the part of `base` that `path` leads to a new value of the same type."""
    if value._base is not None:
        value._local()._read()
    if gpu.is_started:
        value = beside(value, base)
    tracked = tracked and state.grad_enabled and base.dtype in FLOATS
    if tracked:
        _refuse_leaf(base)
    tracked = tracked and not (base._stop_gradient and value._local()._stop_gradient)
    if state.tracer is None and not tracked and _write_memory(base, path, value):
        return
    with grad_mode(tracked):
        new = _replaced(base, path, value)
        if tracked and new._stop_gradient:  # all is overwritten, but `base` must not become a leaf
            new = prims.update_slice(base, new, starts=(0,) * base.ndim, steps=(1,) * base.ndim)
    if state.tracer is not None:
        state.tracer.before_write(base)
        if not tracked and not base._stop_gradient:
            (new._data,) = state.tracer.emit(prims.with_gradient_of, new._data, base._data)
    elif tracked:
        tape.allow_overwrite(base, value)
    store(base, new._data)
    if tracked:
        base._stop_gradient, base._node, base._output_index = False, new._node, new._output_index
        structure_changed()


def store(base: Tensor, data: Any) -> None:
    """Replace the value of a tensor that is no view, leaving its gradient state alone."""
    if gpu.is_started and (base._external or not base._floats) and state.tracer is None:
        data = array_on(data, device_of(base._data))
    if base._external:
        (gpu.write if gpu.is_array(data) else np.copyto)(base._data, data)
    else:
        base._data = data
    base._version = next(versions)
    if base._seal is not None:  # a training step comes here for each tensor that it updates
        tape.break_seal(base)


def _replaced(whole: Tensor, path: tuple[Step, ...], part: Tensor) -> Tensor:
    if not path:
        return clone(part)
    (primitive, attrs), rest = path[0], path[1:]
    inner = _replaced(primitive(whole, **attrs), rest, part) if rest else part
    if primitive is prims.slice:
        return prims.update_slice(whole, inner, starts=attrs["starts"], steps=attrs["steps"])
    if primitive is prims.transpose:
        return prims.transpose(inner, perm=tuple(map(attrs["perm"].index, range(whole.ndim))))
    return prims.reshape(inner, shape=whole.sizes)


def owns_memory(x: Tensor) -> bool:
    """Whether `x` is no view and nothing else can see its array, so that it may change in place."""
    owner = x._data.base  # that of a compiled program's result, or of an aligned array
    is_own = owner is None or (
        type(owner).__name__ in ("PyCapsule", "Allocation") and not x._external
    )
    if not is_own or x._base is not None or sys.getrefcount(x._data) > 2:
        return False
    return type(x._data) is not np.ndarray or x._data.flags.writeable


def _write_memory(base: Tensor, path: tuple[Step, ...], value: Tensor) -> bool:
    """Change part of the array itself where nobody can tell, to avoid copying all of it."""
    if not path or not (base._external or owns_memory(base)):
        return False
    if gpu.is_started and device_of(value._data) != device_of(base._data):
        return False
    window = base._data
    for primitive, attrs in path:
        window = primitive.reference(window, **attrs)
    if not np.may_share_memory(window, base._data):  # a reshape had to copy
        return False
    if gpu.is_started and gpu.is_array(window):
        gpu.write(window, value._data)
    else:
        window[...] = value._data
    base._version = next(versions)
    tape.break_seal(base)
    return True
