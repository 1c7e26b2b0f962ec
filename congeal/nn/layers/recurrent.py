"""Layers that run recurrent cells along sequences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from congeal.nn import functional
from congeal.nn.functional.arguments import check_choice, check_rank, positions, zero_unless
from congeal.nn.layer import Layer
from congeal.nn.layers.cells import GatedCell, GRUCell, LSTMCell, SimpleRNNCell
from congeal.nn.layers.containers import LayerList
from congeal.nn.scanning import Step, Tensors, leaves, refill, row, scan
from congeal.nn.watching import callee
from congeal.ops import layout
from congeal.runtime import prims
from congeal.runtime.creation import cast, stack
from congeal.runtime.numbers import require
from congeal.runtime.tensor import Tensor

__all__ = ["GRU", "LSTM", "RNN", "BiRNN"]


def _swap_time(x: Tensor, time_major: bool) -> Tensor:
    return x if time_major else prims.transpose(x, perm=(1, 0, *range(2, x.ndim)))


def _in_sequence(sequence_length: Any, x: Tensor) -> Tensor:
    """A [time, batch] mask of the steps of `x` that are not padding."""
    lengths = prims.fit(
        positions("sequence_length", sequence_length), x.sizes[1:2], "sequence_length"
    )
    return prims.iota(size=x.sizes[0])[:, None] < lengths


def _masked(step: Step) -> Step:
    """A step whose last input says which rows of the batch take their new state."""

    def masked_step(rows: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        outputs, new = step(rows[:-1], states)
        return outputs, [
            prims.where(rows[-1][(..., *[None] * (a.ndim - 1))], a, b)
            for a, b in zip(new, states, strict=True)
        ]

    return masked_step


def _is_plain(cell: Layer) -> bool:
    """Whether calling `cell` does nothing but `project` and `advance`."""
    cell._watch()
    hooked = cell._forward_pre_hooks or cell._forward_post_hooks or "forward" in vars(cell)
    return type(cell) in (SimpleRNNCell, LSTMCell, GRUCell) and not hooked


class RNN(Layer):
    """Runs `cell` along [batch, time, ...] inputs, and returns (outputs, final states).

    Inputs, outputs and states may be nested. A row's state stays as it is beyond its
    `sequence_length`. Compiled, the loop is one loop, so a cell of your own may draw random
    numbers but must change nothing else.
    """

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        self._watch()
        shared = inputs, sequence_length, self.time_major, kwargs
        return _run(self.cell, self.is_reverse, initial_states, *shared)


def _run(
    cell: Any,
    is_reverse: bool,
    initial_states: Any,
    inputs: Any,
    sequence_length: Any,
    time_major: bool,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    order = slice(None, None, -1 if is_reverse else None)
    for x in leaves(inputs):
        if x.ndim < 2:
            raise ValueError(f"RNN: an input needs a batch and a time axis, not {x.shape}")
    steps = [_swap_time(x, time_major)[order] for x in leaves(inputs)]
    if initial_states is None:
        make_states = callee(cell.get_initial_states)
        initial_states = make_states(inputs, batch_dim_idx=int(time_major))
    mask = [] if sequence_length is None else [_in_sequence(sequence_length, steps[0])[order]]
    if _is_plain(cell) and not kwargs:
        outputs, states = _run_plain(cell, steps, initial_states, mask)
    else:
        call = functools.partial(callee(cell), **kwargs)
        outputs, states = _run_any(call, refill(inputs, steps), initial_states, mask)
    restored = [_swap_time(x[order], time_major) for x in leaves(outputs)]
    return refill(outputs, restored), states


def _run_plain(cell: GatedCell, steps: Tensors, initial: Any, mask: Tensors) -> tuple[Any, Any]:
    """All the inputs go through one matrix product before the loop."""

    def step(rows: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        new = cell.advance(rows[0], *states)
        return new[:1], new

    (x,) = steps
    check_rank(type(cell).__name__, x, 3)
    projected = cell.project(x)
    wanted = leaves(cell.get_initial_states(projected, batch_dim_idx=1))
    if len(given := leaves(initial)) != len(wanted):
        raise ValueError(f"{type(cell).__name__} has {len(wanted)} state(s), not {len(given)}")
    states = [
        prims.fit(cast(state, like.dtype), like.sizes, "initial state")
        for state, like in zip(given, wanted, strict=True)
    ]
    (outputs,), last = scan(_masked(step) if mask else step, [projected, *mask], states, states[:1])
    return outputs, last[0] if len(last) == 1 else tuple(last)


def _run_any(call: Callable[..., Any], steps: Any, initial: Any, mask: Tensors) -> tuple[Any, Any]:
    """The first step runs before the loop, since only the cell knows what it returns."""
    results: list[Any] = [None, initial]

    def step(rows: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        results[:] = call(refill(steps, rows), refill(results[1], states))
        return leaves(results[0]), leaves(results[1])

    run, columns = _masked(step) if mask else step, [*leaves(steps), *mask]
    require(columns[0].shape[0] > 0, ValueError, "RNN: this cell needs at least one time step")
    first, states = run([row(x, 0) for x in columns], leaves(initial))
    rest = [layout.part(x, 0, 1, x.sizes[0] - 1) for x in columns]
    later, last = scan(run, rest, states, first, draws=True)
    outputs = [prims.concat(stack([a]), b, axis=0) for a, b in zip(first, later, strict=True)]
    return refill(results[0], outputs), refill(results[1], last)


class BiRNN(Layer):
    """Runs one cell forward and another backward, and joins their outputs on the last axis."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        self._watch()
        first, second = (None, None) if initial_states is None else initial_states
        shared = inputs, sequence_length, self.time_major, kwargs
        ahead, first = _run(self.cell_fw, False, first, *shared)
        behind, second = _run(self.cell_bw, True, second, *shared)
        pairs = zip(leaves(ahead), leaves(behind), strict=True)
        joined = [prims.concat(a, b, axis=a.ndim - 1) for a, b in pairs]
        return refill(ahead, joined), (first, second)


