"""Where the operands of a plan's function live.

A scalar is a register, and a buffer outside the arena is a slot in the function's frame. A routine
reaches the frames of the functions around it through a chain of links, and the scalars that it
reads from them move into those frames too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Function, Value
from congeal.kernels.cpu.heap import DATA, SLOT_WORDS
from congeal.kernels.cpu.records import Cache, Call, Table
from congeal.kernels.expressions import Buffer, Operand, Variable
from congeal.kernels.plan import If, Step, While


def _own_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for block in step.blocks if isinstance(step, (If, While)) else ():
            yield from _own_steps(block)


def _element(scalar: Operand) -> str:
    return formats.register_type(scalar.dtype) if isinstance(scalar, Variable) else "i64"


class Locals:
    """The frame's first word is the link to the parent's; slots follow, and then scalars."""

    def __init__(self, f: Function, parent: Locals | None) -> None:
        self.f, self.parent = f, parent
        self._frame, self._words = (Value(f, "ptr", 1, name) for name in ("%frame", "%words"))
        self._slots: dict[Operand, int] = {}
        self._scalars: dict[Operand, Value] = {}
        self._captured: dict[Operand, int] = {}
        self._word_count = 1

    def own(self, steps: Sequence[Step], params: Sequence[Operand] = ()) -> None:
        """Make room for the operands that no enclosing function has."""
        for operand in [*params, *(o for step in _own_steps(steps) for o in step.operands)]:
            if self._owner(operand) is not None:
                continue
            if not isinstance(operand, Buffer):
                self._scalars[operand] = Value(self.f, "ptr", 1, self.f.fresh("%s"))
            elif operand.storage in ("temporary", "shared"):
                self._slots[operand] = 1 + SLOT_WORDS * len(self._slots)

    def _owner(self, operand: Operand) -> Locals | None:
        if operand in self._slots or operand in self._scalars:
            return self
        return self.parent and self.parent._owner(operand)

    def link_to(self, owner: Locals | None) -> Value:
        """The frame of this function or of one around it."""
        if owner is self:
            return self._frame
        frame, scope = self.f.params[1], self.parent
        while scope is not owner and scope is not None:
            frame, scope = frame.load("ptr"), scope.parent
        return frame

    def slot(self, buffer: Buffer) -> Value:
        if buffer.storage == "derived":
            cache = self.f.params[0].load("ptr", Call.CACHE)
            return cache.at(Cache.SLOTS + SLOT_WORDS * buffer.position)
        owner = self._owner(buffer)
        assert owner is not None
        return self.link_to(owner).at(owner._slots[buffer])

    def read(self, operand: Operand) -> Value:
        """A scalar's value, or a buffer's address."""
        call = self.f.params[0]
        if not isinstance(operand, Buffer):
            return self._address(operand).load(_element(operand))
        if operand.storage == "input":
            return call.load("ptr", Call.INPUTS).load("ptr", 2 * operand.position)
        if operand.storage == "constant":
            constants = call.load("ptr", Call.TABLE).load("ptr", Table.CONSTANTS)
            return constants.load("ptr", operand.position)
        if operand.storage == "arena":
            return call.load("ptr", Call.ARENA).at(operand.position, "i8")
        return self.slot(operand).load("ptr", DATA)

    def write(self, scalar: Operand, value: Value) -> None:
        self._address(scalar).store(value)

    def _address(self, scalar: Operand) -> Value:
        owner = self._owner(scalar)
        assert owner is not None
        if owner is self:
            return self._scalars[scalar]
        following = 1 + SLOT_WORDS * len(owner._slots) + len(owner._captured)
        return self.link_to(owner).at(owner._captured.setdefault(scalar, following))

    def words(self, count: int) -> Value:
        """Scratch for the operands of one launch or host call."""
        self._word_count = max(self._word_count, count)
        return self._words

    def finish(self) -> None:
        """Lay out the frame, and write the code that releases every slot after a failure."""
        f, slot_words = self.f, SLOT_WORDS * len(self._slots)
        f.call("void", "congeal_release_all", self._frame.at(1), len(self._slots))
        f.prologue.append(f"%frame = alloca [{1 + slot_words + len(self._captured)} x i64]")
        f.prologue.append(f"%words = alloca [{self._word_count} x i64]")
        for scalar, address in self._scalars.items():
            word = self._captured.get(scalar)
            place = f"getelementptr i64, ptr %frame, i64 {word}"
            f.prologue.append(f"{address.text} = {place if word else 'alloca ' + _element(scalar)}")
        name = "llvm.memset.p0.i64"
        f.module.declarations[name] = f"declare void @{name}(ptr, i8, i64, i1)"
        f.prologue.append(f"call void @{name}(ptr %frame, i8 0, i64 {8 + 8 * slot_words}, i1 0)")
        if self.parent is not None:
            f.prologue.append(f"store {f.params[1]}, ptr %frame")
