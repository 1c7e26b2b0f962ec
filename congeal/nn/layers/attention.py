"""Multi-head attention."""

from __future__ import annotations

from typing import Any, NamedTuple

from congeal.nn import functional
from congeal.nn.functional.arguments import check_rank, zero_unless
from congeal.nn.functional.attention import swap_heads
from congeal.nn.layer import Layer
from congeal.nn.layers.common import Linear
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, cast, scalar
from congeal.runtime.tensor import Tensor

__all__ = ["MultiHeadAttention"]


class Cache(NamedTuple):
    """The keys and values so far, as [batch, heads, length, depth]; each call appends to them."""

    k: Tensor
    v: Tensor


class StaticCache(NamedTuple):
    """Keys and values that are computed once, and used in place of a call's own."""

    k: Tensor
    v: Tensor


def _additive(mask: Any, dtype: dtypes.DType) -> Tensor:
    mask = as_tensor(mask)
    if mask.dtype in dtypes.FLOATS:
        return cast(mask, dtype)
    return zero_unless(mask == 0, scalar(-1e9, dtype))


class MultiHeadAttention(Layer):
    """Attention over [batch, length, features], in `num_heads` heads.

    A float mask is added to the scores; a bool or integer one is nonzero where attention is
    allowed. The output is followed by the weights if `need_weights`, and by the cache if given.
    """

    Cache, StaticCache = Cache, StaticCache

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"an embed_dim of {embed_dim} does not make {num_heads} equal heads")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(size, embed_dim, weight_attr, bias_attr)
            for size in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def _heads(self, x: Tensor) -> Tensor:
        check_rank("MultiHeadAttention", x, 3)
        return swap_heads(prims.reshape(x, shape=(*x.sizes[:2], self.num_heads, self.head_dim)))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, length, depth]."""
        self._watch()
        return self._heads(self.k_proj(key)), self._heads(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """A `StaticCache` of `key` and `value`; or a `Cache`, empty unless `value` is given."""
        self._watch()
        if type is StaticCache:
            return StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return Cache(key, value)
        shape = key.sizes[0], self.num_heads, 0, self.head_dim
        return Cache(prims.zeros(shape, key.dtype), prims.zeros(shape, key.dtype))

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        self._watch()
        if not isinstance(cache, Cache | StaticCache | None):
            raise TypeError(
                f"the cache must come from `gen_cache`, not be a {type(cache).__name__}"
            )
        q = self._heads(self.q_proj(query))
        if isinstance(cache, StaticCache):
            k, v = cache
        else:
            k, v = self.compute_kv(*(query if x is None else x for x in (key, value)))
        if isinstance(cache, Cache):
            k, v = cache = Cache(prims.concat(cache.k, k, axis=2), prims.concat(cache.v, v, axis=2))
        scores = (q * self.head_dim**-0.5) @ prims.swap_last(k)
        if attn_mask is not None:
            scores = scores + _additive(attn_mask, scores.dtype)
        weights = functional.dropout(functional.softmax(scores), self.dropout, None, self.training)
        mixed = swap_heads(weights @ v)
        out = self.out_proj(prims.reshape(mixed, shape=(*mixed.sizes[:2], self.embed_dim)))
        extras = [weights] * self.need_weights + [cache] * (cache is not None)
        return (out, *extras) if extras else out
