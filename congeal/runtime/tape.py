"""The eager tape: what each operation leaves behind, and the walk back over it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap

if TYPE_CHECKING:
    from congeal.runtime.primitive import Primitive

# Where a gradient goes: to one output of a node, or (with index 0) to a leaf tensor.
Edge: TypeAlias = "tuple[Node | Tensor, int]"


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the gradient of `tensor` goes, if it wants one."""
    if tensor._stop_gradient:
        return None
    return (tensor, 0) if tensor._node is None else (tensor._node, tensor._output_index)


class Node:
    """A recorded operation. Subclasses say how gradients pass through it."""

    def __init__(self, inputs: Sequence[Tensor], output_count: int = 1) -> None:
        self.edges = [edge_of(x) for x in inputs]
        self.output_count = output_count

    def attach(self, output: Tensor, index: int = 0) -> None:
        """Make `output` a result of this node."""
        output._stop_gradient, output._node, output._output_index = False, self, index

    def backward(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """From the outputs' gradients to the inputs'; None stands for an absent one."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was kept for `backward`."""


class PrimitiveNode(Node):
    """One primitive, with the arrays that it read and made."""

    def __init__(
        self, primitive: Primitive, inputs: Sequence[Tensor], attrs: dict[str, Any], out: Tensor
    ) -> None:
        super().__init__(inputs)
        self.primitive, self.attrs = primitive, attrs
        self.arrays: list[Any] | None = [out._data, *(x._data for x in inputs)]

    def backward(self, grads: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        if self.arrays is None:
            raise RuntimeError(
                "backward went through this graph already; pass retain_graph=True the first time"
            )
        out, *inputs = map(wrap, self.arrays)
        rules = [edge and self.primitive.rule(i) for i, edge in enumerate(self.edges)]
        return [rule(grads[0], out, *inputs, **self.attrs) if rule else None for rule in rules]

    def release(self) -> None:
        self.arrays = None


def record(
    primitive: Primitive, inputs: Sequence[Tensor], attrs: dict[str, Any], out: Tensor
) -> None:
    """Put one operation on the tape."""
    PrimitiveNode(primitive, inputs, attrs, out).attach(out)


def propagate(
    outputs: Sequence[Tensor], grads: Sequence[Tensor], retain_graph: bool
) -> dict[Tensor, Tensor]:
    """The gradient of each leaf that the outputs depend on."""
    sums: dict[tuple[int, int], Tensor] = {}
    leaves: dict[int, Tensor] = {}

    def send(edge: Edge | None, grad: Tensor | None) -> None:
        if edge is not None and grad is not None:
            key = id(edge[0]), edge[1]
            sums[key] = sums[key] + grad if key in sums else grad
            if isinstance(edge[0], Tensor):
                leaves[key[0]] = edge[0]

    roots = [edge_of(output) for output in outputs]
    with grad_mode(False):
        for edge, grad in zip(roots, grads, strict=True):
            send(edge, grad)
        for node in _consumers_first(roots):
            arrived = [sums.pop((id(node), i), None) for i in range(node.output_count)]
            if any(grad is not None for grad in arrived):
                for edge, passed in zip(node.edges, node.backward(arrived), strict=True):
                    send(edge, passed)
            if not retain_graph:
                node.release()
    return {leaf: sums[key, 0] for key, leaf in leaves.items()}


def _consumers_first(roots: Sequence[Edge | None]) -> list[Node]:
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(edge[0], False) for edge in roots if edge is not None]
    while stack:
        node, expanded = stack.pop()
        if not isinstance(node, Node):
            continue
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack.extend((edge[0], False) for edge in node.edges if edge is not None)
    return order[::-1]
