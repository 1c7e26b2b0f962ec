"""`backward()` and `grad` inside a trace: a sweep over the ops of every open block."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial

from congeal.runtime import prims, tape
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Value
from congeal.runtime.reverse.custom import hooks_of
from congeal.runtime.reverse.flow import Flow
from congeal.runtime.reverse.sums import Gradient, Sums, only_if
from congeal.runtime.reverse.sweep import Sweep
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer

Seeds = list[tuple[Value, Value]]


def leaf_gradients(
    tracer: Tracer, outputs: Sequence[Tensor], grads: Sequence[Tensor], retain_graph: bool
) -> dict[Tensor, Gradient]:
    """The gradient of each leaf that the outputs depend on, after its hooks."""
    seeds = _seeds(tracer, outputs, grads)
    leaves = {value: leaf for value, leaf in tracer.leaves.items() if value.block.is_open}
    flow = Flow(dict(seeds), leaves.__contains__)
    for value in flow.reached:
        if value in tracer.carried_gradients and value not in leaves:
            raise _out_of_reach(tracer, value)
        if value not in leaves and _is_lost_leaf(tracer, value):
            raise StagingError(
                "a tensor was made to want a gradient inside a branch or loop that has ended",
                "set its `stop_gradient` before that branch or loop",
            )
    sums = _sweep(tracer, seeds, flow.active(leaves), leaves, retain_graph, False)

    by_leaf: dict[Tensor, list[Value]] = {}
    for value, leaf in leaves.items():
        by_leaf.setdefault(leaf, []).append(value)
    originals = {twin: original for original, twin in tracer.twins.items()}
    found = {}
    for leaf, values in by_leaf.items():
        if (gradient := _combined(tracer, sums, values)) is None:
            continue
        if hooks := originals.get(leaf, leaf)._hooks:
            run = partial(lambda hooks, grad: [hooks.run(grad)], hooks, gradient.tensor)
            with grad_mode(False):
                gradient = gradient._replace(tensor=only_if(gradient.present, run, values[:1])[0])
        found[leaf] = gradient
    return found


def gradients_of(
    tracer: Tracer,
    outputs: Sequence[Tensor],
    grads: Sequence[Tensor],
    inputs: Sequence[Tensor],
    constants: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
) -> list[Gradient | None]:
    """The gradient of each input, or None where it is certain that there is none."""
    seeds = _seeds(tracer, outputs, grads)
    targets = [_values_of(tracer, x) for x in inputs]
    blocked = {value for x in constants for value in _values_of(tracer, x)}
    sources = {value for values in targets for value in values} - blocked
    ends = {value for value in tracer.leaves if value.block.is_open} | blocked
    ends.update(value for values in targets if len(values) > 1 for value in values)
    flow = Flow(dict(seeds), ends.__contains__)
    for value in tracer.carried_gradients.intersection(flow.reached) - ends:
        if any(_may_feed(tracer, source, value) for source in sources):
            raise _out_of_reach(tracer, value)
    sums = _sweep(tracer, seeds, flow.active(sources), ends, retain_graph, create_graph)
    return [_combined(tracer, sums, values) for values in targets]


def _seeds(tracer: Tracer, outputs: Sequence[Tensor], grads: Sequence[Tensor]) -> Seeds:
    pairs = zip(outputs, grads, strict=True)
    return [(tracer.value_of(y), tracer.value_of(g)) for y, g in pairs if not y.stop_gradient]


def _values_of(tracer: Tracer, x: Tensor) -> list[Value]:
    """The values whose gradients make up that of `x`: a leaf has had one for each write to it."""
    if x.stop_gradient:
        return []
    value, local = tracer.value_of(x), x._local()
    if hooks_of(value) is not None:
        return [value.producer.inputs[0]]  # type: ignore[union-attr]
    earlier = [v for v, leaf in tracer.leaves.items() if leaf is local and v.block.is_open]
    return list(dict.fromkeys([value, *earlier]))


def _is_lost_leaf(tracer: Tracer, value: Value) -> bool:
    """Whether a gradient ends inside a finished region, at a leaf that has outlived it."""
    leaf = tracer.leaves.get(value)
    is_start = value.producer is not None and value.producer.primitive is prims.detach
    return leaf is not None and is_start and leaf._data.block.is_open


def _may_feed(tracer: Tracer, source: Value, carried: Value) -> bool:
    """Whether `carried` may have come from `source` in an earlier pass, or outside the program."""
    if source.block is carried.block:
        return source.producer is None and source is not carried
    return tracer.blocks.index(source.block) < tracer.blocks.index(carried.block)


def _out_of_reach(tracer: Tracer, value: Value) -> StagingError:
    what = f"`{value.name}`" if value.name else "a tensor"
    if value.block is tracer.root:
        return StagingError(
            f"the gradient would flow through {what} to operations outside the compiled function",
            "`detach()` it, compute it inside the function, or take the gradient outside",
        )
    return StagingError(
        f"the gradient would flow through {what} into an earlier pass of the loop around this call",
        "`detach()` it before the loop and at the end of each pass, or take the gradient after "
        "the loop",
    )


def _sweep(
    tracer: Tracer,
    seeds: Seeds,
    active: set[Value],
    ends: Collection[Value],
    retain_graph: bool,
    create_graph: bool,
) -> Sums:
    crossed = {value for value in active if value not in ends and _is_on_eager_tape(value)}
    crossed = {v for v in crossed if not active.isdisjoint(v.producer.inputs)}  # type: ignore[union-attr]
    if not tracer.released.isdisjoint(crossed):
        raise RuntimeError(tape.USED_UP)
    ops = [op for block in tracer.blocks for op in block.ops]
    sweep = Sweep(tracer, active, create_graph, inlines_hooks=True)
    for value, grad in seeds:
        sweep.send(value, Gradient(wrap(grad)))
    sweep.run(ops, ends)
    if not retain_graph:  # what enclosing blocks made is used up only if this block runs
        mine = (v for v in active if v.block is tracer.blocks[-1] and v.producer and v not in ends)
        tracer.released.update(v for v in mine if v in crossed or v.producer.regions)  # type: ignore[union-attr]
    return sweep.sums


def _is_on_eager_tape(value: Value) -> bool:
    """Whether eager code would have made a node too, which a backward pass frees."""
    op = value.producer
    if op is None or op.primitive in (prims.assume, prims.with_gradient_of):
        return False
    return op.primitive.kind != "control"


def _combined(tracer: Tracer, sums: Sums, values: Sequence[Value]) -> Gradient | None:
    """The sum of the gradients of several values, as a tensor for user code."""
    total = Sums(sums.differentiable)
    for value in values:
        if value in sums:
            total.add(values[0], sums[value])
    if not total:
        return None
    tensor, present, _ = total.total(values[0])
    if sums.differentiable:
        tensor = prims.reshape(tensor, shape=tensor.sizes)
        tensor._stop_gradient = False
    else:
        tensor = prims.detach(tensor)
    return Gradient(tensor, present)
