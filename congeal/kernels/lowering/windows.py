"""The rule for `windows`, and the images that windows slide over."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Expr
from congeal.kernels.layouts import Lazy, is_below
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.runtime import prims
from congeal.runtime.dtypes import DType
from congeal.runtime.ir import Op
from congeal.runtime.sizes import Size, Sizes, product

MAX_TAPS = 49
_SMALL_PLANE = 1200
_SAVED_TAPS = 8  # for each result, which repay a second pass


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

    def stored(self, lower: Lowering, order: list[int]) -> Lazy:
        """The whole as a view, with its axes in `order` in memory.

        The inside is written by itself, so that it fuses with whatever computes it.
        """
        inside, rank = self.inside, len(order)
        if all(size == 0 for size in self.before + self.after):
            is_ready = inside.is_view and inside.strides[order[-1]] in (0, 1)
            return inside if is_ready else lower.copied(inside.transposed(order)).restored(order)
        shape = self.whole.shape
        whole = lower.empty(inside.expr.dtype, tuple(shape[a] for a in order)).restored(order)

        def write(corner: Sizes, part: Lazy) -> None:
            target = whole.sliced((0,) * (rank - 2) + corner, part.shape, (1,) * rank)
            lower.write(target.transposed(order), part.transposed(order))

        # Margins between short rows are scattered, so it is quicker to fill everything first.
        if order[-1] == rank - 1 and is_below(product(shape[-2:]), _SMALL_PLANE):
            write((0, 0), Lazy(shape, self.fill))
            write(self.before, inside)
            return whole
        write(self.before, inside)
        (top, left), (bottom, right), (*others, height, width) = (
            self.before,
            self.after,
            inside.shape,
        )
        for corner, area in (
            ((0, 0), (top, shape[-1])),
            ((top + height, 0), (bottom, shape[-1])),
            ((top, 0), (height, left)),
            ((top, left + width), (height, right)),
        ):
            write(corner, Lazy((*others, *area), self.fill))
        return whole

    def cast(self, dtype: DType) -> Framed:
        fill = ex.constant(ex.number_in(self.fill), dtype)
        return self._replace(inside=self.inside.cast(dtype), fill=fill)


def framed_input(lower: Lowering, op: Op) -> Framed:
    """An op's first input, as it was before a `pad` that is still lazy."""
    x, pad = lower.values[op.inputs[0]], op.inputs[0].producer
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
    image = framed_input(lower, lower.op)
    if image.inside is x:
        return sliding(lower.reusable(x), **attrs)
    return sliding(image.stored(lower, image.inside.preferred_order()), **attrs)


def pool(lower: Lowering, x: Lazy, how: str) -> Lazy | None:
    """Combine each of the windows that the current op reads, unless a plain reduction does as well.

    Going down and then across shares work among large windows, and spares an image that is in
    memory already the copy that would give it margins.
    """
    op, (height, width) = lower.op.inputs[0].producer, x.shape[-2:]
    assert op is not None
    if x.shape[-4:-2] == (1, 1) or not all(n in range(1, MAX_TAPS + 1) for n in (height, width)):
        return None
    stride, dilation, (down, across) = (op.attrs[name] for name in ("stride", "dilation", "count"))
    inside, before, after, fill = framed_input(lower, op).cast(x.expr.dtype)
    order = inside.preferred_order()
    is_large = not is_below(height * width - height * stride[1] - width, _SAVED_TAPS)
    needs_copy = inside.is_view and order[-1] == len(order) - 1 and before + after != (0,) * 4
    keeps_fill = how in ("maximum", "minimum") or (how == "add" and ex.number_in(fill) == 0)
    if not (is_large or needs_copy) or not keeps_fill:
        return unrolled(x, 2, how)
    tall = Framed(lower.reusable(inside), (before[0], 0), (after[0], 0), fill).whole
    columns = sliding(tall, (height, 1), (stride[0], 1), (dilation[0], 1), (down, tall.shape[-1]))
    rows = unrolled(columns, 2, how)
    assert rows is not None
    wide = Framed(rows, (0, before[1]), (0, after[1]), fill).stored(lower, order)
    return unrolled(
        sliding(wide, (1, width), (1, stride[1]), (1, dilation[1]), (down, across)), 2, how
    )


def unrolled(x: Lazy, count: int, how: str) -> Lazy | None:
    """The last `count` axes combined in one formula, if they are small enough to need no loop."""
    kept, window = x.shape[:-count], x.shape[-count:]
    if not all(isinstance(n, int) for n in window) or product(window) not in range(1, MAX_TAPS + 1):
        return None
    terms = [
        x.sliced((0,) * len(kept) + place, kept + (1,) * count, (1,) * len(x.shape)).expr
        for place in np.ndindex(*window)  # type: ignore[arg-type]
    ]
    while len(terms) > 1:  # in pairs, so that few of them wait for one another
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [ex.apply(how, *pair) for pair in pairs] + terms[len(terms) // 2 * 2 :]
    return Lazy(kept, terms[0])
