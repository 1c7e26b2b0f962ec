"""Which values a gradient passes through, so that only those are differentiated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from congeal.runtime import prims
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Op, Value


def running_ops(op: Op) -> Iterator[Op]:
    """`op`, and every op that may run as part of it."""
    yield op
    if op.primitive is not prims.custom_gradient:
        for region in op.regions:
            for inner in region.ops:
                yield from running_ops(inner)


class Flow:
    """The paths that gradients can take back from `roots`, which end where `stops` says.

    `captured` holds, for each function that is being differentiated, the outer values that its
    `recur` ops depend on.
    """

    def __init__(
        self,
        roots: Iterable[Value],
        stops: Callable[[Value], bool],
        captured: Mapping[prims.Function, Sequence[Value]] = {},
    ) -> None:
        self._captured = captured
        self._feeders: dict[Value, list[Value]] = defaultdict(list)
        self._known: set[Op] = set()
        self.users: dict[Value, list[Value]] = {root: [] for root in roots}
        stack = list(self.users)
        while stack:
            value = stack.pop()
            if stops(value):
                continue
            if value.producer is not None and value.producer not in self._known:
                for op in running_ops(value.producer):
                    self._learn(op)
            for feeder in self._feeders[value]:
                if feeder not in self.users:
                    stack.append(feeder)
                self.users.setdefault(feeder, []).append(value)

    @property
    def reached(self) -> Iterable[Value]:
        """Every value that a gradient can get to."""
        return self.users

    def active(self, sources: Iterable[Value]) -> set[Value]:
        """The values on a path from a root to one of `sources`."""
        stack = [value for value in sources if value in self.users]
        found = set(stack)
        while stack:
            fresh = set(self.users[stack.pop()]) - found
            found |= fresh
            stack += fresh
        return found

    def _learn(self, op: Op) -> None:
        self._known.add(op)
        for value, feeder in self._links(op):
            if value.dtype in FLOATS and feeder.dtype in FLOATS:
                self._feeders[value].append(feeder)

    def _links(self, op: Op) -> Iterator[tuple[Value, Value]]:
        primitive, feeders = op.primitive, list[Value]()
        if primitive is prims.if_:
            for arm in op.regions:
                yield from zip(op.outputs, arm.results, strict=True)
        elif primitive is prims.while_:
            (body,) = op.regions
            for values in (op.outputs, body.params):
                yield from zip(values, op.inputs[1:], strict=True)
                yield from zip(values, body.results[1:], strict=True)
        elif primitive is prims.recur and op.attrs["function"] in self._captured:
            feeders = [*op.inputs, *self._captured[op.attrs["function"]]]
        elif primitive in (prims.call, prims.recur):
            body = op.attrs["function"].body
            if body.is_open:
                raise StagingError(
                    "a gradient is taken inside a recursive function, through its own recursion",
                    "return the result, and take its gradient outside the function",
                )
            yield from zip(op.outputs, body.results, strict=True)
            yield from zip(body.params, op.inputs, strict=True)
        elif primitive is prims.custom_gradient:
            feeders = list(op.inputs[op.attrs["count"] :])
        else:
            feeders = [value for i, value in enumerate(op.inputs) if primitive.rule(i)]
        yield from ((output, feeder) for output in op.outputs for feeder in feeders)
