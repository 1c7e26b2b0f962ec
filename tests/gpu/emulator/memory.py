"""Stands in for CuPy's pool and arrays. It is at least as strict as they are."""

import ctypes
from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from congeal.runtime.dtypes import bfloat16
from tests.gpu.emulator.streams import Device, current, outside_capture, submit

CAPACITY = 1 << 31
_FENCE, _ALIGNMENT, _UNSET = 256, 512, 0xFF  # unset floats are NaN
_pool = defaultdict(list)
overruns = []

# NumPy's functions, other than ufuncs, that congeal may call on CuPy's arrays.
FUNCTIONS = {np.broadcast_to, np.concatenate, np.where, np.may_share_memory}
# CuPy's results for these are not NumPy's.
_DIFFERENT = {np.floor_divide, np.remainder, np.power, np.left_shift, np.right_shift}


def bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class _Block:
    def __init__(self, size):
        self._key = current.devices[-1], size
        free = _pool[self._key]
        self._bytes = free.pop() if free else np.empty(size + 2 * _FENCE + _ALIGNMENT, np.uint8)
        self._bytes[:] = _UNSET
        self._start = _FENCE + -(self._bytes.ctypes.data + _FENCE) % _ALIGNMENT
        self.address = self._bytes.ctypes.data + self._start
        self.__array_interface__ = {
            "data": (self.address, False),
            "shape": (size,),
            "typestr": "|u1",
        }

    def __del__(self):
        start, size = self._start, self._key[1]
        if min(self._bytes[:start].min(), self._bytes[start + size :].min()) != _UNSET:
            overruns.append(size)
        if size < 1 << 20:
            _pool[self._key].append(self._bytes)


class MemoryPointer:
    def __init__(self, block, offset):
        self._block, self._offset, self.ptr = block, offset, block.address + offset

    def __add__(self, offset):
        return MemoryPointer(self._block, self._offset + offset)


def alloc(size):
    outside_capture("allocation")
    if size > CAPACITY:
        raise MemoryError(f"Out of memory allocating {size:,} bytes")
    return MemoryPointer(_Block(size), 0)


def memcpyAsync(target, source, size, kind, stream):
    submit("copy", lambda: ctypes.memmove(target, source, size), stream)


def memcpy2DAsync(target, target_pitch, source, pitch, size, rows, kind, stream):
    assert 0 < size <= min(pitch, target_pitch)
    for row in range(rows):
        memcpyAsync(target + row * target_pitch, source + row * pitch, size, kind, stream)


def memsetAsync(target, value, size, stream):
    submit("copy", lambda: ctypes.memset(target, value, size), stream)


def on_device(array, source=None, device=None):
    """An array of the current device; or, if it is a view of `source`, of that one's."""
    result = object.__new__(ndarray)
    result._array, result.base = np.asarray(array), None
    result.device = Device(current.devices[-1] if device is None else device)
    if source is not None and (not array.size or np.may_share_memory(array, source._array)):
        result.base, result.device = source if source.base is None else source.base, source.device
    return result


def _operand(x):
    if isinstance(x, (list, tuple)):
        return type(x)(map(_operand, x))
    if isinstance(x, np.ndarray):
        raise TypeError("an array in main memory is given to CuPy")
    if not isinstance(x, ndarray):
        return x
    assert x.device.id == current.devices[-1], "an array of another device is computed on"
    assert x.dtype != bfloat16, "CuPy is asked to compute on bfloat16"
    return x._array


def _viewing(name):
    def method(self, *args):
        result = getattr(self._array, name)(*args)
        return on_device(np.asarray(result), self)

    return method


def _operator(ufunc, swapped=False):
    return lambda *args: ufunc(*(args[::-1] if swapped else args))


class ndarray:
    def __init__(self, shape, dtype, memptr):
        block = np.asarray(memptr._block)
        self._array = np.ndarray(shape, dtype, block, memptr._offset)
        self.base, self.device = None, Device(memptr._block._key[0])

    shape, strides, ndim, size, nbytes, dtype = (
        property(lambda self, name=name: getattr(self._array, name))
        for name in ("shape", "strides", "ndim", "size", "nbytes", "dtype")
    )
    data = property(lambda self: SimpleNamespace(ptr=self.size and self._array.ctypes.data))
    flags = property(lambda self: SimpleNamespace(c_contiguous=self._array.flags.c_contiguous))
    reshape, transpose, view, __getitem__ = map(
        _viewing, ["reshape", "transpose", "view", "__getitem__"]
    )
    __neg__, __radd__ = _operator(np.negative), _operator(np.add, swapped=True)
    __rtruediv__ = _operator(np.divide, swapped=True)

    def copy(self, order="C"):
        return on_device(_operand(self).copy(order))

    def astype(self, dtype):
        return on_device(_operand(self).astype(dtype))

    def get(self, order):
        outside_capture("wait")
        return self._array.copy(order)

    def item(self):
        return self.get("C").item()

    def __bool__(self):
        return bool(self.item())

    def __setitem__(self, index, value):
        array = _operand(self)
        if not array.flags.writeable:  # CuPy has no such flag
            raise AssertionError("a broadcast array is written to")
        target, source = array[index], _operand(value)
        are_dense = target.flags.c_contiguous and target.strides == np.asarray(source).strides
        assert not (are_dense and np.may_share_memory(target, source)), "a memcpy overlaps"
        array[index] = source

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert method == "__call__" and not options and ufunc not in _DIFFERENT
        with np.errstate(all="ignore"):
            return on_device(ufunc(*_operand(inputs)))

    def __array_function__(self, function, types, args, options):
        if function not in FUNCTIONS:
            return NotImplemented
        if function is np.may_share_memory:
            return function(*(x._array for x in args))
        return on_device(function(*_operand(args)), self)

    def __dlpack_device__(self):
        return 2, self.device.id

    def __dlpack__(self, **_):
        return self


def asarray(array, order):
    assert isinstance(array, np.ndarray) and array.dtype != bfloat16
    outside_capture("upload")
    is_cleared = not array.ndim and array == 0  # CuPy does that with a memset
    return on_device(np.zeros_like(array) if is_cleared else array.copy(order))


def full(shape, fill, dtype):
    array = np.zeros(shape, dtype)  # its pages take no memory until they are written
    if fill or np.signbit(fill):
        array[...] = fill
    return on_device(array)


def as_strided(array, shape, strides):
    return on_device(np.lib.stride_tricks.as_strided(array._array, shape, strides))


def from_dlpack(other):
    return other.__dlpack__()[...]
