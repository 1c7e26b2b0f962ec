"""`Program`, the default programs, and the switch to static mode."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from congeal.inspection import notebook_view
from congeal.jit.spec import InputSpec
from congeal.nn.parameter import Parameter
from congeal.runtime import ir, random
from congeal.runtime.control import traced
from congeal.runtime.dtypes import default_float
from congeal.runtime.ir import Block, Value
from congeal.runtime.modes import in_static_mode
from congeal.runtime.state import state
from congeal.runtime.tensor import Tensor
from congeal.static import copying
from congeal.static.builder import Builder, Root


class Program:
    """Operations that are recorded in static mode, for an `Executor` to run. It prints readably."""

    def __init__(self) -> None:
        self._builder = Builder()
        self._plans: dict[Any, Any] = {}  # what executors have compiled
        self._random_seed = 0

    @classmethod
    def _over(cls, builder: Builder) -> Program:
        program = cls()
        program._builder = builder
        return program

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares the weights, and takes the variables of this one as its own.

        With `for_test` it has no backward pass, optimizer or dropout, and batch normalisation
        uses its running statistics.
        """
        return Program._over(copying.clone(self._builder, for_test))

    def var(self, name: str) -> Tensor:
        """The variable, or the weight, of this name."""
        builder = self._builder
        if name in (weights := builder.declared | builder.weights()):
            return weights[name]
        if name not in builder.values:
            raise ValueError(f"the program has no variable named `{name}`")
        variable = traced(builder.values[name], wants_gradient=True)
        variable.name = name
        return variable

    def list_vars(self) -> list[Tensor]:
        """The weights and every variable outside branches and loops."""
        return [self.var(name) for name in self._builder.declared | self._builder.values]

    def all_parameters(self) -> list[Parameter]:
        """The parameters that the program uses or initialises."""
        tensors = (self._builder.declared | self._builder.weights()).values()
        return [tensor for tensor in tensors if isinstance(tensor, Parameter)]

    @property
    def random_seed(self) -> int:
        """Setting it is `congeal.seed`, unless it is 0: all programs draw from one generator."""
        return self._random_seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if seed and self._builder.declared:
            raise ValueError("set `random_seed` before making layers, which draw their weights")
        if seed:
            random.seed(seed)
        self._random_seed = seed

    def __str__(self) -> str:
        root, declared = self._builder.root, self._builder.declared
        text = str(ir.Program(Block(root.params, root.ops, list(self._builder.updates().values()))))
        return "\n".join([*(f"initialise %{name}" for name in declared), text])

    def _repr_html_(self) -> str:
        """The picture, as if everything that no op reads were fetched."""
        root, sources = self._builder.root, self._builder.sources
        read = {value for op in root.ops for value in op.dependencies()}
        unread = [value for op in root.ops for value in op.outputs if value not in read]
        stored = (at for at, value in enumerate(root.params) if isinstance(sources[value], Tensor))
        body = Block(root.params, root.ops, unread)
        return notebook_view(ir.Program(body, steady=frozenset(stored)))

    def __repr__(self) -> str:
        return f"<static Program: {sum(1 for _ in self._builder.root.walk())} ops>"


class _defaults:
    main, startup = Program(), Program()


def default_main_program() -> Program:
    """The program that operations are added to."""
    return _defaults.main


def default_startup_program() -> Program:
    """The program that initialises the layers which are made now."""
    return _defaults.startup


def enable_static() -> None:
    """From now on, this thread adds operations to the default main program, and runs none."""
    if state.tracer is not None and not in_static_mode():
        raise RuntimeError("static mode cannot be switched on inside `to_static`")
    state.tracer = _defaults.main._builder
    state.tracer.startup = _defaults.startup._builder


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Make these the default programs inside the block."""

    def choose(main: Program, startup: Program) -> None:
        _defaults.main, _defaults.startup = main, startup
        if in_static_mode():
            enable_static()

    before = _defaults.main, _defaults.startup
    chosen = main_program, _defaults.startup if startup_program is None else startup_program
    for program in chosen:
        if not isinstance(program, Program):
            raise TypeError(f"program_guard takes Programs, not {type(program).__name__}")
    choose(*chosen)
    try:
        yield
    finally:
        choose(*before)


def data(name: str, shape: Sequence[Any], dtype: Any = None, lod_level: int = 0) -> Tensor:
    """A variable that each run is fed. Its sizes are as in `InputSpec`: None or -1 is dynamic."""
    if not isinstance(state.tracer, Builder):
        raise AssertionError("`static.data` is for static mode; call `enable_static()` first")
    if not isinstance(name, str):
        raise TypeError(f"the name of a variable must be a string, not {type(name).__name__}")
    if lod_level:
        raise NotImplementedError("there are no ragged tensors; pad the sequences")
    return state.tracer.add_feed(
        InputSpec(shape, default_float() if dtype is None else dtype, name)
    )


def builder_for(variable: Any, role: str) -> Builder:
    """Where to record what follows from a variable: the current program, if it has the variable."""
    if not isinstance(variable, Tensor):
        raise TypeError(f"{role} must be a variable, not {type(variable).__name__}")
    current, value = state.tracer, variable._data
    if (
        isinstance(current, Builder)
        and type(value) is Value
        and (value.block in current.blocks or current.name_in_family(variable) in current.values)
    ):
        return current
    if type(value) is not Value or not isinstance(value.block, Root):
        raise ValueError(f"{role} is not a variable of a static program")
    return value.block.builder


def value_in(builder: Builder, variable: Any, role: str) -> Value:
    """What a variable or a name stands for in a program; for a weight, its last value."""
    if not isinstance(variable, (str, Tensor)):
        raise TypeError(f"{role} must be a variable or a name, not {type(variable).__name__}")
    if isinstance(variable, Tensor) and type(variable._data) is not Value:
        with builder.recording():
            return builder.value_of(variable)
    name = variable if isinstance(variable, str) else builder.name_in_family(variable)
    if name in builder.declared and name not in builder.values:
        return value_in(builder, builder.declared[name], role)
    if name not in builder.values:
        label = variable if isinstance(variable, str) else variable.name
        raise ValueError(f"{role} `{label}` is not a variable of this program")
    source = builder.sources.get(value := builder.values[name])
    is_weight = isinstance(variable, str) and value.name == variable
    return builder.twins[source]._data if is_weight and isinstance(source, Tensor) else value


def feed_in(builder: Builder, variable: Any) -> tuple[Value, InputSpec]:
    """The input that `data` made for a variable or a name, and its spec."""
    name = variable.name if isinstance(variable, Tensor) else variable
    if not isinstance(
        spec := builder.sources.get(value := value_in(builder, name, "the feed")), InputSpec
    ):
        raise ValueError(f"`{name}` cannot be fed, because `static.data` did not make it")
    return value, spec