class _Stack(LayerList):
    """Layers of cells. Each weight has a second name here, such as `weight_ih_l0_reverse`."""

    def __init__(
        self,
        make_cell: Callable[[int], GatedCell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        directions = ("forward", "bidirect", "bidirectional")
        check_choice(type(self).__name__, "direction", direction, directions)
        if num_layers < 1:
            raise ValueError(f"num_layers must be positive, not {num_layers}")
        self.input_size, self.num_layers = input_size, num_layers
        self.time_major, self.dropout = time_major, dropout
        self.num_directions = 1 if direction == "forward" else 2
        for level in range(num_layers):
            cells = [make_cell(input_size) for _ in range(self.num_directions)]
            kind: Any = RNN if len(cells) == 1 else BiRNN
            self.append(kind(*cells, time_major=time_major))
            for cell, suffix in zip(cells, ("", "_reverse"), strict=False):
                for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                    self.add_parameter(f"{name}_l{level}{suffix}", getattr(cell, name))
            input_size = cells[0].weight_hh.shape[1] * len(cells)
        self.hidden_size = cells[0].hidden_size

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Any = None
    ) -> tuple[Tensor, Any]:
        self._watch()
        x, finals = inputs, list[list[Tensor]]()
        for level, (layer, initial) in enumerate(
            zip(self, self._split(initial_states), strict=True)
        ):
            x = functional.dropout(x, self.dropout, training=self.training) if level else x
            x, final = layer(x, initial, sequence_length)
            finals += map(leaves, final if self.num_directions == 2 else [final])
        if sequence_length is not None:
            mask = _in_sequence(sequence_length, _swap_time(x, self.time_major))
            x = zero_unless(_swap_time(mask, self.time_major)[..., None], x)
        states = [stack(column) for column in zip(*finals, strict=True)]
        return x, states[0] if len(states) == 1 else tuple(states)

    def _split(self, states: Any) -> Sequence[Any]:
        """The initial states of each layer."""
        if states is None:
            return [None] * self.num_layers
        count = self.num_layers * self.num_directions
        whole = [prims.fit(x, (count, *x.sizes[1:]), "initial state") for x in leaves(states)]
        cells = [[row(x, position) for x in whole] for position in range(count)]
        return (
            cells if self.num_directions == 1 else list(zip(cells[::2], cells[1::2], strict=True))
        )

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}, num_layers={self.num_layers}"


class LSTM(_Stack):
    """Layers of `LSTMCell`, returning (outputs, (hidden, memory)).

    A state is [layers * directions, batch, size]. Outputs beyond `sequence_length` are zero.
    """

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        proj_size: int = 0, name: str | None = None,
    ) -> None:  # fmt: skip
        def make_cell(size: int) -> LSTMCell:
            attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            return LSTMCell(size, hidden_size, *attrs, proj_size)

        super().__init__(make_cell, input_size, num_layers, direction, time_major, dropout)
        self.proj_size = proj_size


class GRU(_Stack):
    """Layers of `GRUCell`, returning (outputs, hidden); see `LSTM`."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, direction: str = "forward",
        time_major: bool = False, dropout: float = 0.0, weight_ih_attr: Any = None,
        weight_hh_attr: Any = None, bias_ih_attr: Any = None, bias_hh_attr: Any = None,
        name: str | None = None,
    ) -> None:  # fmt: skip
        def make_cell(size: int) -> GRUCell:
            return GRUCell(
                size, hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
            )

        super().__init__(make_cell, input_size, num_layers, direction, time_major, dropout)
