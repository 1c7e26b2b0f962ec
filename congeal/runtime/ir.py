"""The Program: typed SSA values, ops, and blocks that nest inside ops.

A block may use any value of the blocks around it. Sizes in types and attributes are polynomials;
a symbol has its value from the moment that its origin exists.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from congeal.runtime.dtypes import DType
from congeal.runtime.errors import Location
from congeal.runtime.sizes import Poly, Sizes, Symbol, symbols_in

if TYPE_CHECKING:
    from congeal.runtime.primitive import Primitive


class TensorType(NamedTuple):
    """The dtype and shape of a value."""

    dtype: DType
    shape: Sizes

    def __repr__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


class Value:
    """An immutable tensor in a program: a block's parameter, or an op's output."""

    __slots__ = ("block", "dtype", "name", "producer", "shape")

    def __init__(
        self, type: TensorType, block: Block, producer: Op | None = None, name: str | None = None
    ) -> None:
        self.dtype, self.shape = type
        self.block, self.producer, self.name = block, producer, name
        for axis, size in enumerate(self.shape):
            if isinstance(size, Poly) and (symbol := size.symbol) and symbol.origin is None:
                symbol.origin, symbol.axis = self, axis

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def defined_symbols(self) -> list[Symbol]:
        """The symbols that take their value from this one's shape."""
        return [symbol for symbol in symbols_in(self.shape) if symbol.origin is self]

    def __repr__(self) -> str:
        return f"<{self.name or 'value'}: {self.type}>"


@dataclass(eq=False, slots=True, repr=False)
class Op:
    """One use of a primitive."""

    primitive: Primitive
    inputs: tuple[Value, ...]
    attrs: dict[str, Any]
    regions: tuple[Block, ...] = ()
    location: Location | None = None
    outputs: tuple[Value, ...] = ()

    @property
    def output(self) -> Value:
        (only,) = self.outputs
        return only

    def operands(self) -> list[Value]:
        """What the op itself reads: its inputs, and the origins of the sizes that it mentions."""
        sizes = (*self.attrs.values(), *(value.shape for value in self.outputs))
        origins = [symbol.origin for symbol in symbols_in(sizes)]
        return [*self.inputs, *(v for v in origins if v is not None and v.producer is not self)]

    def dependencies(self) -> list[Value]:
        """Everything that must exist before the op runs, what its regions capture included."""
        captured = [value for region in self.regions for value in region.captures()]
        return list(dict.fromkeys(self.operands() + captured))

    def has_effect(self) -> bool:
        """Whether the op must run even if nothing uses its outputs."""
        if self.primitive.name == "custom_gradient":  # its region never runs
            return False
        inner = (op for region in self.regions for op in region.ops)
        return self.primitive.effect or any(op.has_effect() for op in inner)

    def __repr__(self) -> str:
        return f"<{self.primitive.name} -> {[value.type for value in self.outputs]}>"


@dataclass(eq=False, slots=True, repr=False)
class Block:
    """A straight run of ops. While `is_open`, a tracer is inside and its values are in scope."""

    params: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    is_open: bool = False

    def add_param(self, type: TensorType, name: str | None = None) -> Value:
        self.params.append(Value(type, self, name=name))
        return self.params[-1]

    def captures(self) -> list[Value]:
        """The values of enclosing blocks that this one uses, in order of first use."""
        sizes = tuple(param.shape for param in self.params)
        used = [symbol.origin for symbol in symbols_in(sizes) if symbol.origin is not None]
        used += [value for op in self.ops for value in op.dependencies()] + self.results
        return [value for value in dict.fromkeys(used) if value.block is not self]

    def walk(self) -> Iterator[Op]:
        """Every op, each before those of its regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


class Switches(NamedTuple):
    """The optimisations that a back end may make; `BuildStrategy` describes them."""

    fuse: bool = True
    memory_optimize: bool = True
    enable_inplace: bool = True


ALL_ON = Switches()


@dataclass(eq=False, repr=False)
class Program:
    """A function from tensors to tensors that changes none of them.

    `steady` holds the positions of inputs, such as weights, that are expected to be the same
    array from call to call, so that a back end may keep what it derives from them.
    `updates` maps the position of an output to that of the input, of the same type, that the
    caller replaces with it, so that a back end may reuse the memory when it is allowed to.
    """

    body: Block
    name: str = "main"
    steady: frozenset[int] = frozenset()
    updates: dict[int, int] = field(default_factory=dict)
    switches: Switches = ALL_ON
    packable: frozenset[int] = frozenset()  # steady inputs that the caller will pack on request
    # Of a traced function, and not of copies: the outside tensor behind each input that is no
    # argument, and the tensors in the result.
    captured: dict[Value, Any] = field(default_factory=dict, init=False)
    returned: list[Value] = field(default_factory=list, init=False)

    @property
    def inputs(self) -> Sequence[Value]:
        return self.body.params

    @property
    def outputs(self) -> Sequence[Value]:
        return self.body.results

    def __str__(self) -> str:
        from congeal.runtime.printer import format_program

        return format_program(self)

    def __repr__(self) -> str:
        return f"<Program {self.name}: {sum(1 for _ in self.body.walk())} ops>"
