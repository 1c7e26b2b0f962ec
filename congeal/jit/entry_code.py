"""The generated functions that a call goes through: guards, and then a body."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from congeal.jit.runner import Runner
from congeal.jit.staging.checks import Checks, Miss
from congeal.runtime.state import state, structure
from congeal.runtime.tensor import Tensor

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
# Stands in for `__call__`, and leaves dtypes and shapes for the program to check.
_DIRECT = """
def direct(*args, **kwargs):
    if kwargs or len(args) != {count} or structure.epoch != direct_epoch or state.tracer:
        return otherwise(*args, **kwargs)
    [{parameters}] = args
    try:
        while True:
{guards}
{body}
    except (AttributeError, LookupError, TypeError, ValueError):
        if check(*args) is None:
            raise
    return otherwise(*args)
"""


def array_source(expression: str, tensor: Tensor | None) -> str:
    """The array of an input. The guards must bring it up to date unless `tensor` is a view."""
    is_view = tensor is not None and tensor._base is not None
    return f"{expression}._read()" if is_view else f"{expression}._data"


class EntryCode:
    """`call(*arguments)` gives a Miss, or else runs `body`; `check(*arguments)` only tests.

    Args:
        body: lines that end in a `return`. The arguments are `a0`, `a1` and so on.
        arrays: the program's inputs, if the call changes nothing and so may start before all is
            checked. `body` then finds the program's results in `out`.
        gives_tensor: whether `body` only makes a tensor of the first of those.
    """

    def __init__(
        self,
        checks: Checks,
        count: int,
        runner: Runner,
        body: Sequence[str],
        arrays: Sequence[str] | None,
        gives_tensor: bool,
    ) -> None:
        self.runner, self._checks, self._count = runner, checks, count
        self._body = body if arrays is None else [f"out = run({', '.join(arrays)})", *body]
        self._arrays, self._gives_tensor = arrays, gives_tensor
        self._namespace: dict[str, Any] = checks.namespace | {
            "state": state,
            "structure": structure,
            "epoch": None,
            "unreadable": Miss("an attribute, item or variable that is gone"),
            "new": object.__new__,
            "run": self._first_run,
            "check": self._first_check,
        }
        self._define("stable", _STABLE, guards=self._guards(checks.stable, 2))
        self.call = self._guarded("call", self._body)

    def check(self, *arguments: Any) -> Miss | None:
        """The first guard that fails, if any does."""
        return self._namespace["check"](*arguments)

    def direct(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """The quickest function for calls like the last one; it gives others to `otherwise`."""
        if self._arrays is None:
            return otherwise
        self._namespace.update(otherwise=otherwise, direct_epoch=self._namespace["epoch"])
        if "direct" not in self._namespace:
            lines = [x for x in self._checks.lines if isinstance(x, str) or not x.is_repeated]
            guards = self._guards(lines, 3, "break")
            direct = self._define("direct", _DIRECT, guards=guards, body=_indented(self._body, 3))
            if self._gives_tensor and self.runner.is_brief:
                self._namespace["direct"] = self._with_native_guards(direct, lines, self._arrays)
        return self._namespace["direct"]

    def _with_native_guards(
        self, direct: Callable[..., Any], lines: Sequence[str | Miss], arrays: Sequence[str]
    ) -> Callable[..., Any]:
        from congeal.jit.native_guards import with_native_guards

        guards = ['structure.epoch is namespace["direct_epoch"]', "state.tracer is None"]
        guards += [x if isinstance(x, str) else f"({x.condition})" for x in lines]
        names = self._namespace | {"namespace": self._namespace, "run": self.runner.executable.run}
        return with_native_guards(direct, self._count, guards, arrays, names)

    def _guards(self, lines: Sequence[str | Miss], depth: int, action: str = "return {}") -> str:
        def statement(guard: Miss) -> str:
            return f"if not ({guard.condition}): {action.format(self._checks.constant(guard))}"

        return _indented([x if isinstance(x, str) else statement(x) for x in lines], depth)

    def _guarded(self, name: str, body: Sequence[str]) -> Callable[..., Any]:
        guards = self._guards(self._checks.lines, 2)
        return self._define(name, _GUARDED, guards=guards, body=_indented(body, 1))

    def _define(self, name: str, template: str, **parts: str) -> Callable[..., Any]:
        parameters = ", ".join(f"a{at}" for at in range(self._count))
        source = template.format(name=name, count=self._count, parameters=parameters, **parts)
        exec(compile(source, "<congeal entry>", "exec"), self._namespace)
        return self._namespace[name]

    def _first_check(self, *arguments: Any) -> Miss | None:
        return self._guarded("check", [])(*arguments)

    def _first_run(self, *arrays: Any) -> Any:
        run = self._namespace["run"] = self.runner.executable.run
        return run(*arrays)


def _indented(lines: Sequence[str], depth: int) -> str:
    return textwrap.indent("\n".join(lines or ["pass"]), "    " * depth)
