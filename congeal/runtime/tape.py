"""The eager tape: what each operation leaves behind, and the walk back over it.

References point only from later tensors and nodes to earlier ones, so a graph is freed the
moment that its last tensor is.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from congeal.runtime import gpu
from congeal.runtime.ir import TensorType
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor, wrap

if TYPE_CHECKING:
    from congeal.runtime.hooks import Hooks
    from congeal.runtime.primitive import Primitive

# Where a gradient goes: to one output of a node, or (with index 0) to a leaf tensor.
Edge: TypeAlias = "tuple[Node | Tensor, int]"
Gradients: TypeAlias = Sequence[Tensor | None]

USED_UP = (
    "an earlier backward pass has freed this graph; "
    "pass retain_graph=True to that one if the graph is needed again"
)

# Besides the layout primitives, these have rules that read only shapes: their arrays are not kept.
_LINEAR = frozenset(
    {"add", "subtract", "neg", "cast", "concat", "update_slice", "reduce_sum", "cumsum", "fold"}
)

_LONGEST_IN_PLACE_OPERATION = 64

_serials = itertools.count()


def edge_of(tensor: Tensor) -> Edge | None:
    """Where the gradient of `tensor` goes, if it wants one."""
    if tensor._stop_gradient:
        return None
    return (tensor, 0) if tensor._node is None else (tensor._node, tensor._output_index)


def key_of(edge: Edge) -> tuple[int, int]:
    """An edge as a key; `==` on the tensor in it would compare elements."""
    return id(edge[0]), edge[1]


def reattached(array: Any, edge: Edge | None) -> Tensor:
    """A tensor over a kept array, whose gradient goes where that of the original went."""
    tensor = wrap(array)
    if edge is not None:
        tensor._stop_gradient = False
        tensor._node, tensor._output_index = edge  # type: ignore[assignment]
    return tensor


def changed_in_place(reader: str, tensor_type: TensorType) -> RuntimeError:
    """The error for a gradient that needs what a tensor held before a write."""
    return RuntimeError(
        f"the gradient of {reader} needs a {tensor_type} tensor that has been changed in place "
        "since; change a `clone()` of it, or change it after `backward()`"
    )


class WantedEarly(list["Edge | None"]):
    """A node's edges, with `batches` of the positions of leaves that only this node reaches.

    Its `backward` may give their gradients to `take` while it runs, and then returns None for them.
    """

    batches: tuple[tuple[int, ...], ...]
    take: Callable[[Any, Tensor | None], None]


class Node:
    """A recorded operation. Subclasses say how gradients pass through it; here none does."""

    hooks: dict[int, Hooks] | None = None  # by output
    output_count = 1
    hands_over = False  # whether `backward` makes use of a `WantedEarly`

    def __init__(self, inputs: Sequence[Tensor], output_count: int = 1) -> None:
        self.edges = [edge_of(x) for x in inputs]
        self.output_count, self.serial = output_count, next(_serials)

    def attach(self, output: Tensor, index: int = 0) -> None:
        """Make `output` a result of this node."""
        output._stop_gradient, output._node, output._output_index = False, self, index

    def backward(self, grads: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        """From the outputs' gradients to those of the inputs whose edges are in `wanted`.

        None stands for an absent gradient. Grad mode is on if the result is to be differentiated.
        """
        return [None] * len(wanted)

    def release(self) -> None:
        """Drop what was kept for `backward`."""


class UsedUp(Node):
    """Stands for a graph from `inputs` that a backward pass has freed."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__(inputs)
        if not any(self.edges):  # its leaves are gone too, but a pass must still come here
            self.edges = [(wrap(None), 0)]

    def backward(self, grads: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        raise RuntimeError(USED_UP)


class _Unreadable(Tensor):
    """Stands for a tensor in a gradient rule, which may ask for its type but not for its data."""

    _base = wrap(None)  # so that a primitive calls `_read`

    def __init__(self, dtype: Any, shape: Any, reader: str) -> None:
        self._data, self._reader = TensorType(dtype, shape), reader

    def _read(self) -> Any:
        raise changed_in_place(self._reader, self._data)


class PrimitiveNode(Node):
    """One primitive, with what its rules may read of its output and its inputs."""

    primitive: Primitive
    attrs: dict[str, Any]
    # (dtype, shape) for a linear primitive; else (array, the `_seal` of the tensor that owns it).
    kept: list[Any] | None

    def backward(self, grads: Gradients, wanted: Sequence[Edge | None]) -> Gradients:
        if self.kept is None:
            raise RuntimeError(USED_UP)
        primitive = self.primitive
        edges = [(self, 0), *self.edges] if state.grad_enabled else itertools.repeat(None)
        tensors = list(map(self._restored, self.kept, edges))
        return [
            rule(grads[0], *tensors, **self.attrs) if edge and (rule := primitive.rule(i)) else None
            for i, edge in enumerate(wanted)
        ]

    def _restored(self, kept: Any, edge: Edge | None) -> Tensor:
        array, seal = kept
        if type(seal) is tuple:
            return _Unreadable(kept[0], kept[1], self.primitive.name)
        if seal:
            return _Unreadable(array.dtype, array.shape, self.primitive.name)
        return reattached(array, edge)

    def release(self) -> None:
        self.kept = None


def record(
    primitive: Primitive, inputs: Sequence[Tensor], attrs: dict[str, Any], out: Tensor
) -> None:
    """Put one operation on the tape. This runs for every eager operation, so it calls little."""
    node = object.__new__(PrimitiveNode)
    node.primitive, node.attrs, node.serial = primitive, attrs, next(_serials)
    edges: list[Edge | None] = []
    node.edges = edges
    is_linear = primitive.kind == "layout" or primitive.name in _LINEAR
    array = out._data
    if not is_linear:
        out._seal = []
    node.kept = kept = [(array.dtype, array.shape) if is_linear else (array, out._seal)]
    for x in inputs:
        if x._stop_gradient:
            edges.append(None)
        else:
            edges.append((x, 0) if x._node is None else (x._node, x._output_index))
        array = x._data
        if is_linear:
            kept.append((array.dtype, array.shape))
        else:
            owner = x if x._base is None else x._base
            if owner._seal is None:
                owner._seal = []
            # A write from the library that shares the memory breaks no seal.
            kept.append((gpu.copy(array) if owner._external else array, owner._seal))
    out._stop_gradient, out._node = False, node


def break_seal(base: Tensor) -> None:
    """`base` is changing, so a rule that reads what the tape kept of it must raise."""
    if base._seal is not None:
        base._seal.append(True)
        base._seal = None


def allow_overwrite(base: Tensor, value: Tensor) -> None:
    """`value` is about to overwrite `base`, as in `x.sin_()`: what made it may read the old `x`.

    Only the last few operations are looked at, so that a write takes constant time.
    """
    nodes: list[Any] = [] if base._seal is None else [value._node]
    for node in itertools.islice(nodes, _LONGEST_IN_PLACE_OPERATION):
        if isinstance(node, PrimitiveNode) and node.kept is not None:
            inputs = node.kept[1:]
            node.kept[1:] = [(kept[0], []) if kept[1] is base._seal else kept for kept in inputs]
            nodes += (edge[0] for edge in node.edges if edge)


def propagate(
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor],
    retain_graph: bool,
    choose_early: Callable[[list[Tensor]], list[list[Tensor]]],
    take_early: Callable[[Tensor, Tensor | None], None],
) -> dict[Tensor, Tensor]:
    """The gradient of each leaf that the outputs depend on.

    Those of the leaves in the batches of `choose_early` go to `take_early` once they are complete.
    """
    roots = [edge_of(output) for output in outputs]
    nodes, leaves = _behind(roots)
    sums: dict[tuple[int, int], Tensor] = {}

    def wanted_early(node: Node, batches: list[list[Tensor]]) -> WantedEarly:
        places = {id(e[0]): at for at, e in enumerate(node.edges) if e and uses[id(e[0])] == 1}
        found = [tuple(places[id(x)] for x in batch if id(x) in places) for batch in batches]
        wanted = WantedEarly(node.edges)
        wanted.batches, wanted.take = tuple(filter(None, found))[:-1], take_early
        return wanted

    def handing_over(early: list[list[Tensor]]) -> Iterator[tuple[Node, Sequence[Edge | None]]]:
        last_user = {id(edge[0]): node for node in nodes for edge in node.edges if edge}
        completed: dict[Node | None, list[Tensor]] = {}
        for leaf in itertools.chain(*early):
            completed.setdefault(last_user.get(id(leaf)), []).append(leaf)
        for node in nodes:
            yield node, wanted_early(node, early) if node.hands_over else node.edges
            for leaf in completed.get(node, ()):
                take_early(leaf, sums.pop((id(leaf), 0), None))

    with grad_mode(False):
        if early := choose_early(leaves):
            edges = itertools.chain(roots, *(node.edges for node in nodes))
            uses = Counter(id(edge[0]) for edge in edges if edge)
        steps = handing_over(early) if early else [(node, node.edges) for node in nodes]
        _walk(sums, roots, grads, steps, retain_graph)
    return {leaf: sums[id(leaf), 0] for leaf in leaves if (id(leaf), 0) in sums}


