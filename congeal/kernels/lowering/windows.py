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
    if image.inside is x:
        return sliding(lower.reusable(x), **attrs)
    return sliding(image.stored(lower, image.inside.preferred_order()), **attrs)


def pool(lower: Lowering, x: Lazy, how: str) -> Lazy | None:
    """Combine each of the current op's `windows`, unless a plain reduction does as well."""
    (down, across), (height, width) = x.shape[-4:-2], x.shape[-2:]
    if down == across == 1:
        return None
    attrs = lower.op.inputs[0].producer.attrs  # type: ignore[union-attr]
    step, gap = attrs["stride"][0], attrs["dilation"][0]
    # Windows that overlap share their rows, so each row of the image is combined once.
    is_static = all(isinstance(size, int) for size in (down, height, width))
    if is_static and x.is_view and gap == 1 and width * (height - step) > height + _SAVED_TAPS:
        shape = (*x.shape[:-4], (down - 1) * step + height, across, width)
        strides = (*x.strides[:-4], x.strides[-2], x.strides[-3], x.strides[-1])
        if rows := unrolled(x.mapped(shape, lambda at, _: (at, strides)), 1, how):
            windows = sliding(lower.stored(rows), (height, 1), (step, 1), (1, 1), (down, across))
            return unrolled(windows, 2, how)
    return unrolled(x, 2, how)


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
