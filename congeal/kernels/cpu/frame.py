"""The two functions of every kernel: a launcher, and a body that does a range of its units."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.kernels.cpu import formats
from congeal.kernels.cpu.builder import Function, Int, Module, Value
from congeal.kernels.cpu.machine import Machine
from congeal.kernels.cpu.site import Site
from congeal.kernels.expressions import Buffer, Operand, Variable
from congeal.kernels.loops import Kernel
from congeal.runtime.sizes import Size

PARALLEL_CYCLES = 12_000  # below this, handing work to another core costs more than it saves


def load_operand(words: Value, position: int, operand: Operand) -> Value:
    """Operands travel in an array of 8-byte words; scalars as they lie in a buffer."""
    if isinstance(operand, Variable):
        raw = words.at(position).load(formats.memory_type(operand.dtype))
        return formats.from_memory(raw, operand.dtype)
    return words.load("ptr" if isinstance(operand, Buffer) else "i64", position)


def store_operand(words: Value, position: int, operand: Operand, value: Value) -> None:
    """The inverse of `load_operand`."""
    is_variable = isinstance(operand, Variable)
    words.at(position).store(formats.to_memory(value, operand.dtype) if is_variable else value)  # type: ignore[union-attr]


def site_with(f: Function, operands: Sequence[Operand]) -> Site:
    """The start of a function whose first parameter points to these operands."""
    values = {operand: load_operand(f.params[0], i, operand) for i, operand in enumerate(operands)}
    return Site(f, values.__getitem__)


def shared_function(f: Function) -> tuple[str, str]:
    """Name a function after its code, and return that name and its module's IR."""
    f.name = f"congeal_{f.name}_{hashlib.sha256(str(f).encode()).hexdigest()[:24]}"
    return f.name, str(f.module)


class KernelFrame:
    """Writes `void @kernel(ptr operands)`. Which thread does a unit never changes its result."""

    def __init__(self, kernel: Kernel, machine: Machine) -> None:
        self.module, self.machine = Module(machine), machine
        self.shared: dict[str, str] = {}  # functions that other kernels call too, each in a module
        self._operands = kernel.signature[1]
        self._range: Sequence[Int] = ()  # of the units that the body is to do

    def _site(self, f: Function) -> Site:
        return site_with(f, self._operands)

    @contextmanager
    def body(
        self, grid: Callable[[Site], Sequence[Int]], work: Size, per_cycle: int = 1
    ) -> Iterator[Site]:
        """`grid` counts the units along each of its axes; they take `work / per_cycle` cycles."""
        launcher = self._site(self.module.function("kernel", "void", "ptr"))
        f, units, cycles = launcher.f, _total(grid(launcher)), launcher.size(work) // per_cycle
        is_large, args = cycles >= PARALLEL_CYCLES, f.params[0]
        if isinstance(units, int) and units > 0 and (is_large is False or units == 1):
            site, self._range = launcher, (0, units)  # each function takes a millisecond to compile
        else:
            with f.when(is_large):
                f.call("void", "congeal_parallel", f.address_of("body"), args, units, cycles)
                f.ret()
            with f.when(units > 0):
                f.call("void", "body", args, 0, units)
            body = self.module.function("body", "void", "ptr", "i64", "i64", internal=True)
            site, self._range = self._site(body), body.params[1:]
        self._counts = grid(site)
        yield site

    @contextmanager
    def units(self, site: Site, alternates: bool = False) -> Iterator[list[Int]]:
        """Loop over this thread's units, giving each one's place in the grid.

        If it `alternates`, every other launch that does all of them goes backwards, and so starts
        with the data that the launch before has left in the cache.
        """
        total = _total(self._counts)
        is_backwards = self._turn(site.f, total) if alternates else None
        with site.f.loop(*self._range) as unit:
            if is_backwards is not None:
                unit = is_backwards.select(total - 1 - unit, unit)
            place: list[Int] = []
            for count in self._counts[:0:-1]:
                place.append(0 if count == 1 else unit % count)
                unit = unit // count
            yield [unit, *reversed(place)] if self._counts else []

    def _turn(self, f: Function, total: Int) -> Value:
        self.module.declarations["turn"] = "@turn = internal global i64 0"
        turn, (start, stop) = f.address_of("turn"), self._range
        is_whole, is_odd = f.integer(stop - start).eq(total), f.cell(0)
        with f.when(is_whole):
            is_odd.value = f.emit("i64", 1, f"load atomic i64, {turn} monotonic, align 8")
            f.line(f"store atomic {is_odd.value ^ 1}, {turn} monotonic, align 8")
        return is_odd.value.ne(0)


def _total(counts: Sequence[Int]) -> Any:
    total: Any = 1
    for count in counts:
        total = total * count
    return total
