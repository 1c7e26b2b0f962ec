"""The rule for `windows`, and the images that windows slide over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import Lazy
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.runtime import prims
from congeal.runtime.dtypes import DType
from congeal.runtime.sizes import Size, Sizes


class Framed(NamedTuple):
    """A tensor with margins on its last two axes, kept apart so that they need not be stored."""

    inside: Lazy
    before: Sizes
    after: Sizes
    fill: Expr

    @classmethod
    def bare(cls, x: Lazy) -> Framed:
        """A tensor without margins."""
        return cls(x, (0, 0), (0, 0), ex.constant(0, x.expr.dtype))

    @property
    def whole(self) -> Lazy:
        others = (0,) * (len(self.inside.shape) - 2)
        return self.inside.padded(others + self.before, others + self.after, self.fill)

    def cast(self, dtype: DType) -> Framed:
        fill = ex.constant(ex.number_in(self.fill), dtype)
        return self._replace(inside=self.inside.cast(dtype), fill=fill)


def framed_input(lower: Lowering, x: Lazy) -> Framed:
    """`x`, which is the current op's first input, as it was before a `pad` that is still lazy."""
    pad = lower.op.inputs[0].producer
    if pad is None or pad.primitive is not prims.pad or x.is_cheap:
        return Framed.bare(x)
    before, after = pad.attrs["before"], pad.attrs["after"]
    if any(size != 0 for size in before[:-2] + after[:-2]):
        return Framed.bare(x)
    with np.errstate(all="ignore"):
        fill = ex.constant(np.full((), pad.attrs["fill"], x.expr.dtype), x.expr.dtype)
    return Framed(lower.values[pad.inputs[0]], before[-2:], after[-2:], fill)


def sliding(x: Lazy, kernel: Sizes, stride: Sizes, dilation: Sizes, count: Sizes) -> Lazy:
    """The `windows` of a tensor."""

    def change(offset: Size, strides: Sizes) -> tuple[Size, Iterable[Size]]:
        steps = zip(strides[-2:] * 2, stride + dilation, strict=True)
        return offset, (*strides[:-2], *(a * b for a, b in steps))

    return x.mapped((*x.shape[:-2], *count, *kernel), change)


@lowers(prims.windows)
def _windows(lower: Lowering, x: Lazy, **attrs: Sizes) -> Lazy:
    lower.require(conditions.windows_fit(x.shape[-2:], **attrs))
    image = framed_input(lower, x)
    return sliding(image._replace(inside=lower.reusable(image.inside)).whole, **attrs)
