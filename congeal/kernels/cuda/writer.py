"""Writes the text of one kernel: its parameters, and expressions at a position."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from congeal.kernels import expressions as ex
from congeal.kernels.cuda import arithmetic
from congeal.kernels.cuda.arithmetic import from_memory, memory_type, register_type, to_memory
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.layouts import is_below
from congeal.kernels.loops import Kernel, Loops, Store
from congeal.runtime.dtypes import FLOATS, DType, int64
from congeal.runtime.sizes import Size, Sizes, Symbol, product, terms_of

NAME = "KERNEL"  # stands for the kernel's name, which is made from its text
THREADS = 256
ENOUGH_BLOCKS = 1024  # to fill a large device several times
_PACK_BYTES = 16


class Rendered(NamedTuple):
    """A kernel's text, and how to run it.

    `launch` takes the workspace, the loaded kernel, the operands' values, and those of `sizes`.
    """

    text: str
    launch: Callable[..., None]
    sizes: Sizes


@dataclass
class Site:
    """A place in the text: the position along each axis, and the values that are in scope."""

    positions: dict[int, str] = field(default_factory=dict)
    known: dict[Expr, str] = field(default_factory=dict)

    def at(self, positions: dict[int, str]) -> Site:
        """A nested place, further along some axes."""
        return Site(self.positions | positions, dict(self.known))


def dtype_of(operand: Operand) -> DType:
    """That of a buffer's elements, a variable, or a size."""
    return int64 if isinstance(operand, Symbol) else operand.dtype


