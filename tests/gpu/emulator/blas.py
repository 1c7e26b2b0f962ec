"""Stands in for the few functions of cuBLAS, column-major as they are, with their checks."""

import ctypes
from types import SimpleNamespace

import numpy as np

from congeal.runtime import dtypes
from tests.gpu.emulator.memory import bytes_at
from tests.gpu.emulator.streams import submit

_TYPES = {0: dtypes.float32, 1: dtypes.float64, 2: dtypes.float16, 14: dtypes.bfloat16}
_COMPUTE_TYPES = {68: ctypes.c_float, 70: ctypes.c_double}
_INVALID_VALUE = 7
_streams = {}  # by handle
_have_scratch = set()


def _matrices(address, kind, pitch, step, rows, columns, batch):
    unit = _TYPES[kind].itemsize
    first = bytes_at(address, unit).view(f"u{unit}")
    strides = step * unit, unit, pitch * unit
    return np.lib.stride_tricks.as_strided(first, (batch, rows, columns), strides).view(
        _TYPES[kind]
    )


def _gemm(handle, turns_a, turns_b, m, n, k, alpha, *rest):
    a, b, beta, c, (batch, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
    shapes = (k, m) if turns_a else (m, k), (n, k) if turns_b else (k, n), (m, n)
    if any(x[2] < max(rows, 1) for x, (rows, _) in zip((a, b, c), shapes, strict=True)):
        return _INVALID_VALUE
    scale = _COMPUTE_TYPES[compute]
    assert (scale.from_address(alpha).value, scale.from_address(beta).value) == (1, 0)
    assert handle.value in _have_scratch and (compute == 70) == (c[1] == 1)

    def run():
        left, right, out = (
            _matrices(*x, *s, batch) for x, s in zip((a, b, c), shapes, strict=True)
        )
        left, right = (x.astype(scale) for x in (left, right))
        with np.errstate(all="ignore"):
            out[...] = (left.mT if turns_a else left) @ (right.mT if turns_b else right)

    submit("product", run, _streams[handle.value])
    return 0


def _create(address):
    ctypes.c_void_p.from_address(address).value = len(_streams) + 1
    _streams[len(_streams) + 1] = 0


def _set_stream(handle, stream):
    _streams[handle.value] = stream
    _have_scratch.discard(handle.value)


library = SimpleNamespace(
    cublasCreate_v2=_create,
    cublasDestroy_v2=lambda handle: 0,
    cublasSetMathMode=lambda handle, mode: 0,
    cublasSetStream_v2=_set_stream,
    cublasSetWorkspace_v2=lambda handle, address, size: _have_scratch.add(handle.value),
    cublasGemmStridedBatchedEx=_gemm,
)
