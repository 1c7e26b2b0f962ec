"""The rule for `conv2d`. As a rule its result has the channels last, as the next one wants."""

from __future__ import annotations

from typing import Any

from congeal.kernels import expressions as ex
from congeal.kernels.layouts import Lazy, is_below
from congeal.kernels.loops import Factor, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.lowering.products import contract
from congeal.kernels.lowering.reductions import reduce
from congeal.kernels.lowering.windows import MAX_TAPS, Framed, framed_input, sliding, unrolled
from congeal.kernels.winograd import Problem, Spectra, Tiles, Tiling, TilingTarget, Winograd
from congeal.runtime import prims
from congeal.runtime.dtypes import accumulator
from congeal.runtime.sizes import Sizes, product

_CHANNELS_LAST = [0, 2, 3, 1]
_NARROW = 4  # filters in a group
_FEW_FILTERS, _LONG_ROW = 8, 64
_FEW_TAPS, _MANY_TAPS, _SHORT_ROW, _MANY_CHANNELS = 9, 26, 12, 16


@lowers(prims.conv2d)
def _conv2d(
    lower: Lowering, x: Lazy, w: Lazy, stride: Sizes, dilation: Sizes, groups: int, count: Sizes
) -> Lazy:
    dtype, kernel = x.expr.dtype, w.shape[2:]
    lower.require(conditions.windows_fit(x.shape[2:], kernel, stride, dilation, count))
    image, w = framed_input(lower, lower.op).cast(accumulator(dtype)), w.cast(accumulator(dtype))
    problem = Problem(w.expr.dtype, w.shape[1], w.shape[0], kernel, stride)  # type: ignore[arg-type]
    geometry = stride, dilation, groups, count
    share, taps = problem.filters // groups, product(w.shape[1:])
    is_result, has_rows = _leaves_block(lower), not is_below(count[1], _SHORT_ROW)
    # With so little arithmetic, putting the channels first again would take most of the time.
    is_light = is_below(taps, _FEW_TAPS + 1) and stride == (1, 1) and is_result and has_rows
    is_narrow = groups > 1 and share <= _NARROW
    is_first = image.inside.preferred_order()[-1] != 1 or problem.channels < _MANY_CHANNELS
    has_few_filters = share <= _FEW_FILTERS and stride[1] == 1
    # Packing such windows moves less than putting the channels last and back would.
    has_small_windows = kernel == stride == (1, 1) or is_below(2 * taps, share)
    if _suits_channels_last(image, w, stride):
        out = _by_channel(lower, image, w, *geometry)
    elif (is_light or is_narrow) and taps in range(1, MAX_TAPS + 1):
        out = _by_formula(lower, image, w, *geometry)
    elif is_first and has_rows and (has_few_filters or (has_small_windows and is_result)):
        out = _by_planes(lower, image, w, *geometry)
    elif share > _NARROW and (tiling := _tiling(lower, x, problem, dilation, groups, count)):
        out = _by_tiles(lower, image, w, problem, tiling, count)
    else:
        out = _by_product(lower, image, w, *geometry)
    return out.restored(_CHANNELS_LAST).cast(dtype)


def _tiling(
    lower: Lowering, x: Lazy, problem: Problem, dilation: Sizes, groups: int, count: Sizes
) -> Tiling | None:
    # Splitting into phases copies the windows' whole reach, which an empty result need not have.
    is_static = all(isinstance(size, int) for size in (*count, *x.shape[2:]))
    can_tile = groups == 1 and dilation == (1, 1) and (problem.stride == (1, 1) or is_static)
    if can_tile and isinstance(lower.target, TilingTarget):
        return lower.target.winograd_tiling(problem, x.shape[0], count)
    return None


def _suits_channels_last(image: Framed, w: Lazy, stride: Sizes) -> bool:
    """Whether it is depthwise, and a vector across the channels beats one along a row."""
    if w.shape[:2] != (image.inside.shape[1], 1) or 0 in w.shape:
        return False
    # Along a row, it would have to skip pixels, or load many that straddle cache lines.
    is_large = not is_below(product(w.shape[2:]), _MANY_TAPS)
    is_worth_turning = stride[1] != 1 or (is_large and is_below(image.inside.shape[3], _LONG_ROW))
    is_wide = not is_below(w.shape[0], _MANY_CHANNELS)
    return (is_worth_turning and is_wide) or image.inside.preferred_order()[-1] == 1


def _leaves_block(lower: Lowering) -> bool:
    """Whether only elementwise ops and reshapes lead from here to a result, which is row-major."""
    value = lower.op.output
    while reader := lower.only_reader(value):
        if reader.primitive.kind != "elementwise" and reader.primitive is not prims.reshape:
            break
        value = reader.output
    return value in value.block.results


def _terms(
    x: Lazy, w: Lazy, stride: Sizes, dilation: Sizes, groups: int, count: Sizes
) -> list[Lazy]:
    """Both factors over [image, row, column, group, filter, channel, tap down, tap across]."""
    share, (channels, *kernel) = int(w.shape[0]) // groups, w.shape[1:]  # type: ignore[arg-type]
    patches = sliding(x, tuple(kernel), stride, dilation, count)
    patches = patches.reshaped((x.shape[0], groups, 1, channels, *count, *kernel))
    filters = w.reshaped((1, 1, 1, groups, share, channels, *kernel))
    return [patches.transposed([0, 4, 5, 1, 2, 3, 6, 7]), filters]


