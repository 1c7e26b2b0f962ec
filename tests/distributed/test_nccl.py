"""No GPU is needed: the calls that the NCCL engine makes are held against CuPy's names."""

import contextlib
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from congeal.distributed.engines import Nccl
from congeal.runtime import gpu


def test_calls_use_names_that_cupy_has(monkeypatch):
    nccl = pytest.importorskip("cupy.cuda.nccl", exc_type=ImportError)
    real = pytest.importorskip("cupy_backends.cuda.libs.nccl", exc_type=ImportError)
    comm = mock.Mock(spec=real.NcclCommunicator)
    stand_in = mock.Mock(spec=real, available=True, **{"NcclCommunicator.return_value": comm})
    for name in filter(str.isupper, dir(real)):
        setattr(stand_in, name, getattr(real, name))
    assert nccl.NcclCommunicator is real.NcclCommunicator
    monkeypatch.setattr(
        "congeal.distributed.engines.importlib", mock.Mock(import_module=lambda _: stand_in)
    )
    monkeypatch.setattr(gpu, "on_device", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(gpu, "current_stream", lambda: SimpleNamespace(ptr=77))
    engine = Nccl(mock.Mock(Get_rank=lambda: 0, Get_size=lambda: 2), 0)

    for dtype in "int8", "uint8", "int32", "int64", "float64", "float32":
        whole, half = np.zeros(4, dtype), np.zeros(2, dtype)
        for op in "prod", "max", "min", "sum":
            engine.all_reduce(whole, whole, op, True)
    engine.reduce(whole, whole, "sum", 1, True)
    engine.reduce_scatter(whole, half, "sum", True)
    engine.all_gather(half, whole, True)
    engine.broadcast(whole, 1, True)
    engine.all_to_all(whole, [0, 4], half, [1, 1], True)
    a, b, kind, add = whole.ctypes.data, half.ctypes.data, real.NCCL_FLOAT32, real.NCCL_SUM
    assert comm.method_calls[-8:] == [
        mock.call.allReduce(a, a, 4, kind, add, 77),
        mock.call.reduce(a, a, 4, kind, add, 1, 77),
        mock.call.reduceScatter(a, b, 2, kind, add, 77),
        mock.call.allGather(b, a, 2, kind, 77),
        mock.call.broadcast(a, a, 4, kind, 1, 77),
        mock.call.send(a, 4, kind, 1, 77),
        mock.call.recv(b, 1, kind, 0, 77),
        mock.call.recv(b + 4, 1, kind, 1, 77),
    ]
    assert stand_in.groupStart.call_count == stand_in.groupEnd.call_count == 1
