"""Writes a plan as a Python function that queues its launches.

A buffer is two names: `b3` is its address, and `k3` its block, or None if the memory is borrowed.
The name of a scalar holds its value, or its address if it lives on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, singledispatchmethod
from typing import Any

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels import plan as steps
from congeal.kernels.cuda import host
from congeal.kernels.cuda.checks import Checks
from congeal.kernels.cuda.products import Gemm
from congeal.kernels.cuda.replacing import Replace
from congeal.kernels.cuda.scalars import Scalars
from congeal.kernels.cuda.workspace import CELL_BYTES
from congeal.kernels.cuda.writer import Rendered, Writer, dtype_of
from congeal.kernels.expressions import Buffer, Expr, Operand, Variable
from congeal.kernels.layouts import Lazy
from congeal.kernels.loops import Kernel
from congeal.kernels.plan import Plan, Step
from congeal.kernels.rebasing import rebased
from congeal.runtime.dtypes import FLOATS, bool_, float64, int64
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.sizes import Symbol, describe, product

_WRAPPED = "(({} + 2**63) % 2**64 - 2**63)"
_ON_ANY = {"equal": "{} == {}", "not_equal": "{} != {}", "less": "{} < {}"}
_ON_ANY |= {"less_equal": "{} <= {}", "where": "{1} if {0} else {2}"}
_ON_EXACT = {"bit_and": "{} & {}", "bit_or": "{} | {}", "bit_xor": "{} ^ {}"}
_ON_EXACT |= {"maximum": "max({}, {})", "minimum": "min({}, {})"}
_SUMS = {"add": "{} + {}", "subtract": "{} - {}", "multiply": "{} * {}", "abs": "abs({})"}
# Where Python's operators give NumPy's results; `host.apply` does the rest.
_OPERATORS = {
    bool_: _ON_ANY | _ON_EXACT | {"bit_not": "not {}"},
    int64: _ON_ANY | _ON_EXACT | {name: _WRAPPED.format(text) for name, text in _SUMS.items()},
    float64: _ON_ANY | _SUMS,
}


def _own_steps(block: Sequence[Step]) -> Iterator[Step]:
    """The steps of one function, without those of the routines that it defines."""
    for step in block:
        yield step
        for inner in () if isinstance(step, steps.Call) else step.blocks:
            yield from _own_steps(inner)


class Walker:
    """`source` defines `prepare` and `main`, given `namespace` and the loaded `kernels`.

    `render` gives a kernel's number in `kernels`, and its form. The buffers in `overwriting` may
    take the memory of an input; the other outputs in `updates` may be copied over theirs.
    """

    def __init__(
        self,
        plan: Plan,
        on_device: Collection[Operand],
        overwriting: Collection[Buffer],
        updates: Mapping[int, int],
        checks: Checks,
        render: Callable[[Kernel, Writer], tuple[int, Rendered]],
    ) -> None:
        self.on_device, self.overwriting, self.render = on_device, overwriting, render
        self.updates, self.checks = updates, checks
        self._failed: Variable | None = None  # what stops the kernels, once there are checks
        self.namespace: dict[str, Any] = {"host": host, "full": np.full}
        self._numbers: dict[Any, int] = {}
        self._lines: list[str] = []
        self._depth = 0
        # When each output's memory leaves with the caller.
        leaves = {
            output.buffer: "not in_place" if position in updates else "True"
            for position, output in enumerate(plan.outputs)
        }
        shares = (step for step in plan.steps if isinstance(step, steps.Share))
        self._results = {
            step.source: leaves[step.target] for step in shares if step.target in leaves
        }
        with self.block("def prepare(work, inputs, constants, derived):"):
            self.walk(plan.prepare)
        with self.block("def main(work, inputs, constants, derived, arrays, in_place):"):
            self._main(plan)
        self.source = "\n".join(self._lines)

    def _main(self, plan: Plan) -> None:
        if cells := self.checks.cells:
            self._failed = self.checks.failed
            explain = self.held(partial(host.raise_deferred, self.checks))
            self.line(f"status = work.watch({len(cells)}, {explain})")
        for at, variable in enumerate(cells):
            self.line(f"{self.name(variable)} = status + {CELL_BYTES * at}")
        with self._frame(plan.steps, (), plan.arena_bytes):
            self.walk(plan.steps)
            self._outputs(plan)
        self.line(f"return ({''.join(f'r{at}, ' for at in range(len(plan.outputs)))})")

    def _outputs(self, plan: Plan) -> None:
        self.line("copies = []")
        for position, (buffer, shape) in enumerate(plan.outputs):
            slot = self.slot(buffer)
            made = f"work.result({slot}, {self.held(buffer.dtype)}, {self.size(shape)})"
            if (old := self.updates.get(position)) is not None:
                size = self.size(product(shape) * buffer.dtype.itemsize)
                is_over = f"in_place and work.replace(inputs[{old}], {slot}, {size}, copies)"
                made = f"arrays[{old}] if {is_over} else {made}"
            self.line(f"r{position} = {made}")
        if self.updates:  # last, since another result may be a copy of an old input
            self._run(Replace(), ", copies")

    @contextmanager
    def _frame(
        self, body: list[Step], given: Collection[Operand], arena: int = 0
    ) -> Iterator[None]:
        """Memory for the arena, and after it for the function's variables on the device."""
        targets: list[Operand] = []
        for step in _own_steps(body):
            if isinstance(step, steps.Launch) and isinstance(step.kernel, Scalars):
                targets += [variable for variable, _ in step.kernel.assignments]
            elif isinstance(step, steps.Call):
                targets += [result for result in step.results if result in self.on_device]
        elsewhere = {*given, *self.checks.cells}
        cells = [variable for variable in dict.fromkeys(targets) if variable not in elsewhere]
        if size := arena + CELL_BYTES * len(cells):
            self.line(f"frame = work.allocate({size})")
        if arena:
            self.line("arena = frame.address")
        for at, variable in enumerate(cells):
            self.line(f"{self.name(variable)} = frame.address + {arena + CELL_BYTES * at}")
        yield
        if size:
            self.line("work.release(frame)")

    def line(self, text: str) -> None:
        self._lines.append(" " * self._depth + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head)
        self._depth += 1
        self.line("pass")
        yield
        self._depth -= 1

    def held(self, value: Any) -> str:
        """A name for an object."""
        self.namespace[name := f"c{len(self.namespace)}"] = value
        return name

    def name(self, operand: Any) -> str:
        """The value or the address of an operand."""
        if isinstance(operand, Buffer) and operand.storage not in ("temporary", "shared"):
            forms = {"arena": "arena + {}", "derived": "derived[{}].address"}
            return forms.get(operand.storage, f"{operand.storage}s[{{}}]").format(operand.position)
        number = self._numbers.setdefault(operand, len(self._numbers))
        return f"{'b' if isinstance(operand, Buffer) else 'v'}{number}"

    def block_of(self, buffer: Buffer) -> str:
        is_own = buffer.storage in ("temporary", "shared")
        return f"k{self.name(buffer)[1:]}" if is_own else "None"

    def slot(self, operand: Operand) -> str:
        """All the names that hold an operand."""
        name = self.name(operand)
        return f"{name}, {self.block_of(operand)}" if isinstance(operand, Buffer) else name

    def size(self, size: Any) -> str:
        """A size, or a tuple of them."""
        if isinstance(size, tuple):
            return f"({''.join(f'{self.size(part)}, ' for part in size)})"
        return f"({describe(size, self._number)})"

    def _number(self, scalar: Variable | Symbol) -> str:
        name = self.name(scalar)
        return self._fetch(name, dtype_of(scalar)) if scalar in self.on_device else name

    def element(self, buffer: Buffer, offset: str) -> str:
        return f"{self.name(buffer)} + {offset} * {buffer.dtype.itemsize}"

    def _fetch(self, address: str, dtype: Any) -> str:
        return f"host.as_number(work.read({address}, {self.held(dtype)}, 1))"

    def value(self, root: Expr) -> str:
        """Compute a scalar on the host, which waits for the device if it reads from there."""
        names: dict[Expr, str] = {}
        for expr in ex.walk([root]):
            text = self._formula(expr, [names[arg] for arg in expr.args])
            if expr.args or text.startswith("host."):
                self.line(f"t{len(names)} = {text}")
                text = f"t{len(names)}"
            names[expr] = text
        return names[root]

    def _formula(self, expr: Expr, args: list[str]) -> str:
        match expr.op:
            case "constant":
                return self.held(host.as_number(np.frombuffer(expr.attr, expr.dtype)))
            case "index":
                return ("float" if expr.dtype in FLOATS else "") + self.size(expr.attr[0])
            case "extent":
                return f"arrays[{expr.attr[0]}].shape[{expr.attr[1]}]"
            case "variable":
                return self._number(expr.attr)
            case "load":
                address = self.element(expr.attr, f"({args[0]} + {args[1]})")
                return f"{self._fetch(address, expr.dtype)} if {args[2]} else 0"
            case "bits":
                return f"host.bits_of({args[0]})"
        if text := _OPERATORS.get(expr.args[-1].dtype, _ON_ANY).get(expr.op):
            return text.format(*args)
        types = self.held([arg.dtype for arg in expr.args])
        args += [f"dtype={self.held(expr.dtype)}"] * (expr.op == "cast")
        return f"host.apply({self.held(PRIMITIVES[expr.op])}, {types}, {', '.join(args)})"

    def walk(self, block: Sequence[Step]) -> None:
        for step in block:
            self.step(step)

    @singledispatchmethod
    def step(self, step: Step) -> None:
        raise TypeError(f"the CUDA back end cannot walk {step}")

    @step.register
    def _assign(self, step: steps.Assign) -> None:
        self.line(f"{self.name(step.target)} = {self.value(step.value)}")

    def _argument(self, operand: Operand) -> str:
        if not isinstance(operand, Variable) or operand in self.on_device:
            return self.name(operand)
        return f"{'host.bits_of' if operand.dtype in FLOATS else 'int'}({self.name(operand)})"

    @step.register
    def _launch(self, step: steps.Launch) -> None:
        if isinstance(kernel := step.kernel, Gemm):
            sizes = self.size((kernel.batch, kernel.rows, kernel.columns, kernel.depth))
            sides = "".join(
                f"{self.element(x.buffer, self.size(x.offset))}, {self.size(x.pitch)}, "
                f"{self.size(x.step)}, {int(x.is_transposed)}, "
                for x in (kernel.left, kernel.right)
            )
            dtype = self.held(kernel.out.dtype)
            return self.line(f"work.multiply({dtype}, {sizes}, ({sides}{self.name(kernel.out)}))")
        self._run(kernel)

    def _run(self, kernel: Kernel, more: str = "") -> None:
        kernel, bases = rebased(kernel)
        writer = Writer(kernel, self.on_device, self._failed)
        number, rendered = self.render(kernel, writer)
        moved: dict[Operand, str] = {b: self.element(b, str(base)) for b, base in bases.items()}
        given = "".join(f"{moved.get(x) or self._argument(x)}, " for x in writer.names)
        sizes = "".join(f", {self.size(size)}" for size in rendered.sizes) + more
        self.line(f"{self.held(rendered.launch)}(work, kernels[{number}], ({given}){sizes})")
        if isinstance(kernel, Scalars) and self.checks.failed in dict(kernel.assignments):
            self.line("work.note_check()")

    def _array(self, x: Lazy) -> str:
        dtype, shape = self.held(x.expr.dtype), self.size(x.shape)
        if not x.is_view:
            return f"full({shape}, {0 if 0 in x.shape else self.value(x.expr)}, {dtype})"
        first = self.element(x.buffer, self.size(x.offset))
        return f"host.fetch_view(work, {first}, {dtype}, {shape}, {self.size(x.strides)})"

    @step.register
    def _host(self, step: steps.Host) -> None:
        with self.block(f"if not {self.value(step.unless) if step.unless else False}:"):
            self.line("arguments = []")
            for x in step.arguments:
                self.line(f"arguments.append({self._array(x)})")
            symbols = [symbol for symbol in step.given if isinstance(symbol, Symbol)]
            sizes = ", ".join(f"{self.held(x)}: {self._number(x)}" for x in symbols)
            results = [
                n for b, shape in step.results for n in (self.block_of(b), *map(self.name, shape))
            ]
            call = f"host.perform(work, {self.held(step)}, {{{sizes}}}, arguments)"
            self.line(f"[{', '.join(results)}] = {call}")
            for buffer, _ in step.results:
                self.line(f"{self.name(buffer)} = {self.block_of(buffer)}.address")

    @step.register
    def _allocate(self, step: steps.Allocate) -> None:
        buffer, block = step.buffer, self.block_of(step.buffer)
        size = self.size(buffer.size * buffer.dtype.itemsize)
        leaves = self._results.get(buffer, "False")
        new = f"work.allocate({size}, {self.held(buffer.location)}, {leaves})"
        if buffer.storage == "derived":
            return self.line(f"derived[{buffer.position}] = {new}")
        fresh = f"({block} := {new}).address, {block}"
        over = (
            f"(inputs[{step.over}], None) if in_place else " if buffer in self.overwriting else ""
        )
        self.line(f"{self.slot(buffer)} = {over}({fresh})")

    @step.register
    def _release(self, step: steps.Release) -> None:
        self.line(f"work.release({self.block_of(step.buffer)})")

    @step.register
    def _share(self, step: steps.Share) -> None:
        address, block = (
            self.element(step.source, self.size(step.offset)),
            self.block_of(step.source),
        )
        self.line(f"{self.slot(step.target)} = {address}, {block}")
        if block != "None":
            self.line(f"{block} = None" if step.moves else f"if {block}: {block}.count += 1")

    @step.register
    def _reserve(self, step: steps.Reserve) -> None:
        unit, slot, at = step.buffer.dtype.itemsize, self.slot(step.buffer), step.buffer.location
        lengths = self.size((step.rows, step.pitch * unit, step.used * unit, step.needed * unit))
        self.line(f"{slot}, pitch = work.reserve({slot}, {lengths}, {self.held(at)})")
        self.line(f"{self.name(step.new_pitch)} = pitch // {unit}")

    @step.register
    def _if(self, step: steps.If) -> None:
        with self.block(f"if {self.value(step.flag)}:"):
            self.walk(step.then)
        with self.block("else:"):
            self.walk(step.otherwise)

    @step.register
    def _while(self, step: steps.While) -> None:
        with self.block("while True:"):
            self.line(f"if not {self.value(ex.read(step.flag))}: break")
            self.walk(step.body)

    @step.register
    def _call(self, step: steps.Call) -> None:
        """A result on the device goes straight to the caller's cell, whose address is passed."""

        def split(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> tuple[str, str]:
            given = [*inputs, *(x for x in outputs if x in self.on_device)]
            returned = (x for x in outputs if x not in self.on_device)
            return ", ".join(map(self.slot, given)), ", ".join(map(self.slot, returned))

        routine, name = step.routine, self.name(step.routine)
        if step.defines:
            parameters, results = split(routine.params, routine.results)
            with self.block(f"def {name}({parameters}):"):
                with self._frame(routine.body, routine.results):
                    self.walk(routine.body)
                self.line(f"return [{results}]")
        arguments, results = split(step.arguments, step.results)
        self.line(f"[{results}] = {name}({arguments})")
