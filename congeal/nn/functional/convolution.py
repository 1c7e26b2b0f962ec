"""Convolution, and its transpose."""

from __future__ import annotations

import operator
from typing import Any

from congeal.nn.functional.arguments import (
    along,
    check_rank,
    from_channels_first,
    has_channels_last,
    numbers_per_axis,
    per_axis,
    to_channels_first,
)
from congeal.nn.functional.sliding import Slide, slides, with_margins
from congeal.ops.layout import counting
from congeal.runtime import prims
from congeal.runtime.creation import unify
from congeal.runtime.numbers import as_size, require
from congeal.runtime.sizes import Sizes
from congeal.runtime.tensor import Tensor

__all__ = ["conv1d", "conv2d", "conv2d_transpose", "conv3d"]


class _Convolution:
    """The checked arguments of a convolution over `rank` axes, with the channels first."""

    def __init__(
        self,
        operation: str,
        rank: int,
        x: Tensor,
        weight: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        data_format: str,
    ) -> None:
        x, self.weight = unify(x, weight)
        check_rank(operation, x, rank + 2)
        check_rank(operation, self.weight, rank + 2, what="the weight")
        self.operation = operation
        self.is_last = has_channels_last(operation, data_format, rank + 2)
        self.x = to_channels_first(x, self.is_last)
        self.stride = per_axis(operation, "stride", stride, rank)
        self.dilation = per_axis(operation, "dilation", dilation, rank)
        kernel = map(operator.index, self.weight.shape[2:])
        spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, self.dilation, strict=True)]
        self.ways = slides(operation, self.x, spans, self.stride, padding, self.is_last)

    def check_channels(self, expected: Any, groups: int) -> None:
        fits = groups > 0 and (self.x.shape[1] == expected) & (self.weight.shape[0] % groups == 0)
        message = self.operation + ": {} channels do not fit a weight of shape {} in {} group(s)"
        require(fits, ValueError, message, self.x.shape[1], self.weight.shape, groups)

    def finish(self, y: Tensor, bias: Tensor | None) -> Tensor:
        y = y if bias is None else y + along(self.operation, bias, y, 1)
        return from_channels_first(y, self.is_last)

    def run(self, bias: Tensor | None, groups: int) -> Tensor:
        self.check_channels(self.weight.shape[1] * groups, groups)
        count = tuple(as_size(way.count(self.operation)) for way in self.ways)
        x, weight = with_margins(self.x, self.ways, 0.0), self.weight
        if len(count) == 3:
            return self.finish(self._over_volumes(x, groups, count), bias)
        lift = (1,) * (2 - len(count))  # a line is an image with one row
        if lift:
            x, weight = (prims.reshape(t, shape=(*t.sizes[:2], 1, t.sizes[2])) for t in (x, weight))
        steps = {"stride": lift + self.stride, "dilation": lift + self.dilation}
        y = prims.conv2d(x, weight, groups=groups, count=lift + count, **steps)
        return self.finish(prims.reshape(y, shape=y.sizes[:2] + count) if lift else y, bias)

    def _over_volumes(self, x: Tensor, groups: int, count: Sizes) -> Tensor:
        """Each depth of the output is an image whose channels are the planes under the kernel."""
        (batch, channels, _, *area), (outputs, share, taps, *kernel) = x.sizes, self.weight.sizes
        planes = counting(count[0], 0, 2) * self.stride[0] + counting(taps, 1, 2) * self.dilation[0]
        x = prims.transpose(prims.take(x, planes, axis=2), perm=(0, 2, 1, 3, 4, 5))
        x = prims.reshape(x, shape=(batch * count[0], channels * taps, *area))
        weight = prims.reshape(self.weight, shape=(outputs, share * taps, *kernel))
        steps = {"stride": self.stride[1:], "dilation": self.dilation[1:]}
        y = prims.conv2d(x, weight, groups=groups, count=count[1:], **steps)
        y = prims.reshape(y, shape=(batch, count[0], outputs, *count[1:]))
        return prims.transpose(y, perm=(0, 2, 1, 3, 4))


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`conv2d` along one axis, with a weight of [outputs, inputs / groups, width]."""
    setup = _Convolution("conv1d", 1, x, weight, stride, padding, dilation, data_format)
    return setup.run(bias, groups)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate images with a weight of [outputs, inputs / groups, height, width].

    `padding` is "SAME", "VALID", an int, one for each axis, or [top, bottom, left, right].
    """
    setup = _Convolution("conv2d", 2, x, weight, stride, padding, dilation, data_format)
    return setup.run(bias, groups)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`conv2d` over volumes, with a weight of [outputs, inputs / groups, depth, height, width]."""
    setup = _Convolution("conv3d", 3, x, weight, stride, padding, dilation, data_format)
    return setup.run(bias, groups)


def _least_output(way: Slide) -> Any:
    return (way.length - 1) * way.stride + way.span - way.before - way.after


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    output_size: Any = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The adjoint of `conv2d`, with a weight of [inputs, outputs / groups, height, width].

    A stride leaves a choice of output sizes, which `output_padding` or `output_size` makes.
    """
    operation = "conv2d_transpose"
    setup = _Convolution(operation, 2, x, weight, stride, padding, dilation, data_format)
    setup.check_channels(setup.weight.shape[0], groups)
    extras = per_axis(operation, "output_padding", output_padding, 2, least=0)
    if output_size is not None and any(extras):
        raise ValueError(f"{operation}: give output_padding or output_size, not both")
    wanted = extras if output_size is None else numbers_per_axis(operation, output_size, 2)
    starts, sizes, area = [], [], []
    for way, gap, given in zip(setup.ways, setup.dilation, wanted, strict=True):
        least = _least_output(way)
        size, limit = least + given if output_size is None else given, least + max(way.stride, gap)
        message = operation + ": the output size {} must be positive, at least {} and below {}"
        fits = (size > 0) & (size >= least) & (size < limit)
        require(fits, ValueError, message, size, least, limit)
        starts.append(as_size(way.before))
        sizes.append(as_size(size))
        area.append(starts[-1] + sizes[-1] + as_size(way.after))
    steps: Any = (setup.stride, setup.dilation)
    y = prims.conv2d_input_gradient(setup.x, setup.weight, steps[0], steps[1], groups, tuple(area))
    y = prims.slice(y, starts=(0, 0, *starts), sizes=(*y.sizes[:2], *sizes), steps=(1,) * 4)
    return setup.finish(y, bias)
