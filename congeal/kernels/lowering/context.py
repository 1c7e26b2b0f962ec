"""The state of a lowering, and the driver that applies a rule to each op."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer, Expr, Variable
from congeal.kernels.layouts import Lazy, NotStrided
from congeal.kernels.loops import Kernel, Loops, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.conditions import Condition
from congeal.kernels.lowering.origins import Origins
from congeal.kernels.plan import Assign, Host, Launch, Plan, Routine, Step
from congeal.runtime import prims
from congeal.runtime.dtypes import DType, bool_, int64
from congeal.runtime.ir import Block, Op, Program, Value
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Size, Sizes, Symbol, product

_MAX_DEPTH = 40  # a longer chain is cut, so that rewriting it stays cheap

# A rule takes the lowering, the op's inputs and its attributes, and returns its outputs.
Rule = Callable[..., Lazy | Sequence[Lazy]]
_SomeRule = TypeVar("_SomeRule", bound=Rule)
RULES: dict[Primitive, Rule] = {}


def lowers(*primitives: Primitive) -> Callable[[_SomeRule], _SomeRule]:
    """Register the rule for some primitives."""

    def register(rule: _SomeRule) -> _SomeRule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register


class Target(Protocol):
    """What a lowering needs to know about a back end."""

    def panel_width(self, dtype: DType, columns: Size) -> int:
        """How many columns of a product's right side should lie side by side."""


class _AlwaysFails(Exception):
    """The op raises whenever it is reached."""


def is_scalar(shape: Sizes) -> bool:
    """Whether a tensor has one element, and so lives in a variable."""
    return all(size == 1 for size in shape)


def _is_one_step(lazy: Lazy) -> bool:
    """A view that is scaled or shifted by a number is quicker to compute again than to store."""
    varying = [Lazy((), arg) for arg in lazy.expr.args if arg.axes]
    is_light = lazy.expr.op in ("add", "subtract", "multiply", "neg")
    return is_light and len(varying) == 1 and varying[0].is_view


