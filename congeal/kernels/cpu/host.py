"""What Python does when a running program calls it: effects, failures and odd arguments."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.records import Event
from congeal.kernels.cpu.support import support
from congeal.kernels.expressions import Operand, Variable
from congeal.kernels.layouts import Lazy
from congeal.kernels.lowering import wrong_input
from congeal.kernels.plan import Allocate, Call, Host, Reserve, Step
from congeal.runtime.dtypes import DType
from congeal.runtime.errors import locate
from congeal.runtime.ir import TensorType
from congeal.runtime.sizes import substitute
from congeal.runtime.state import untraced

_STACK_MARGIN = 512 << 10  # for the kernels, and for Python when it raises
_MAX_STACK = 256 << 20
_stacks = threading.local()


def _memory(address: int, dtype: Any, count: int) -> np.ndarray:
    size = count * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype)


def _arguments(address: int) -> list[Any]:
    first, count = _memory(address, np.int64, 2).tolist()
    return list((ctypes.py_object * count).from_address(first)) if count else []


class ProgramHost:
    """Called with an event's number and the address of the words that go with it.

    Args:
        events: the steps by number. Without them it cannot raise, and `rerun` takes a failed call.
    """

    def __init__(
        self,
        inputs: Sequence[TensorType],
        events: Sequence[Step] | None,
        rerun: Callable[..., Any] | None = None,
    ) -> None:
        self.inputs, self._events, self._rerun = inputs, events, rerun

    def __call__(self, event: int, address: int) -> Any:
        if event == Event.ODD_ARGUMENTS:
            return self._plain(_arguments(address))
        if event == Event.UNEXPLAINED:
            assert self._rerun is not None
            return self._rerun(*_arguments(address))
        if self._events is None:
            return None
        step = self._events[event]
        if isinstance(step, (Allocate, Reserve)):
            raise locate(MemoryError("the program ran out of memory"), step.buffer.location)
        assert isinstance(step, (Host, Call))
        try:
            with np.errstate(all="ignore"), untraced():
                return self._perform(step, address) if isinstance(step, Host) else _deepen(address)
        except Exception as error:
            raise locate(error, step.location) from error.__cause__

    def _plain(self, arrays: list[Any]) -> tuple[np.ndarray, ...]:
        """Arrays that machine code can read, copied where their strides or alignment are odd."""
        if len(arrays) != len(self.inputs):
            raise ValueError(f"the program takes {len(self.inputs)} arrays, not {len(arrays)}")
        plain = []
        for array, wanted in zip(map(np.asarray, arrays), self.inputs, strict=True):
            sizes = zip(wanted.shape, array.shape, strict=False)
            is_alike = array.dtype == wanted.dtype and array.ndim == len(wanted.shape)
            if not is_alike or any(isinstance(a, int) and a != b for a, b in sizes):
                raise wrong_input(wanted, array.dtype, array.shape)
            array = np.require(array, requirements=["C", "A", "E"])
            plain.append(array if array.dtype is wanted.dtype else array.view(wanted.dtype))
        return tuple(plain)

    def _perform(self, step: Host, address: int) -> None:
        count = len(step.given) + sum(1 + len(sizes) for _, sizes in step.results)
        words = _memory(address, np.int64, count)
        given = {o: _decode(o, words[i : i + 1]) for i, o in enumerate(step.given)}

        def resolve(item: Any) -> Any:
            return substitute(item, given.__getitem__)

        arrays = step.action(resolve, [_array(x, given, resolve) for x in step.arguments])
        position = len(step.given)
        for array in arrays:
            slot = int(words[position])
            if not support().allocate(slot, array.nbytes, None) & 1:
                raise MemoryError("the program ran out of memory")
            data = int(_memory(slot, np.int64, 1)[0])
            _memory(data, array.dtype, array.size)[:] = array.reshape(-1)
            words[position + 1 : position + 1 + array.ndim] = array.shape
            position += 1 + array.ndim


def _decode(operand: Operand, word: np.ndarray) -> Any:
    return word.view(operand.dtype)[0] if isinstance(operand, Variable) else int(word[0])


def _array(x: Lazy, given: dict[Operand, Any], resolve: Callable[[Any], Any]) -> np.ndarray:
    """A copy of an argument, since a traceback can keep it for longer than the buffer lasts."""
    shape, expr = resolve(x.shape), x.expr
    if 0 in shape:
        return np.empty(shape, expr.dtype)
    if x.is_view:
        return _view(given[x.buffer], resolve((x.offset, x.strides)), shape, expr.dtype)
    if expr.op == "constant":
        return np.full(shape, ex.number_in(expr), expr.dtype)
    value = given[expr.attr] if expr.op == "variable" else resolve(expr.attr[0])
    return np.full(shape, value, expr.dtype)


def _view(address: int, index: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    (offset, strides), unit = index, dtype.itemsize
    first = _memory(address + offset * unit, f"u{unit}", 1)
    strided = np.lib.stride_tricks.as_strided(first, shape, [stride * unit for stride in strides])
    return strided.copy().view(dtype)


def _deepen(address: int) -> None:
    """A recursion has reached the floor that it knows: give it the real one, or stop it."""
    floor = _memory(int(_memory(address, np.int64, 1)[0]), np.int64, 1)
    if not hasattr(_stacks, "floor"):
        top, size = _thread_stack()
        _stacks.floor = top - min(size, _MAX_STACK) + min(_STACK_MARGIN, size // 2)
    if address < _stacks.floor:
        raise RecursionError("maximum recursion depth exceeded")
    floor[0] = _stacks.floor


def _thread_stack() -> tuple[int, int]:
    """The highest address of this thread's stack, and its size."""
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    thread = ctypes.c_void_p(libc.pthread_self())
    if hasattr(libc, "pthread_get_stackaddr_np"):  # macOS
        libc.pthread_get_stackaddr_np.restype = libc.pthread_get_stacksize_np.restype = (
            ctypes.c_size_t
        )
        return libc.pthread_get_stackaddr_np(thread), libc.pthread_get_stacksize_np(thread)
    attributes, low, size = (ctypes.c_int64 * 32)(), ctypes.c_size_t(), ctypes.c_size_t()
    if libc.pthread_getattr_np(thread, attributes):
        raise RecursionError("the size of this thread's stack is unknown")
    libc.pthread_attr_getstack(attributes, ctypes.byref(low), ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    return low.value + size.value, size.value
