"""Every call of CuPy, NVRTC and cuBLAS, apart from NumPy's functions applied to CuPy's arrays.

Nothing is imported until `start`. Work goes to the current stream of the current device.
"""

from __future__ import annotations

import ctypes
import importlib
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from congeal.runtime import dtypes
from congeal.runtime.state import structure_changed

cupy: Any = None
is_started = False  # until then every tensor is in main memory, and nothing checks for that
when_started: list[Callable[[], None]] = []

# Waiting for a whole device is an error while any of its streams is captured.
_capturing = threading.Lock()
_capture_streams: dict[int, Any] = {}  # by device; they last, since cuBLAS's handles refer to them
_INSTALL = "`pip install 'congeal[cuda12]'`, or `congeal[cuda13]` with a driver for CUDA 13"


def _import_cupy() -> Any:
    global cupy
    if cupy is None:
        try:
            cupy = importlib.import_module("cupy")
        except ImportError as error:
            raise RuntimeError(f"a GPU needs CuPy, which does not import; {_INSTALL}") from error
    return cupy


def _count_devices() -> int:
    runtime = _import_cupy().cuda.runtime
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        raise RuntimeError(
            f"no GPU can be used ({error}); it takes an NVIDIA GPU, its driver, and {_INSTALL}"
        ) from None


def device_count() -> int:
    """The number of GPUs that can be used, which is 0 without CuPy or a driver."""
    try:
        return _count_devices()
    except RuntimeError:
        return 0


def start(device: int) -> None:
    """Get ready to use a GPU, or raise an error that says what is missing."""
    global is_started
    if not 0 <= device < (count := _count_devices()):
        raise ValueError(f"there is no GPU {device}; this machine has {count}")
    if not is_started:
        compiler_version()  # CuPy's own operations need NVRTC too
        is_started = True
        for action in when_started:
            action()
        structure_changed()


def on_device(device: int) -> AbstractContextManager[Any]:
    """Make a device the current one for a block."""
    return cupy.cuda.Device(device)


def device_name(device: int) -> str:
    """The product name of a device."""
    return cupy.cuda.runtime.getDeviceProperties(device)["name"].decode()


def architecture(device: int) -> str:
    """The instruction set of a device, such as "sm_90"."""
    return f"sm_{cupy.cuda.Device(device).compute_capability}"


def synchronize(device: int) -> None:
    """Wait for all the work of a device."""
    with _capturing:
        cupy.cuda.Device(device).synchronize()


# Arrays and memory


def is_array(data: Any) -> bool:
    """Whether `data` is an array on a GPU."""
    return is_started and isinstance(data, cupy.ndarray)


def device_of(array: Any) -> int:
    """The number of the GPU that holds an array."""
    return array.device.id


def raw(array: Any) -> Any:
    """bfloat16 as its bits, since CuPy does little with that type; any other array as it is."""
    return array.view(np.uint16) if dtypes.is_bfloat16(array.dtype) else array


def upload(array: np.ndarray) -> Any:
    """A row-major copy on the current device, which the host does not wait for."""
    if not array.ndim and array.dtype.kind == "f":  # `asarray` would turn -0.0 into 0.0
        return full((), array[()], array.dtype)
    # CuPy reads pinned memory in place, and later; the array may have changed by then.
    own = array if array.flags.owndata else array.copy()
    return viewed(cupy.asarray(raw(own), order="C"), array.dtype)


def download(array: Any) -> np.ndarray:
    """A row-major copy in main memory, once the current stream has reached this point."""
    with on_device(device_of(array)):
        return viewed(raw(array).get(order="C"), array.dtype)


def copy(array: Any) -> Any:
    """A row-major copy of any array, where that is. CuPy's would be on the current device."""
    if not is_array(array):
        return array.copy()
    with on_device(device_of(array)):
        return viewed(raw(array).copy(order="C"), array.dtype)


def write(target: Any, source: Any) -> None:
    """Copy the elements of one array over those of another, on one device."""
    with on_device(device_of(target)):
        # Between dense arrays CuPy copies bytes, which must not overlap.
        raw(target)[...] = raw(copy(source) if np.may_share_memory(target, source) else source)


def viewed(array: Any, dtype: dtypes.DType) -> Any:
    """The inverse of `raw`."""
    return array if array.dtype == dtype else array.view(dtype)


def address_of(array: Any) -> int:
    """Where the first element of an array on either side lies."""
    return array.data.ptr if is_array(array) else array.ctypes.data


def allocate(size: int) -> Any:
    """Bytes from CuPy's pool; `ptr` is their address."""
    return cupy.cuda.alloc(size)


def array_over(memory: Any, offset: int, dtype: dtypes.DType, shape: Sequence[int]) -> Any:
    """A row-major array that starts some bytes into `memory`, and keeps it alive."""
    return cupy.ndarray(shape, dtype, memory + offset)


