"""One trace of a user's function: the tracer, with what staging Python needs beside it."""

from __future__ import annotations

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from congeal.jit.staging import prelude
from congeal.jit.staging.aliases import Aliases, may_be, reachable
from congeal.jit.staging.elements import Elements
from congeal.jit.staging.failures import FALLIBLE, bookkeeping, check_ahead
from congeal.jit.staging.faults import exit_for
from congeal.jit.staging.guards import Guards
from congeal.jit.staging.merging import Merge
from congeal.jit.staging.operands import Operands
from congeal.jit.staging.paths import Arm, Paths, Split
from congeal.jit.staging.signals import NEVER, Exit, Raised, Retrace, is_path_end
from congeal.jit.staging.slots import GradSlot, Progress, ProgressSlot, Slot, TensorSlot
from congeal.jit.staging.snapshots import Snapshots
from congeal.jit.staging.templates import as_failure, staged_exception
from congeal.jit.staging.values import Choice, Hole, Opaque
from congeal.runtime.errors import Location, StagingError, user_location
from congeal.runtime.ir import Block, Op, Value
from congeal.runtime.messages import Failure
from congeal.runtime.numbers import Number, is_staged, number_from, scalar_tensor, select
from congeal.runtime.primitive import Primitive
from congeal.runtime.state import Watched, state
from congeal.runtime.tensor import Tensor
from congeal.runtime.tracer import Tracer


@dataclass
class Lessons:
    """What earlier attempts at this trace have shown not to work."""

    # For each merge, what it may not copy: nothing, `object` for all but tensors, or `Tensor` too.
    by_identity: dict[Location | None, set[type]] = field(default_factory=lambda: defaultdict(set))
    unrolled: set[Location | None] = field(default_factory=set)  # Python loops that must stay so
    unroll_all: bool = False
    tuples_grow: bool = False
    read_lists: set[int] = field(default_factory=set)  # outside lists that are not only added to
    shared_bases: set[int] = field(default_factory=set)  # written to, and seen through views
    recursive: set[Any] = field(default_factory=set)  # code whose depth a tensor decides
    exact_order: bool = False  # something sees the order of a dict that paths fill differently
    split_numbers: set[Location | None] = field(default_factory=set)  # calls that need constants
    number_inputs: set[str] = field(default_factory=set)  # outside numbers that keep changing


