"""The rule for `conv2d`. Its result has the channels last in memory, where the next one wants them."""

from __future__ import annotations

from congeal.kernels import expressions as ex
from congeal.kernels.layouts import Lazy, memory_order
from congeal.kernels.loops import Factor, Store
from congeal.kernels.lowering import conditions
from congeal.kernels.lowering.context import Lowering, lowers
from congeal.kernels.lowering.products import contract
from congeal.kernels.lowering.windows import Framed, framed_input, sliding
from congeal.kernels.winograd import Problem, Spectra, Tiles, Tiling, TilingTarget, Winograd
from congeal.runtime import prims
from congeal.runtime.dtypes import accumulator
from congeal.runtime.sizes import Sizes, product

_CHANNELS_LAST = [0, 2, 3, 1]


@lowers(prims.conv2d)
def _conv2d(
    lower: Lowering, x: Lazy, w: Lazy, stride: Sizes, dilation: Sizes, groups: int, count: Sizes
) -> Lazy:
    dtype, kernel = x.expr.dtype, w.shape[2:]
    lower.require(conditions.windows_fit(x.shape[2:], kernel, stride, dilation, count))
    image, w = framed_input(lower, x).cast(accumulator(dtype)), w.cast(accumulator(dtype))
    problem = Problem(w.expr.dtype, w.shape[1], w.shape[0], kernel, stride)  # type: ignore[arg-type]
    # Splitting into phases copies the windows' whole reach, which an empty result need not have.
    is_static = all(isinstance(size, int) for size in (*count, *x.shape[2:]))
    can_tile = groups == 1 and dilation == (1, 1) and (stride == (1, 1) or is_static)
    tiling = None
    if can_tile and isinstance(lower.target, TilingTarget):
        tiling = lower.target.winograd_tiling(problem, x.shape[0], count)
    if tiling:
        out = _by_tiles(lower, image, w, problem, tiling, count)
    else:
        out = _by_product(lower, image, w, stride, dilation, groups, count)
    return out.restored(_CHANNELS_LAST).cast(dtype)


def _by_product(
    lower: Lowering,
    image: Framed,
    w: Lazy,
    stride: Sizes,
    dilation: Sizes,
    groups: int,
    count: Sizes,
) -> Lazy:
    """The filters are the columns."""
    x, kernel = lower.stored(image.whole), w.shape[2:]
    batch, channels, share = x.shape[0], w.shape[1], int(w.shape[0]) // groups  # type: ignore[arg-type]
    patches = sliding(x, kernel, stride, dilation, count)
    patches = patches.reshaped((batch, groups, 1, channels, *count, *kernel))
    patches = patches.transposed([0, 4, 5, 1, 2, 3, 6, 7])
    filters = w.reshaped((1, 1, 1, groups, share, channels, *kernel))
    order = [*range(5), *(5 + axis for axis in memory_order(patches.strides[5:]))]
    out = contract(lower, patches.transposed(order), filters.transposed(order), 5)
    return lower.reshaped(out, (batch, *count, w.shape[0]))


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
