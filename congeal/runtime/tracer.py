"""The tracer, which records primitives into a Program in place of running them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.errors import Location, StagingError, user_location
from congeal.runtime.ir import Block, Op, Program, TensorType, Value
from congeal.runtime.messages import Failure
from congeal.runtime.numbers import Number, as_size
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Poly, Size, symbols_in
from congeal.runtime.state import Watched, state
from congeal.runtime.tensor import Tensor, wrap


class Tracer:
    """Builds one Program. Use it as a context manager, which makes it this thread's tracer.

    `emit` works on values and knows nothing of gradients; `apply` is what tensor code reaches.
    The methods from `capture` down are what the library asks of a trace; `jit` extends them.
    """

    is_static = False  # whether the program is built by hand, in static mode

    def __init__(self) -> None:
        self.root = Block(is_open=True)
        self.blocks = [self.root]
        self.location: Location | None = None  # set while ops are copied from another program
        self.layers: tuple[str, ...] = ()  # the names of those whose call is being traced
        self.layer_paths: dict[int, tuple[str, Any]] = {}  # by a layer's id, its path and itself
        self.twins: dict[Tensor, Tensor] = {}  # for each real tensor, the one that stands for it
        self.leaves: dict[Value, Tensor] = {}  # whose `grad` the gradient of a value adds to
        self.released: set[Value] = set()  # values whose graph a `backward` has used up
        # Parameters of open blocks whose gradient would go to an earlier pass, or to the caller.
        self.carried_gradients: set[Value] = set()
        self.device: Any = None  # the place where the program runs, once something has settled it
        self.emitted = 0
        self._scalars: dict[Any, Op] = {}

    def __enter__(self) -> Any:
        self._outer, state.tracer = state.tracer, self
        return self

    def __exit__(self, *exception: object) -> None:
        state.tracer = self._outer
        for block in self.blocks:
            block.is_open = False

    def input(self, type: TensorType, name: str | None = None) -> Tensor:
        """Add an input to the program."""
        return wrap(self.root.add_param(type, name))

    def finish(self, results: Sequence[Tensor], name: str = "main") -> Program:
        """The program that computes `results`."""
        self.root.results = [self.value_of(result) for result in results]
        return Program(self.root, name)

    def push(self, block: Block) -> None:
        """Record into `block` until `pop`."""
        block.is_open = True
        self.blocks.append(block)

    def pop(self) -> Block:
        """Leave the current block, whose values go out of scope."""
        self.blocks[-1].is_open = False
        return self.blocks.pop()

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        """Record into `block`."""
        self.push(block)
        try:
            yield block
        finally:
            self.pop()

    @contextmanager
    def located(self, location: Location | None) -> Iterator[None]:
        """Give the ops recorded meanwhile this source location."""
        before, self.location = self.location, location or self.location
        try:
            yield
        finally:
            self.location = before

    def emit(
        self, primitive: Primitive, *inputs: Value, regions: Sequence[Block] = (), **attrs: Any
    ) -> tuple[Value, ...]:
        """Append an op to the current block, and return its outputs."""
        key = _scalar_key(primitive, inputs, attrs)
        if (known := self._scalars.get(key)) and known.output.block.is_open:
            return known.outputs
        types = primitive.infer(*inputs, **attrs, **({"regions": regions} if regions else {}))
        block = self.blocks[-1]
        op = Op(
            primitive, inputs, attrs, tuple(regions), self.location or user_location(self.layers)
        )
        op.outputs = tuple(
            Value(type, block, op) for type in (types if isinstance(types, list) else [types])
        )
        block.ops.append(op)
        self.emitted += 1
        if key is not None:
            self._scalars[key] = op
        return op.outputs

    def apply(
        self, primitive: Primitive, inputs: Sequence[Tensor], attrs: dict[str, Any]
    ) -> Tensor:
        """Record a primitive on tensors."""
        attrs = {name: _with_sizes(attr) for name, attr in attrs.items()}
        if not in_scope(tuple(attrs.values())):
            raise _escaped("a size")
        if primitive.prepare is not None:
            inputs = primitive.prepare(*inputs, **attrs)
        values = list(map(self.value_of, inputs))
        self.before_op(primitive, values, attrs)
        (value,) = self.emit(primitive, *values, **attrs)
        out = wrap(value)
        if primitive.vjp and value.dtype in FLOATS:
            wanted = any(not self.twin(x)._stop_gradient for x in inputs)
            if wanted and state.grad_enabled:
                out._stop_gradient = False
            elif wanted:
                (out._data,) = self.emit(prims.detach, value)
        return out

    def twin(self, tensor: Tensor) -> Tensor:
        """The traced tensor that stands for `tensor`. Real tensors are never touched."""
        if type(tensor._data) is Value:
            return tensor
        if tensor not in self.twins:
            self.twins[tensor] = self.capture(tensor)
        return self.twins[tensor]

    def value_of(self, tensor: Tensor) -> Value:
        """The value that `tensor` holds now."""
        value = self.twin(tensor)._read()
        if not value.block.is_open:
            raise _escaped("a tensor")
        return value

    def keep_gradient(self, view: Tensor, current: Tensor) -> None:
        """A view with a gradient of its own catches up with its base, and so with `current`."""
        carrier = view._data
        while not carrier.block.is_open:
            if not carrier.producer or carrier.producer.primitive is not prims.with_gradient_of:
                raise _escaped("a view with a gradient of its own")
            carrier = carrier.producer.inputs[1]
        (current._data,) = self.emit(prims.with_gradient_of, current._data, carrier)

    def number_of(self, size: Size) -> Any:
        """A size as user code sees it: an int, or a staged number."""
        return Number(int, poly=size) if isinstance(size, Poly) else size

    def capture(self, tensor: Tensor) -> Tensor:
        """Make a real tensor an input of the program, on its first use."""
        twin = self.input(TensorType(tensor._data.dtype, tensor._data.shape), tensor.name)
        if not tensor._stop_gradient:
            twin._stop_gradient = False
            self.leaves[twin._data] = twin
        return twin

    def before_op(self, primitive: Primitive, inputs: list[Value], attrs: dict[str, Any]) -> None:
        """Tensor code is about to record an op."""

    def before_write(self, tensor: Tensor, data: bool = True) -> None:
        """A traced tensor's value is about to change; or, without `data`, its gradient or flags."""

    def before_grad_use(self, tensor: Tensor) -> None:
        """A traced tensor's `_grad` is about to be read or added to."""

    def optional(self, present: Tensor, value: Tensor) -> Any:
        """What user code sees of a value that is None unless the flag `present` is set."""
        raise StagingError("this value is None on some paths", "use it inside `to_static`")

    def require(self, holds: Tensor, failure: Failure, values: Sequence[Tensor]) -> None:
        """Raise `failure` when the program runs, unless the flag `holds` is set."""
        self.emit(prims.check, *map(self.value_of, [holds, *values]), failure=failure)

    def describe(self, value: Any, conversion: str, spec: str) -> str:
        """The text of a tensor or a staged number."""
        raise StagingError(
            "the text of this value is not known until the program runs",
            "format it with an f-string, `str` or `print` in converted code",
        )

    def watch(self, owner: Watched) -> None:
        """The program depends on the attributes of a library object."""

    def labelled_objects(self) -> list[tuple[str, Any]]:
        """The outside objects that the trace has met, each with the user's name for it."""
        return []

    def callee(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """What library code should call in place of a user's function, such as `forward`."""
        return function

    def train_or_test(self, train: Callable[[], Tensor], test: Callable[[], Tensor]) -> Tensor:
        """The result of `train`, which `test` would replace in evaluation."""
        return train()

    def declare(self, owner: Any) -> None:
        """A parameter, or a layer, has been made in static mode."""

    def repeat(self, test: Callable[..., Any], body: Callable[..., Any], initial: Any) -> Any:
        """What `control.while_loop` gives, for a body that calls the user's code; or None."""

    def aside(self, block: Block, what: str) -> AbstractContextManager[Block]:
        """As `inside`, for the user's code that runs at another time, such as in `backward`."""
        return self.inside(block)

    def host_input(self, read: Callable[[], float]) -> Any:
        """A Python float that is read before each run, such as a learning rate."""
        return read()

    def defer(self, action: Callable[[], object]) -> None:
        """Do something in Python after each run, such as a step of a schedule."""
        raise StagingError("this call changes a Python object", "make it outside the program")


def in_scope(sizes: Any) -> bool:
    """Whether the current block can know a size, or all in nested tuples."""
    return all(s.origin is not None and s.origin.block.is_open for s in symbols_in(sizes))


def _with_sizes(attr: Any) -> Any:
    if type(attr) is tuple:
        return tuple(map(_with_sizes, attr))
    return as_size(attr) if type(attr) is Number else attr


def _scalar_key(primitive: Primitive, inputs: Sequence[Value], attrs: dict[str, Any]) -> Any:
    """Integer arithmetic is recorded once, so that equal sizes get the same symbol."""
    if primitive is prims.constant:
        value: np.ndarray = attrs["value"]
        return None if value.ndim or value.dtype in FLOATS else (value.dtype, value.item())
    is_arithmetic = primitive.kind == "elementwise" or primitive in (
        prims.size_value,
        prims.bind_size,
    )
    is_exact = attrs.get("dtype") not in FLOATS and not any(
        v.ndim or v.dtype in FLOATS for v in inputs
    )
    return (primitive, tuple(inputs), tuple(attrs.items())) if is_arithmetic and is_exact else None


def _escaped(what: str) -> StagingError:
    return StagingError(
        f"{what} is used outside the branch, loop or trace that made it",
        "pass it out through a variable, a list, a dict or an attribute in converted code",
    )
