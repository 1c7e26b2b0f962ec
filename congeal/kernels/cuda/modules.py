"""From the texts of kernels to loaded functions, compiling each text once."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Callable, Iterable, Sequence

from congeal.kernels.cpu import cache
from congeal.kernels.cuda.prelude import PRELUDE
from congeal.kernels.cuda.writer import NAME
from congeal.runtime import gpu

_lock = threading.Lock()
_loaded: dict[tuple[int, str], Callable[..., None]] = {}


def _name_of(text: str) -> str:
    return f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def file_of(texts: Iterable[str]) -> str:
    """One CUDA C file with all the kernels."""
    return "\n".join([PRELUDE, *(text.replace(NAME, _name_of(text), 1) for text in texts)])


def options_for(architecture: str) -> list[str]:
    """NVRTC's options."""
    return [f"--gpu-architecture={architecture}", "--std=c++17"]


def load(texts: Sequence[str], device: int) -> list[Callable[..., None]]:
    """The kernels, on a device that is the current one. Those that are new share one NVRTC run."""
    with _lock:
        if new := [text for text in texts if (device, text) not in _loaded]:
            source, options = file_of(new), options_for(gpu.architecture(device))
            key = hashlib.sha256(
                repr((source, options, gpu.compiler_version())).encode()
            ).hexdigest()
            if (code := cache.read(key)) is None:
                code, _ = gpu.compile_source(source, options)
                cache.write(key, code)
            functions = gpu.load_kernels(code, list(map(_name_of, new)))
            _loaded.update(zip([(device, text) for text in new], functions, strict=True))
        return [_loaded[device, text] for text in texts]
