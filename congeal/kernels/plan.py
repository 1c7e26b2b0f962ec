"""The plan: control flow, scalar arithmetic, memory and launches, for any back end.

A buffer outside the arena holds one reference to a block of memory, or borrows an input's.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.layouts import Lazy
from congeal.kernels.loops import Kernel, signature_of
from congeal.runtime.errors import Location
from congeal.runtime.ir import Op, TensorType
from congeal.runtime.sizes import Size, Sizes, Symbol


def operands_in(*items: Any) -> list[Operand]:
    """The buffers, variables and symbols that expressions and sizes mention."""
    return signature_of(items)[1]


@dataclass(eq=False)
class Step:
    """One thing that the plan does."""

    @property
    def blocks(self) -> Sequence[list[Step]]:
        """The steps nested in this one."""
        return ()

    @cached_property
    def operands(self) -> list[Operand]:
        """Everything that the step itself reads or writes."""
        return operands_in(*(v for v in vars(self).values() if not isinstance(v, (list, Routine))))


@dataclass(eq=False)
class Assign(Step):
    """Compute a scalar."""

    target: Variable | Symbol
    value: Expr


@dataclass(eq=False)
class Launch(Step):
    """Run a kernel, and wait for it. `ops` are those whose work it does, for reports."""

    kernel: Kernel
    ops: tuple[Op, ...] = ()

    @cached_property
    def operands(self) -> list[Operand]:
        """With the sizes of what it writes, since that may be allocated just before."""
        sizes = [buffer.size for buffer in self.kernel.writes if type(buffer.size) is not int]
        return self.kernel.operands + (operands_in(*sizes) if sizes else [])


@dataclass(eq=False)
class Host(Step):
    """Call Python, always or only when `unless` is false; in that case the action raises.

    `action` takes a function that gives the values of sizes, and an array for each argument, which
    is a view or a scalar. It returns an array for each result.
    """

    action: Callable[[Callable[[Any], Any], list[np.ndarray]], Sequence[np.ndarray]]
    location: Location | None
    arguments: tuple[Lazy, ...] = ()
    sizes: tuple[Any, ...] = ()  # those that the action asks for
    results: tuple[tuple[Buffer, tuple[Symbol, ...]], ...] = ()
    unless: Expr | None = None

    @cached_property
    def given(self) -> list[Operand]:
        """What Python needs in order to rebuild the arguments and sizes."""
        return operands_in(self.sizes, *map(tuple, self.arguments))

    @cached_property
    def operands(self) -> list[Operand]:
        return self.given + operands_in(self.results, self.unless)


@dataclass(eq=False)
class Allocate(Step):
    """Give a buffer new memory; or, in a call that allows it, that of the input it goes `over`."""

    buffer: Buffer
    over: int | None = None


@dataclass(eq=False)
class Release(Step):
    """Drop a buffer's reference."""

    buffer: Buffer


@dataclass(eq=False)
class Share(Step):
    """Let `target` refer to `source` from an offset on; if it `moves`, `source` no longer does."""

    target: Buffer
    source: Buffer
    offset: Size = 0
    moves: bool = False


@dataclass(eq=False)
class Reserve(Step):
    """Make `buffer` safe to write, with room in each row for `needed` elements.

    Its rows lie `pitch` apart and hold `used` elements. They are copied only if something else
    refers to them or they are too short, and then get twice the room if they are growing.
    """

    buffer: Buffer
    rows: Size
    pitch: Size
    used: Size
    needed: Size
    new_pitch: Symbol


@dataclass(eq=False)
class If(Step):
    """Run one list of steps or the other."""

    flag: Expr
    then: list[Step]
    otherwise: list[Step]

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise


@dataclass(eq=False)
class While(Step):
    """Repeat `body` while `flag`, which it assigns, is set."""

    flag: Variable
    body: list[Step]

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return (self.body,)


@dataclass(eq=False)
class Routine:
    """A recursive function. It may read the operands of the steps around its definition."""

    params: tuple[Operand, ...] = ()
    results: tuple[Operand, ...] = ()
    body: list[Step] = field(default_factory=list)


@dataclass(eq=False)
class Call(Step):
    """Run a routine. References move from the arguments into it, and out to the results."""

    routine: Routine
    arguments: tuple[Operand, ...]
    results: tuple[Operand, ...]
    defines: bool  # False for a call from inside the routine
    location: Location | None

    @property
    def blocks(self) -> Sequence[list[Step]]:
        return (self.routine.body,) if self.defines else ()


class Output(NamedTuple):
    """A row-major result of the program."""

    buffer: Buffer
    shape: Sizes


@dataclass(eq=False)
class Plan:
    """A lowered program. `prepare` fills the derived buffers when an input in `watched` is new."""

    inputs: list[TensorType]
    steps: list[Step] = field(default_factory=list)
    outputs: list[Output] = field(default_factory=list)
    constants: list[np.ndarray] = field(default_factory=list)
    prepare: list[Step] = field(default_factory=list)
    derived: list[Buffer] = field(default_factory=list)
    watched: list[int] = field(default_factory=list)
    packings: dict[int, Any] = field(default_factory=dict)  # of the inputs that come packed
    overwrites: dict[int, int] = field(default_factory=dict)  # from outputs to inputs
    arena_bytes: int = 0

    @cached_property
    def repeats(self) -> bool:
        """Whether it has a loop or a recursion."""
        return any(isinstance(step, (While, Call)) for step in every_step(self.steps))


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """Each step, before those nested in it."""
    for step in steps:
        yield step
        for block in step.blocks:
            yield from every_step(block)


def every_block(steps: list[Step]) -> list[list[Step]]:
    """`steps`, and each list nested in it."""
    return [steps, *(block for step in every_step(steps) for block in step.blocks)]