def strided(array: Any, shape: Sequence[int], strides: Sequence[int]) -> Any:
    """The elements that some strides, in bytes, reach from an array's first one."""
    view = cupy.lib.stride_tricks.as_strided(raw(array), shape, strides)
    return viewed(view.copy(), array.dtype)  # CuPy does not record what that is a view of


def arange(size: int) -> Any:
    """The int64 numbers below `size`."""
    return cupy.arange(size, dtype=np.int64)


def full(shape: Sequence[int], fill: Any, dtype: dtypes.DType) -> Any:
    """An array of one value."""
    return cupy.full(shape, fill, dtype)


def pinned_copy(array: np.ndarray) -> np.ndarray:
    """A copy in page-locked main memory."""
    memory = cupy.cuda.alloc_pinned_memory(max(array.nbytes, 1))
    pinned = np.ndarray(array.shape, array.dtype, memory)
    pinned[...] = array
    return pinned


def copy_bytes(target: int, source: int, size: int) -> None:
    """Queue a copy between two addresses, on either side."""
    runtime = cupy.cuda.runtime
    if size:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, current_stream().ptr)


def copy_rows(
    target: int, target_pitch: int, source: int, pitch: int, size: int, rows: int
) -> None:
    """Queue a copy of rows of `size` bytes, which lie a pitch apart on each side."""
    runtime = cupy.cuda.runtime
    if rows > 1 and 0 < size <= pitch and max(pitch, target_pitch) < 2**31:
        kind, stream = runtime.memcpyDefault, current_stream().ptr
        runtime.memcpy2DAsync(target, target_pitch, source, pitch, size, rows, kind, stream)
    else:
        for row in range(rows if size else 0):
            copy_bytes(target + row * target_pitch, source + row * pitch, size)


def clear_bytes(target: int, size: int) -> None:
    """Queue the zeroing of device memory."""
    cupy.cuda.runtime.memsetAsync(target, 0, size, current_stream().ptr)


def from_dlpack(other: Any) -> Any:
    """An array that shares the memory of another library's."""
    return cupy.from_dlpack(other)


# Streams, events and graphs


def current_stream() -> Any:
    """CuPy's current stream, on this thread and device."""
    return cupy.cuda.get_current_stream()


def new_stream(priority: int = 0) -> Any:
    """A stream that does not wait for the default one. Lower priorities go first."""
    return cupy.cuda.Stream(non_blocking=True, priority=priority)


def new_event(timed: bool = False, blocking: bool = False) -> Any:
    """An event that is not recorded yet."""
    return cupy.cuda.Event(block=blocking, disable_timing=not timed)


def milliseconds_between(first: Any, second: Any) -> float:
    """The time between two timed events that have happened."""
    return cupy.cuda.get_elapsed_time(first, second)


def capture(device: int, work: Callable[[], None]) -> Any:
    """A graph of what `work` launches; none of that runs until the graph's `launch`."""
    with _capturing:
        if device not in _capture_streams:
            _capture_streams[device] = new_stream()
        with _capture_streams[device] as stream:
            stream.begin_capture()
            try:
                work()
            finally:
                graph = stream.end_capture()
    return graph


# Compiling


def compiler_version() -> tuple[int, int]:
    """NVRTC's version. Compiling needs neither a driver nor a device."""
    nvrtc = _import_cupy().cuda.nvrtc
    try:
        return nvrtc.getVersion()
    except RuntimeError as error:
        raise RuntimeError(f"a GPU needs NVRTC, which does not load; {_INSTALL}") from error


def compile_source(source: str, options: Sequence[str]) -> tuple[bytes, str]:
    """The machine code of CUDA C, and the log. CuPy's own route would flush subnormal floats."""
    nvrtc = _import_cupy().cuda.nvrtc
    program = nvrtc.createProgram(source, "congeal.cu", [], [])
    try:
        nvrtc.compileProgram(program, list(options))
        # `getCUBIN` drops the last byte, taking it for the end of a string.
        return nvrtc.getCUBIN(program) + b"\0", nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError as error:
        raise RuntimeError(f"NVRTC failed: {error}\n{nvrtc.getProgramLog(program)}") from None
    finally:
        nvrtc.destroyProgram(program)


def load_kernels(code: bytes, names: Sequence[str]) -> list[Callable[..., None]]:
    """Functions of (grid, block, arguments), on the current device. An int goes as 64 bits."""
    module = cupy.cuda.Module()
    module.load(code)
    return [module.get_function(name) for name in names]


def load_blas() -> Any:
    """cuBLAS itself, because CuPy's wrappers refuse to run while a graph is captured."""
    finder = importlib.import_module("cuda.pathfinder")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except finder.DynamicLibNotFoundError as error:
        raise RuntimeError(f"matrix products on a GPU need cuBLAS; {_INSTALL}") from error
