"""Reads a .npy file as an input of a program. A conversion may round a float, but nothing more."""

from __future__ import annotations

import argparse

import numpy as np

from congeal.jit import InputSpec
from congeal.runtime import dtypes


def add_input_option(parser: argparse.ArgumentParser) -> None:
    """`--input`, which takes one pair or several, and may be repeated."""
    parser.add_argument(
        "--input", "-i", metavar="NAME=X.npy", action="extend", nargs="+", default=[],
        help="the array for an input",
    )  # fmt: skip


def read_input(path: str, spec: InputSpec) -> np.ndarray:
    """The file's array in row order, with this machine's byte order and the input's dtype."""
    try:
        # A map takes no memory for a header that claims more than the file holds.
        array = np.array(np.lib.format.open_memmap(path, mode="r"), order="C")
    except OSError:
        raise
    except Exception as error:
        raise ValueError(f"{path} is not a whole .npy file of numbers: {error}") from None
    subject = f"{path} holds {array.dtype.name}, but `{spec.name}` is {spec.dtype.name}"
    is_float = spec.dtype in dtypes.FLOATS
    if array.dtype.kind not in ("f" if is_float else "b" if spec.dtype == bool else "iu"):
        raise ValueError(subject)
    with np.errstate(all="ignore"):
        converted = array.astype(spec.dtype, copy=False)
    lost = np.isfinite(array) & ~np.isfinite(converted) if is_float else converted != array
    if lost.any():
        raise ValueError(f"{subject}, which cannot hold its value {array[lost].flat[0]!s}")
    return converted
