"""Rules for `matmul` and `conv2d`, which end in a call of cuBLAS."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from congeal.kernels import expressions as ex
from congeal.kernels.expressions import Buffer
from congeal.kernels.layouts import Lazy, NotStrided, is_below, regroup
from congeal.kernels.loops import Kernel
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.lowering.windows import sliding
from congeal.runtime.dtypes import FLOATS, accumulator
from congeal.runtime.sizes import Size, Sizes, never_negative, product


@dataclass(frozen=True)
class Matrices:
    """Matrices `step` apart. Their rows, or if `is_transposed` their columns, lie `pitch` apart."""

    buffer: Buffer
    offset: Size
    pitch: Size
    step: Size
    is_transposed: bool


@dataclass(frozen=True)
class Gemm(Kernel):
    """A batch of matrix products, whose results are row-major."""

    batch: Size
    rows: Size
    columns: Size
    depth: Size
    left: Matrices
    right: Matrices
    out: Buffer

    @property
    def writes(self) -> set[Buffer]:
        return {self.out}


def _described(x: Lazy) -> Matrices | None:
    """A view in cuBLAS's terms, if they can describe it at every size."""
    try:
        (step,) = regroup(x.shape[:-2], x.strides[:-2], (product(x.shape[:-2]),))
    except NotStrided:
        return None
    for major, minor in (-2, -1), (-1, -2):
        pitch = x.shape[minor] if x.shape[major] == 1 else x.strides[major]
        is_dense = x.shape[minor] == 1 or x.strides[minor] == 1
        if is_dense and never_negative(pitch - x.shape[minor]) and never_negative(step):
            return Matrices(x.buffer, x.offset, pitch, step, is_transposed=major == -1)
    return None


def _matrices(lower: Lowering, x: Lazy, batch: Sizes) -> Matrices:
    x = lower.stored(x)
    shape = batch + x.shape[-2:]
    if found := _described(x.stretched(shape)):
        return found
    is_shared = product(x.shape[:-2]) == 1
    copy = lower.copied(x if is_shared else x.stretched(shape))
    return Matrices(copy.buffer, 0, shape[-1], 0 if is_shared else product(shape[-2:]), False)


def _multiply(lower: Lowering, a: Lazy, b: Lazy, batch: Sizes) -> Lazy:
    (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.expr.dtype
    shape = (*batch, rows, columns)
    if 0 in shape or depth == 0:
        return Lazy(shape, ex.constant(0, dtype))
    if dtype not in FLOATS or 1 in (columns, depth):  # a kernel of our own, which can fuse
        full, first = (*shape, depth), len(batch)
        a = (a if columns == 1 else lower.reusable(a)).stretched((*batch, rows, depth))
        b = lower.reusable(b).stretched((*batch, depth, columns))
        left = a.placed(full, [*range(first), first, None, first + 1]).cast(accumulator(dtype))
        right = b.placed(full, [*range(first), None, first + 1, first]).cast(accumulator(dtype))
        terms = Lazy(full, ex.apply("multiply", left.expr, right.expr))
        return reduce(lower, terms, [len(shape)], "add").cast(dtype)
    sides = _matrices(lower, a, batch), _matrices(lower, b, batch)
    out = lower.empty(dtype, shape)
    lower.launch(Gemm(product(batch), rows, columns, depth, *sides, out.buffer))
    return out


def matmul(lower: Lowering, a: Lazy, b: Lazy) -> Lazy:
    """One tall product where the right side is shared, and otherwise a batch."""
    shape = lower.op.output.shape
    batch = shape[:-2]
    if product(b.shape[:-2]) == 1:
        with suppress(NotStrided):
            tall = a.reshaped((product(a.shape[:-1]), a.shape[-1]))
            a, b, batch = tall, b.reshaped(b.shape[-2:]), ()
    return lower.reshaped(_multiply(lower, a, b, batch), shape)


def conv2d(
    lower: Lowering, x: Lazy, w: Lazy, stride: Sizes, dilation: Sizes, groups: int, count: Sizes
) -> Lazy:
    """The filters times the patches of each image; or, for thin groups, a sum over each patch."""
    dtype, kernel, batch = x.expr.dtype, w.shape[2:], x.shape[0]
    lower.require(conditions.windows_fit(x.shape[2:], kernel, stride, dilation, count))
    share, depth = int(w.shape[0]) // groups, product(w.shape[1:])  # type: ignore[arg-type]
    patches = sliding(lower.reusable(x), kernel, stride, dilation, count)
    if groups > 1 and is_below(share, 8):
        full = (batch, groups, share, *count, *w.shape[1:])
        patches = patches.reshaped((batch, groups, w.shape[1], *count, *kernel))
        left = patches.placed(full, [0, 1, None, 3, 4, 2, 5, 6]).cast(accumulator(dtype))
        filters = lower.reusable(w).reshaped((groups, share, *w.shape[1:]))
        right = filters.placed(full, [None, 0, 1, None, None, 2, 3, 4]).cast(accumulator(dtype))
        terms = Lazy(full, ex.apply("multiply", left.expr, right.expr))
        out = reduce(lower, terms, [5, 6, 7], "add").cast(dtype)
    else:
        columns = patches.transposed([0, 1, 4, 5, 2, 3])
        columns = lower.reshaped(columns, (batch, groups, depth, product(count)))
        out = _multiply(lower, lower.reshaped(w, (groups, share, depth)), columns, (batch, groups))
    return lower.reshaped(out, lower.op.output.shape)
