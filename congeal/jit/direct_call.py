"""The short way through a loaded method, for plain tensors in main memory and no gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from congeal.jit.entry import Runner, leave
from congeal.jit.staging.forms import Form
from congeal.jit.staging.transport import Rebuilder
from congeal.jit.tracing import RETURNED
from congeal.runtime import gpu
from congeal.runtime.state import state, structure
from congeal.runtime.tensor import Tensor, wrap

MISSED: Any = object()


class DirectCall:
    """Leaves dtypes and shapes for the compiled program to check.

    Args:
        inputs: the weights as they were in `epoch`, with None in the place of each argument.
        explain: raises a better error than the program's, if the arguments are at fault.
    """

    def __init__(
        self,
        runner: Runner,
        result: Form,
        inputs: Sequence[Tensor | None],
        epoch: int | None,
        explain: Callable[[Sequence[Any]], None],
    ) -> None:
        self.runner, self.epoch, self.explain = runner, epoch, explain
        self.run, self.build = runner.executable.run, _builder(result)
        self.inputs, self.places = list(inputs), [at for at, x in enumerate(inputs) if x is None]

    def call(self, args: Sequence[Any]) -> Any:
        """The result, or MISSED for a call that has to go the long way."""
        if (
            structure.epoch != self.epoch
            or state.tracer
            or gpu.is_started
            or len(args) != len(self.places)
        ):
            return MISSED
        inputs: list[Any] = self.inputs.copy()
        for at, x in zip(self.places, args):  # noqa: B905  (a keyword would double the time)
            if type(x) is not Tensor:
                return MISSED
            inputs[at] = x
        arrays, is_recording = [], state.grad_enabled
        for x in inputs:
            if is_recording and not x._stop_gradient:
                return MISSED
            arrays.append(x._data if x._base is None else x._read())
        try:
            outputs = self.run(*arrays)
        except (TypeError, ValueError) as error:
            failure = error
        else:
            return self.build(outputs)
        self.explain(args)
        raise failure


def _builder(result: Form) -> Callable[[Sequence[Any]], Any]:
    """From the program's outputs to the method's result."""
    leaves = result.leaves()
    if result.meta is RETURNED and all(leaf.kind == "tensor" for leaf in leaves):
        (value,) = result.children
        if [value] == leaves:
            return lambda arrays: wrap(arrays[0])
        if value.meta in (list, tuple) and value.children == leaves:
            return lambda arrays: value.meta(map(wrap, arrays))
    return lambda arrays: leave(Rebuilder(result, list(map(wrap, arrays)), leaves=leaves).build())
