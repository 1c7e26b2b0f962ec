"""The entry of a trace: its guards, its program, and its effects."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from congeal.jit.entry_code import EntryCode, array_source
from congeal.jit.result_source import ResultSource, is_literal, returns_literal
from congeal.jit.runner import Runner
from congeal.jit.staging.forms import Form
from congeal.jit.staging.signals import leave
from congeal.jit.staging.transport import Rebuilder
from congeal.jit.tracing import Trace
from congeal.runtime import tape, views
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor


class _Write(NamedTuple):
    """An output of the program that is the new value of an input."""

    output: int
    target: int
    is_tracked: bool  # whether gradients pass through it; a leaf that is updated stays a leaf
    flips_stop_gradient: bool


class _Effects:
    """Runs a trace's program, and does to its inputs and to the tape what the function did."""

    def __init__(self, trace: Trace, backend: str) -> None:
        program, leaves = trace.program, trace.form.leaves()
        self.writes = [
            _Write(
                output,
                target,
                is_tracked=x.ends_with_gradient and not x.is_leaf,
                flips_stop_gradient=x.ends_with_gradient != x.wants_gradient,
            )
            for (output, target), x in zip(program.updates.items(), trace.written, strict=True)
        ]
        wants = [leaf.wants_gradient for leaf in leaves] + [x.is_tracked for x in self.writes]
        # The outputs whose graph a `backward` inside the program has used up.
        self.released = [
            at for at, x in enumerate(program.outputs) if wants[at] and x in trace.released
        ]
        tracked = [at for at, want in enumerate(wants) if want and at not in self.released]
        wanted = [at for at, entry in enumerate(trace.inputs) if entry.wants_gradient]
        self.runner = Runner(program, backend, wanted, tracked, trace.guards.inputs.guard_devices())
        is_seen = (
            self.writes or trace.slots or trace.deferred or trace.guards.session.has_exit_stack
        )
        self.run_eagerly = trace.run_eagerly if is_seen else None

    def run(self, inputs: list[Tensor], *arguments: Any) -> list[Tensor]:
        visits = state.host_visits
        try:
            outputs = self.runner(inputs)
        except (IndexError, ValueError, ZeroDivisionError, OverflowError) as error:
            if self.run_eagerly is None:
                raise
            # Python's integers do not overflow, and what has been printed must not be again.
            if isinstance(error, OverflowError) or state.host_visits != visits:
                error.add_note("The call has written to no tensor or object.")
                raise
            raise _catch_up(functools.partial(self.run_eagerly, *arguments), error) from None
        for at in self.released:
            tape.UsedUp([inputs[source] for source in self.runner.wanted]).attach(outputs[at])
        for output, at, is_tracked, flips_stop_gradient in self.writes:
            target = inputs[at]
            if target._base is None and not is_tracked:
                views.store(target, outputs[output]._data)
            else:
                with grad_mode(is_tracked):
                    views.assign(target, outputs[output])
            if flips_stop_gradient and not is_tracked:
                target.stop_gradient = not target.stop_gradient
        return outputs


def _catch_up(call: Callable[[], Any], failure: Exception) -> Exception:
    """Make the writes that precede a failed check, and give the error that then ends the call.

    A program that fails has written nothing. Carrying its state out of every check would slow
    each run, so the function itself runs up to the same error.
    """
    try:
        call()
    except Exception as error:
        if type(error) is not type(failure):  # a cleanup has raised
            return error
    return failure


def make_entry(trace: Trace, backend: str) -> EntryCode:
    """The code that checks a call against the trace, and then does what the trace did."""
    effects, checks, outside = _Effects(trace, backend), trace.guards.checks, trace.guards.outside
    runner, (exit, *contents) = effects.runner, trace.form.children

    def name_of(item: Any) -> str:
        return outside[id(item)].expression if id(item) in outside else checks.constant(item)

    is_plain = returns_literal(exit) and all(map(is_literal, contents))
    has_effects = effects.run_eagerly or effects.released
    only_computes = is_plain and not (has_effects or runner.is_differentiable)
    source = ResultSource(trace.form, name_of, from_arrays=only_computes)
    arrays, body = None, []
    if only_computes:
        arrays = [array_source(x.expression, x.real) for x in trace.inputs]
    else:
        tensors = ", ".join(x.expression for x in trace.inputs)
        arguments = "".join(f", a{at}" for at in range(len(trace.arguments)))
        body.append(f"out = {checks.constant(effects.run)}([{tensors}]{arguments})")
    if is_plain:
        result, *values = map(source.build, [exit.children[0], *contents])
        body += source.lines
    else:
        held = list({id(x): x for x in trace.form.held_objects() if id(x) in outside}.values())
        rebuild = functools.partial(_rebuild, trace.form, trace.form.leaves(), held)
        body.append(f"out = {checks.constant(rebuild)}(out, [{', '.join(map(name_of, held))}])")
        result = f"{checks.constant(leave)}(out[0])"
        values = [f"out[{1 + at}]" for at in range(len(contents))]
    for slot, value in zip(trace.slots, values, strict=True):
        kind, name = checks.constant(type(slot)), checks.constant(slot.name)
        body.append(f"{kind}({name_of(slot.owner)}, {name}).commit({value})")
    body += [f"{checks.constant(action)}()" for action in trace.deferred]
    body.append(f"return {result}")
    gives_tensor = only_computes and source.is_first_array(exit.children[0])
    return EntryCode(checks, len(trace.arguments), runner, body, arrays, gives_tensor)


def _rebuild(
    form: Form, leaves: list[Form], held: list[Any], outputs: Sequence[Tensor], current: list[Any]
) -> Any:
    """A value of `form`, with this call's `current` objects where the trace had `held`."""
    now = dict(zip(map(id, held), current, strict=True))
    return Rebuilder(
        form, outputs[: len(leaves)], resolve=lambda item: now.get(id(item), item), leaves=leaves
    ).build()
