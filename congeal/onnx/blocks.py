"""Translates the ops of a block in order: their checks, their rules, and control flow."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from congeal.onnx import arithmetic, layouts, products, reductions  # noqa: F401
from congeal.onnx.graph import Graph, Wire, describe, working_dtype
from congeal.onnx.patterns import recognise
from congeal.onnx.rules import RULES
from congeal.runtime import prims
from congeal.runtime.dtypes import bool_, int64
from congeal.runtime.ir import Block, Op
from congeal.runtime.messages import Failure, Field, Template
from congeal.runtime.preconditions import INDEXED, can_fail, conditions_of, index_and_size
from congeal.runtime.sizes import never_negative

_REFUSED = {
    prims.call: ("it has no recursion", "write the recursion as a loop"),
    prims.host_call: ("it cannot call Python", "write the call with tensor operations"),
    prims.print_text: ("it cannot print", "remove the `print`, or return what it shows"),
    prims.random: (
        "it cannot repeat congeal's random numbers",
        "draw the numbers outside, and pass them in as an argument",
    ),
}


def translate(graph: Graph, block: Block) -> list[Wire]:
    """The wires of the results of a block whose parameters have theirs."""
    for op in block.ops:
        graph.location = op.location or graph.location
        outputs = _translate_op(graph, op, [graph.wires[value] for value in op.inputs])
        graph.wires.update(zip(op.outputs, outputs, strict=True))
    return [graph.wires[value] for value in block.results]


def _translate_op(graph: Graph, op: Op, inputs: list[Wire]) -> Sequence[Wire]:
    if op.primitive is prims.if_:
        return _branch(graph, op, *inputs)
    if op.primitive is prims.while_:
        return _loop(graph, op, *inputs)
    if op.primitive is prims.check:
        graph.require(inputs[0], _message(op.attrs["failure"]))
        return []
    if op.primitive not in RULES:
        unknown = f"it has nothing for `{op.primitive.name}`", "use other operations"
        graph.refuse(*_REFUSED.get(op.primitive, unknown))
    if can_fail(op):
        _require_conditions(graph, op)
    result = recognise(graph, op) or RULES[op.primitive](graph, op, *inputs, **op.attrs)
    if op.primitive.kind != "layout":  # round, or wrap around, as the narrow dtype does
        result = result.cast(op.output.dtype).cast(result.dtype)
    return [result]


def _message(failure: Failure) -> str:
    parts = [p for x in failure.args for p in (x.parts if isinstance(x, Template) else [x])]
    text = "".join("{}" if isinstance(part, Field) else str(part) for part in parts)
    return f"{failure.type.__name__}: {text}"


def _require_conditions(graph: Graph, op: Op) -> None:
    """ONNX's operators clamp or broadcast in many cases where congeal's raise."""
    if op.primitive is prims.bind_size:
        graph.require(graph.wires[op.inputs[0]] >= 0, "ValueError: a size cannot be negative")
    elif op.primitive in INDEXED:
        value, size = index_and_size(op)
        index = graph.wires[value]
        outside = (index < graph.size(-size)) | (index >= graph.size(size))
        graph.require(~(outside.any() if value.ndim else outside), "IndexError: out of range")
    else:
        true = graph.constant(True, bool_)
        for condition in conditions_of(op):
            if not condition.is_proved():
                cases = [
                    [graph.size(n) >= 0 for n in case if not never_negative(n)]
                    for case in condition.cases
                ]
                holds = (functools.reduce(operator.and_, flags, true) for flags in cases)
                message = f"{condition.error.__name__}: {condition.message}"
                graph.require(functools.reduce(operator.or_, holds), message)


def _after_checks(graph: Graph, flag: Wire) -> Wire:
    """`flag`, once the checks so far have passed: they may be what makes a loop end."""
    return flag & graph.scope.passed.take(0) if graph.scope.has_checks else flag


def _branch(graph: Graph, op: Op, flag: Wire) -> list[Wire]:
    flag, arms = _after_checks(graph, flag), []
    for region, taken in zip(op.regions, (flag, ~flag), strict=True):
        # Hanging the checks on the flag keeps a runtime from evaluating one as a constant.
        with graph.inside(taken.unsqueeze(0)) as scope:
            shapes = [*([None] * value.ndim for value in op.outputs), [1]]
            arms.append((scope, graph.outputs([*translate(graph, region), scope.passed], shapes)))
    has_checks = any(scope.has_checks for scope, _ in arms)
    count = len(op.outputs) + has_checks
    if not count:
        return []
    first, second = (scope.finish([], outputs[:count]) for scope, outputs in arms)
    results = [*(working_dtype(value.dtype) for value in op.outputs), bool_][:count]
    outputs = graph.nodes("If", [flag], results, then_branch=first, else_branch=second)
    return _without_token(graph, outputs, has_checks)


def _loop(graph: Graph, op: Op, flag: Wire, *initial: Wire) -> list[Wire]:
    (body,) = op.regions
    count, going, passed = graph.fresh(int64), graph.fresh(bool_), graph.fresh(bool_)
    params = [graph.fresh(x.dtype) for x in initial]
    graph.wires.update(zip(body.params, params, strict=True))
    shapes = [(), *(value.shape for value in body.params), [1]]
    with graph.inside(passed) as scope:
        again, *carried = translate(graph, body)
        outputs = graph.outputs([_after_checks(graph, again), *carried, scope.passed], shapes)
    pairs = zip([count, going, *params, passed], [(), *shapes], strict=True)
    inputs = [describe(x.name, x.dtype, shape) for x, shape in pairs]
    given = [*initial, graph.scope.passed]
    if initial and not scope.has_checks:
        del inputs[-1], outputs[-1], given[-1]
    results = graph.nodes(
        "Loop",
        [None, _after_checks(graph, flag), *given],
        [x.dtype for x in given],
        body=scope.finish(inputs, outputs),
    )
    return _without_token(graph, results, len(given) > len(initial))


def _without_token(graph: Graph, outputs: list[Wire], has_token: bool) -> list[Wire]:
    """Make the checks in a subgraph count as checks of the graph around it."""
    if has_token:
        graph.scope.passed, graph.scope.has_checks = graph.scope.passed & outputs.pop(), True
    return outputs
