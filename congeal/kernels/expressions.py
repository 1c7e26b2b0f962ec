"""Expressions for one element of a tensor. Kernels and the plan share them.

Equal expressions are one object, so `is` compares them and common parts are computed once.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from congeal.runtime.dtypes import DType, bool_, int32, int64
from congeal.runtime.errors import Location
from congeal.runtime.sizes import Size, Sizes, Symbol

Storage: TypeAlias = Literal["temporary", "arena", "shared", "input", "constant", "derived"]


@dataclass(eq=False)
class Buffer:
    """A flat run of `size` elements.

    A "temporary" one is allocated before its first write, unless the memory plan moves it to the
    "arena". A "shared" one refers to memory that another buffer had first. `position` is the byte
    offset in the arena, or else the number of the input, constant or derived buffer.
    """

    dtype: DType
    size: Size
    storage: Storage
    home: list[Any] | None = None  # the steps among which it lives
    position: int = 0
    location: Location | None = None


@dataclass(eq=False)
class Variable:
    """A scalar that the plan holds. A size `Symbol` is one too, of type int64."""

    dtype: DType


Operand: TypeAlias = Buffer | Variable | Symbol


class Expr:
    """`op` is the name of an elementwise primitive, or one of these.

    op           args                  attr
    constant                           the value's bytes
    variable                           a Variable
    extent                             (input, axis); only in the plan
    threads                            how many may share a kernel now; only in the plan
    index                              (offset, strides): offset + sum of position * stride
    load         index, shift, guard   a Buffer; gives 0 where the guard is false
    reduce, scan element               (how to combine, the first axis that is combined)
    accumulated                        the element of a Product, before its epilogue
    bits         float                 the same bits as an integer
    """

    __slots__ = ("__weakref__", "args", "attr", "axes", "buffers", "depth", "dtype", "level", "op")

    def __init__(self, op: str, dtype: DType, args: tuple[Expr, ...], attr: Any) -> None:
        self.op, self.dtype, self.args, self.attr = op, dtype, args, attr
        self.axes = 0  # a bit for each axis along which the value varies
        self.depth = 0
        self.level = 0  # how many reductions, one after another, lead up to it
        self.buffers: frozenset[Buffer] = frozenset([attr] if op == "load" else ())
        for arg in args:
            self.axes |= arg.axes
            self.depth = max(self.depth, arg.depth + 1)
            self.level = max(self.level, arg.level)
            self.buffers |= arg.buffers
        if op == "index":
            self.axes = sum(1 << axis for axis, stride in enumerate(attr[1]) if stride != 0)
        elif op == "reduce":
            self.axes &= (1 << attr[1]) - 1
            self.level += 1
        elif op == "scan":
            self.axes |= -1 << attr[1]
        elif op == "accumulated":
            self.axes = -1


_interned: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()


def make(op: str, dtype: DType, *args: Expr, attr: Any = None) -> Expr:
    """The one expression with these parts."""
    key = (op, dtype, args, attr)
    expr = _interned.get(key)
    if expr is None:
        expr = _interned[key] = Expr(op, dtype, args, attr)
    return expr


def constant(value: Any, dtype: DType) -> Expr:
    """A number that is known when compiling."""
    return make("constant", dtype, attr=np.asarray(value, dtype).tobytes())


def number_in(expr: Expr) -> Any:
    """The Python value of a constant."""
    return np.frombuffer(expr.attr, expr.dtype)[0].item()


def index(offset: Size, strides: Iterable[Size] = ()) -> Expr:
    """An affine function of the position; without strides, a size."""
    kept = list(strides)
    while kept and kept[-1] == 0:
        kept.pop()
    return make("index", int64, attr=(offset, tuple(kept)))


def strides_of(expr: Expr, rank: int) -> Sizes:
    """An index's stride along each of `rank` axes."""
    strides: Sizes = expr.attr[1]
    return strides + (0,) * (rank - len(strides))


def along(axis: int, offset: Size = 0) -> Expr:
    """The position along one axis."""
    return index(offset, (0,) * axis + (1,))


TRUE = constant(True, bool_)
NO_SHIFT = index(0)


def load(buffer: Buffer, at: Expr, shift: Expr = NO_SHIFT, guard: Expr = TRUE) -> Expr:
    """The element at `at + shift`, where `at` is an index and `shift` any integer."""
    return make("load", buffer.dtype, at, shift, guard, attr=buffer)


def read(variable: Variable) -> Expr:
    """The value of a variable."""
    return make("variable", variable.dtype, attr=variable)


def apply(op: str, *args: Expr) -> Expr:
    """An elementwise primitive other than `cast`."""
    compares = op in ("equal", "not_equal", "less", "less_equal")
    return make(op, bool_ if compares else args[-1].dtype, *args)


def cast(expr: Expr, dtype: DType) -> Expr:
    """`expr` in another dtype."""
    return expr if expr.dtype == dtype else make("cast", dtype, expr)


def both(a: Expr, b: Expr) -> Expr:
    """Whether two conditions hold."""
    return b if a is TRUE else a if b is TRUE else apply("bit_and", a, b)


def first_position(hit: Expr, axis: int, length: Size) -> Expr:
    """The first position along the only inner axis at which `hit` holds, or else the last."""
    counter = int32 if isinstance(length, int) and length < 2**31 else int64
    position, last = index(0) if length == 1 else along(axis), index(length - 1)
    element = apply("where", hit, cast(position, counter), cast(last, counter))
    return make("reduce", counter, element, attr=("minimum", axis))


def is_first_position(reduction: Expr, length: Size) -> bool:
    """Whether `first_position` made it, so that the first hit settles its value."""
    (element,), axis = reduction.args, reduction.attr[1]
    return element.op == "where" and reduction is first_position(element.args[0], axis, length)


def walk(roots: Iterable[Expr], known: Container[Expr] = ()) -> list[Expr]:
    """Each part of the roots once, after its arguments; none that is `known`, nor its parts."""
    done: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        expr = stack[-1]
        if expr in done or expr in known:
            stack.pop()
            continue
        for arg in expr.args:
            if arg not in done and arg not in known:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)


def rewrite(roots: list[Expr], change: Callable[[Expr], Expr]) -> list[Expr]:
    """The roots with `change` applied to every part, from the leaves up."""
    new: dict[Expr, Expr] = {}
    for expr in walk(roots):
        args = tuple([new[arg] for arg in expr.args])
        same = args == expr.args
        new[expr] = change(expr if same else make(expr.op, expr.dtype, *args, attr=expr.attr))
    return [new[root] for root in roots]
