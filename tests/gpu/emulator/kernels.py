"""Stands in for NVRTC and for CuPy's modules: builds CUDA C, unchanged, with a C++ compiler."""

import ctypes
import ctypes.util
import functools
import itertools
import re
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

from tests.gpu.emulator.streams import counts, submit

HERE = Path(__file__).parent
KERNEL = re.compile(r"__launch_bounds__\((\d+).*?\) (\w+)\((.*?)\) \{\n(.*?)^\}", re.M | re.S)

_folder = functools.cache(tempfile.TemporaryDirectory)
_serials = itertools.count()
_one_grid_at_a_time = threading.Lock()


class KernelFault(RuntimeError):
    """A kernel did what a GPU would not allow."""


class NVRTCError(RuntimeError):
    pass


def _new_path():
    return Path(_folder().name, f"{next(_serials)}.so")


def _build(text, *options):
    path = _new_path()
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-pipe", *options, "-xc++", "-", "-o", path]
    done = subprocess.run(command, input=text, text=True, capture_output=True)
    if done.returncode:
        raise NVRTCError(done.stderr[:4000])
    return path


@functools.cache
def _scheduler():
    path = _build((HERE / "scheduler.cpp").read_text(), "-O1", "-U_FORTIFY_SOURCE")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    library.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_uint] * 3 + [ctypes.c_bool]
    ctypes.CDLL(ctypes.util.find_library("m"), ctypes.RTLD_GLOBAL)
    return library


def _entry(threads, name, parameters, body):
    """A function that unpacks the arguments, and the facts that a launch is checked against."""
    types = [parameter.rpartition(" ")[0] for parameter in parameters.split(", ") if parameter]
    arguments = ", ".join(f"({kind})words[{at}]" for at, kind in enumerate(types))
    waits = int("__sync" in body or "__shfl" in body)
    return (
        f'extern "C" {{ void enter_{name}(const long long* words) {{ {name}({arguments}); }}\n'
        f"int facts_{name}[] = {{{threads}, {len(types)}, {waits}}}; }}\n"
    )


def _compile(program, options):
    entries = "".join(_entry(*match) for match in KERNEL.findall(program.source))
    flags = ["-O0", "-w", "-ffp-contract=off", "-fsanitize=alignment", "-nostdlib"]
    program.path = _build(program.source + entries, *flags, "-include", HERE / "device.h")


nvrtc = SimpleNamespace(
    NVRTCError=NVRTCError,
    getVersion=lambda: (0, 0),
    createProgram=lambda source, name, headers, names: SimpleNamespace(source=source),
    compileProgram=_compile,
    getCUBIN=lambda program: program.path.read_bytes()[:-1],  # as CuPy does
    getProgramLog=lambda program: "",
    destroyProgram=lambda program: None,
)


class Module:
    def load(self, code):
        _scheduler()
        (path := _new_path()).write_bytes(code)
        self._library = ctypes.CDLL(path)
        path.unlink()

    def get_function(self, name):
        entry = ctypes.cast(self._library[f"enter_{name}"], ctypes.c_void_p)
        most_threads, count, waits = (ctypes.c_int * 3).in_dll(self._library, f"facts_{name}")

        def launch(grid, block, arguments):
            (width, height, *_), (threads,) = (*grid, 1), block
            assert 0 < width < 2**31 and 0 < height < 2**16 and 0 < threads <= most_threads
            assert [type(x) for x in arguments] == [int] * count
            assert all(-(2**63) <= x < 2**63 for x in arguments)
            words = (ctypes.c_longlong * count)(*arguments)

            def run():
                counts["block"] += width * height
                with _one_grid_at_a_time:
                    fault = _scheduler().launch(entry, words, width, height, threads, waits)
                if fault:
                    raise KernelFault(fault.decode())

            submit("kernel", run)

        return launch