def launch_threads(width: int = 1) -> Callable[..., None]:
    """Launches a thread for each `width` positions along the last axis of a shape."""

    def launch(work: Any, function: Any, arguments: tuple[int, ...], *shape: int) -> None:
        count = math.prod(shape[:-1]) * -(-shape[-1] // width) if shape else 1
        if count:
            work.queue(function, (-(-count // THREADS),), (THREADS,), arguments)

    return launch


def _is_packable(at: Expr, axis: int) -> bool:
    return ex.strides_of(at, axis + 1)[axis] == 1


def _packable_loads(exprs: Iterable[Expr], axis: int, known: Collection[Expr] = ()) -> list[Expr]:
    loads = (e for e in ex.walk(exprs, known) if e.op == "load")
    return [
        e for e in loads if e.args[1:] == (ex.NO_SHIFT, ex.TRUE) and _is_packable(e.args[0], axis)
    ]


def _packable_stores(stores: Iterable[Store], axis: int) -> list[Store]:
    return [s for s in stores if s.shift is ex.NO_SHIFT and not s.adds and _is_packable(s.at, axis)]


def pack_width(exprs: Iterable[Expr], stores: Iterable[Store], axis: int, length: Size) -> int:
    """How many neighbours along an axis one thread takes, so that it moves 16 bytes at once."""
    sizes = [load.dtype.itemsize for load in _packable_loads(exprs, axis)]
    sizes += [store.buffer.dtype.itemsize for store in _packable_stores(stores, axis)]
    width = _PACK_BYTES // max(sizes, default=_PACK_BYTES)
    return 1 if is_below(length, width) else width


class Writer:
    """The lines of a kernel whose parameters are its operands, each of them 64 bits wide.

    A scalar that is `on_device` comes as its address; any other float as the bits of a double.
    The kernel does nothing if the variable `failed` is set.
    """

    def __init__(
        self, kernel: Kernel, on_device: Collection[Operand], failed: Variable | None
    ) -> None:
        self.on_device, self._lines, self._depth = on_device, list[str](), 1
        self.failed, self._serials = failed, itertools.count()
        operands = dict.fromkeys([*kernel.signature[1], *([failed] if failed else [])])
        self.names = {operand: f"p{at}" for at, operand in enumerate(operands)}
        self._parameters = []
        # The memory plan may put an output of such a kernel over one of its inputs.
        overlaps = isinstance(kernel, Loops) and not kernel.inner
        for operand, name in self.names.items():
            if isinstance(operand, Buffer):
                constness = "" if operand in kernel.writes else "const "
                promise = "" if overlaps else " __restrict__"
                self._parameters.append(f"{constness}{memory_type(operand.dtype)}*{promise} {name}")
            else:
                kind = f"{memory_type(dtype_of(operand))}*" if operand in on_device else "i64"
                self._parameters.append(f"{kind} {name}")
        self.stop_if_failed()

    def stop_if_failed(self) -> None:
        if self.failed:
            self.line(f"if (*{self.names[self.failed]}) return;")

    def text(self, threads: int, *more_parameters: str, resident: int = 0) -> str:
        """The whole kernel. Unless told how many blocks should be `resident` on a multiprocessor,
        the assembler may spill registers to make room for one more."""
        bounds = f"{threads}, {resident}" if resident else threads
        parameters = ", ".join([*self._parameters, *more_parameters])
        head = f'extern "C" __global__ void __launch_bounds__({bounds}) {NAME}({parameters}) {{'
        return "\n".join([head, *self._lines, "}\n"])

    def line(self, text: str) -> None:
        self._lines += ["  " * self._depth + line for line in text.strip("\n").splitlines()]

    @contextmanager
    def block(self, head: str = "", unrolled: bool = False) -> Iterator[None]:
        if unrolled:
            self.line("#pragma unroll")
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._serials)}"

    def let(self, kind: str, value: str) -> str:
        """The name of a new constant."""
        self.line(f"const {kind} {(name := self.fresh())} = {value};")
        return name

    def size(self, size: Size) -> str:
        def named(symbol: Symbol) -> str:
            return "*" * (symbol in self.on_device) + self.names[symbol]

        terms = [
            " * ".join([f"{factor}LL"] * (factor != 1 or not m) + [*map(named, m)])
            for m, factor in terms_of(size)
        ]
        return f"({' + '.join(terms)})" if len(terms) > 1 or "*" in terms[0] else terms[0]

    def units(self, shape: Sizes, width: int) -> list[str]:
        """The sizes of a shape, with the last counted in packs."""
        sizes = [self.size(size) for size in shape]
        if width > 1:
            sizes[-1] = f"(({sizes[-1]} + {width - 1}) / {width})"
        return sizes

    def unravel(self, number: str, shape: Sizes, first_axis: int, width: int = 1) -> dict[int, str]:
        """The position of a numbered pack. Dividing 32 bits is far cheaper, where they will do."""
        kind = "unsigned" if is_below(product(shape), 2**31) else "u64"
        rest, positions = f"({kind}){number}", {}
        for axis, size in reversed(list(enumerate(self.units(shape, width)))):
            along = f"{rest} % ({kind}){size}" if axis else rest
            scale = f" * {width}" if width > 1 and axis == len(shape) - 1 else ""
            positions[first_axis + axis] = self.let("i64", f"(i64)({along}){scale}")
            rest = self.let(kind, f"{rest} / ({kind}){size}") if axis else rest
        return positions

    def thread_position(self, shape: Sizes, width: int = 1) -> Site:
        """Give each thread a pack of `shape`, and end those that are left over."""
        thread = self.let("i64", f"(i64)blockIdx.x * {THREADS} + threadIdx.x")
        self.line(f"if ({thread} >= {' * '.join(self.units(shape, width)) or 1}) return;")
        return Site(self.unravel(thread, shape, 0, width))

    def value(self, root: Expr, site: Site) -> str:
        """The name of an expression's value, which is computed here unless it is in scope."""
        for expr in ex.walk([root], site.known):
            text = self._formula(expr, site)
            is_plain = expr.op == "constant" or (expr.op == "index" and not expr.axes)
            site.known[expr] = (
                f"({text})" if is_plain else self.let(register_type(expr.dtype), text)
            )
        return site.known[root]

    def _index(self, expr: Expr, site: Site) -> str:
        offset, strides = expr.attr
        terms = [
            site.positions[axis] + ("" if stride == 1 else f" * {self.size(stride)}")
            for axis, stride in enumerate(strides)
            if stride != 0
        ]
        return " + ".join([self.size(offset)] * (offset != 0 or not terms) + terms)

    def _formula(self, expr: Expr, site: Site) -> str:
        args = [site.known[arg] for arg in expr.args]
        match expr.op:
            case "constant":
                return arithmetic.literal(ex.number_in(expr), expr.dtype)
            case "index":
                return self._index(expr, site)
            case "variable":
                return self._variable(expr.attr)
            case "load":
                at = args[0] if expr.args[1] is ex.NO_SHIFT else f"{args[0]} + {args[1]}"
                element = from_memory(f"{self.names[expr.attr]}[{at}]", expr.dtype)
                return element if expr.args[2] is ex.TRUE else f"{args[2]} ? {element} : 0"
            case "bits":
                return f"__double_as_longlong({args[0]})"
            case "cast":
                return arithmetic.cast(args[0], expr.args[0].dtype, expr.dtype)
        return arithmetic.compute(expr.op, expr.args[-1].dtype, *args)

    def _variable(self, variable: Variable) -> str:
        name = self.names[variable]
        if variable in self.on_device:
            return from_memory(f"*{name}", variable.dtype)
        number = f"__longlong_as_double({name})" if variable.dtype in FLOATS else name
        return f"({register_type(variable.dtype)}){number}"

    def address(self, operand: Operand, at: Expr, site: Site) -> str:
        return f"{self.names[operand]} + {self.value(at, site)}"

    def store(self, stores: Sequence[Store], site: Site) -> None:
        """Every value comes first, since an output may lie over an input."""
        values = [[self.value(expr, site) for expr in store.exprs] for store in stores]
        for store, (at, value, shift) in zip(stores, values, strict=True):
            where = at if store.shift is ex.NO_SHIFT else f"{at} + {shift}"
            element, dtype = f"{self.names[store.buffer]}[{where}]", store.buffer.dtype
            if store.adds:
                value = arithmetic.compute("add", dtype, from_memory(element, dtype), value)
            self.line(f"{element} = {to_memory(value, dtype)};")

    @contextmanager
    def pack(
        self,
        site: Site,
        axis: int,
        length: Size,
        width: int,
        exprs: Sequence[Expr],
        stores: Sequence[Store],
    ) -> Iterator[Site]:
        """Loop over the pack that starts at `site`, with `lane` counting; then do the stores.

        The loads of `exprs` and of the stores are made for the whole pack where they can be.
        """
        if width == 1:
            self.line("const int lane = 0; (void)lane;")
            yield site
            self.store(stores, site)
            return
        first, is_whole = site.positions[axis], isinstance(length, int) and length % width == 0
        left = f"(int)smaller<i64>({self.size(length)} - {first}, {width})"
        count = str(width) if is_whole else self.let("int", left)
        wanted = [*exprs, *(expr for store in stores for expr in store.exprs)]
        start, loaded = site.at({}), {}
        for load in _packable_loads(wanted, axis, site.known):
            address = self.address(load.attr, load.args[0], start)
            pack = self.let("auto", f"load_pack<{width}>({address}, {count})")
            loaded[load] = from_memory(f"{pack}.at[lane]", load.dtype)
        packed = {store: self.fresh("out") for store in _packable_stores(stores, axis)}
        for store, name in packed.items():
            self.line(f"Pack<{memory_type(store.buffer.dtype)}, {width}> {name} = {{}};")
        with self.block(f"for (int lane = 0; lane < {width}; ++lane) if (lane < {count})", True):
            inner = site.at({axis: f"({first} + lane)"})
            inner.known |= loaded
            yield inner
            for store, name in packed.items():
                value = to_memory(self.value(store.value, inner), store.buffer.dtype)
                self.line(f"{name}.at[lane] = {value};")
            self.store([store for store in stores if store not in packed], inner)
        for store, name in packed.items():
            self.line(
                f"store_pack({self.address(store.buffer, store.at, start)}, {count}, {name});"
            )