def gradients_of(
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor],
    inputs: Sequence[Tensor],
    constants: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
) -> Gradients:
    """The gradient of each input, or None. Only nodes that lead to an input are run and freed."""
    roots = [edge_of(output) for output in outputs]
    targets = [edge and key_of(edge) for edge in map(edge_of, inputs)]
    kept = set(targets)
    blocked = {key_of(edge) for edge in map(edge_of, constants) if edge}
    useful: set[int] = set()

    def if_useful(edge: Edge | None) -> Edge | None:
        if edge is None or (key := key_of(edge)) in blocked:
            return None
        return edge if key in kept or key[0] in useful else None

    steps = []
    for node in reversed(_behind(roots)[0]):
        wanted = list(map(if_useful, node.edges))
        steps.append((node, wanted))
        if any(wanted):
            useful.add(id(node))
    sums: dict[tuple[int, int], Tensor] = {}
    with grad_mode(create_graph):
        _walk(sums, list(map(if_useful, roots)), grads, steps[::-1], retain_graph, kept)
    return [sums.get(key) if key else None for key in targets]


def _behind(roots: Sequence[Edge | None]) -> tuple[list[Node], list[Tensor]]:
    """The nodes that the roots depend on, each before those that feed it; and the leaves."""
    found: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        if (edge := stack.pop()) is not None and id(source := edge[0]) not in found:
            found[id(source)] = source
            if isinstance(source, Node):
                stack += source.edges
    nodes = [source for source in found.values() if isinstance(source, Node)]
    nodes.sort(key=attrgetter("serial"), reverse=True)
    return nodes, [source for source in found.values() if not isinstance(source, Node)]


def _walk(
    sums: dict[tuple[int, int], Tensor],
    roots: Sequence[Edge | None],
    grads: Gradients,
    steps: Iterable[tuple[Node, Sequence[Edge | None]]],
    retain_graph: bool,
    kept: Collection[Any] = (),
) -> None:
    """Run the nodes. In `sums` stay the gradients of the leaves, and of the edges in `kept`."""

    def send(edges: Sequence[Edge | None], passed: Gradients) -> None:
        for edge, grad in zip(edges, passed, strict=True):
            if edge is not None and grad is not None:
                key = id(edge[0]), edge[1]
                sums[key] = sums[key] + grad if key in sums else grad

    send(roots, grads)
    for node, wanted in steps:
        arrived, is_reached = list[Tensor | None](), False
        for index in range(node.output_count):
            if (grad := sums.pop(key := (id(node), index), None)) is not None:
                is_reached = True
                if node.hooks and index in node.hooks:
                    grad = node.hooks[index].run(grad)
                if key in kept:
                    sums[key] = grad
            arrived.append(grad)
        if is_reached and any(wanted):
            send(wanted, node.backward(arrived, wanted))
            if not retain_graph:
                node.release()
