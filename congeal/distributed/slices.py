"""Parameters cut into one equal, aligned slice for each rank."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from congeal.distributed import buckets, calls
from congeal.distributed.parallel import Reducer
from congeal.distributed.process_group import ProcessGroup
from congeal.nn.parameter import Parameter
from congeal.runtime import dtypes, gradients, prims
from congeal.runtime.placement import array_on, beside, device_of
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor, versions

_ALIGNMENT = 64  # bytes


class Slices:
    """This rank's slice of each parameter, as a parameter with the same settings.

    Every rank has a slice of every parameter, padded with zeros, so all ranks run one program.
    """

    def __init__(self, parameters: Sequence[Tensor], members: ProcessGroup, limit: float) -> None:
        self.members, self.are_released = members, False
        self.parameters = [x for x in parameters if x.dtype in dtypes.FLOATS]
        self.buckets = buckets.in_buckets(self.parameters, limit)
        self._slices: dict[int, Parameter] = {}
        for x in self.parameters:
            if x._base is not None or x._grad_is_shared or x._external:
                raise ValueError(f"{x.name} shares its storage, and cannot be sharded")
            unit = _ALIGNMENT // x.dtype.itemsize
            width = max(1, -(-x.size // (members.size * unit))) * unit
            self._slices[id(x)] = part = Parameter(np.zeros(width, x.dtype))
            part._data, part.name = self.mine(x, x)._data, x.name
        self.copy_settings()

    def __getitem__(self, parameter: Tensor) -> Parameter:
        return self._slices[id(parameter)]

    def __contains__(self, parameter: Tensor) -> bool:
        return id(parameter) in self._slices

    def copy_settings(self) -> None:
        """Give each slice what its parameter has now."""
        for x in self.parameters:
            for name in ("stop_gradient", "regularizer", "need_clip", "optimize_attr"):
                if getattr(self[x], name) != getattr(x, name):
                    setattr(self[x], name, getattr(x, name))

    def rows(self, parameter: Tensor, whole: Tensor) -> Tensor:
        """A tensor in the shape of `parameter`, as a row for each rank."""
        shape, line = (self.members.size, self[parameter].size), buckets.flat(whole)
        if padding := shape[0] * shape[1] - whole.size:
            line = prims.concat(line, beside(prims.zeros((padding,), whole.dtype), whole), axis=0)
        return prims.reshape(line, shape=shape)

    def mine(self, parameter: Tensor, whole: Tensor) -> Tensor:
        """This rank's row."""
        with grad_mode(False):
            return buckets.to_own(self.rows(parameter, whole)[self.members.rank], self[parameter])

    def joined(self, bucket: Sequence[Tensor], parts: Sequence[Tensor]) -> list[Tensor]:
        """From this rank's part for each parameter to the whole tensors, in one collective."""
        with grad_mode(False):
            rows = calls.gathered(self.members, prims.concat(*parts, axis=0)).run()
            blocks = buckets.columns(rows, [part.size for part in parts])
            return [
                prims.reshape(buckets.flat(block)[: x.size], shape=x.sizes)
                for x, block in zip(bucket, blocks, strict=True)
            ]

    def wholes(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter, with the value that its slices hold."""
        for bucket in self.buckets:
            yield from zip(bucket, self.joined(bucket, [self[x] for x in bucket]), strict=True)

    def cut(self) -> None:
        """Make the slices show the parameters."""
        for x in self.parameters:
            calls.overwrite(self[x], self.mine(x, x))

    def release(self) -> None:
        """Leave the parameters their shapes, over a single NaN."""
        self.are_released = True
        for x in self.parameters:
            nan = array_on(np.full((), np.nan, x.dtype), device_of(x._data))
            x._data, x._version = np.broadcast_to(nan, x.shape), next(versions)
            x._is_released = True

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Give released parameters their values for a block.

        This is no write: the tape keeps what it has read, and a program has no result for it.
        """
        tracer, before = state.tracer, []
        try:
            for x, whole in self.wholes() if self.are_released else ():
                local, data = x._local(), whole._data
                before.append((local, local._data))
                if tracer is None:
                    local._version = next(versions)
                elif not local._stop_gradient:
                    (data,) = tracer.emit(prims.with_gradient_of, data, local._data)
                local._data = data
            yield
        finally:
            for local, data in before:
                local._data = data
                if tracer is None:
                    local._version = next(versions)


class SliceReducer(Reducer):
    """Adds the mean gradient to each slice's, and drops the whole one."""

    is_needed_alone = True

    def __init__(self, slices: Slices, limit: float) -> None:
        super().__init__(slices.parameters, slices.members, limit)
        self.slices = slices

    def call_for(self, bucket: list[Tensor]) -> calls.Call:
        grads, flags = zip(*map(buckets.gradient_and_flag, bucket), strict=True)
        to_all = prims.broadcast(
            prims.concat(*flags, axis=0), shape=(self.members.size, len(bucket))
        )
        rows = prims.concat(*map(self.slices.rows, bucket, grads), to_all, axis=1)
        return calls.scattered(self.members, rows, "avg")

    def unpack(self, bucket: list[Tensor], result: Tensor) -> None:
        widths = [self.slices[x].size for x in bucket]
        *parts, flags = buckets.columns(result, [*widths, len(bucket)])
        for position, (x, part) in enumerate(zip(bucket, parts, strict=True)):
            if (present := buckets.has_gradient_anywhere(x, flags, position)) is not False:
                flag = None if present is True else present
                gradients.accumulate_grad(self.slices[x], part, flag)
            gradients.set_grad(x, None)
