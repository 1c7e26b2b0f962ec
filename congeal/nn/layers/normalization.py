"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from congeal.nn import functional
from congeal.nn.functional import activation
from congeal.nn.functional.arguments import check_choice, check_rank, has_channels_last
from congeal.nn.initializer import Constant
from congeal.nn.layer import Layer
from congeal.nn.parameter import ParamAttr
from congeal.runtime import dtypes
from congeal.runtime.tensor import Tensor

__all__ = ["BatchNorm", "BatchNorm1D", "BatchNorm2D", "GroupNorm", "LayerNorm"]


class _Normalisation(Layer):
    """Has a scale that starts at one and a shift that starts at zero; either may be None."""

    def __init__(
        self, size: int, epsilon: float, attrs: Sequence[Any], dtype: Any, device: Any = None
    ) -> None:
        super().__init__()
        self._epsilon = epsilon
        self.weight = self.create_parameter([size], attrs[0], dtype, False, Constant(1.0), device)
        self.bias = self.create_parameter([size], attrs[1], dtype, True, None, device)


class LayerNorm(_Normalisation):
    """Standardises each sample over the last axes. `weight` and `bias` are flat."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-05,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        attrs = (weight_attr, bias and bias_attr) if elementwise_affine else (False, False)
        super().__init__(math.prod(shape), epsilon, attrs, dtype, device)
        self._normalized_shape = tuple(shape)

    def forward(self, input: Tensor) -> Tensor:
        self._watch()
        shape = self._normalized_shape
        return functional.layer_norm(input, shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={list(self._normalized_shape)}, epsilon={self._epsilon}"


class GroupNorm(_Normalisation):
    """Standardises each sample over groups of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-05,
        *,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        has_channels_last("GroupNorm", data_format)
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        super().__init__(num_channels, epsilon, attrs, dtype, device)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._data_format = data_format

    def forward(self, input: Tensor) -> Tensor:
        self._watch()
        return functional.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        sizes = f"num_groups={self._num_groups}, num_channels={self._num_channels}"
        return f"{sizes}, epsilon={self._epsilon}"


class _BatchNorm(_Normalisation):
    """The running statistics, `_mean` and `_variance`, are parameters that are not trainable."""

    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(
        self,
        size: int,
        momentum: float,
        epsilon: float,
        attrs: Sequence[Any],
        data_format: str,
        use_global_stats: bool | None,
        dtype: Any = None,
        names: Sequence[str | None] = (None, None),
    ) -> None:
        has_channels_last(type(self).__name__, data_format)
        dtype = dtypes.default_float() if dtype is None else dtypes.as_dtype(dtype)
        dtype = dtypes.accumulator(dtype)
        super().__init__(size, epsilon, attrs, dtype)
        self._mean, self._variance = (
            self.create_parameter([size], ParamAttr(name, Constant(start), trainable=False), dtype)
            for name, start in zip(names, (0.0, 1.0), strict=True)
        )
        self._num_features, self._momentum = size, momentum
        self._data_format, self._use_global_stats = data_format, use_global_stats

    def forward(self, input: Tensor) -> Tensor:
        self._watch()
        check_rank(type(self).__name__, input, *self._ranks)
        tensors = self._mean, self._variance, self.weight, self.bias
        settings = self._momentum, self._epsilon, self._data_format, self._use_global_stats
        return functional.batch_norm(input, *tensors, self.training, *settings)

    def extra_repr(self) -> str:
        rates = f"momentum={self._momentum}, epsilon={self._epsilon}"
        return f"num_features={self._num_features}, {rates}"


class BatchNorm1D(_BatchNorm):
    """Batch normalisation of [batch, channels] or [batch, channels, length]."""

    _ranks = (2, 3)

    def __init__(
        self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-05,
        weight_attr: Any = None, bias_attr: Any = None, data_format: str = "NCL",
        use_global_stats: bool | None = None, name: str | None = None,
    ) -> None:  # fmt: skip
        attrs = weight_attr, bias_attr
        super().__init__(num_features, momentum, epsilon, attrs, data_format, use_global_stats)


class BatchNorm2D(_BatchNorm):
    """Batch normalisation of images."""

    _ranks = (4,)

    def __init__(
        self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-05,
        weight_attr: Any = None, bias_attr: Any = None, data_format: str = "NCHW",
        use_global_stats: bool | None = None, name: str | None = None,
    ) -> None:  # fmt: skip
        attrs = weight_attr, bias_attr
        super().__init__(num_features, momentum, epsilon, attrs, data_format, use_global_stats)


class BatchNorm(_BatchNorm):
    """Batch normalisation of any rank, followed by the activation named `act`.

    `is_test` starts it in evaluation mode, where `trainable_statistics` keeps using the batch's.
    """

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-05,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        if in_place:
            raise NotImplementedError("BatchNorm cannot write over its input; use in_place=False")
        check_choice("BatchNorm", "act", act, (None, *activation.__all__))
        choice = True if use_global_stats else False if trainable_statistics else None
        attrs, names = (param_attr, bias_attr), (moving_mean_name, moving_variance_name)
        super().__init__(num_channels, momentum, epsilon, attrs, data_layout, choice, dtype, names)
        for statistic in (self._mean, self._variance):
            statistic.do_model_average = do_model_average_for_mean_and_var
        self._act, self.training = act, not is_test

    def forward(self, input: Tensor) -> Tensor:
        y = super().forward(input)
        return y if self._act is None else getattr(activation, self._act)(y)
