"""From a Program to a plan and its kernels. Nothing here knows a back end."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

from congeal.kernels import expressions as ex
from congeal.kernels.bands import run_in_bands
from congeal.kernels.expressions import Buffer
from congeal.kernels.fusion import fuse
from congeal.kernels.hoisting import hoist_from_loops, set_aside_steady_work
from congeal.kernels.layouts import Lazy
from congeal.kernels.lowering import conditions, control, convolution, effects, masking  # noqa: F401
from congeal.kernels.lowering.context import Lowering
from congeal.kernels.memory import plan_memory
from congeal.kernels.overwriting import plan_overwrites
from congeal.kernels.packing import take_packed
from congeal.kernels.plan import Assign, Output, Plan, Share
from congeal.runtime.dtypes import int64
from congeal.runtime.ir import Program, TensorType
from congeal.runtime.sizes import Size, Sizes, product

__all__ = ["lower_program", "stages_of_plan", "wrong_input"]


def lower_program(program: Program, target: Any, rules: Mapping[Any, Any] | None = None) -> Plan:
    """The plan for `program`, fused and with its memory laid out.

    `rules` replace those of some primitives. `target` is the `Target` that the ordinary rules for
    products ask, so a back end that replaces them needs none.
    """
    *_, plan = stages_of_plan(program, target, rules)
    return plan


def stages_of_plan(
    program: Program, target: Any, rules: Mapping[Any, Any] | None = None
) -> Iterator[Plan]:
    """The plan once it has its products, which a back end may start on; and when it is finished."""
    lower = Lowering(program, target, rules or {})
    _bind_inputs(lower, program)
    for result in [lower.dense(result) for result in lower.block(program.body)]:
        buffer = lower.buffer(result.buffer.dtype, result.size, "shared")
        lower.steps.append(Share(buffer, result.buffer, result.offset))
        lower.plan.outputs.append(Output(buffer, result.shape))
    yield lower.plan
    set_aside_steady_work(lower.plan, lower.steady)
    hoist_from_loops(lower.plan)
    if program.switches.fuse:
        fuse(lower.plan)
        if target is not None:
            run_in_bands(lower.plan)
    plan_memory(lower.plan, program.switches)
    if program.updates and program.switches.enable_inplace:
        plan_overwrites(lower.plan, program.updates)
    if program.packable:
        take_packed(lower.plan, program.packable)
    yield lower.plan


def wrong_input(expected: TensorType, dtype: Any, shape: Sizes) -> ValueError:
    """The error for an argument that does not fit the program."""
    return ValueError(f"expected {expected}, not {dtype}{list(shape)}")


def _reject(expected: TensorType, shape: Sizes, resolve: Callable[[Any], Any], _: Any) -> NoReturn:
    raise wrong_input(expected, expected.dtype, resolve(shape))


def _bind_inputs(lower: Lowering, program: Program) -> None:
    """The caller has checked dtypes, ranks and constant sizes; the plan checks the others."""
    shapes = []
    for position, value in enumerate(program.inputs):
        own = {symbol.axis: symbol for symbol in value.defined_symbols()}
        shape: list[Size] = list(value.shape)
        for axis, size in enumerate(value.shape):
            extent = ex.make("extent", int64, attr=(position, axis))
            if axis in own:
                lower.steps.append(Assign(own[axis], extent))
            elif not isinstance(size, int):
                shape[axis] = lower.size(extent)
        shapes.append(tuple(shape))
    for position, (value, actual) in enumerate(zip(program.inputs, shapes, strict=True)):
        fits = conditions.all_of(*map(conditions.equal, actual, value.shape))
        lower.check(fits, partial(_reject, value.type, actual), sizes=actual)
        buffer = Buffer(value.dtype, product(value.shape), "input", position=position)
        lower.bind(value, Lazy.over(buffer, value.shape))
