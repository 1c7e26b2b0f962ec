"""The table of how each primitive is said in ONNX."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from congeal.onnx.graph import Wire
from congeal.runtime.primitive import Primitive

# `(graph, op, *inputs, **attrs)` to the wire of the op's output. The op's checks have been made.
Rule: TypeAlias = Callable[..., Wire]

RULES: dict[Primitive, Rule] = {}


def translates(*primitives: Primitive) -> Callable[[Rule], Rule]:
    """Make the decorated function the rule of these primitives."""

    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, rule))
        return rule

    return register
