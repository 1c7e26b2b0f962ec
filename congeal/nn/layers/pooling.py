"""Layers that change the size of images."""

from __future__ import annotations

from typing import Any

from congeal.nn import functional
from congeal.nn.layers.settings import Unary

__all__ = ["AdaptiveAvgPool2D", "AvgPool2D", "MaxPool2D", "Upsample"]


class MaxPool2D(Unary):
    """The maximum of each window; see `functional.max_pool2d`."""

    _function = functional.max_pool2d

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        window = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        super().__init__(
            **window, return_mask=return_mask, ceil_mode=ceil_mode, data_format=data_format
        )


class AvgPool2D(Unary):
    """The mean of each window; see `functional.avg_pool2d`."""

    _function = functional.avg_pool2d

    def __init__(
        self,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AdaptiveAvgPool2D(Unary):
    """Means over windows chosen to give `output_size`."""

    _function = functional.adaptive_avg_pool2d

    def __init__(
        self, output_size: Any, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, data_format=data_format)


class Upsample(Unary):
    """Resizes lines, images or volumes; see `functional.interpolate`."""

    _function = functional.interpolate

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )
