"""Run a saved program on arrays from .npy files."""

from __future__ import annotations

import argparse
from types import SimpleNamespace
from typing import Any

import numpy as np

import congeal
from congeal.cli.arrays import add_input_option, read_input
from congeal.cli.model import add_model_options, by_input, load_method
from congeal.io.files import replacing
from congeal.jit.spec import map_nested
from congeal.runtime import dtypes


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the options."""
    add_model_options(parser)
    add_input_option(parser)
    parser.add_argument(
        "--output", "-o", metavar="OUT.npz", help="write the results there instead of printing them"
    )


def run(options: argparse.Namespace) -> None:
    """Call the method once."""
    method = load_method(options)
    paths, specs = by_input(method, "--input", options.input), method.specs()
    if missing := [spec for spec in specs if spec.name not in paths]:
        name, dtype, sizes = missing[0].name, missing[0].dtype, list(missing[0].sizes)
        raise ValueError(f"`{name}` is missing: give --input {name}=X.npy with {dtype}{sizes}")
    with congeal.no_grad():
        result = method(*(read_input(paths[str(spec.name)], spec) for spec in specs))
    arrays = {f"output_{at}": array for at, array in enumerate(_arrays_in(result))}
    if options.output is None:
        for name, array in arrays.items():
            print(f"{name}: {array.dtype}{list(array.shape)}\n{array}")
        return
    with replacing(options.output) as temporary, open(temporary, "wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _arrays_in(result: Any) -> list[np.ndarray]:
    """Tensors, numbers and strings in order. NumPy's files have no bfloat16, so that is widened."""
    arrays = []

    def note(leaf: Any) -> Any:
        if isinstance(leaf, congeal.Tensor):
            array = leaf.numpy()
            arrays.append(array.astype(np.float32) if dtypes.is_bfloat16(array.dtype) else array)
        elif isinstance(leaf, (bool, int, float, str, bytes, range)):
            arrays.append(np.asarray(leaf))
        elif isinstance(leaf, SimpleNamespace):
            map_nested(note, vars(leaf))
        elif leaf is not None:
            raise TypeError(f"the result holds a {type(leaf).__name__}, which is no array")
        return leaf

    map_nested(note, result)
    return arrays
