"""From operations on arrays to operations on tensors: run now, or recorded as a host call."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from congeal.autograd import PyLayer
from congeal.distributed.process_group import Pending, ProcessGroup
from congeal.runtime import dtypes, gpu, prims, views
from congeal.runtime.ir import Op
from congeal.runtime.placement import on_host
from congeal.runtime.sizes import Sizes
from congeal.runtime.state import active_tracer, grad_mode, state
from congeal.runtime.tensor import Tensor, wrap

_tickets = itertools.count()
_in_flight: dict[int, Pending] = {}  # what programs have begun


def advance(begun: Iterable[Pending]) -> None:
    """Give operations the chance to go on, which MPICH lets them do only inside its calls."""
    for pending in begun:
        if not pending.is_done():
            break


def array_of(x: Tensor) -> Any:
    """The elements of a tensor, in an array that nothing will change."""
    return gpu.copy(x._read()) if x._root()._external else x._read()


def host_call(
    label: str,
    function: Callable[..., Any],
    inputs: Sequence[Tensor],
    *results: Any,
    only_reads: bool = False,
) -> list[Tensor]:
    """Record a call, which gives an array for each pair of dtype and sizes in `results`."""
    tracer = active_tracer()

    def run(*values: Any) -> list[Any]:
        returned = function(*map(np.asarray, values))
        return [returned] if results else []

    vars(run).update(only_reads=only_reads, function=function, communicates=True)
    values = map(tracer.value_of, inputs)
    made = tracer.emit(prims.host_call, *values, function=run, label=label, results=results)
    return list(map(wrap, made))


def function_of(op: Op) -> Any:
    """What `host_call` was given for an op, or None."""
    is_call = op.primitive is prims.host_call
    return getattr(op.attrs["function"], "function", None) if is_call else None


class Call(NamedTuple):
    """One collective. Its result has the dtype of the first input."""

    label: str
    begin: Callable[..., Pending]  # takes the inputs' arrays, and `blocks`
    inputs: Sequence[Tensor]
    sizes: Sizes
    adjoint: Callable[[Tensor], Call] | None = None  # from the gradient of the result
    only_reads: bool = False  # the result shares no memory with the inputs

    def start(self, blocks: bool) -> Pending:
        """Begin it eagerly."""
        return self.begin(*map(array_of, self.inputs), blocks=blocks)

    def is_recorded(self) -> bool:
        """Whether it goes into a program or onto the tape, so that `start` will not do."""
        return state.tracer is not None or self._wants_gradient()

    def run(self, blocks: bool = True, order: int = 0) -> Tensor:
        """The result, which is a derivative of some `order`. `blocks` must match on all ranks."""
        if self._wants_gradient():
            run = partial(self.run, blocks)
            return _Differentiable.apply(self.inputs[0], run, self.adjoint, order)
        if state.tracer is None:
            return wrap(self.start(blocks).result())
        begin, result = self.begin, (self.inputs[0].dtype, self.sizes)
        return host_call(
            self.label,
            lambda *xs: begin(*xs, blocks=blocks).result(),
            self.inputs,
            result,
            only_reads=self.only_reads,
        )[0]

    def record_beginning(self) -> Callable[[], Tensor]:
        """Begin it in a program, without a gradient. What comes back records its end."""
        begin = self.begin

        def start(*arrays: Any) -> np.ndarray:
            advance(_in_flight.values())
            _in_flight[ticket := next(_tickets)] = begin(*arrays, blocks=False)
            return np.array(ticket, dtypes.int64)

        def collect(ticket: np.ndarray) -> Any:
            return _in_flight.pop(int(ticket)).result()

        result = self.inputs[0].dtype, self.sizes
        ticket = host_call(self.label, start, self.inputs, (dtypes.int64, ()))
        return lambda: host_call("wait", collect, ticket, result)[0]

    def _wants_gradient(self) -> bool:
        return self.adjoint is not None and state.grad_enabled and not self.inputs[0].stop_gradient


class _Differentiable(PyLayer):
    @staticmethod
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Tensor:
        _, run, ctx.adjoint, ctx.order = args
        return run()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Tensor:
        call = ctx.adjoint(grads[0])
        # A trace records each gradient ahead of its use, so the chain has to end somewhere.
        if state.tracer is not None and ctx.order == 2:
            return host_call(call.label, _refuse_order, grads, (grads[0].dtype, call.sizes))[0]
        return call.run(order=ctx.order + 1)


def _refuse_order(grad: Any) -> None:
    raise NotImplementedError("in a program, a collective has only first and second derivatives")


def reduced(members: ProcessGroup, x: Tensor, op: str) -> Call:
    """The reduction of `x` over the ranks."""
    if state.tracer is None:
        return Call("all_reduce", partial(members.all_reduce, op=op), [x], x.sizes)
    spare: list[np.ndarray] = []  # the last run's result: new pages cost more than the message

    def begin(array: np.ndarray, blocks: bool) -> Pending:
        out = spare.pop() if spare else None
        if out is None or out.shape != array.shape or sys.getrefcount(out) > 2:
            out = np.empty(array.shape, array.dtype)
        pending = members.all_reduce(array, op, blocks, out)
        spare.append(out)
        return pending

    return Call("all_reduce", begin, [x], x.sizes, only_reads=True)


def averaged_in_place(members: ProcessGroup, x: Tensor) -> Call:
    """The mean over the ranks, in the dense memory of `x`, which nothing may read again."""

    def begin(array: Any, blocks: bool) -> Pending:
        return members.all_reduce(array, "avg", blocks, array)

    return Call("all_reduce", begin, [x], x.sizes)


def copied_from(members: ProcessGroup, x: Tensor, root: int) -> Call:
    """The `x` of one rank."""
    return Call("broadcast", partial(members.broadcast, root=root), [x], x.sizes)


def gathered(members: ProcessGroup, x: Tensor, is_mean: bool = False) -> Call:
    """Each rank's `x`, stacked; with `is_mean`, divided by their number."""
    x = x / members.size if is_mean else x
    adjoint = partial(scattered, members, op="sum")
    return Call("all_gather", members.all_gather, [x], (members.size, *x.sizes), adjoint)


