"""The nodes of an `IrGraph`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from congeal.runtime.errors import Location
from congeal.runtime.ir import Op, TensorType, Value
from congeal.runtime.primitive import Primitive


@dataclass(eq=False, repr=False)
class Node:
    """What op nodes and variable nodes have in common."""

    _id: int
    _name: str

    def name(self) -> str:
        """A variable's name, or the kind of an op."""
        return self._name

    def id(self) -> int:
        """A number that no other node of the graph has; later nodes have larger ones."""
        return self._id

    def is_op(self) -> bool:
        """Whether this is an op node."""
        return isinstance(self, OpNode)

    def is_var(self) -> bool:
        """Whether this is a variable node."""
        return isinstance(self, VarNode)

    def __hash__(self) -> int:
        return self._id  # so that sets of nodes have the same order in every process

    def __repr__(self) -> str:
        return f"{'op' if self.is_op() else 'variable'} `{self._name}` (node {self._id})"


@dataclass(eq=False, repr=False)
class VarNode(Node):
    """A value: an input of the program, or the output of one op."""

    _value: Value | None = None  # what it was in the program that the graph was made from
    _declared: tuple[Any, Any] = (None, None)  # of a new one: the dtype and shape asked for
    _is_persistable: bool = False
    _producers: list[OpNode] = field(default_factory=list)
    _consumers: list[OpNode] = field(default_factory=list)

    @property
    def inputs(self) -> list[OpNode]:
        """The op that makes it, if there is one."""
        return list(self._producers)

    @property
    def outputs(self) -> list[OpNode]:
        """The ops that read it."""
        return list(dict.fromkeys(self._consumers))

    def dtype(self) -> Any:
        """The element type; None for a new node that was given none."""
        return self._declared[0] if self._value is None else self._value.dtype

    def shape(self) -> list[int] | None:
        """The sizes, with -1 for a dynamic one; None for a new node that was given none."""
        return self._declared[1] if self._value is None else plain_shape(self._value.type)

    def persistable(self) -> bool:
        """Whether it is a weight, as it is before a run."""
        return self._is_persistable


def plain_shape(type: TensorType) -> list[int]:
    """The sizes, with -1 for each dynamic one."""
    return [size if isinstance(size, int) else -1 for size in type.shape]


@dataclass(eq=False, repr=False)
class OpNode(Node):
    """An operation. A branch or a loop is one node, which reads all that its regions do."""

    _work: Op | Primitive | Callable[..., Any]
    _attrs: dict[str, Any]
    _location: Location | None
    # None is the place of a node that has been removed, which the next link fills.
    _reads: list[VarNode | None] = field(default_factory=list)
    _writes: list[VarNode | None] = field(default_factory=list)

    @property
    def inputs(self) -> list[VarNode]:
        """The variables that it reads, in order."""
        return [node for node in self._reads if node is not None]

    @property
    def outputs(self) -> list[VarNode]:
        """The variables that it makes, in order."""
        return [node for node in self._writes if node is not None]

    def attrs(self) -> dict[str, Any]:
        """A copy of its attributes."""
        return dict(self._attrs)


def values_read(op: Op) -> list[Value]:
    """The operands, and then what the regions use; for an op of neither, where its sizes are."""
    captured = [value for region in op.regions for value in region.captures()]
    return [*op.inputs, *dict.fromkeys(captured)] or list(dict.fromkeys(op.operands()))
