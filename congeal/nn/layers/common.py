"""Linear maps, look-ups, dropout, and layers that only change a shape."""

from __future__ import annotations

from typing import Any

from congeal.nn import functional
from congeal.nn.functional.arguments import check_choice
from congeal.nn.functional.padding import PAD_MODES
from congeal.nn.layer import Layer
from congeal.nn.layers.settings import Configured, Unary
from congeal.nn.parameter import Parameter
from congeal.runtime.state import grad_mode
from congeal.runtime.tensor import Tensor

__all__ = ["Dropout", "Embedding", "Flatten", "Identity", "Linear", "Pad2D"]


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Configured):
    """Merges the axes from `start_axis` to `stop_axis`, both included."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(start_axis=start_axis, stop_axis=stop_axis)

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(**self._settings())


class Linear(Layer):
    """`x @ weight + bias`, where `weight` is [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        self._watch()
        return functional.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        inputs, outputs = self.weight.shape
        return f"in_features={inputs}, out_features={outputs}, dtype={self.weight.dtype}"


class Embedding(Configured):
    """A table of vectors that integer ids look up; see `functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
        weight_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            padding_idx=padding_idx,
            max_norm=max_norm,
            norm_type=norm_type,
            scale_grad_by_freq=scale_grad_by_freq,
            sparse=sparse,
        )
        shape = [num_embeddings, embedding_dim]
        if min(shape) <= 0:
            raise ValueError(f"Embedding: both sizes must be positive, not {shape}")
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"Embedding: padding_idx {padding_idx} is not among {shape[0]} rows")
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, dtype, device=device)
        elif _weight.shape == shape:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        else:
            raise ValueError(f"Embedding: the weight has the shape {_weight.shape}, not {shape}")
        if _freeze:
            self.weight.trainable = False
        if padding_idx is not None:
            with grad_mode(False):
                self.weight[padding_idx] = 0.0

    def forward(self, x: Tensor) -> Tensor:
        return functional.embedding(x, self.weight, **self._settings())

    def extra_repr(self) -> str:
        count, width = self.weight.shape
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{count}, {width}{padding}"


class Dropout(Configured):
    """Zeroes elements at random while training; see `functional.dropout`."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Any = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(p=p, axis=axis, mode=mode, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return functional.dropout(input, **self._settings(), training=self.training)


class Pad2D(Unary):
    """Adds margins of [left, right, top, bottom], or one width all round, to images."""

    _function = functional.pad

    def __init__(
        self,
        padding: Any,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        check_choice("Pad2D", "mode", mode, PAD_MODES)
        margins = [padding] * 4 if isinstance(padding, int) else padding
        super().__init__(pad=margins, mode=mode, value=value, data_format=data_format)
