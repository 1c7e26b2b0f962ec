"""Renders a plan as `i1 main(ptr call)`, with one more function for each routine."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatchmethod
from itertools import accumulate
from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels import plan as steps
from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Function, Int, Module, Value
from congeal.kernels.cpu.frame import store_operand
from congeal.kernels.cpu.heap import BLOCK, DATA, SLOT_WORDS, SPARE_LISTS, in_whole_pages
from congeal.kernels.cpu.locals import Locals
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.pool import thread_count
from congeal.kernels.cpu.records import Cache, Call, Table
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Buffer, Expr, Operand
from congeal.kernels.loops import Kernel, Loops
from congeal.kernels.memory import padded_bytes
from congeal.kernels.plan import Plan, Routine, Step, every_step
from congeal.kernels.rebasing import rebased
from congeal.runtime.sizes import Size, product

_STACK_ARENA = 4096  # an arena of up to this many bytes lies on the stack
_POLL_TICKS = 4096  # a pass of a loop is one tick, and a launch more
_LAUNCH_TICKS = 1024
_ELEMENTS_PER_TICK = 256


def _ticks(kernel: Kernel) -> int:
    size = product(kernel.shape) if isinstance(kernel, Loops) else None
    if isinstance(size, int):
        return min(size // _ELEMENTS_PER_TICK, _LAUNCH_TICKS)
    return _LAUNCH_TICKS


class Driver:
    """The plan's module, and what the numbers in its code stand for."""

    def __init__(self, plan: Plan, machine: Machine) -> None:
        self.module = Module(machine)
        self.kernels: dict[Any, tuple[int, Kernel]] = {}
        self.events: list[Step] = []
        self.scopes: dict[Routine, _Body] = {}
        f = self.module.function("main", "i1", "ptr")
        _Body(self, f, Locals(f, None)).main(plan)


