"""`export`: from a Layer or a function, through the program that `jit.save` makes, to a file."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from congeal.jit.saving import pruned_method
from congeal.jit.translated import with_suffix
from congeal.runtime.placement import on_host
from congeal.runtime.tensor import Tensor

OPSET = 23  # the first with Attention


def export(
    layer: Any,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    opset_version: int = OPSET,
    output_spec: Sequence[Tensor] | None = None,
) -> None:
    """Write a Layer's `forward` in eval mode, or a function, to `path + ".onnx"`.

    The arguments are those of `jit.save`. What ONNX cannot express is a StagingError that names
    the line; where congeal would raise at run time, the exported model fails.
    """
    if opset_version != OPSET:
        raise NotImplementedError(f"congeal writes opset {OPSET} only, not {opset_version!r}")
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("export needs the `onnx` package: pip install onnx", name="onnx")
    from congeal.onnx.model import write_model

    path = with_suffix(path, ".onnx")
    method, weights = pruned_method(layer, input_spec, output_spec)
    arrays = {name: on_host(x._read()) for name, x in weights.items()}
    write_model(path, method, arrays, OPSET)
