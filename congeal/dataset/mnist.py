"""MNIST, from its four IDX files in a folder, each plain or compressed with gzip."""

from __future__ import annotations

import io
import math
import os
import zlib
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from congeal.io.files import Path

__all__ = ["test", "train"]

Reader: TypeAlias = Callable[[], Iterator[tuple[np.ndarray, int]]]

_DEFAULT_FOLDER = os.path.join("~", ".cache", "congeal", "mnist")
_UNSIGNED_BYTES = 8  # the IDX code of the element type
_MOST_UNPACKED_BYTES = 2**28  # MNIST has 47 MB, and a small gzip file can hold gigabytes


def train(folder: Path | None = None) -> Reader:
    """A reader of training pairs: an image as a flat float32 array in [-1, 1], and its digit."""
    return _reader(folder, "train")


def test(folder: Path | None = None) -> Reader:
    """A reader of the held-out pairs, like `train`."""
    return _reader(folder, "t10k")


def _reader(folder: Path | None, part: str) -> Reader:
    folder = os.path.expanduser(_DEFAULT_FOLDER if folder is None else folder)
    images_path, labels_path = (
        _find(folder, f"{part}-images", 3),
        _find(folder, f"{part}-labels", 1),
    )
    images, labels = _read_idx(images_path, 3), _read_idx(labels_path, 1)
    if len(images) != len(labels):
        raise ValueError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    shades = (np.arange(256) / 127.5 - 1).astype(np.float32)

    def samples() -> Iterator[tuple[np.ndarray, int]]:
        for image, label in zip(images, labels.tolist(), strict=True):
            yield shades[image.ravel()], label

    return samples


def _find(folder: str, stem: str, rank: int) -> str:
    names = [f"{stem}{joint}idx{rank}-ubyte{suffix}" for joint in "-." for suffix in ("", ".gz")]
    for name in names:
        if os.path.isfile(path := os.path.join(folder, name)):
            return path
    raise FileNotFoundError(f"{folder} has no {names[0]} or {names[1]}; put MNIST's files there")


def _unpacked(packed: bytes, path: str) -> bytes:
    import gzip

    with gzip.open(io.BytesIO(packed)) as file:
        data = file.read(_MOST_UNPACKED_BYTES + 1)
    if len(data) > _MOST_UNPACKED_BYTES:
        raise ValueError(f"{path} holds more than {_MOST_UNPACKED_BYTES} bytes; unpack it first")
    return data


def _read_idx(path: str, rank: int) -> np.ndarray:
    with open(path, "rb") as file:
        data = file.read()
    try:
        data = _unpacked(data, path) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}") from None
    start = 4 + 4 * rank
    if not bytes([0, 0, _UNSIGNED_BYTES, rank]).startswith(data[:4]):
        raise ValueError(f"{path} is not an IDX file of bytes on {rank} axes")
    if len(data) < start:
        raise ValueError(f"{path} is cut off inside its header")
    shape = np.frombuffer(data, ">u4", rank, 4).tolist()
    found, promised = len(data) - start, math.prod(shape)
    if found != promised:
        problem = "cut off" if found < promised else "too long"
        raise ValueError(f"{path} is {problem}: it has {found} bytes of data, not {promised}")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)