def _by_product(lower: Lowering, image: Framed, w: Lazy, *geometry: Any) -> Lazy:
    """The filters are the columns. Adjacent channels make the innermost sum a long one."""
    patches, filters = _terms(image.stored(lower, _CHANNELS_LAST), w, *geometry)
    order = [0, 1, 2, 3, 4, 6, 7, 5]
    out = contract(lower, patches.transposed(order), filters.transposed(order), 5)
    return lower.reshaped(out, (*out.shape[:3], w.shape[0]))


def _by_planes(lower: Lowering, image: Framed, w: Lazy, *geometry: Any) -> Lazy:
    """The pixels of a row are the columns, and the channels stay first."""
    patches, filters = _terms(image.stored(lower, [0, 1, 2, 3]), lower.dense(w), *geometry)
    order, (batch, *count) = [0, 3, 1, 4, 2, 5, 6, 7], patches.shape[:3]
    if patches.strides[1] == count[1] * patches.strides[2]:  # then one row runs on into the next
        patches = patches.reshaped((batch, 1, product(count), *patches.shape[3:]))
    out = contract(lower, filters.transposed(order), patches.transposed(order), 5)
    out = lower.reshaped(out.transposed([0, 1, 3, 2, 4]), (batch, w.shape[0], *count))
    return out.transposed(_CHANNELS_LAST)


def _products(x: Lazy, w: Lazy, *geometry: Any) -> Lazy:
    patches, filters = _terms(x, w, *geometry)
    shape = (*patches.shape[:4], *filters.shape[4:])
    return Lazy(shape, ex.apply("multiply", patches.expr, filters.expr))


def _by_channel(lower: Lowering, image: Framed, w: Lazy, *geometry: Any) -> Lazy:
    """Each channel has a filter of its own, and a vector runs across them."""
    w = lower.copied(w.transposed([1, 2, 3, 0])).restored([1, 2, 3, 0])
    terms = _products(image.stored(lower, _CHANNELS_LAST), w, *geometry)
    return reduce(lower, terms, range(4, 8), "add")


def _by_formula(lower: Lowering, image: Framed, w: Lazy, *geometry: Any) -> Lazy:
    """For groups too narrow to fill a vector, which runs along a row instead."""
    terms = _products(image.stored(lower, [0, 1, 2, 3]), lower.stored(w), *geometry)
    sums, order = unrolled(terms, 3, "add"), [0, 3, 4, 1, 2]
    assert sums is not None
    out = lower.copied(sums.transposed(order)).restored(order)
    return out.reshaped((*terms.shape[:3], w.shape[0]))


def _phases(x: Lazy, stride: Sizes, area: Sizes) -> Lazy:
    """[first axis, row, column, phase down, phase across, channel], with zeros to fill `area`."""
    after = (n * step - size for n, step, size in zip(area, stride, x.shape[2:], strict=True))
    x = x.padded((0,) * 4, (0, 0, *after), ex.constant(0, x.expr.dtype))
    x = x.reshaped((*x.shape[:2], area[0], stride[0], area[1], stride[1]))
    return x.transposed([0, 2, 4, 3, 5, 1])


def _pixels(lower: Lowering, image: Framed, problem: Problem, count: Sizes) -> tuple[Lazy, Sizes]:
    """A view with adjacent channels last, and how many zeros come above and before it."""
    if problem.stride != (1, 1):
        axes = list(zip(count, problem.stride, problem.kernel, problem.taps, strict=True))
        x, area = image.whole, tuple(n + taps - 1 for n, _, _, taps in axes)
        reach = ((n - 1) * step + size for n, step, size, _ in axes)
        x = x.sliced((0,) * 4, (*x.shape[:2], *reach), (1,) * 4)
        pixels = lower.copied(_phases(x, problem.stride, area))
        return pixels.reshaped((x.shape[0], *area, problem.depth)), (0, 0)
    if image.fill is not ex.constant(0, problem.dtype):
        image = Framed.bare(image.whole)
    pixels = image.inside.transposed(_CHANNELS_LAST)
    is_ready = pixels.is_view and pixels.strides[3] == 1
    return pixels if is_ready else lower.copied(pixels), image.before


def _by_tiles(
    lower: Lowering, image: Framed, w: Lazy, problem: Problem, tiling: Tiling, count: Sizes
) -> Lazy:
    dtype, panels = problem.dtype, lower.blocks_in(problem.filters, tiling.panel)
    pixels, margin = _pixels(lower, image, problem, count)
    w = w.padded(
        (0,) * 4, (panels * tiling.panel - problem.filters, 0, 0, 0), ex.constant(0, dtype)
    )
    w = _phases(w, problem.stride, problem.taps)
    w = w.reshaped((panels, tiling.panel, *w.shape[1:])).transposed([0, 4, 5, 6, 2, 3, 1])
    filters = Factor(lower.copied(w).buffer, 0, (), ())
    grid = (pixels.shape[0], *map(lower.blocks_in, count, tiling.tile))
    size = lower.blocks_in(product(grid), tiling.group) * tiling.group_size(problem.depth)
    tiles = Tiles(problem, tiling, grid, pixels.shape[1:3], margin, lower.buffer(dtype, size))
    source = Factor(pixels.buffer, pixels.offset, pixels.strides[:3], ())
    lower.launch(Spectra(tiles, source))
    out = lower.empty(dtype, (pixels.shape[0], *count, problem.filters))
    store = Store(out.buffer, out.expr.args[0], ex.make("accumulated", dtype))
    depth = (*problem.kernel, problem.channels)
    lower.launch(
        Winograd(out.shape, (store,), depth, source, filters, tiling.panel, True, tiles=tiles)
    )
    return out
