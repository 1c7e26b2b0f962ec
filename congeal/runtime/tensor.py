"""The Tensor: a mutable cell over an immutable array, or over a program's value while tracing."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from congeal.runtime.dtypes import DType
from congeal.runtime.sizes import Sizes, product
from congeal.runtime.state import grad_mode, state

if TYPE_CHECKING:
    from congeal.runtime.hooks import Hooks
    from congeal.runtime.primitive import Primitive
    from congeal.runtime.tape import Node

Function = TypeVar("Function", bound=Callable[..., Any])

# One counter for all tensors, so that a version never recurs when a trace undoes a write.
versions = itertools.count(1)


class Step(NamedTuple):
    """One layout primitive on the way from a base tensor to a view."""

    primitive: Primitive
    attrs: dict[str, Any]


class Shape(list[Any]):
    """A list of sizes that also compares equal to a tuple."""

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, (list, tuple)):
            return NotImplemented
        equal: Any = len(self) == len(other)
        for mine, theirs in zip(self, other, strict=False):
            if equal is False:
                break
            equal = mine == theirs if equal is True else equal & (mine == theirs)
        return equal

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else equal ^ True

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return Shape(item) if isinstance(index, slice) else item

    __hash__ = None


class Tensor:
    """An n-dimensional array that can carry a gradient. Make one with `to_tensor`."""

    # The defaults live on the class, so that making a tensor sets one attribute.
    _data: Any  # a NumPy or CuPy array, never changed while anything refers to it; or an ir.Value
    _version = 0  # of `_data`; for a view, the version of the base that `_data` shows
    _external = False  # the memory is shared with another library, so writes go through to it
    _is_pinned = False  # the memory is page-locked, and also `_external`
    _floats = False  # it moves to the device of the tensors that it meets; see `placement`
    _is_released = False  # a sharded parameter: one element stands for all, and must stay one
    _base: Tensor | None = None
    _path: tuple[Step, ...] = ()
    _contiguous = True  # whether reshaping this view gives a view
    _follows_base = True  # whether gradients flow from this view to its base
    _anchor: Tensor | None = None  # if not: the view that they flow to, unless it is this one
    _seal: list[bool] | None = None  # shared with the tape, and empty until the data changes
    _stop_gradient = True
    _node: Node | None = None
    _output_index = 0
    _grad: Tensor | None = None
    _grad_present: Tensor | None = None  # while tracing: a flag, if only some paths set `_grad`
    _hooks: Hooks | None = None  # of a leaf; those of any other tensor are on its node
    _grad_is_shared = False  # `_grad` is fused storage, so it is written to and never replaced
    name: str | None = None
    persistable = False

    __array_ufunc__ = None  # so that `ndarray + tensor` is the tensor's operation

    def _root(self) -> Tensor:
        """The tensor that owns the storage."""
        return self if self._base is None else self._base

    def _local(self) -> Tensor:
        """The tensor itself, or the one that stands for it in this thread's trace."""
        return self if state.tracer is None else state.tracer.twin(self)

    def _read(self) -> Any:
        """The current array or value; a view first catches up with its base."""
        base = self._base
        if base is not None and (self._version != base._version or self._is_out_of_scope()):
            source = base if self._anchor is None else self._anchor
            follows = self._follows_base or source is not base
            with grad_mode(follows):
                current = follow(source, self._path[len(source._path) :])
            if state.tracer is not None and not (follows or self._stop_gradient):
                state.tracer.keep_gradient(self, current)
            self._data, self._version = current._data, base._version
            if follows and not current._stop_gradient:
                self._stop_gradient = False
                self._node, self._output_index = current._node, current._output_index
        return self._data

    def _is_out_of_scope(self) -> bool:
        return state.tracer is not None and not self._data.block.is_open

    @property
    def dtype(self) -> DType:
        """The element type."""
        return (self if state.tracer is None else self._local())._data.dtype

    @property
    def sizes(self) -> Sizes:
        """The shape with polynomials for dynamic sizes, whose `==` means "provably equal"."""
        tensor = self._local()
        return (tensor._data if state.tracer is None else tensor._read()).shape

    @property
    def shape(self) -> Shape:
        """The sizes. While tracing, a dynamic one is a staged number that acts as an int."""
        if state.tracer is not None:
            return Shape(map(state.tracer.number_of, self.sizes))
        return Shape(size if type(size) is int else -1 for size in self._data.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len((self if state.tracer is None else self._local())._data.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        count = product(self.sizes)
        return count if state.tracer is None else state.tracer.number_of(count)

    def __hash__(self) -> int:
        return id(self)

    if TYPE_CHECKING:  # the modules that implement the rest attach it with `method`

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __iter__(self) -> Iterator[Tensor]: ...
        def __len__(self) -> int: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __neg__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def _operator(self, other: Any) -> Tensor: ...

        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _operator
        __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _operator
        __pow__ = __rpow__ = __matmul__ = __rmatmul__ = __lshift__ = __rshift__ = _operator
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _operator
        __lt__ = __le__ = __gt__ = __ge__ = _operator
        __eq__ = __ne__ = _operator  # type: ignore[assignment]


def wrap(data: Any) -> Tensor:
    """A tensor over an array that nothing will change, or over a program's value."""
    tensor = object.__new__(Tensor)
    tensor._data = data
    return tensor


def from_program(array: Any) -> Tensor:
    """A tensor for Python code that a program calls, from an array in main memory.

    It is on the program's GPU. Otherwise it floats, to meet whatever that code holds or makes.
    """
    tensor = wrap(array if state.upload is None else state.upload(array))
    tensor._floats = state.upload is None
    return tensor


def follow(base: Tensor, path: tuple[Step, ...]) -> Tensor:
    """What a view shows now, as a tensor of its own."""
    if base._root()._external:  # hide the flag, which would make each step copy
        shared = wrap(base._data)
        shared._node, shared._output_index = base._node, base._output_index
        if base._stop_gradient or base._node is not None:
            shared._stop_gradient = base._stop_gradient
            base = shared
    for primitive, attrs in path:
        base = primitive(base, **attrs)
    return base


def method(function: Function) -> Function:
    """Make a function a method of Tensor as well."""
    setattr(Tensor, function.__name__, function)
    return function
