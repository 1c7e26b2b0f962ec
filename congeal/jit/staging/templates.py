"""Between staged strings or exceptions and the runtime's templates for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.jit.staging.signals import RAISED_AT
from congeal.jit.staging.values import Hole, Text, has_run, join_text
from congeal.runtime.messages import Failure, Field, Template
from congeal.runtime.numbers import is_staged, number_from
from congeal.runtime.tensor import Tensor


def _field(hole: Hole, values: list[Tensor]) -> Field:
    is_number = is_staged(hole.value)
    values.append(hole.value.tensor if is_number else hole.value)
    conversion = hole.conversion.replace("a", "r")
    return Field(
        len(values) - 1, is_number, conversion, hole.spec, is_number or hole.value.stop_gradient
    )


def as_template(text: Any, values: list[Tensor]) -> Template:
    """The template of a string or text; the tensors for its holes are added to `values`."""
    parts = text.parts if type(text) is Text else [text]
    return Template(
        tuple(_field(part, values) if isinstance(part, Hole) else part for part in parts)
    )


def as_failure(error: BaseException) -> tuple[Failure, list[Tensor]] | None:
    """How a program raises `error`; None if it has more state than plain arguments."""
    if (
        set(vars(error)) - {RAISED_AT}
        or error.__cause__
        or isinstance(error, (OSError, SystemExit))
    ):
        return None
    args, values = list[Any](), list[Tensor]()
    for arg in error.args:
        if type(arg) is Text and not any(type(x) is Hole and has_run(x.value) for x in arg.parts):
            args.append(as_template(arg, values))
        elif is_staged(arg) or isinstance(arg, Tensor):
            args.append(_field(Hole(arg, "", ""), values))
        elif arg is None or type(arg) in (str, int, float, bool):
            args.append(arg)
        else:
            return None
    return Failure(type(error), tuple(args)), values


def staged_exception(failure: Failure, values: Sequence[Tensor]) -> BaseException:
    """The exception of a library check, as an object that a handler can catch while tracing."""

    def part(item: str | Field) -> Any:
        return item if isinstance(item, str) else Hole(number_from(values[item.position]), "", "")

    return failure.type(*(join_text(*map(part, template.parts)) for template in failure.args))
