"""The text of the functions that a call goes through."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from congeal.jit.staging.checks import Checks, Miss
from congeal.jit.staging.forms import DIFFERS, Form
from congeal.jit.staging.guards import Guards
from congeal.jit.staging.values import KEYS
from congeal.jit.tracing import RETURNED

# The handlers are for what a changed object may raise while the guards fetch from it.
_STABLE = """
def stable():
    global epoch
    now = structure.epoch
    try:
{guards}
    except (AttributeError, LookupError, TypeError, ValueError):
        return unreadable
    epoch = now
"""
_GUARDED = """
def {name}({parameters}):
    if structure.epoch != epoch and (miss := stable()):
        return miss
    try:
{guards}
    except (AttributeError, LookupError, TypeError, ValueError):
        return unreadable
{body}
"""
# Stands in for StaticFunction.__call__, and leaves dtypes and shapes for the program to check.
_DIRECT = """
def direct(*args, **kwargs):
    if kwargs or len(args) != {count} or structure.epoch != direct_epoch or state.tracer:
        return otherwise(*args, **kwargs)
    [{parameters}] = args
    try:
        while True:
{guards}
            out = run({arrays})
{result}
    except (AttributeError, LookupError, TypeError, ValueError):
        if check(*args) is None:
            raise
    return otherwise(*args)
"""


def _indented(lines: Sequence[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines or ["pass"]), "    " * depth)


def _guards(checks: Checks, lines: Sequence[str | Miss], action: str = "return {}") -> list[str]:
    return [
        line
        if isinstance(line, str)
        else f"if not ({line.condition}): {action.format(checks.constant(line))}"
        for line in lines
    ]


def _parameters(count: int) -> str:
    return ", ".join(f"a{at}" for at in range(count))


def stable_source(checks: Checks) -> str:
    """`stable()`: the guards that only a new structure epoch can break."""
    return _STABLE.format(guards=_indented(_guards(checks, checks.stable), 2))


def guarded_source(name: str, checks: Checks, count: int, body: Sequence[str]) -> str:
    """A function of the arguments that returns a Miss, or else runs `body`."""
    guards = _indented(_guards(checks, checks.lines), 2)
    return _GUARDED.format(
        name=name, parameters=_parameters(count), guards=guards, body=_indented(body, 1)
    )


def direct_source(checks: Checks, count: int, arrays: str, result: Sequence[str]) -> str:
    """`direct(*args, **kwargs)`: the whole call in one frame; on a miss, `otherwise`."""
    lines = [line for line in checks.lines if isinstance(line, str) or not line.is_repeated]
    guards = _indented(_guards(checks, lines, "break"), 3)
    return _DIRECT.format(
        count=count,
        parameters=_parameters(count),
        guards=guards,
        arrays=arrays,
        result=_indented(result, 3),
    )


def _is_literal(form: Form) -> bool:
    if form.same is not DIFFERS or form.kind in ("tensor", "number"):
        return True
    is_ordinary = form.kind in ("list", "tuple", "dict") and KEYS not in (form.keys or ())
    return is_ordinary and form.meta in (list, tuple, (dict, None))


def result_source(state: Form, guards: Guards) -> list[str] | None:
    """Code that returns the result from `out`, if it has only tensors, numbers and containers."""
    exit = state.children[0]
    if exit.meta is not RETURNED or not all(map(_is_literal, exit.children[0].nodes())):
        return None
    positions = {id(leaf): at for at, leaf in enumerate(state.leaves())}
    lines, names, constant = list[str](), dict[int, str](), guards.checks.constant

    def build(form: Form) -> str:
        if form.same is not DIFFERS:
            source = guards.outside.get(id(form.same))
            return source.expression if source else constant(form.same)
        if id(form) not in names:
            name = names[id(form)] = f"r{len(names)}"
            items = list(map(build, form.children))
            if form.kind == "tensor":
                value = f"new(Tensor); {name}._data = out[{positions[id(form)]}]"
            elif form.kind == "number":
                value = f"out[{positions[id(form)]}].item()"
            elif form.keys is not None:
                pairs = zip(map(constant, form.keys), items, strict=True)
                value = "{" + ", ".join(map(": ".join, pairs)) + "}"
            else:
                value = ("[{}]" if form.meta is list else "({})").format(
                    "".join(f"{item}, " for item in items)
                )
            lines.append(f"{name} = {value}")
        return names[id(form)]

    result = build(exit.children[0])
    return [*lines, f"return {result}"]
