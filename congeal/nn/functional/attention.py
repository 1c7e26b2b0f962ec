"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from congeal.nn.functional.activation import softmax
from congeal.nn.functional.arguments import check_rank
from congeal.nn.functional.common import dropout
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import as_tensor, scalar, unify
from congeal.runtime.numbers import as_size, larger, require
from congeal.runtime.tensor import Tensor

__all__ = ["scaled_dot_product_attention"]


def swap_heads(x: Tensor) -> Tensor:
    """Between [batch, length, heads, depth] and [batch, heads, length, depth]."""
    return prims.transpose(x, perm=(0, 2, 1, 3))


def _shared_out(x: Tensor, heads: Any, may_share: bool) -> Tensor:
    """Keys or values with each head repeated for the query heads that share it."""
    own = x.shape[1]
    if (own == heads) is True:
        return x
    fits = (own > 0) & (heads % larger(own, 1) == 0) if may_share else own == heads
    require(fits, ValueError, "attention: {} query heads do not fit {} key heads", heads, own)
    batch, groups, *rest = x.sizes
    x = prims.reshape(x, shape=(batch, groups, 1, *rest))
    x = prims.broadcast(x, shape=(batch, groups, as_size(heads // own), *rest))
    return prims.reshape(x, shape=(batch, as_size(heads), *rest))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.T + attn_mask) @ v` on [batch, length, heads, depth] tensors.

    The batch axis may be left out. A bool mask is set where attention is allowed, and `is_causal`
    also hides every key after the query's own position. With `enable_gqa`, consecutive query heads
    may share a key head.
    """
    if backend is not None:
        raise NotImplementedError(f"attention has no backend {backend!r}; leave it out")
    given = unify(query, key, value)
    check_rank("attention", given[0], 3, 4, what="the query")
    for x in given[1:]:
        check_rank("attention", x, given[0].ndim, what="the keys and values")
    q, k, v = (swap_heads(x if x.ndim == 4 else x[None]) for x in given)
    k, v = (_shared_out(x, q.shape[1], enable_gqa) for x in (k, v))
    scores = (q * (larger(q.shape[3], 1) ** -0.5 if scale is None else scale)) @ prims.swap_last(k)
    hidden = scalar(-math.inf, scores.dtype)
    if attn_mask is not None and (mask := as_tensor(attn_mask)).dtype == dtypes.bool_:
        scores = prims.where(mask, scores, hidden)
    elif attn_mask is not None:
        scores = scores + as_tensor(attn_mask, scores.dtype)
    if is_causal:
        rows, columns = (prims.iota(size=size) for size in scores.sizes[2:])
        scores = prims.where(columns <= rows[:, None], scores, hidden)
    mixed = swap_heads(dropout(softmax(scores), dropout_p, training=training) @ v)
    return mixed if given[0].ndim == 4 else prims.reshape(mixed, shape=mixed.sizes[1:])
