"""Writes LLVM IR as text, through Python operators and `with` blocks.

`llvmlite.ir` builds an object for each instruction and is several times slower than this.
An element type is its LLVM name. Integers are signed, and a Python number stands for a constant.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from congeal.kernels.cpu.machine import Machine

BITS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64, "i128": 128, "ptr": 64}
BITS |= {"float": 32, "double": 64}
_FLOATS = {"float": "f32", "double": "f64"}

Int: TypeAlias = "Value | int"


def type_name(element: str, lanes: int = 1) -> str:
    """A scalar type, or a vector of it."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


def blocks(count: Any, size: Any) -> Any:
    """How many blocks of `size` cover `count`; each is a number or a register."""
    return (count + (size - 1)) // size


def _operator(on_ints: str, on_floats: str = "", neutral: int | None = None) -> tuple[Any, Any]:
    def forward(a: Value, b: Any) -> Value:
        if type(b) is int and b == neutral and not a.is_float:
            return a
        return a.f.binary(on_floats if a.is_float else on_ints, a, b)

    def backward(b: Value, a: Any) -> Value:
        if on_ints in ("add", "mul"):
            return forward(b, a)
        return forward(b.like(a), b)

    return forward, backward


def _comparison(on_ints: str, on_floats: str) -> Callable[[Value, Any], Value]:
    return lambda a, b: a.compare(on_floats if a.is_float else on_ints, b)


class Value:
    """A register or a constant. `>>` keeps the sign, and `//` and `%` are for what has none."""

    __slots__ = ("element", "f", "lanes", "text")

    def __init__(self, f: Function, element: str, lanes: int, text: str) -> None:
        self.f, self.element, self.lanes, self.text = f, element, lanes, text

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in _FLOATS

    @property
    def suffix(self) -> str:
        """The type as the name of an intrinsic spells it."""
        scalar = "p0" if self.element == "ptr" else _FLOATS.get(self.element, self.element)
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    __add__, __radd__ = _operator("add", "fadd", 0)
    __sub__, __rsub__ = _operator("sub", "fsub", 0)
    __mul__, __rmul__ = _operator("mul", "fmul", 1)
    __truediv__, __rtruediv__ = _operator("sdiv", "fdiv")
    __floordiv__, __rfloordiv__ = _operator("udiv", neutral=1)
    __mod__, __rmod__ = _operator("urem")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("ashr")
    __lt__, __le__ = _comparison("slt", "olt"), _comparison("sle", "ole")
    __gt__, __ge__ = _comparison("sgt", "ogt"), _comparison("sge", "oge")
    eq, ne = _comparison("eq", "oeq"), _comparison("ne", "une")

    def __neg__(self) -> Value:
        return self.f.emit(self.element, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def like(self, number: Any) -> Value:
        """A Python number as a constant of this type; a value as it is."""
        if isinstance(number, Value):
            return number
        return self.f.constant(self.element, number, self.lanes)

    def compare(self, predicate: str, other: Any) -> Value:
        a, b = self.f.alike(self, other)
        kind = "fcmp" if a.is_float else "icmp"
        return self.f.emit("i1", a.lanes, f"{kind} {predicate} {a}, {b.text}")

    def select(self, if_true: Any, if_false: Any) -> Value:
        a, b = self.f.alike(if_true, if_false, lanes=self.lanes)
        return self.f.emit(a.element, a.lanes, f"select {self}, {a}, {b}")

    def convert(self, how: str, element: str) -> Value:
        if element == self.element:
            return self
        return self.f.emit(element, self.lanes, f"{how} {self} to {type_name(element, self.lanes)}")

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if self.text[0] not in "%@":
            return Value(self.f, self.element, lanes, f"splat ({self})")
        blank = f"{type_name(self.element, lanes)} poison"
        first = self.f.emit(self.element, lanes, f"insertelement {blank}, {self}, i64 0")
        return first.shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: Value | None = None) -> Value:
        """Some lanes of this vector followed by `other`; a single lane comes as a scalar."""
        if len(picks) == 1:
            return self.f.emit(self.element, 1, f"extractelement {self}, i64 {picks[0]}")
        second, order = other or f"{self.type} poison", self.f.vector("i32", picks)
        return self.f.emit(self.element, len(picks), f"shufflevector {self}, {second}, {order}")

    def opaque(self) -> Value:
        """The same integer or pointer, but LLVM knows nothing about it. It costs no instruction."""
        call = f'call {self.type} asm "", "=r,0"({self}) nounwind willreturn memory(none)'
        return self.f.emit(self.element, 1, call)

    def halves(self) -> tuple[Value, Value]:
        half = self.lanes // 2
        return self.shuffle(range(half)), self.shuffle(range(half, self.lanes))

    def at(self, offset: Int, element: str = "i64") -> Value:
        """This pointer, moved by a number of elements."""
        if isinstance(offset, int) and not offset:
            return self
        step = self.f.integer(offset)
        return self.f.emit("ptr", step.lanes, f"getelementptr {element}, {self}, {step}")

    def load(self, element: str = "i64", offset: Int = 0, lanes: int = 1) -> Value:
        source = f"{self.at(offset, element)}, align {_alignment(element)}"
        return self.f.emit(element, lanes, f"load {type_name(element, lanes)}, {source}")

    def store(self, value: Int, offset: Int = 0) -> None:
        data = self.f.integer(value)
        target = self.at(offset, data.element)
        self.f.line(f"store {data}, {target}, align {_alignment(data.element)}")


