"""What Tensor has beside the public functions."""

from __future__ import annotations

from typing import Any

from congeal.ops.arguments import check_rank
from congeal.ops.arithmetic import clip, divide, multiply, subtract
from congeal.ops.declaration import operation
from congeal.ops.in_place import set_value
from congeal.ops.shapes import transpose
from congeal.runtime import dtypes, views
from congeal.runtime.creation import cast
from congeal.runtime.placement import moved
from congeal.runtime.places import CPU, CUDAPinnedPlace, Place, as_gpu, as_place
from congeal.runtime.tensor import Tensor, method


@method
def astype(x: Tensor, dtype: Any) -> Tensor:
    """`x` in another dtype; `x` itself if it has that one."""
    return cast(x, dtypes.as_dtype(dtype))


@method
def dim(x: Tensor) -> int:
    """The number of axes."""
    return x.ndim


@method
def element_size(x: Tensor) -> int:
    """The bytes that one element takes."""
    return x.dtype.itemsize


@method
def cpu(x: Tensor) -> Tensor:
    """`x` in main memory; `x` itself if it is there. Gradients flow back."""
    return moved(x, CPU)


@method
def cuda(x: Tensor, device_id: Any = None, blocking: bool = True) -> Tensor:
    """`x` on a GPU; `x` itself if it is there. Without `blocking`, the copy is only queued."""
    return moved(x, as_gpu(device_id), blocking)


@method
def pin_memory(x: Tensor, blocking: bool = True) -> Tensor:
    """`x` in pinned main memory; `x` itself if it is there. The copy is always waited for."""
    return moved(x, CUDAPinnedPlace())


@method
def to(
    x: Tensor, *targets: Any, device: Any = None, dtype: Any = None, blocking: Any = None
) -> Tensor:
    """`x` on a device and in a dtype, each given by keyword, in any order, or by another tensor."""
    for target in targets:
        if isinstance(target, Tensor):
            dtype, device = target.dtype, target.place
        elif isinstance(target, Place) or str(target).startswith(("cpu", "gpu", "cuda")):
            device = target
        elif isinstance(target, bool):
            blocking = target
        elif target is not None:
            dtype = target
    x = x if dtype is None else astype(x, dtype)
    return x if device is None else moved(x, as_place(device), blocking is not False)


@method
def is_contiguous(x: Tensor) -> bool:
    """Whether `reshape` gives a view of `x`."""
    return x._local()._contiguous


@method
def contiguous(x: Tensor) -> Tensor:
    """`x` if it is contiguous, or else a copy that is."""
    return x if is_contiguous(x) else views.clone(x)


@operation
def permute(x: Tensor, *perm: Any) -> Tensor:
    """`transpose`, with the axes in a list or one by one."""
    return transpose(x, perm[0] if len(perm) == 1 else perm)


def _reversed_axes(x: Tensor) -> Tensor:
    return views.transpose(x, reversed(range(x.ndim)))


def _transposed_matrices(x: Tensor) -> Tensor:
    check_rank("mT", x, 2)
    return transpose(x, -1, -2)


def _set_requires_grad(x: Tensor, wanted: bool) -> None:
    x.stop_gradient = not wanted


_MEMBERS = {
    "T": property(_reversed_axes, doc="A view with the axes reversed."),
    "mT": property(_transposed_matrices, doc="A view with the last two axes swapped."),
    # Without these two, assigning to them would quietly do nothing.
    "data": property(lambda x: x.detach(), set_value, doc="`detach()`; assigning is `set_value`."),
    "requires_grad": property(
        lambda x: not x.stop_gradient, _set_requires_grad, doc="`not stop_gradient`."
    ),
    "ndimension": dim,
    "clamp": clip,
    "div": divide,
    "mul": multiply,
    "sub": subtract,
}

for _name, _member in _MEMBERS.items():
    setattr(Tensor, _name, _member)
