"""congeal: a dynamic-to-static compiler for Python tensor programs.

Importing it loads the eager API, and the part of the compiler that every program goes through.
The rest, tracing and LLVM included, loads on first use.
"""

# ruff: noqa: F405

from typing import TYPE_CHECKING

from congeal import autograd, jit, nn, ops
from congeal import ops as tensor
from congeal.autograd import enable_grad, grad, is_grad_enabled, no_grad, set_grad_enabled
from congeal.kernels import get_num_threads, set_num_threads
from congeal.kernels import lowering as _lowering  # noqa: F401
from congeal.kernels import passes as _passes  # noqa: F401
from congeal.lazy import on_first_use
from congeal.nn.parameter import ParamAttr, create_parameter
from congeal.ops import *  # noqa: F403
from congeal.runtime.creation import to_tensor, to_variable
from congeal.runtime.dtypes import bool_ as bool
from congeal.runtime.dtypes import (
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
)
from congeal.runtime.interchange import from_dlpack
from congeal.runtime.places import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    disable_static,
    get_device,
    in_dynamic_mode,
    is_compiled_with_cuda,
    set_device,
)
from congeal.runtime.random import get_rng_state, set_rng_state
from congeal.runtime.tensor import Tensor

if TYPE_CHECKING:
    from congeal import (
        audio,
        dataset,
        device,
        distributed,
        dygraph,
        framework,
        io,
        linalg,
        onnx,
        optimizer,
        regularizer,
        static,
        utils,
    )
    from congeal.distributed import DataParallel
    from congeal.io.nested import load, save
    from congeal.io.readers import batch
    from congeal.static.program import enable_static

__version__ = "0.1.0"

__all__ = ["dygraph", "jit", "linalg", "nn", "onnx", "static"]
__all__ += ["audio", "io", "load", "optimizer", "regularizer", "save"]
__all__ += ["Tensor", "from_dlpack", "to_tensor", "to_variable"]
__all__ += ["bfloat16", "bool", "float16", "float32", "float64"]
__all__ += ["int8", "int16", "int32", "int64", "uint8", "uint16"]
__all__ += ["CPUPlace", "get_device", "in_dynamic_mode", "is_compiled_with_cuda", "set_device"]
__all__ += ["CUDAPinnedPlace", "CUDAPlace", "device"]
__all__ += ["get_num_threads", "set_num_threads"]
__all__ += ["get_rng_state", "set_rng_state"]
__all__ += ["ParamAttr", "create_parameter"]
__all__ += ["autograd", "enable_grad", "grad", "is_grad_enabled", "no_grad", "set_grad_enabled"]
__all__ += ["disable_static", "framework", "tensor"]
__all__ += ["batch", "dataset", "enable_static", "utils"]
__all__ += ["DataParallel", "distributed"]
__all__ += ops.__all__

_PACKAGES = """audio dataset device distributed dygraph framework io linalg onnx optimizer
    regularizer static utils"""
__getattr__, __dir__ = on_first_use(
    __name__,
    **{name: f".{name}" for name in _PACKAGES.split()},
    DataParallel=".distributed",
    batch=".io.readers",
    bfloat16=".runtime.dtypes",
    enable_static=".static.program",
    load=".io.nested",
    save=".io.nested",
)
