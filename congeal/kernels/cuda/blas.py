"""Calls cuBLAS. Sums are formed in float32 or wider, and TF32 is never used."""

from __future__ import annotations

import ctypes
import functools
import weakref
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import Any

from congeal.runtime import gpu
from congeal.runtime.dtypes import DType

# For each dtype: its `cudaDataType`, the `cublasComputeType_t`, and the type of the two scales.
_TYPES = {
    "float32": (0, 68, ctypes.c_float),
    "float64": (1, 70, ctypes.c_double),
    "float16": (2, 68, ctypes.c_float),
    "bfloat16": (14, 68, ctypes.c_float),
}
_NO_NARROW_REDUCTIONS = 16  # CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3
_SCRATCH_BYTES = 32 << 20
_MATRIX = [c_void_p, c_int, c_int, c_longlong]  # address, type, pitch, step
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasDestroy_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmStridedBatchedEx": [
        *(c_void_p, *[c_int] * 5),  # the handle, two transpositions, three sizes
        *(c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX),
        *(c_int, c_int, c_int),  # the batch, the compute type, the algorithm
    ],
}


@functools.cache
def _library() -> Any:
    library = gpu.load_blas()
    for name, types in _SIGNATURES.items():
        getattr(library, name).argtypes = types
    return library


def _call(name: str, *args: Any) -> None:
    if status := getattr(_library(), name)(*args):
        error = MemoryError if status == _ALLOCATION_FAILED else RuntimeError
        raise error(f"{name} failed with the status {status}")


class Blas:
    """A handle with scratch memory of its own, which a graph may therefore hold on to."""

    def __init__(self) -> None:
        self._scratch, self._stream = gpu.allocate(_SCRATCH_BYTES), None
        self._handle = c_void_p()
        _call("cublasCreate_v2", ctypes.addressof(self._handle))
        _call("cublasSetMathMode", self._handle, _NO_NARROW_REDUCTIONS)
        weakref.finalize(self, _library().cublasDestroy_v2, self._handle).atexit = False

    def multiply(self, dtype: DType, sizes: tuple[int, ...], places: tuple[int, ...]) -> None:
        """`places` has (address, pitch, step, is_transposed) for each side, and then the result."""
        if (stream := gpu.current_stream().ptr) != self._stream:
            _call("cublasSetStream_v2", self._handle, stream)  # this forgets the scratch memory
            _call("cublasSetWorkspace_v2", self._handle, self._scratch.ptr, _SCRATCH_BYTES)
            self._stream = stream
        batch, rows, columns, depth = sizes
        a, a_pitch, a_step, a_is_transposed, b, b_pitch, b_step, b_is_transposed, out = places
        kind, compute, scale = _TYPES[dtype.name]
        one, zero = scale(1), scale(0)
        # cuBLAS is column-major, so it is asked for the transpose: b' a'.
        _call(
            "cublasGemmStridedBatchedEx",
            *(self._handle, b_is_transposed, a_is_transposed, columns, rows, depth),
            *(ctypes.addressof(one), b, kind, b_pitch, b_step, a, kind, a_pitch, a_step),
            *(ctypes.addressof(zero), out, kind, columns, rows * columns),
            *(batch, compute, _DEFAULT_ALGORITHM),
        )