def _alignment(element: str) -> int:
    return max(BITS[element] // 8, 1)


def _constant_text(element: str, number: Any) -> str:
    if element in _FLOATS:
        exact = float(np.float32(number) if element == "float" else number)
        return "0x" + struct.pack(">d", exact).hex().upper()
    if element in ("ptr", "i1"):
        return "null" if element == "ptr" else "true" if number else "false"
    half = 1 << BITS[element] - 1
    return str((int(number) + half) % (2 * half) - half)


@functools.lru_cache(maxsize=1024)  # shuffles and tables recur; none tells 0.0 from -0.0
def _vector_text(element: str, numbers: tuple[Any, ...]) -> str:
    return "<" + ", ".join(f"{element} {_constant_text(element, n)}" for n in numbers) + ">"


class Cell:
    """A local variable."""

    def __init__(self, initial: Value) -> None:
        self._like, self._address = initial, initial.f.stack(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        like = self._like
        return like.f.emit(like.element, like.lanes, f"load {like.type}, {self._address}")

    @value.setter
    def value(self, new: Any) -> None:
        like = self._like
        like.f.line(f"store {like.like(new).splat(like.lanes)}, {self._address}")


class Source(NamedTuple):
    """A module's IR. An `effort` of 0 is for code that runs once in a call, and 1 for the rest.

    LLVM's higher levels take longer, and make these kernels no faster.
    """

    text: str
    effort: int


class Module:
    """Functions, and the declarations that they need. Hasty ones get LLVM's quickest back end."""

    def __init__(self, machine: Machine | None = None, is_hasty: bool = False) -> None:
        self.has_avx512 = machine is not None and machine.has_avx512
        self.has_halves = machine is not None and machine.has_halves
        self.attributes = "noinline nounwind" + " optnone" * is_hasty
        self.functions: list[Function] = []
        self.declarations: dict[str, str] = {}

    def function(self, name: str, result: str, *params: str, internal: bool = False) -> Function:
        self.functions.append(Function(self, name, result, params, internal))
        return self.functions[-1]

    def __str__(self) -> str:
        defined = {function.name for function in self.functions}
        lines = [text for name, text in self.declarations.items() if name not in defined]
        return "\n".join(lines + [str(function) for function in self.functions]) + "\n"


class Function:
    """A function that is being written; `params` are its arguments."""

    def __init__(
        self, module: Module, name: str, result: str, params: Sequence[str], internal: bool
    ) -> None:
        self.module, self.name, self.result, self.internal = module, name, result, internal
        self.params = [Value(self, element, 1, f"%p{i}") for i, element in enumerate(params)]
        self.prologue: list[str] = []
        # LLVM is slow to search a loop for better addresses, and gains only on intricate ones.
        self.hides_counters = False
        self._lines: list[str] = []
        self._count = 0
        self._has_ended = False

    def __str__(self) -> str:
        linkage, params = "internal " * self.internal, ", ".join(map(str, self.params))
        head = f"define {linkage}{self.result} @{self.name}({params}) {self.module.attributes} {{"
        last = (
            [] if self._has_ended else ["  ret void" if self.result == "void" else "  unreachable"]
        )
        return "\n".join([head, *(f"  {line}" for line in self.prologue), *self._lines, *last, "}"])

    def fresh(self, prefix: str = "%v") -> str:
        """A name that the function has not used."""
        self._count += 1
        return f"{prefix}{self._count}"

    def line(self, text: str) -> None:
        self._lines.append(f"  {text}")

    def emit(self, element: str, lanes: int, text: str) -> Value:
        """Add an instruction that has a result."""
        name = self.fresh()
        self._lines.append(f"  {name} = {text}")
        return Value(self, element, lanes, name)

    def constant(self, element: str, number: Any, lanes: int = 1) -> Value:
        return Value(self, element, 1, _constant_text(element, number)).splat(lanes)

    def vector(self, element: str, numbers: Sequence[Any]) -> Value:
        return Value(self, element, len(numbers), _vector_text(element, tuple(numbers)))

    def integer(self, number: Int) -> Value:
        return number if isinstance(number, Value) else self.constant("i64", number)

    def address_of(self, name: str) -> Value:
        """A function or a global of the module."""
        return Value(self, "ptr", 1, f"@{name}")

    def alike(self, *items: Any, lanes: int = 1) -> list[Value]:
        """Values and numbers with one type: scalars are repeated to the width of the vectors."""
        values = [item for item in items if isinstance(item, Value)]
        element = values[0].element if values else "i64"
        lanes = max([lanes, *(value.lanes for value in values)])
        return [
            item.splat(lanes) if isinstance(item, Value) else self.constant(element, item, lanes)
            for item in items
        ]

    def binary(self, instruction: str, left: Any, right: Any) -> Value:
        a, b = self.alike(left, right)
        return self.emit(a.element, a.lanes, f"{instruction} {a}, {b.text}")

    def call(self, result: str, callee: str | Value, *args: Int, lanes: int = 1) -> Value:
        """Call a function by name, declaring it if need be, or through a pointer."""
        values, returned = [self.integer(arg) for arg in args], type_name(result, lanes)
        if isinstance(callee, str):
            types = ", ".join(value.type for value in values)
            self.module.declarations[callee] = f"declare {returned} @{callee}({types})"
            callee = self.address_of(callee)
        text = f"call {returned} {callee.text}({', '.join(map(str, values))})"
        if result == "void":
            self.line(text)
            return callee
        return self.emit(result, lanes, text)

    def intrinsic(self, name: str, *args: Any) -> Value:
        """An LLVM intrinsic whose arguments and result have one type."""
        values = self.alike(*args)
        first = values[0]
        return self.call(first.element, f"llvm.{name}.{first.suffix}", *values, lanes=first.lanes)

    def smaller(self, a: Int, b: Int) -> Any:
        return min(a, b) if type(a) is type(b) is int else self.intrinsic("smin", a, b)

    def larger(self, a: Int, b: Int) -> Any:
        return max(a, b) if type(a) is type(b) is int else self.intrinsic("smax", a, b)

    def stack(self, type: str, count: int = 1) -> Value:
        """Memory that lasts until the function returns."""
        name, shape = self.fresh(), type if count == 1 else f"[{count} x {type}], align 64"
        self.prologue.append(f"{name} = alloca {shape}")
        return Value(self, "ptr", 1, name)

    def cell(self, initial: Int) -> Cell:
        return Cell(self.integer(initial))

    def label(self) -> str:
        return self.fresh("b")

    def place(self, label: str) -> None:
        """Start a basic block, which the one before it falls into."""
        self.jump(label)
        self._lines.append(f"{label}:")
        self._has_ended = False

    def _end(self, text: str) -> None:
        if not self._has_ended:
            self.line(text)
        self._has_ended = True

    def jump(self, label: str) -> None:
        self._end(f"br label %{label}")

    def ret(self, value: Any = None) -> None:
        is_number = value is not None and not isinstance(value, Value)
        self._end(f"ret {self.constant(self.result, value) if is_number else value or 'void'}")

    def leave_unless(self, flag: Value, label: str) -> None:
        """Go on if the flag is set, and else jump."""
        onward = self.label()
        self._end(f"br {flag}, label %{onward}, label %{label}")
        self.place(onward)

    @contextmanager
    def when(self, flag: Value | bool) -> Iterator[None]:
        after = self.label()
        self.leave_unless(self.constant("i1", flag) if isinstance(flag, bool) else flag, after)
        yield
        self.place(after)

    def either(self, flag: Value | bool) -> Iterator[bool]:
        """Yields True while writing what happens if the flag is set, then False for the rest.

        A flag that is known already yields only itself.
        """
        if isinstance(flag, bool):
            yield flag
            return
        after = self.label()
        with self.when(flag):
            yield True
            self.jump(after)
        yield False
        self.place(after)

    @contextmanager
    def repeat(self) -> Iterator[str]:
        """An endless loop; yields the label that leads out of it."""
        head, after = self.label(), self.label()
        self.place(head)
        yield after
        self.jump(head)
        self.place(after)

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1) -> Iterator[Any]:
        """Count upwards; a loop that is known to make one pass yields a Python int."""
        if all(isinstance(n, int) for n in (start, stop, step)) and start < stop <= start + step:
            yield start
            return
        counter = self.cell(start)
        with self.when(start < stop), self.repeat() as after:
            current = counter.value
            yield current
            following = current + step
            counter.value = following = following.opaque() if self.hides_counters else following
            self.leave_unless(following < stop, after)
