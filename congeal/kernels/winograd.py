"""Winograd's convolution: the two kernels, and the shape of a tile.

A tile of the image and a filter are both evaluated at a few points. Their products there, summed
over the channels, interpolate to a whole tile of the result, for a fraction of the multiplications.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

from congeal.kernels.expressions import Buffer
from congeal.kernels.loops import Factor, Kernel, Product
from congeal.runtime.dtypes import DType
from congeal.runtime.sizes import Size, Sizes

Pair = tuple[int, int]


class Problem(NamedTuple):
    """A convolution without groups or dilation.

    A stride splits the image into phases, which count as more channels under a smaller filter.
    """

    dtype: DType
    channels: int
    filters: int
    kernel: Pair
    stride: Pair

    @property
    def taps(self) -> Pair:
        return -(-self.kernel[0] // self.stride[0]), -(-self.kernel[1] // self.stride[1])

    @property
    def depth(self) -> int:
        return self.channels * self.stride[0] * self.stride[1]


class Tiling(NamedTuple):
    """How a target cuts up a problem."""

    tile: Pair  # of the result
    patch: Pair  # of the image under it; there are as many points
    panel: int  # filters that lie side by side
    group: int  # tiles that are multiplied together, in registers
    span: int  # groups in a unit of work
    stretch: int  # channels whose filters are evaluated at a time
    chunk: int  # channels that lie side by side in the spectra; a multiple of `stretch`

    @property
    def points(self) -> int:
        return self.patch[0] * self.patch[1]

    def group_size(self, depth: int) -> int:
        """The elements of one group's spectra."""
        return -(-depth // self.chunk) * self.points * self.group * self.chunk


@runtime_checkable
class TilingTarget(Protocol):
    """A back end that renders these kernels."""

    def winograd_tiling(self, problem: Problem, batch: Size, count: Sizes) -> Tiling | None:
        """The cheapest tiling, or None if a plain product is about as good."""


@dataclass(frozen=True)
class Tiles:
    """Where the patches lie in an image of `area`, which has zeros all around it."""

    problem: Problem
    tiling: Tiling
    grid: Sizes  # images, and tiles down and across each
    area: Sizes
    margin: Sizes  # how far above and to the left of the image the first patch starts
    spectra: Buffer  # [group of tiles, chunk of channels, point, tile, channel]


@dataclass(frozen=True)
class Spectra(Kernel):
    """Evaluates each patch of `image` at the points. Its channels are adjacent."""

    tiles: Tiles
    image: Factor

    @property
    def writes(self) -> set[Buffer]:
        return {self.tiles.spectra}


@dataclass(frozen=True, kw_only=True)
class Winograd(Product):
    """A convolution over [image, row, column, filter], from the spectra of `left`.

    `right` is [panel, channel, tap, filter]. It is evaluated as it is needed, since its spectra
    would be several times its size, and slower to fetch than to compute.
    """

    tiles: Tiles