class Session(Tracer):
    """The tracer of `to_static`. An idle one, never entered, serves converted code elsewhere."""

    def __init__(self, lessons: Lessons | None = None, callee: Any = None) -> None:
        super().__init__()
        self.is_idle = lessons is None
        self.lessons = lessons or Lessons()
        self.paths, self.aliases, self.guards = Paths(self), Aliases(), Guards(self)
        self.frames: list[Any] = []  # of the converted functions that are running or suspended
        self.loops: list[Any] = []
        self.calls: list[Any] = []
        self.handlers: list[Any] = []  # the `try` and `with` blocks that an exception would meet
        self.pending: dict[Any, Any] = {}  # by block, the exit that waits for its cleanup
        self.speculations: list[Location | None] = []  # Python loops that are staged on trial
        self.has_speculated = False
        self.has_exit_stack = False  # whose callbacks a check that fails in the program would skip
        self.driven: Any = None  # the generator that a converted loop is advancing
        self.holes: list[Hole] | None = None  # while Python formats values that are staged
        self.created: dict[int, Any] = {}  # library objects that this trace has made
        self.deferred: list[Callable[[], object]] = []
        self.elements, self.operands = Elements(self.aliases), Operands(self.aliases)
        self._unordered_keys: set[Any] = set()
        self._held: list[Any] = []
        self._progress: dict[int, ProgressSlot] = {}
        self._callee = callee

    # Paths

    def merge(self, split: Split, wanted: Any, dead: Collection[Slot]) -> Any:
        """Merge the ended paths below `split`."""
        with bookkeeping():
            return Merge(self, split, wanted, dead).run()

    def attempt(self, function: Callable[[], Any], target: Any) -> Exit:
        """How the path through `function` ends; if it returns, at `target`."""
        try:
            return Exit(target, function())
        except BaseException as error:
            if not is_path_end(error):
                raise
            return exit_for(error)

    def land(self, current: Exit, target: Any, dead: Collection[Slot] = ()) -> Any:
        """The merged value of the paths that go to `target`; with none, take `current`."""
        return (self.paths.switch(current, target, dead) or current.take()).value

    def branch(self, flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        """The result of one function or the other."""
        if not is_staged(flag):
            return if_true() if flag else if_false()
        split = self.paths.fork(flag)
        self.paths.turn(split, self.attempt(if_true, split))
        return self.operands.note(self.land(self.attempt(if_false, split), split))

    def split(self, choice: Choice, function: Callable[[Any], Any]) -> Any:
        """`function` of whichever alternative the run has."""
        first = next(iter(self.paths.possible(choice).values()))
        flag = self.paths.tag_test(choice, lambda value: value is first)
        return self.branch(flag, lambda: function(first), lambda: self.split(choice, function))

    def settle(self, exit: Exit) -> Exit:
        """Where nothing can see an exception on its way out, let the program raise it there."""
        if type(exit.target) is not Raised:
            return exit
        if exit.target.type is not AssertionError:
            self.needs_python_loop()
        if self.handlers or self.deferred or self.outside_writes():
            return exit
        if (found := as_failure(exit.value)) is None:
            return exit
        with self.located(exit.target.location):
            super().require(scalar_tensor(False, bool), *found)
        return Exit(NEVER)

    def _is_caught(self, kind: type) -> bool:
        is_own_block = self.blocks[-1] is self.paths.levels[-1].arm.block
        return is_own_block and any(handler.catches(kind) for handler in self.handlers)

    def before_op(self, primitive: Primitive, inputs: list[Value], attrs: dict[str, Any]) -> None:
        if self.handlers and primitive in FALLIBLE and self._is_caught(FALLIBLE[primitive]):
            check_ahead(Op(primitive, tuple(inputs), attrs))

    def require(self, holds: Tensor, failure: Failure, values: Sequence[Tensor]) -> None:
        if not self._is_caught(failure.type):
            return super().require(holds, failure, values)
        split, error = self.paths.fork(Number(bool, ~holds)), staged_exception(failure, values)
        self.paths.turn(split, Exit(Raised(failure.type, user_location(), len(error.args)), error))

    def needs_python_loop(self) -> None:
        """What happens here is better done with a Python index, if a loop could give one."""
        if self.speculations:
            self.lessons.unrolled.add(self.speculations[-1])
            raise Retrace

    @contextmanager
    def inside_root(self) -> Iterator[None]:
        """Record into the outermost block, ahead of the regions that are open."""
        self.blocks.append(self.root)
        try:
            yield
        finally:
            self.blocks.pop()

    # Objects

    def existing(
        self, *more: Any, on_this_path: bool = False, apart_from: Any = None, at: float = math.inf
    ) -> Callable[[Any], bool]:
        """A test for the objects that the user's code can reach now, but through `apart_from`.

        Frames and loops that began after the time `at`, as a dropped generator's may, do not count.
        """
        outside = self.guards.outside
        frames = (frame for frame in self.frames if frame.start < at)
        roots = [*more, *(slot.owner for frame in frames for slot in frame.slots.values())]
        roots += [*self._held, *self.pending.values()]
        roots += [loop.source for loop in self.loops if loop.start < at]
        written = (slot for level in self.paths.levels for slot, _ in level.undo.values())
        roots += [slot.get() for slot in written if id(slot.owner) in outside]
        stop = outside if apart_from is None else {*outside, id(apart_from)}
        found = reachable(roots, stop, self.paths if on_this_path else None)
        return lambda item: id(item) in found or self.guards.is_outside(item)

    @contextmanager
    def holding(self, item: Any) -> Iterator[Any]:
        """Keep the writes to an object that no variable of converted code leads to."""
        self._held.append(item)
        try:
            yield item
        finally:
            self._held.pop()

    def snapshots_by_value(self) -> Snapshots:
        """Snapshots that copy everything that the trace has made."""
        return Snapshots(self.guards.is_outside)

    def outside_writes(self) -> dict[Any, Slot]:
        """What the current path has changed in objects that outlive the call."""
        changed = self.paths.changed(0) | self.guards.unread_writes
        return {key: slot for key, slot in changed.items() if id(slot.owner) in self.guards.outside}

    def touch(self, slot: Slot) -> None:
        """Announce a write."""
        if not self.is_idle:
            self.check_alias(slot.owner)
            self.paths.touch(slot)

    def check_alias(self, item: Any, *others: Any) -> None:
        """Make sure that `item` is no merged copy of, or for, an object that can still be seen."""
        group = self.aliases.groups.get(id(item))
        if group is None:
            return
        is_seen = (
            (lambda x: any(x is other for other in others))
            if others
            else self.existing(self.aliases, on_this_path=True)
        )
        rivals = [x for x in group.members.values() if may_be(x, item) and is_seen(x)]
        if not rivals:
            candidates = [x for x in group.members.values() if may_be(x, item) and not others]
            if any(map(self.operands.is_waiting, candidates)):
                self.stop_copying(item, group.sites)
            return
        if not others and (home := self.elements.homes.get(id(item))):
            is_seen = self.existing(self.aliases, on_this_path=True, apart_from=home.container)
            if not any(map(is_seen, rivals)) and self.elements.put_back(item):
                return
        self.stop_copying(item, group.sites)
        raise StagingError(
            f"this {type(item).__name__} may be the same object as another, depending on a tensor",
            "copy it (`clone()`, `copy()`) before changing it, or build a new one",
        )

    def stop_copying(self, item: Any, sites: Iterable[Location | None]) -> None:
        """Start again, unless these merges have already kept objects like `item` themselves."""
        kind, kept = Tensor if isinstance(item, Tensor) else object, self.lessons.by_identity
        if untried := [site for site in sites if site and kind not in kept[site]]:
            for site in untried:
                kept[site] |= {kind, object}
            raise Retrace

    def check_key(self, key: Any) -> None:
        """A merged copy of a tensor does not hash as the tensor does."""
        if isinstance(key, Tensor):
            self.check_alias(key)

    def doubt_order(self, keys: Iterable[Any]) -> bool:
        """Let these keys of a dict be out of place, unless something turns out to see that."""
        self._unordered_keys.update(keys)
        return not self.lessons.exact_order

    def needs_order(self, keys: Collection[Any]) -> None:
        """The order of a dict with these keys is about to be seen."""
        self.guards.read_whole(keys)
        in_doubt = self._unordered_keys and len(keys) > 1 and not self.lessons.exact_order
        if in_doubt and not self._unordered_keys.isdisjoint(keys):
            self.lessons.exact_order = True
            raise Retrace

    def advance(self, item: Any) -> None:
        """Announce a change that cannot be undone, as to an iterator."""
        if self.is_idle:
            return
        slot = self._progress.setdefault(id(item), ProgressSlot(item, Progress()))
        if (slot.get() == slot.name.actual) is not True:
            raise StagingError(
                f"{slot} is advanced or changed under tensor control",
                "use a list or a tensor in its place, or change it only outside the branch or loop",
            )
        slot.name.actual += 1
        self.paths.write(slot, slot.name.actual)

    def check_progress(self, item: Any) -> None:
        """Make sure that `item` is in the state that the current path gave it."""
        slot = self._progress.get(id(item))
        if slot is not None and (slot.get() == slot.name.actual) is not True:
            self.advance(item)

    # What the library asks of a trace

    def capture(self, tensor: Tensor) -> Tensor:
        return self.guards.inputs.capture(tensor)

    def before_write(self, tensor: Tensor, data: bool = True) -> None:
        if not data:
            self.before_grad_use(tensor)
            self.paths.touch(GradSlot(tensor))
        if tensor._base is None:
            self.touch(TensorSlot(tensor))

    def before_grad_use(self, tensor: Tensor) -> None:
        self.check_alias(tensor)
        self.guards.inputs.read_grad(tensor)

    def optional(self, present: Tensor, value: Tensor) -> Any:
        return Choice(select(number_from(present), 1, 0), {0: None, 1: value})

    def describe(self, value: Any, conversion: str, spec: str) -> str:
        if self.holes is None or isinstance(value, Opaque) and not isinstance(value, str):
            return super().describe(value, conversion, spec)
        self.holes.append(Hole(value, conversion, spec))
        return f"\ue000{len(self.holes) - 1}\ue001"

    def watch(self, owner: Watched) -> None:
        self.guards.watch(owner)

    def repeat(self, test: Callable[..., Any], body: Callable[..., Any], initial: Any) -> Any:
        return self.callee(prelude.repeat_while)(test, body, initial)

    @contextmanager
    def aside(self, block: Block, what: str) -> Iterator[Block]:
        is_old, depth = self.existing(), len(self.paths.levels)
        self.paths.open(Arm(block))
        yield block
        changed = [slot for slot in self.paths.changed(depth).values() if is_old(slot.owner)]
        if changed or len(self.paths.levels) > depth + 1:
            raise StagingError(
                f"{what} " + (f"changes {changed[0]}" if changed else "raises under a tensor test"),
                "let it only compute and print; record gradients with a hook, outside",
                self.guards.write_locations.get(changed[0].key) if changed else None,
            )
        self.paths.close(None)

    def labelled_objects(self) -> list[tuple[str, Any]]:
        return [(source.label, source.value) for source in self.guards.outside.values()]

    def callee(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._callee(function)

    def host_input(self, read: Callable[[], float]) -> Any:
        return self.guards.inputs.host_input(read)

    def defer(self, action: Callable[[], object]) -> None:
        if len(self.paths.levels) > 1:
            self.needs_python_loop()
            super().defer(action)
        self.deferred.append(action)


_idle = threading.local()


def current() -> Session:
    """This thread's trace, or its idle session."""
    if isinstance(state.tracer, Session):
        return state.tracer
    if not hasattr(_idle, "session"):
        _idle.session = Session()
    return _idle.session
