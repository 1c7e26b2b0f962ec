"""The Transformer of "Attention Is All You Need", and its parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from congeal import ops
from congeal.nn.functional import activation as activations
from congeal.nn.functional.arguments import check_choice
from congeal.nn.layer import Layer
from congeal.nn.layers.attention import MultiHeadAttention, StaticCache
from congeal.nn.layers.common import Dropout, Linear
from congeal.nn.layers.containers import LayerList
from congeal.nn.layers.normalization import LayerNorm
from congeal.nn.watching import callee
from congeal.runtime.tensor import Tensor

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


def _spread(attr: Any, count: int) -> Sequence[Any]:
    """An attr for each of a block's parts."""
    if not isinstance(attr, (list, tuple)):
        return [attr] * count
    if len(attr) != count:
        raise ValueError(f"expected one attr or a list of {count}, not a list of {len(attr)}")
    return attr


class _Block(Layer):
    """Attention and a feed-forward net, each with dropout, a residual path and a `LayerNorm`."""

    _attention_names: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        layer_norm_eps: float = 1e-05,
    ) -> None:
        config = {
            name: value for name, value in locals().items() if name not in ("self", "__class__")
        }
        super().__init__()
        self._config, self.normalize_before = config, normalize_before
        parts = len(self._attention_names) + 1
        attrs = list(zip(_spread(weight_attr, parts), _spread(bias_attr, parts), strict=True))
        rate = dropout if attn_dropout is None else attn_dropout
        for name, pair in zip(self._attention_names, attrs, strict=False):
            setattr(self, name, MultiHeadAttention(d_model, nhead, rate, None, None, False, *pair))
        self.linear1 = Linear(d_model, dim_feedforward, *attrs[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *attrs[-1])
        for part in range(1, parts + 1):
            setattr(self, f"norm{part}", LayerNorm(d_model, layer_norm_eps))
        for part in range(1, parts + 1):
            setattr(self, f"dropout{part}", Dropout(dropout))
        if isinstance(activation, str):
            check_choice(type(self).__name__, "activation", activation, activations.__all__)
        self.activation = activation if callable(activation) else getattr(activations, activation)

    def _enter(self, part: int, x: Tensor) -> Tensor:
        return getattr(self, f"norm{part}")(x) if self.normalize_before else x

    def _leave(self, part: int, x: Tensor, change: Tensor) -> Tensor:
        x = x + getattr(self, f"dropout{part}")(change)
        return x if self.normalize_before else getattr(self, f"norm{part}")(x)

    def _attend(
        self, part: int, x: Tensor, memory: Tensor | None, mask: Any, cache: Any
    ) -> tuple[Tensor, Any]:
        self._watch()
        query = self._enter(part, x)
        source = query if memory is None else memory
        result = getattr(self, self._attention_names[part - 1])(query, source, source, mask, cache)
        change, cache = (result, None) if cache is None else result
        return self._leave(part, x, change), cache

    def _feed_forward(self, part: int, x: Tensor) -> Tensor:
        inner = callee(self.activation)(self.linear1(self._enter(part, x)))
        return self._leave(part, x, self.linear2(self.dropout(inner)))


class TransformerEncoderLayer(_Block):
    """Self-attention, then a feed-forward net. With a cache, it returns (output, new cache)."""

    _attention_names = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x, cache = self._attend(1, src, None, src_mask, cache)
        x = self._feed_forward(2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """An empty cache for the batch of `src`."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_Block):
    """Self-attention, attention to `memory`, then a feed-forward net; see `gen_cache`."""

    _attention_names = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        growing, fixed = (None, None) if cache is None else cache
        x, growing = self._attend(1, tgt, None, tgt_mask, growing)
        x, fixed = self._attend(2, x, memory, memory_mask, fixed)
        x = self._feed_forward(3, x)
        return x if cache is None else (x, (growing, fixed))

    def gen_cache(self, memory: Tensor) -> Any:
        """The two attentions' caches, with which `forward` returns (output, new caches)."""
        fixed = self.cross_attn.gen_cache(memory, memory, StaticCache)
        return self.self_attn.gen_cache(memory), fixed


class _Tower(Layer):
    """A block, more like it with weights of their own, and perhaps a last normalisation."""

    def __init__(self, block: Any, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        self.layers = LayerList(
            type(block)(**block._config) if level else block for level in range(num_layers)
        )
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, caches: Any, *shared: Any, **masks: Any) -> Any:
        self._watch()
        grown = []
        for level, block in enumerate(self.layers):
            if caches is None:
                x = block(x, *shared, **masks)
            else:
                x, cache = block(x, *shared, **masks, cache=caches[level])
                grown.append(cache)
        x = x if self.norm is None else self.norm(x)
        return x if caches is None else (x, grown)

    def _caches(self, source: Tensor) -> list[Any]:
        return [callee(block.gen_cache)(source) for block in self.layers]


class TransformerEncoder(_Tower):
    """`num_layers` layers built like `encoder_layer`, and then `norm`."""

    def __init__(self, encoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._run(src, cache, src_mask=src_mask)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """An empty cache for each layer."""
        return self._caches(src)


class TransformerDecoder(_Tower):
    """`num_layers` layers built like `decoder_layer`, and then `norm`."""

    def __init__(self, decoder_layer: Layer, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._run(tgt, cache, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """A pair of caches for each layer; `do_zip` groups them by kind."""
        caches = self._caches(memory)
        return list(zip(*caches, strict=True)) if do_zip else caches


def _by_part(attr: Any, has_cross_attention: bool) -> Any:
    """From attrs for [all], [attention, feed-forward] or [self, cross, feed-forward]."""
    if not isinstance(attr, (list, tuple)):
        return attr
    if len(attr) not in (1, 2, 3):
        raise ValueError(f"Transformer: a list of attrs has 1 to 3 entries, not {len(attr)}")
    return [attr[0], *[attr[len(attr) // 3]] * has_cross_attention, attr[-1]]


class Transformer(Layer):
    """An encoder and a decoder over [batch, length, d_model]."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()

        def build(tower: Any, block: Any, depth: int) -> Layer:
            attrs = [
                _by_part(attr, tower is TransformerDecoder) for attr in (weight_attr, bias_attr)
            ]
            sizes, rest = (d_model, nhead, dim_feedforward), (attn_dropout, act_dropout)
            first = block(*sizes, dropout, activation, *rest, normalize_before, *attrs)
            return tower(first, depth, LayerNorm(d_model))

        if custom_encoder is None:
            custom_encoder = build(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = build(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead = d_model, nhead

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        self._watch()
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: Any) -> Tensor:
        """A [length, length] mask that is minus infinity above the diagonal, and zero elsewhere."""
        return ops.triu(ops.full([length, length], -math.inf), 1)
