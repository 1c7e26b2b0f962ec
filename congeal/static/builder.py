"""The tracer of static mode. It lives as long as its program, and names every value."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from congeal.jit.spec import InputSpec
from congeal.nn import Layer
from congeal.runtime import dtypes, views
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.numbers import Number
from congeal.runtime.primitive import PRIMITIVES, Primitive
from congeal.runtime.sizes import Size, fresh_size, symbols_in
from congeal.runtime.state import Watched, grad_mode, state, untraced
from congeal.runtime.tensor import Tensor, wrap
from congeal.runtime.tracer import Tracer
from congeal.static.scope import is_scoped, make_scoped, name_buffers, type_of

# Where an input comes from: a feed, a real tensor, or a function that gives a float.
Source: TypeAlias = InputSpec | Tensor | Callable[[], float]

# Its first input; but the second in a clone for test. No back end or file ever sees it.
train_or_test = Primitive(
    "train_or_test",
    infer=lambda train, test: train.type,
    reference=lambda train, test: train,
    vjp=(lambda g, out, train, test: g, None),
)
del PRIMITIVES[train_or_test.name]


@dataclass(eq=False, slots=True, repr=False)
class Root(Block):
    """The outermost block of a static program, through which a variable knows its program."""

    builder: Any = None


@dataclass(eq=False)
class Family:
    """What a program shares with its copies, in which a variable keeps its name."""

    numbers: Iterator[int] = field(default_factory=itertools.count)
    training_only: set[str] = field(default_factory=set)  # what a clone for test leaves out
    # Those of parameters, each with its flag if only the run knows whether it is there.
    gradients: dict[str | None, str | None] = field(default_factory=dict)
    adopted: dict[Value, str] = field(default_factory=dict)  # of the traced function it came from


class Content(NamedTuple):
    """What a write changes in a traced tensor."""

    value: Value
    version: int
    stop_gradient: bool

    @classmethod
    def of(cls, tensor: Tensor) -> Content:
        return cls(tensor._data, tensor._version, tensor._stop_gradient)

    def restore(self, tensor: Tensor) -> None:
        tensor._data, tensor._version, tensor._stop_gradient = self


class Builder(Tracer):
    """Records into a program that is never finished: each run takes the part that it needs."""

    is_static = True

    def __init__(self, family: Family | None = None) -> None:
        super().__init__()
        self.root = Root(is_open=True, builder=self)
        self.blocks = [self.root]
        self.family = family or Family()
        self.values: dict[str, Value] = {}  # one value may have several names
        self.sources: dict[Value, Source] = {}
        self.written: set[Tensor] = set()  # of the twins
        self.named_sizes: dict[str, Size] = {}
        self.declared: dict[str, Tensor] = {}  # what it initialises, as a startup program
        self.startup = self  # where the layers that are made now go
        self._logs: list[dict[Tensor, Content]] = []

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Record here inside the block, in either mode."""
        before, state.tracer = state.tracer, self
        try:
            yield
        finally:
            state.tracer = before

    def add_input(self, name: str, type: TensorType, source: Source) -> Tensor:
        """A new input, under a name that is still free."""
        if name in self.values:
            raise ValueError(f"the program already has a variable named `{name}`")
        tensor = self.input(type, name)
        tensor.name = name
        self.values[name], self.sources[tensor._data] = tensor._data, source
        if isinstance(source, Tensor):
            self.twins[source] = tensor
            if not source._stop_gradient:
                tensor._stop_gradient, self.leaves[tensor._data] = False, tensor
        return tensor

    def add_feed(self, spec: InputSpec) -> Tensor:
        """A new input that each run is given."""
        for size in spec.sizes:
            if isinstance(size, str):
                self.named_sizes.setdefault(size, fresh_size(size))
        sizes: list[Any] = [fresh_size() if size == -1 else size for size in spec.sizes]
        shape = tuple(self.named_sizes.get(size, size) for size in sizes)
        return self.add_input(str(spec.name), TensorType(spec.dtype, shape), spec)

    def free_name(self, wish: str) -> str:
        """`wish`, with a number if it is taken."""
        numbered = (f"{wish}_{number}" for number in self.family.numbers)
        return next(name for name in itertools.chain([wish], numbered) if name not in self.values)

    def weights(self) -> dict[str, Tensor]:
        """The real tensors that the program reads, by name."""
        return {str(v.name): x for v, x in self.sources.items() if isinstance(x, Tensor)}

    def updates(self) -> dict[Value, Value]:
        """The last value of each input that the program writes to."""
        twins = {v: self.twins[x] for v, x in self.sources.items() if isinstance(x, Tensor)}
        return {value: twin._data for value, twin in twins.items() if twin in self.written}

    def update(self, input: Value, last: Value) -> None:
        """Make `last` what the program leaves in the tensor behind `input`."""
        if last is not input:
            twin = self.twins[self.sources[input]]  # type: ignore[index]
            self.before_write(twin)
            views.store(twin, last)

    def capture(self, tensor: Tensor) -> Tensor:
        if tensor._grad_is_shared:
            raise NotImplementedError("fused parameters do not work in static mode")
        if tensor._base is not None:
            with grad_mode(tensor._follows_base):
                return views.view(tensor._base, *tensor._path, contiguous=tensor._contiguous)
        name, type = tensor.name or "captured", type_of(tensor)
        namesake: Any = self.sources.get(self.values.get(name))  # type: ignore[arg-type]
        if is_scoped(tensor) and isinstance(namesake, Tensor) and is_scoped(namesake):
            if self.values[name].type != type:
                raise ValueError(f"`{name}` names both {self.values[name].type} and {type}")
            return self.twins[namesake]
        return self.add_input(name if is_scoped(tensor) else self.free_name(name), type, tensor)

    def host_input(self, read: Callable[[], float]) -> Any:
        name = self.free_name("learning_rate")
        return Number(float, self.add_input(name, TensorType(dtypes.float64, ()), read))

    def twin(self, tensor: Tensor) -> Tensor:
        """A variable of a related program stands for the one of the same name here."""
        value = tensor._data
        if type(value) is not Value or value.block is self.root:
            return super().twin(tensor)
        if tensor not in self.twins and (name := self.name_in_family(tensor)) in self.values:
            twin = self.twins[tensor] = wrap(self.values[name])
            twin._stop_gradient = tensor._stop_gradient and value not in self.family.adopted
        return self.twins.get(tensor, tensor)

    def name_in_family(self, variable: Tensor) -> str | None:
        """The name of what a variable holds now, if it is of this program or a related one."""
        block = variable._data.block
        if not isinstance(block, Root) or block.builder.family is not self.family:
            return self.family.adopted.get(variable._data)
        return current_name(variable)

    def emit(
        self, primitive: Primitive, *inputs: Value, regions: Sequence[Block] = (), **attrs: Any
    ) -> tuple[Value, ...]:
        origins = (symbol.origin for symbol in symbols_in(tuple(attrs.values())))
        for value in (*inputs, *origins):
            if value is not None and isinstance(value.block, Root) and value.block is not self.root:
                raise StagingError(
                    f"`{value.name}` is a variable of another Program",
                    "use it inside the `program_guard` of its own program",
                )
        outputs = super().emit(primitive, *inputs, regions=regions, **attrs)
        for value in outputs:
            if value.name is None:
                value.name = self.free_name(f"{primitive.name}.tmp_{next(self.family.numbers)}")
                if value.block is self.root:
                    self.values[value.name] = value
        return outputs

    def before_write(self, tensor: Tensor, data: bool = True) -> None:
        if data:
            self.written.add(tensor)
            for log in self._logs:
                log.setdefault(tensor, Content.of(tensor))

    @contextmanager
    def logging_writes(self) -> Iterator[dict[Tensor, Content]]:
        """Gather what each tensor that is written inside the block held before."""
        self._logs.append({})
        try:
            yield self._logs[-1]
        finally:
            self._logs.pop()

    @contextmanager
    def training_only(self) -> Iterator[None]:
        """A clone for test leaves out what the block records, and undoes what it writes."""
        block, scalars = self.blocks[-1], dict(self._scalars)
        last, input_count = block.ops[-1:], len(self.root.params)
        with self.logging_writes() as log:
            yield
        self._scalars = scalars  # or later ops would come to depend on these
        # Reverse mode also puts ops in front of a loop, which then cannot do without them.
        appended = itertools.takewhile(lambda op: op not in last, reversed(block.ops))
        made = {value for op in appended for value in op.outputs}
        self.family.training_only.update(
            str(value.name) for value in (*made, *self.root.params[input_count:])
        )
        for tensor, before in log.items():
            if before.value not in made:
                views.store(tensor, self.emit(train_or_test, tensor._data, before.value)[0])

    def train_or_test(self, train: Callable[[], Tensor], test: Callable[[], Tensor]) -> Tensor:
        tested = test()
        with self.training_only():
            trained = train()
        return train_or_test(trained, tested)

    def watch(self, owner: Watched) -> None:
        if isinstance(owner, Layer):
            name_buffers(owner)

    def declare(self, owner: Any) -> None:
        tensors = [owner] if isinstance(owner, Tensor) else []
        if isinstance(owner, Layer) and "_full_name" in vars(owner):
            with untraced():
                for layer in owner.sublayers(include_self=True):
                    name_buffers(layer)
                tensors = [*owner.parameters(), *owner.buffers()]
        for tensor in tensors:
            if not is_scoped(tensor) and tensor._base is None and type(tensor._data) is not Value:
                self.startup.initialise(tensor)

    def initialise(self, tensor: Tensor) -> None:
        """Let runs of this program set a tensor; of two alike in name and type, the first."""
        make_scoped(tensor)
        first = self.declared.get(name := str(tensor.name))
        if first is None or type_of(first) != type_of(tensor):
            self.declared[name] = tensor

    def minimize(self, *arguments: Any) -> list[tuple[Tensor, Tensor]]:
        """What `Optimizer.minimize` does in static mode."""
        from congeal.static.backward import minimize

        return minimize(*arguments)

    def optional(self, present: Tensor, value: Tensor) -> Any:
        """The gradient on a path that was not taken is zero."""
        return value

    def describe(self, value: Any, conversion: str, spec: str) -> str:
        if type(value) is Number:
            return "-1" if value.poly is not None else f"<{value.kind.__name__} of the program>"
        with untraced():
            return repr(value) if type(value._data) is Value else format(value, spec)


def current_name(variable: Tensor) -> str | None:
    """The name of the value in a variable; a view first catches up with its base."""
    base, block = variable._base, variable._data.block
    if base is not None and variable._version != base._version:
        with block.builder.recording():
            variable._read()
    return variable._data.name


class _Name:
    """`Tensor.name` where none was given: None, but for a variable of a static program."""

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> str | None:
        value = None if tensor is None else vars(tensor).get("_data")
        is_variable = type(value) is Value and isinstance(value.block, Root)
        return current_name(tensor) if tensor is not None and is_variable else None


setattr(Tensor, "name", _Name())  # noqa: B010
