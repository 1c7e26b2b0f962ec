"""What the Python of a plan calls: arithmetic on its scalars, and the steps that are Python's."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.kernels.cuda.checks import Checks
from congeal.kernels.cuda.workspace import Workspace
from congeal.kernels.plan import Host
from congeal.runtime import dtypes, gpu
from congeal.runtime.dtypes import DType
from congeal.runtime.errors import locate
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Symbol, substitute
from congeal.runtime.state import state, untraced


def as_number(array: Any) -> Any:
    """The one element of an array, as the bool, int or float that the plan holds."""
    return dtypes.python_type(array.dtype)(array.item())


def apply(primitive: Primitive, types: Sequence[DType], *numbers: Any, **attrs: Any) -> Any:
    """An elementwise primitive on numbers of the given dtypes."""
    arrays = [np.array([number], dtype) for number, dtype in zip(numbers, types, strict=True)]
    return as_number(state.quiet.run(primitive.reference, *arrays, **attrs))


def bits_of(number: float) -> int:
    """A float as a kernel takes it. Equal bits, unlike equal floats, mean an equal launch."""
    return struct.unpack("q", struct.pack("d", number))[0]


def fetch_view(
    work: Workspace, address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int]
) -> np.ndarray:
    """A strided part of device memory, as an array."""
    if 0 in shape:
        return np.empty(shape, dtype)
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(n, 0) for n in reaches), sum(max(n, 0) for n in reaches)
    unit = dtype.itemsize
    span = work.read(address + low * unit, np.dtype(f"u{unit}"), high - low + 1)
    view = np.lib.stride_tricks.as_strided(span[-low:], shape, [by * unit for by in strides])
    return view.copy().view(dtype)


def raise_deferred(checks: Checks, work: Workspace, status: np.ndarray) -> None:
    """Run the action of the check that has failed on the device. `status` has a word a cell."""
    words = zip(checks.cells, status[:, None], strict=True)
    values = {cell: word.view(cell.dtype)[0] for cell, word in words}
    step, arguments, sizes = checks.deferred[values[checks.failed] - 1]
    pairs = zip(step.arguments, arguments, strict=True)
    arrays = [np.full(x.shape, values[cell]) for x, cell in pairs]
    perform(work, step, {symbol: int(values[cell]) for symbol, cell in sizes.items()}, arrays)


def perform(
    work: Workspace, step: Host, sizes: dict[Symbol, int], arrays: list[np.ndarray]
) -> list[Any]:
    """Run a step's action. Gives the block and then the sizes of each result, all in one list."""
    work.flush()
    work.settle()
    outer, state.upload = state.upload, gpu.upload
    try:
        with np.errstate(all="ignore"), untraced():
            results = step.action(lambda item: substitute(item, sizes.__getitem__), arrays)
    except Exception as error:
        raise locate(error, step.location) from error.__cause__
    finally:
        state.upload = outer
    return [x for array in results for x in (work.holding(array, step.location), *array.shape)]