class _Body:
    """Writes the steps of one function. A failure sets a Python exception and returns false."""

    def __init__(self, driver: Driver, f: Function, locals: Locals) -> None:
        self.driver, self.f, self.locals, self.call = driver, f, locals, f.params[0]
        self.failed = f.label()

    def value(self, expr: Expr) -> Value:
        if expr.op == "extent":
            position, axis = expr.attr
            sizes = self.call.load("ptr", Call.INPUTS).load("ptr", 2 * position + 1)
            return sizes.load("i64", axis)
        if expr.op == "threads":
            return thread_count(self.f)
        return Site(self.f, self.locals.read).value(expr)

    def size(self, size: Size) -> Any:
        return Site(self.f, self.locals.read).size(size)

    def main(self, plan: Plan) -> None:
        f, call = self.f, self.call
        self.locals.own(plan.steps)
        if plan.repeats:
            call.store(spares := f.stack("i64", SPARE_LISTS), Call.SPARES)
            f.call("ptr", "memset", spares, f.constant("i32", 0), 8 * SPARE_LISTS)
        if plan.arena_bytes > _STACK_ARENA:
            arena = Buffer(ex.bool_, in_whole_pages(plan.arena_bytes), "temporary")
            self.locals.own([allocation := steps.Allocate(arena)])
            self.step(allocation)
            call.store(self.locals.read(arena), Call.ARENA)
        elif plan.arena_bytes:
            call.store(f.stack("i8", plan.arena_bytes), Call.ARENA)
        if plan.prepare:
            self.prepare(plan)
        self.block(plan.steps)
        record = call.load("ptr", Call.OUTPUTS)
        for output in plan.outputs:
            self.move(record, self.locals.slot(output.buffer))
            for word, size in enumerate(output.shape, SLOT_WORDS):
                record.store(self.size(size), word)
            record = record.at(SLOT_WORDS + len(output.shape))
        if plan.arena_bytes > _STACK_ARENA:
            self.step(steps.Release(arena))
        self.finish(returns_spares=plan.repeats)

    def prepare(self, plan: Plan) -> None:
        """The derived buffers lie in one block, which the first of them holds."""
        f, cache = self.f, self.call.load("ptr", Call.CACHE)
        *offsets, total = accumulate(map(padded_bytes, plan.derived), initial=0)
        with f.when(cache.load("i64", Cache.IS_VALID).eq(0)):
            with f.when(self.locals.read(plan.derived[0]).eq(0)):
                self.step(steps.Allocate(Buffer(ex.bool_, in_whole_pages(total), "derived")))
                start = self.locals.read(plan.derived[0])
                for buffer, offset in zip(plan.derived, offsets, strict=True):
                    self.locals.slot(buffer).store(start.at(offset, "i8"), DATA)
            self.block([step for step in plan.prepare if not isinstance(step, steps.Allocate)])
            cache.store(1, Cache.IS_VALID)

    def routine(self, routine: Routine, event: int) -> None:
        f, cells = self.f, self.f.params[2]
        self.locals.own(routine.body, routine.params)
        self.receive(routine.params, cells)
        words = f.stack("i64")
        here = words.convert("ptrtoint", "i64")
        with f.when(self.call.load("i64", Call.STACK_FLOOR).eq(0)):
            self.call.store(here - 32768, Call.STACK_FLOOR)  # Python is asked only beyond this
        with f.when(here < self.call.load("i64", Call.STACK_FLOOR)):
            words.store(self.call.at(Call.STACK_FLOOR))
            self.require(f.call("i1", "congeal_host", self.call, event, words))
        self.tick(routine.body)
        self.block(routine.body)
        self.send(routine.results, cells)
        self.finish()

    def finish(self, returns_spares: bool = False) -> None:
        def leave(has_succeeded: bool) -> None:
            if returns_spares:
                self.f.call("void", "congeal_return_spares", self.spares())
            self.f.ret(has_succeeded)

        leave(True)
        self.f.place(self.failed)
        self.locals.finish()
        leave(False)

    def spares(self) -> Value:
        return self.call.load("ptr", Call.SPARES)

    def require(self, holds: Value) -> None:
        self.f.leave_unless(holds, self.failed)

    def event(self, step: Step) -> int:
        self.driver.events.append(step)
        return len(self.driver.events) - 1

    def tick(self, body: Sequence[Step]) -> None:
        """Count a pass, and now and then let Python see a Ctrl-C."""
        f, call = self.f, self.call
        work = sum(_ticks(x.kernel) for x in every_step(body) if isinstance(x, steps.Launch))
        ticks = call.load("i64", Call.TICKS) + (1 + work)
        call.store(ticks, Call.TICKS)
        with f.when(ticks >= _POLL_TICKS):
            self.require(f.call("i1", "congeal_poll", call))

    def move(self, target: Value, source: Value, offset: Int = 0) -> None:
        target.store(source.load("ptr", DATA).at(offset, "i8"), DATA)
        target.store(source.load("ptr", BLOCK), BLOCK)
        source.store(0, BLOCK)

    def send(self, operands: Sequence[Operand], cells: Value) -> None:
        for position, operand in enumerate(operands):
            if isinstance(operand, Buffer):
                self.move(cells.at(position * SLOT_WORDS), self.locals.slot(operand))
            else:
                cells.at(position * SLOT_WORDS).store(self.locals.read(operand))

    def receive(self, operands: Sequence[Operand], cells: Value) -> None:
        for position, operand in enumerate(operands):
            cell = cells.at(position * SLOT_WORDS)
            if isinstance(operand, Buffer):
                self.move(self.locals.slot(operand), cell)
            else:
                element = formats.register_type(getattr(operand, "dtype", ex.int64))
                self.locals.write(operand, cell.load(element))

    def pack(self, operands: Sequence[Operand], spare: int = 0) -> Value:
        words = self.locals.words(len(operands) + spare)
        for position, operand in enumerate(operands):
            store_operand(words, position, operand, self.locals.read(operand))
        return words

    def unless_out_of_memory(self, holds: Value, step: Step) -> None:
        with self.f.when(~holds):
            self.f.call(
                "i1", "congeal_host", self.call, self.event(step), self.f.constant("ptr", 0)
            )
            self.f.jump(self.failed)

    def block(self, block: Sequence[Step]) -> None:
        for step in block:
            self.step(step)

    @singledispatchmethod
    def step(self, step: Step) -> None:
        raise TypeError(f"the CPU back end cannot render {step}")

    @step.register
    def _assign(self, step: steps.Assign) -> None:
        self.locals.write(step.target, self.value(step.value))

    @step.register
    def _launch(self, step: steps.Launch) -> None:
        kernel, bases = rebased(step.kernel)
        kernels, (key, operands) = self.driver.kernels, kernel.signature
        number, _ = kernels.setdefault(key, (len(kernels), kernel))
        addresses = self.call.load("ptr", Call.TABLE).load("ptr", Table.KERNELS)
        words = self.pack(operands)
        for buffer, base in bases.items():
            start = self.locals.read(buffer).at(base, formats.memory_type(buffer.dtype))
            words.store(start, operands.index(buffer))
        self.f.call("void", addresses.load("ptr", number), words)

    @step.register
    def _host(self, step: steps.Host) -> None:
        """After the operands, a result has a word for its slot's address and one for each size."""
        f = self.f
        with f.when(step.unless is None or ~self.value(step.unless)):
            words = self.pack(step.given, sum(1 + len(sizes) for _, sizes in step.results))
            position, answers = len(step.given), list[tuple[int, Operand]]()
            for buffer, sizes in step.results:
                words.store(self.locals.slot(buffer), position)
                answers += enumerate(sizes, position + 1)
                position += 1 + len(sizes)
            succeeded = f.call("i1", "congeal_host", self.call, self.event(step), words)
            if step.unless is None:
                self.require(succeeded)
                for position, symbol in answers:
                    self.locals.write(symbol, words.load("i64", position))
            else:
                f.jump(self.failed)

    @step.register
    def _allocate(self, step: steps.Allocate) -> None:
        size = self.size(step.buffer.size * step.buffer.dtype.itemsize)
        slot = self.locals.slot(step.buffer)
        f, is_new = self.f, step.over is None or self.call.load("i64", Call.IN_PLACE).eq(0)
        if step.over is not None:
            slot.store(self.call.load("ptr", Call.INPUTS).load("ptr", 2 * step.over), DATA)
        with f.when(is_new):
            has_room = f.call("i1", "congeal_allocate", slot, size, self.spares())
            self.unless_out_of_memory(has_room, step)

    @step.register
    def _release(self, step: steps.Release) -> None:
        self.f.call("void", "congeal_release", self.locals.slot(step.buffer), self.spares())

    @step.register
    def _share(self, step: steps.Share) -> None:
        target, offset = (
            self.locals.slot(step.target),
            self.size(step.offset * step.source.dtype.itemsize),
        )
        if step.source.storage not in ("temporary", "shared"):
            target.store(self.locals.read(step.source).at(offset, "i8"), DATA)
        elif step.moves:
            self.move(target, self.locals.slot(step.source), offset)
        else:
            self.f.call("void", "congeal_share", target, self.locals.slot(step.source), offset)

    @step.register
    def _reserve(self, step: steps.Reserve) -> None:
        unit, slot = step.buffer.dtype.itemsize, self.locals.slot(step.buffer)
        lengths = [self.size(size * unit) for size in (step.pitch, step.used, step.needed)]
        pitch = self.f.call("i64", "congeal_reserve", slot, self.size(step.rows), *lengths)
        self.unless_out_of_memory(pitch >= 0, step)
        self.locals.write(step.new_pitch, pitch // unit)

    @step.register
    def _if(self, step: steps.If) -> None:
        for is_taken in self.f.either(self.value(step.flag)):
            self.block(step.then if is_taken else step.otherwise)

    @step.register
    def _while(self, step: steps.While) -> None:
        with self.f.repeat() as done:
            self.f.leave_unless(self.locals.read(step.flag), done)
            self.block(step.body)
            self.tick(step.body)

    @step.register
    def _call(self, step: steps.Call) -> None:
        f, scopes, routine = self.f, self.driver.scopes, step.routine
        if step.defines:
            name = f"routine{len(scopes)}"
            inner = f.module.function(name, "i1", "ptr", "ptr", "ptr", internal=True)
            scopes[routine] = _Body(self.driver, inner, Locals(inner, self.locals))
            scopes[routine].routine(routine, self.event(step))
        callee = scopes[routine]
        cells = f.stack("i64", SLOT_WORDS * max(len(step.arguments), len(step.results), 1))
        self.send(step.arguments, cells)
        link = self.locals.link_to(callee.locals.parent)
        self.require(f.call("i1", callee.f.name, self.call, link, cells))
        self.receive(step.results, cells)