def scattered(members: ProcessGroup, rows: Tensor, op: str) -> Call:
    """The reduction of this rank's row."""
    if op not in ("sum", "avg") and state.grad_enabled and not rows.stop_gradient:
        raise NotImplementedError("reduce_scatter has a gradient for SUM and AVG only; `detach()`")
    begin = partial(members.reduce_scatter, op=op)
    adjoint = partial(gathered, members, is_mean=op == "avg")
    return Call("reduce_scatter", begin, [rows], rows.sizes[1:], adjoint)


def exchanged(
    members: ProcessGroup, x: Tensor, sent: Tensor, received: Tensor, sizes: Sizes
) -> Call:
    """The rows that arrive when each rank is sent its count of those of `x`."""

    def begin(array: Any, *counts: Any, blocks: bool) -> Pending:
        going, coming = (on_host(each).tolist() for each in counts)
        return members.all_to_all(array, going, coming, blocks)

    adjoint = partial(exchanged, members, sent=received, received=sent, sizes=x.sizes)
    return Call("alltoall", begin, [x, sent, received], sizes, adjoint)


def overwrite(target: Tensor, value: Tensor) -> None:
    """Give a tensor new elements, unseen by gradients."""
    with grad_mode(False):
        views.assign(target, value)


class Task:
    """An operation that may not have finished. Its results arrive in `wait`."""

    def __init__(
        self,
        finish: Callable[[], object] | None = None,
        is_ready: Callable[[], bool] = lambda: True,
        target: object = None,
    ) -> None:
        self._finish, self._is_ready, self._target = finish, is_ready, target
        self._block = None if state.tracer is None else state.tracer.blocks[-1]
        if target is not None:
            _unfinished.append(self)

    def wait(self) -> bool:
        """Wait until the operation is over, and write its results."""
        if self._finish is not None:
            if not self._belongs_here():
                raise RuntimeError(
                    "a task must be waited for in the branch, loop or compiled function that "
                    "began it"
                )
            finish, self._finish = self._finish, None
            if self._target is not None:
                _unfinished.remove(self)
            finish()
        return True

    def is_completed(self) -> bool:
        """Whether the operation is over; if so, its results are written."""
        return self._finish is None or (self._is_ready() and self.wait())

    def _belongs_here(self) -> bool:
        return self._block is (None if state.tracer is None else state.tracer.blocks[-1])


_unfinished: list[Task] = []


def wait_for(target: object) -> None:
    """Finish the tasks that write to `target`."""
    _unfinished[:] = [task for task in _unfinished if task._block is None or task._block.is_open]
    for task in [task for task in _unfinished if task._target is target]:
        task.wait()


def perform(
    call: Call, target: object, deliver: Callable[[Tensor], object], blocks: bool
) -> Task | None:
    """Run a collective and deliver its result to `target`: now, or when the task is waited for."""
    if blocks or call.is_recorded():
        deliver(call.run(blocks))
        return None if blocks else Task()
    pending = call.start(blocks=False)
    return Task(lambda: deliver(wrap(pending.result())), pending.is_done, target)
