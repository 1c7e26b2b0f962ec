"""The function that a call goes through: a trace's guards, its program, and its effects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from congeal.jit.entry_source import direct_source, guarded_source, result_source, stable_source
from congeal.jit.staging.checks import Miss
from congeal.jit.staging.signals import Exit
from congeal.jit.staging.transport import Rebuilder
from congeal.jit.tracing import RETURNED, Trace
from congeal.kernels import Executable, compile_program
from congeal.runtime import tape, views
from congeal.runtime.errors import locate
from congeal.runtime.ir import Program
from congeal.runtime.places import Place
from congeal.runtime.reverse.compiled import DifferentiableProgram
from congeal.runtime.state import grad_mode, state, structure
from congeal.runtime.tensor import Tensor, wrap


class Runner:
    """Runs a program on tensors, on the tape if gradients can flow. It compiles on first use."""

    def __init__(
        self,
        program: Program,
        backend: str,
        wanted: Sequence[int],
        tracked: Sequence[int],
        device: Place | None = None,
    ) -> None:
        self.program, self.backend, self.device = program, backend, device
        self.wanted, self.tracked = wanted, tracked
        self.is_differentiable = bool(wanted and tracked)

    @functools.cached_property
    def executable(self) -> Executable:
        return compile_program(self.program, self.backend, self.device)

    @functools.cached_property
    def _on_tape(self) -> DifferentiableProgram:
        options, switches = (self.backend, self.device), self.program.switches
        return DifferentiableProgram(
            self.program,
            self.wanted,
            self.tracked,
            lambda program: compile_program(replace(program, switches=switches), *options).run,
        )

    @property
    def forward_program(self) -> Program:
        """What a call runs: on the tape, a program that also returns what the backward needs."""
        return self._on_tape.forward_program if self.is_differentiable else self.program

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if self.is_differentiable:
            return self._on_tape(inputs)
        updated = [inputs[at] for at in self.program.updates.values()]
        in_place = updated and all(x._base is None and views.owns_memory(x) for x in updated)
        run = self.executable.run_in_place if in_place else self.executable.run
        return list(map(wrap, run(*[x._data if x._base is None else x._read() for x in inputs])))


class _UsedGraph(tape.Node):
    """Behind a result whose graph a `backward` inside the program has used up."""

    def backward(self, grads: Sequence[Tensor | None], wanted: Any) -> Sequence[Tensor | None]:
        raise RuntimeError(
            "backward went through this graph already; pass retain_graph=True the first time"
        )


def leave(exit: Exit) -> Any:
    """Return the result of a run, or raise its exception."""
    if exit.target is RETURNED:
        return exit.value
    raise locate(exit.value, exit.target.location)


class Entry:
    """`call(*arguments)` gives a Miss, or runs the program; `check(*arguments)` only tests."""

    def __init__(self, trace: Trace, argument_count: int, backend: str) -> None:
        self.form, self.leaves, self.deferred = trace.form, trace.form.leaves(), trace.deferred
        program, guards = trace.program, trace.guards
        # A leaf that the program updates stays one; any other write passes gradients on.
        self.written = [
            (
                trace.inputs.index(x),
                x.ends_with_gradient and not x.is_leaf,
                x.ends_with_gradient != x.wants_gradient,
            )
            for x in trace.written
        ]
        wants = [leaf.wants_gradient for leaf in self.leaves] + [
            tracked for _, tracked, _ in self.written
        ]
        self.released = [
            at for at, x in enumerate(program.outputs) if wants[at] and x in trace.released
        ]
        tracked = [at for at, want in enumerate(wants) if want and at not in self.released]
        wanted = [at for at, entry in enumerate(trace.inputs) if entry.wants_gradient]
        self.runner = Runner(program, backend, wanted, tracked, guards.inputs.guard_devices())

        held = [*trace.form.held_objects(), *(slot.owner for slot in trace.slots)]
        self.objects = list({id(x): x for x in held if id(x) in guards.outside}.values())
        self.slots = [(type(slot), slot.owner, slot.name) for slot in trace.slots]
        objects = [guards.outside[id(x)].expression for x in self.objects]
        tensors = [entry.expression for entry in trace.inputs]
        is_simple = not (
            self.written
            or self.slots
            or self.deferred
            or self.released
            or self.runner.is_differentiable
        )
        self._checks, self._count = guards.checks, argument_count
        self._result = result_source(self.form, guards) if is_simple else None
        self._arrays = ", ".join(
            f"{x.expression}._data"
            if x.real is None or x.real._base is None
            else f"{x.expression}._read()"
            for x in trace.inputs
        )
        body = [f"return finish([{', '.join(tensors)}], [{', '.join(objects)}])"]
        if self._result is not None:
            body = [f"out = run({self._arrays})", *self._result]
        self.namespace: dict[str, Any] = self._checks.namespace | {
            "state": state,
            "structure": structure,
            "epoch": None,
            "unreadable": Miss("an attribute, item or variable that is gone"),
            "new": object.__new__,
            "finish": self._finish,
            "run": self._first_run,
            "check": self._first_check,
        }
        self._define("stable", stable_source(self._checks))
        self.call = self._define("call", guarded_source("call", self._checks, argument_count, body))

    def _define(self, name: str, source: str) -> Callable[..., Any]:
        exec(compile(source, "<congeal entry>", "exec"), self.namespace)
        return self.namespace[name]

    def check(self, *arguments: Any) -> Miss | None:
        """The first guard that fails, if any does."""
        return self.namespace["check"](*arguments)

    def direct(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """The quickest function for calls like the last one; it gives others to `otherwise`."""
        if self._result is None:
            return otherwise
        self.namespace.update(otherwise=otherwise, direct_epoch=self.namespace["epoch"])
        if "direct" not in self.namespace:
            self._define(
                "direct", direct_source(self._checks, self._count, self._arrays, self._result)
            )
        return self.namespace["direct"]

    def _first_check(self, *arguments: Any) -> Miss | None:
        return self._define("check", guarded_source("check", self._checks, self._count, []))(
            *arguments
        )

    def _first_run(self, *arrays: Any) -> Any:
        run = self.namespace["run"] = self.runner.executable.run
        return run(*arrays)

    def _finish(self, inputs: list[Tensor], objects: list[Any]) -> Any:
        outputs = self.runner(inputs)
        count = len(self.leaves)
        for at in self.released:
            _UsedGraph(()).attach(outputs[at])
        for (at, tracked, switches_flag), new in zip(self.written, outputs[count:], strict=True):
            target = inputs[at]
            if target._base is None and not tracked:
                views.store(target, new._data)
            else:
                with grad_mode(tracked):
                    views.assign(target, new)
            if switches_flag and not tracked:
                target.stop_gradient = not target.stop_gradient
        now = dict(zip(map(id, self.objects), objects, strict=True))

        def resolve(item: Any) -> Any:
            return now.get(id(item), item)

        exit, *contents = Rebuilder(
            self.form, outputs[:count], resolve=resolve, leaves=self.leaves
        ).build()
        for (kind, owner, name), content in zip(self.slots, contents, strict=True):
            kind(resolve(owner), name).commit(content)
        for action in self.deferred:
            action()
        return leave(exit)
