"""The programs that a compiled function has built, and their cache."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from congeal import kernels
from congeal.inspection import notebook_view
from congeal.jit.entry import make_entry
from congeal.jit.guard_text import GuardText
from congeal.jit.spec import InputSpec, as_specs, map_nested
from congeal.jit.staging.checks import Miss
from congeal.jit.tracing import Trace
from congeal.nn.parameter import Parameter
from congeal.runtime.errors import user_location
from congeal.runtime.state import structure_changed
from congeal.runtime.tensor import Tensor, wrap

_MOST_PROGRAMS = 64
_VALUES_BEFORE_INPUT = 4  # a number with this many values in past programs becomes an input
_BUILDS_BEFORE_WARNING = 16


class Reason(NamedTuple):
    """The guard that kept a call from using an earlier program."""

    program: int
    label: str
    condition: str


class ConcreteProgram:
    """One program of a compiled function, for one kind of call.

    Attributes:
        inputs: the arguments, nested as they were, with each tensor's name, dtype and shape.
        outputs: the tensors of the result, as a flat list.
        parameters: the parameters and other outside tensors that the program uses.
        main_program: the program, which prints readably.
        function: the Python function.
    """

    def __init__(
        self,
        trace: Trace,
        function: Callable[..., Any],
        signature: Any,
        backend: str,
        names: Iterable[str],
    ) -> None:
        self.function, self.main_program = function, trace.program
        described = {
            id(x.real): _describe(x.value, x.value.name) for x in trace.inputs if x.is_argument
        }
        self.inputs = [
            map_nested(lambda x: described.get(id(x), x), item) for item in trace.arguments
        ]
        self._flat_inputs = list(described.values())
        self.outputs = [_describe(value, f"output_{at}") for at, value in enumerate(trace.results)]
        outside = [x for x in trace.inputs if x.real is not None and not x.is_argument]
        trace.program.captured = {x.value: x.real for x in outside}
        trace.program.returned = trace.results
        captured = trace.program.captured.values()
        self.parameters = [x for x in captured if isinstance(x, Parameter) or x.persistable]
        specs = trace.guards.inputs.specs
        self._takes_numbers = bool(trace.guards.session.lessons.number_inputs)
        self._arguments = tuple(
            map_nested(lambda x: specs.get(id(x)) or as_specs(x), list(trace.given.values()))
        )
        self._signature: list[InputSpec] = signature
        self._entry = make_entry(trace, backend)
        self._guards = GuardText(trace, names)
        self._number, self._reasons = 0, list[Reason]()  # the cache sets these

    def _repr_html_(self) -> str:
        return notebook_view(self.main_program)

    def _why_not(self, miss: Miss) -> Reason:
        return Reason(self._number, miss.label, self._guards.readable(miss.condition))

    def kernel_source(self, target: str) -> str:
        """The generated code: LLVM IR for "cpu", or one CUDA C file for "cuda"."""
        return kernels.kernel_source(self.main_program, target)

    def __repr__(self) -> str:
        return (
            f"<ConcreteProgram {self.main_program.name}{[x._data.type for x in self._flat_inputs]}>"
        )


def _describe(value: Any, name: str | None) -> Tensor:
    tensor = wrap(value)
    tensor.name = name
    return tensor


class ProgramCache:
    """The programs of one function, or of one method of one instance. The least used go first."""

    def __init__(self) -> None:
        self._programs: list[ConcreteProgram] = []  # in the order of building
        self._recent: list[ConcreteProgram] = []  # in the order of use, the latest first
        self._numbers: dict[str, set[str]] = {}
        self._must_stay_constant: set[str] = set()
        self._reasons: Counter[str] = Counter()
        self._built = 0

    def __len__(self) -> int:
        return len(self._programs)

    def __iter__(self) -> Iterator[ConcreteProgram]:
        return iter(self.concrete_programs())

    def concrete_programs(self) -> list[ConcreteProgram]:
        """All the programs, oldest first."""
        return list(self._programs)

    def last(self) -> tuple[tuple[InputSpec, ...], tuple[ConcreteProgram, Callable[..., Any]]]:
        """The specs of the latest program, and a pair of that program and its entry."""
        if not self._recent:
            raise ValueError("the function has no program yet")
        program = self._recent[0]
        return tuple(program._signature), (program, program._entry.call)

    def clear(self) -> None:
        """Forget every program."""
        self._programs, self._recent = [], []
        structure_changed()  # which ends the direct calls of the latest one

    def _use(self, program: ConcreteProgram) -> None:
        self._recent = [program, *(other for other in self._recent if other is not program)]

    def _changing_numbers(self) -> set[str]:
        changing = {
            label for label, values in self._numbers.items() if len(values) >= _VALUES_BEFORE_INPUT
        }
        return changing - self._must_stay_constant

    def _add(
        self, program: ConcreteProgram, trace: Trace, asked: set[str], reasons: Sequence[Reason]
    ) -> None:
        self._built += 1
        program._number, program._reasons = self._built, list(reasons)
        self._must_stay_constant |= asked & trace.guards.numbers.keys()
        for label, values in trace.guards.numbers.items():
            seen = self._numbers.setdefault(label, set())
            if len(seen) < _VALUES_BEFORE_INPUT:
                seen.add(repr(values))
        self._use(program)
        self._recent = self._recent[:_MOST_PROGRAMS]
        self._programs = [kept for kept in (*self._programs, program) if kept in self._recent]
        self._reasons.update(reason.label for reason in reasons[:1])
        if reasons and self._reasons.total() == _BUILDS_BEFORE_WARNING:
            label, where = self._reasons.most_common(1)[0][0], user_location()
            message = (
                f"`{program.main_program.name}` keeps being compiled again, "
                f"because `{label}` keeps changing. "
                "Give it an InputSpec with None for sizes that vary, or make it a tensor."
            )
            warnings.warn_explicit(
                message, RuntimeWarning, *(where[:2] if where else ("congeal", 0))
            )
