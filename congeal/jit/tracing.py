"""One call of a function, traced into a program, its guards, and the form of what it leaves."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from congeal.jit.spec import InputSpec
from congeal.jit.staging import calls
from congeal.jit.staging.forms import Form
from congeal.jit.staging.guards import Guards
from congeal.jit.staging.host import forget_payloads
from congeal.jit.staging.inputs import Input
from congeal.jit.staging.joining import Joiner
from congeal.jit.staging.merging import snapshot_state
from congeal.jit.staging.separation import guard_separation
from congeal.jit.staging.session import Lessons, Session
from congeal.jit.staging.signals import NEVER, RETURNED, Exit, Raised, Retrace
from congeal.jit.staging.slots import CONTAINERS, GradSlot, Slot, TensorSlot
from congeal.jit.staging.snapshots import Snapshots
from congeal.jit.staging.transport import flatten_fully
from congeal.runtime import dtypes
from congeal.runtime.errors import Location, StagingError
from congeal.runtime.headroom import room_for_frames
from congeal.runtime.ir import Program, Value
from congeal.runtime.state import grad_mode, state, untraced
from congeal.runtime.tensor import Tensor

# A trace changes outside objects until it ends, so there is one at a time.
trace_lock = threading.RLock()


@dataclass
class Request:
    """What to trace: `invoke(call, *arguments)` makes the call through `call(function)`."""

    invoke: Callable[..., Any]
    run_eagerly: Callable[..., Any]
    name: str
    arguments: dict[str, Any]
    specs: dict[int, InputSpec]
    number_inputs: Collection[str] = ()
    for_saving: bool = False  # results are copies, and every float argument may want a gradient


@dataclass(eq=False)
class Trace:
    """The program's outputs are the leaves of `form`, and then a new value for each of `written`.

    `form` is a tuple: an Exit with the result or the exception, then the contents of `slots`.
    """

    program: Program
    guards: Guards
    inputs: list[Input]
    form: Form
    slots: list[Slot]
    written: list[Input]
    results: list[Value]  # the tensors in what the function returns
    released: set[Value]
    deferred: list[Callable[[], object]]
    run_eagerly: Callable[..., Any]
    given: dict[str, Any]  # the arguments by name
    arguments: list[Any] = field(default_factory=list)  # as the function saw them


def trace(request: Request) -> Trace:
    """Trace until no assumption fails; each failure withdraws one for good."""
    lessons, error = Lessons(number_inputs=set(request.number_inputs)), None
    with trace_lock, untraced(), room_for_frames:
        while True:
            session = Session(lessons, calls.call)
            try:
                return _attempt(session, request)
            except Retrace:
                continue
            except Exception as failure:
                error = error or failure
                if session.speculations:
                    lessons.unrolled.add(session.speculations[-1])
                elif session.has_speculated:
                    lessons.unroll_all = True
                elif lessons.number_inputs:
                    lessons.number_inputs = set()
                else:
                    raise


def _attempt(session: Session, request: Request) -> Trace:
    guards, paths = session.guards, session.paths
    guards.inputs.specs, guards.inputs.all_differentiable = dict(request.specs), request.for_saving
    guards.checks.require(f"state.grad_enabled is {state.grad_enabled}", "grad mode")
    default = guards.checks.constant(dtypes.default_float)
    guards.checks.require(
        f"{default}() == {guards.checks.constant(dtypes.default_float())}",
        "the default dtype",
        True,
    )
    try:
        with grad_mode(mode := state.grad_enabled), session:
            try:
                named = enumerate(request.arguments.items())
                arguments = [
                    guards.admit(value, f"a{at}", name, True) for at, (name, value) in named
                ]
                end = _run(session, lambda: request.invoke(calls.call, *arguments))
                if state.grad_enabled is not mode:
                    raise StagingError(
                        "the function leaves grad mode changed", "switch it in a `with` block"
                    )
                result = _collect(session, request, end)
                result.arguments = arguments
            finally:
                while len(paths.levels) > 1:
                    while session.blocks[-1] is not paths.levels[-1].arm.block:
                        session.pop()
                    paths.close(None)
                for slot, old in paths.levels[0].undo.values():
                    if id(slot.owner) in guards.outside:
                        slot.set(old)
    finally:
        guards.uninstall()
    guards.watchlist.seal()
    return result


def _run(session: Session, function: Callable[[], Any]) -> Any:
    """The merged ways in which the function ends."""
    current = session.attempt(function, RETURNED)
    has_effects = session.outside_writes() or any(
        op.has_effect() and op.primitive.name != "check" for op in session.root.ops
    )
    if (
        type(current.target) is Raised
        and len(session.paths.levels) == 1
        and not has_effects
        and _is_plain(current.value)
    ):
        raise current.value
    current = session.settle(current)
    for exit in (current, *session.paths.waiting(-1)):
        if exit.target is not NEVER:
            exit.target, exit.value = session, Exit(exit.target, exit.value)
    end = session.paths.gather(0, current, session)
    return end.value if end else Exit(RETURNED)


def _is_plain(error: BaseException) -> bool:
    return not Joiner(())(Snapshots(lambda _: False)(error.args)).leaves()


def _collect(session: Session, request: Request, end: Any) -> Trace:
    guards = session.guards
    slots = [slot for slot in session.outside_writes().values() if not isinstance(slot, TensorSlot)]
    copies = Snapshots(
        lambda item: guards.is_outside(item) and not isinstance(item, (Tensor, tuple, *CONTAINERS))
    )
    snapshot = snapshot_state(copies, end, slots)
    tensors = [node for node in snapshot.nodes() if node.kind == "tensor"]
    results = [node.payload for node in snapshot.children[0].nodes() if node.kind == "tensor"]
    if not request.for_saving:
        for item in [x for node in snapshot.nodes() for x in node.origins.values()]:
            if id(item) in session.aliases.picks:  # the caller must get the object itself
                session.stop_copying(item, session.aliases.pick_sites(item))
        sharers = Counter(key for node in tensors for key in node.origins)

        def stays_a_view(view: Tensor) -> bool:
            return guards.is_outside(view._base) or sharers[id(view._base)] > 1

        snapshot = snapshot_state(Snapshots(guards.is_outside, keeps_view=stays_a_view), end, slots)
    form = Joiner(())(snapshot)
    outputs = flatten_fully(snapshot, form)
    _check_result(session, form)
    inputs = guards.inputs.all
    written = [entry for entry in inputs if entry.twin._data is not entry.value]
    guard_separation(
        session,
        [x.real for x in written]
        + [slot.owner for slot in slots if not isinstance(slot, GradSlot)],
    )
    if written or slots:
        guards.inputs.guard_leafness()
    session.root.results = outputs + [entry.twin._data for entry in written]
    for entry in written:
        entry.is_steady, entry.ends_with_gradient = False, not entry.twin._stop_gradient
        entry.is_leaf = entry.twin.is_leaf
    steady = frozenset(at for at, entry in enumerate(inputs) if entry.is_steady)
    updates = {len(outputs) + at: inputs.index(entry) for at, entry in enumerate(written)}
    forget_payloads(form)
    program = Program(session.root, request.name, steady, updates)
    return Trace(
        program,
        guards,
        inputs,
        form,
        slots,
        written,
        results,
        session.released,
        session.deferred,
        request.run_eagerly,
        request.arguments,
    )


def _check_result(session: Session, form: Form) -> None:
    """Make sure that what the call leaves behind is as good as the eager objects."""
    session.elements.check()
    pending = [form]
    while pending:
        for node in pending.pop().nodes():
            pending += filter(None, [node.element])
            if node.kind == "dict":
                session.needs_order(node.keys or ())
            item = node.same
            if isinstance(item, Iterator) and not session.guards.is_outside(item):
                code = getattr(item, "gi_code", None)
                raise StagingError(
                    f"a {type(item).__name__} outlives the call, and would run outside the program",
                    "put its items in a list",
                    code and Location(code.co_filename, code.co_firstlineno, code.co_name),
                )
