"""A stand-in for CuPy, NVRTC and cuBLAS, under which congeal's GPU code runs on the CPU.

It runs the generated kernels as they are. It knows nothing of a device's rounding, of blocks or
streams that overlap, or of speed; and its arrays compute with NumPy, not as CuPy does.
"""

from types import SimpleNamespace

import numpy as np

from tests.gpu.emulator import kernels, memory, streams

cupy = SimpleNamespace(
    ndarray=memory.ndarray,
    asarray=memory.asarray,
    from_dlpack=memory.from_dlpack,
    arange=lambda size, dtype: memory.on_device(np.arange(size, dtype=dtype)),
    full=memory.full,
    lib=SimpleNamespace(stride_tricks=SimpleNamespace(as_strided=memory.as_strided)),
    cuda=SimpleNamespace(
        Device=streams.Device,
        Stream=streams.Stream,
        Event=streams.Event,
        Graph=streams.Graph,
        Module=kernels.Module,
        MemoryPointer=memory.MemoryPointer,
        get_current_stream=streams.get_current_stream,
        get_elapsed_time=streams.get_elapsed_time,
        alloc=memory.alloc,
        alloc_pinned_memory=lambda size: bytearray(size),
        nvrtc=kernels.nvrtc,
        runtime=SimpleNamespace(
            CUDARuntimeError=type("CUDARuntimeError", (RuntimeError,), {}),
            getDeviceCount=lambda: streams.DEVICES,
            getDeviceProperties=lambda device: {"name": b"an emulator"},
            memcpyDefault=4,
            memcpyAsync=memory.memcpyAsync,
            memcpy2DAsync=memory.memcpy2DAsync,
            memsetAsync=memory.memsetAsync,
        ),
    ),
)