class Lowering:
    """Turns ops into steps. A value stays an expression until something needs it in memory."""

    op: Op

    def __init__(self, program: Program, target: Target, rules: Mapping[Primitive, Rule]) -> None:
        self._rules = RULES | dict(rules)
        self.target, self.switches = target, program.switches
        self.plan = Plan([value.type for value in program.inputs])
        self.steps = self.plan.steps
        self.steady = program.steady - set(program.updates.values())
        self.values: dict[Value, Lazy] = {}
        self.routines: dict[Any, Routine] = {}
        self.repeats = False  # whether the current steps are in a loop or a recursion
        self.origins = Origins()
        self._proven: set[Expr] = set()
        self._last_use: dict[Value, int] = {}
        self._position = 0
        self._uses: Counter[Value] = Counter()
        self._results: set[Value] = set()
        self._count_uses(program.body)

    def _count_uses(self, block: Block) -> None:
        self._results.update(block.results)
        # In `x * x` both sides are one expression.
        read = (
            set(op.inputs) if op.primitive.kind == "elementwise" else op.inputs for op in block.ops
        )
        for value in itertools.chain(*read, block.results):
            self._uses[value] += 1 if value.block is block else 2
        for op in block.ops:
            for region in op.regions:
                self._count_uses(region)

    def block(self, block: Block) -> list[Lazy]:
        """Lower the ops of a block whose parameters are bound, and return its results."""
        self._last_use = {}
        for position, op in enumerate(block.ops):
            self._last_use.update(dict.fromkeys(op.dependencies() if op.regions else (), position))
            self._last_use.update(dict.fromkeys(op.inputs, position))
        self._last_use.update(dict.fromkeys(block.results, len(block.ops)))
        for self._position, self.op in enumerate(block.ops):
            op = self.op
            self.origins.begin(op, op.inputs, self.values)
            for value, lazy in zip(op.outputs, self._outputs_of(op), strict=True):
                self.bind(value, lazy)
        self.origins.begin(None, block.results, self.values)
        return [self.values[result] for result in block.results]

    def _outputs_of(self, op: Op) -> Sequence[Lazy]:
        try:
            for value in op.outputs:
                if not op.regions and not value.defined_symbols() and op.primitive.name != "recur":
                    self.require(conditions.is_shape(value.shape))
            rule = self._rules[op.primitive]
            result = rule(self, *(self.values[v] for v in op.inputs), **op.attrs)
        except _AlwaysFails:
            return [Lazy(value.shape, ex.constant(0, value.dtype)) for value in op.outputs]
        return [result] if isinstance(result, Lazy) else result

    def bind(self, value: Value, lazy: Lazy) -> None:
        """Say what a value is. It is computed now if leaving it lazy would repeat work."""
        if 0 in value.shape:
            lazy = Lazy(value.shape, ex.constant(0, value.dtype))
        elif is_scalar(value.shape):
            lazy = Lazy(value.shape, self.scalar(lazy.expr))
        elif not lazy.is_cheap and value in self._results:  # here, it can fuse with its sources
            lazy = self.copied(lazy)
        elif not lazy.is_cheap and (
            self._uses[value] > 1
            and not _is_one_step(lazy)
            or lazy.expr.depth > _MAX_DEPTH
            or not self.switches.fuse
        ):
            lazy = self.stored(lazy)
        self.origins.bind(value, lazy, is_computed=is_scalar(value.shape))
        self.values[value] = lazy

    def only_reader(self, value: Value) -> Op | None:
        """The op that reads a value of the current block, if nothing else does."""
        if self._uses[value] != 1 or value in self._results:
            return None
        return value.block.ops[self._last_use[value]]

    def is_last_use(self, value: Value) -> bool:
        """Whether the rest of the current block does without a value."""
        return self._last_use[value] == self._position

    def needed_later(self) -> list[Value]:
        """The values that exist now and that the rest of the current block uses."""
        later = (value for value, last in self._last_use.items() if last > self._position)
        return [value for value in later if value in self.values]

    @contextmanager
    def inside(self, steps: list[Step], repeats: bool = False) -> Iterator[None]:
        """Add steps to a nested list. What they compute or prove is forgotten afterwards."""
        saved = vars(self).copy()
        self.steps, self.repeats = steps, self.repeats or repeats
        self.values, self._proven = dict(self.values), set(self._proven)
        yield
        vars(self).update(saved)
        self.origins.begin(self.op, self.op.inputs, self.values)

    def scalar(self, expr: Expr) -> Expr:
        """Compute an expression that has no axes, now."""
        if not expr.args:
            return expr
        variable = Variable(expr.dtype)
        self.steps.append(Assign(variable, expr))
        return ex.read(variable)

    def size(self, expr: Expr, kind: type[Symbol] = Symbol) -> Size:
        """An int64 expression that is not negative, as a size."""
        symbol = kind()
        self.steps.append(Assign(symbol, expr))
        return symbol.size

    def blocks_in(self, size: Size, block: int) -> Size:
        """How many blocks of a given length cover `size`."""
        if isinstance(size, int):
            return -(-size // block)
        divisor = ex.constant(block, int64)
        return self.size(ex.apply("floor_divide", ex.index(size + block - 1), divisor))

    def buffer(self, dtype: DType, size: Size, storage: ex.Storage = "temporary") -> Buffer:
        """A new buffer of the current block."""
        op = getattr(self, "op", None)
        return Buffer(dtype, size, storage, self.steps, location=op and op.location)

    def empty(self, dtype: DType, shape: Sizes) -> Lazy:
        """A row-major view of a new buffer."""
        return Lazy.over(self.buffer(dtype, product(shape)), shape)

    def launch(self, kernel: Kernel) -> None:
        """Add a kernel, unless it plainly stores nothing."""
        if not (
            isinstance(kernel, Loops) and 0 in (kernel.shape if kernel.ordered else kernel.outer)
        ):
            self.steps.append(Launch(kernel, self.origins.of_kernel(kernel)))

    def write(self, target: Lazy, source: Lazy) -> None:
        """Compute `source` into the view `target`."""
        self.launch(Loops(target.shape, (Store(target.buffer, target.expr.args[0], source.expr),)))

    def copied(self, lazy: Lazy) -> Lazy:
        """A row-major view of a new buffer with the tensor's elements."""
        target = self.empty(lazy.expr.dtype, lazy.shape)
        self.write(target, lazy)
        return target

    def dense(self, lazy: Lazy) -> Lazy:
        """The tensor as a row-major view."""
        return self.copied(lazy) if lazy.pitch() is None else lazy

    def stored(self, lazy: Lazy) -> Lazy:
        """The tensor as a view; a new one keeps the layout of what it is computed from."""
        if lazy.is_view:
            return lazy
        order = lazy.preferred_order()
        return self.copied(lazy.transposed(order)).restored(order)

    def reusable(self, lazy: Lazy) -> Lazy:
        """The tensor in a form whose elements may be read many times."""
        return lazy if lazy.is_cheap else self.stored(lazy)

    def reshaped(self, lazy: Lazy, shape: Sizes) -> Lazy:
        try:
            return lazy.reshaped(shape)
        except NotStrided:
            return self.copied(lazy).reshaped(shape)

    def positions(self, index: Lazy, size: Size) -> Lazy:
        """Positions that are safe to use on an axis, by the back end's rule for `wrap_index`."""
        return self._rules[prims.wrap_index](self, index, size=size)  # type: ignore[return-value]

    def require(self, *wanted: Condition) -> None:
        """Unless all hold, raise what the interpreter would for the current op."""
        op = self.op
        sizes = (*op.attrs.values(), *(value.shape for value in op.inputs))
        kept = tuple(size for size in sizes if type(size) is tuple or hasattr(size, "terms"))
        self.check(conditions.all_of(*wanted), partial(conditions.explain, op), sizes=kept)

    def check(self, holds: Condition, action: Callable[..., Any], **given: Any) -> None:
        """Unless `holds`, call `action`, which raises."""
        if holds is True or holds is ex.TRUE or holds in self._proven:
            return
        flag = ex.constant(False, bool_) if holds is False else holds
        op = getattr(self, "op", None)
        self.steps.append(Host(action, op and op.location, unless=flag, **given))
        if holds is False:
            raise _AlwaysFails
        self._proven.add(holds)
