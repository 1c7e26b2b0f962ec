"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from congeal.nn import functional
from congeal.nn.functional.arguments import check_choice, has_channels_last, per_axis
from congeal.nn.functional.sliding import explicit_margins
from congeal.nn.initializer import Normal
from congeal.nn.layers.settings import Configured
from congeal.runtime.tensor import Tensor

__all__ = ["Conv1D", "Conv2D", "Conv2DTranspose", "Conv3D"]


class _Filters(Configured):
    _rank = 2

    def _kernel(self, inputs: int, outputs: int, kernel_size: Any, weight_attr: Any) -> list[int]:
        """Check the settings, and give the spatial sizes of the weight."""
        kind, groups = type(self).__name__, self.groups
        has_channels_last(kind, self.data_format, self._rank + 2)
        if groups < 1 or inputs % groups or outputs % groups:
            raise ValueError(f"{kind}: {inputs} and {outputs} channels do not make {groups} groups")
        if weight_attr is False:
            raise ValueError(f"{kind} needs a weight, so weight_attr cannot be False")
        self._in_channels, self._out_channels = inputs, outputs
        self._kernel_size = list(per_axis(kind, "kernel_size", kernel_size, self._rank))
        return self._kernel_size

    def extra_repr(self) -> str:
        sizes = f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}"
        return f"{sizes}, {super().extra_repr()}"


class _Convolution(_Filters):
    _function: Callable[..., Tensor]

    def _build(
        self,
        inputs: int,
        outputs: int,
        kernel_size: Any,
        padding_mode: str,
        attrs: tuple[Any, Any],
        dtype: Any,
        device: Any,
    ) -> None:
        kind, kernel = type(self).__name__, self._kernel(inputs, outputs, kernel_size, attrs[0])
        modes = ("zeros", "reflect", "replicate", "circular")
        check_choice(kind, "padding_mode", padding_mode, modes)
        if padding_mode != "zeros" and isinstance(self.padding, str):
            raise TypeError(f"{kind}: the padding_mode {padding_mode!r} needs numbers as padding")
        self.padding_mode = padding_mode
        spread = Normal(0.0, math.sqrt(2 / max(inputs * math.prod(kernel), 1)))
        shape = [outputs, inputs // self.groups, *kernel]
        self.weight = self.create_parameter(shape, attrs[0], dtype, False, spread, device)
        self.bias = self.create_parameter([outputs], attrs[1], dtype, True, None, device)

    def forward(self, x: Tensor) -> Tensor:
        settings = self._settings()
        if self.padding_mode != "zeros":
            is_last = self.data_format.endswith("C")
            pairs = explicit_margins("pad", settings.pop("padding"), self._rank, is_last)
            margins = [margin for pair in reversed(pairs) for margin in pair]
            x = functional.pad(x, margins, self.padding_mode, data_format=self.data_format)
        return type(self)._function(x, self.weight, self.bias, **settings)


class Conv1D(_Convolution):
    """Convolution along one axis; see `functional.conv1d`."""

    _function, _rank = functional.conv1d, 1

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1, *, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
        weight_attr: Any = None, bias_attr: Any = None, data_format: str = "NCL",
    ) -> None:  # fmt: skip
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        super().__init__(**steps, groups=groups, data_format=data_format)
        attrs = weight_attr, bias and bias_attr
        self._build(in_channels, out_channels, kernel_size, padding_mode, attrs, dtype, device)


class Conv2D(_Convolution):
    """Convolution of images; see `functional.conv2d`."""

    _function = functional.conv2d

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1, *, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
        weight_attr: Any = None, bias_attr: Any = None, data_format: str = "NCHW",
    ) -> None:  # fmt: skip
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        super().__init__(**steps, groups=groups, data_format=data_format)
        attrs = weight_attr, bias and bias_attr
        self._build(in_channels, out_channels, kernel_size, padding_mode, attrs, dtype, device)


class Conv3D(_Convolution):
    """Convolution of volumes; see `functional.conv3d`."""

    _function, _rank = functional.conv3d, 3

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Any = 1,
        padding: Any = 0, dilation: Any = 1, groups: int = 1, *, bias: bool = True,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
        weight_attr: Any = None, bias_attr: Any = None, data_format: str = "NCDHW",
    ) -> None:  # fmt: skip
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        super().__init__(**steps, groups=groups, data_format=data_format)
        attrs = weight_attr, bias and bias_attr
        self._build(in_channels, out_channels, kernel_size, padding_mode, attrs, dtype, device)


class Conv2DTranspose(_Filters):
    """The adjoint of `Conv2D`, which enlarges images; see `functional.conv2d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        steps = {"stride": stride, "padding": padding, "output_padding": output_padding}
        super().__init__(**steps, dilation=dilation, groups=groups, data_format=data_format)
        kernel = self._kernel(in_channels, out_channels, kernel_size, weight_attr)
        shape = [in_channels, out_channels // groups, *kernel]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Any = None) -> Tensor:
        settings = self._settings()
        if output_size is not None:
            settings |= {"output_padding": 0, "output_size": output_size}
        return functional.conv2d_transpose(x, self.weight, self.bias, **settings)
