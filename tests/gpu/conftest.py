"""These tests run under the emulator; with CONGEAL_TEST_GPU=1, on the first GPU instead."""

import shutil

import pytest

import congeal as cg
from congeal.kernels.cuda import blas
from congeal.runtime import gpu
from congeal.runtime.primitive import Primitive
from congeal.runtime.random import generator_key
from congeal.runtime.state import structure_changed
from tests.gpu import emulator
from tests.gpu.emulator.blas import library
from tests.gpu.selection import ON_DEVICE


@pytest.fixture
def device(monkeypatch):
    """A GPU that is ready for use, while the CPU is still the current device."""
    if not ON_DEVICE:
        if not shutil.which("c++"):
            pytest.skip("the emulator needs a C++ compiler")
        monkeypatch.setattr(gpu, "cupy", emulator.cupy)
        monkeypatch.setattr(gpu, "load_blas", lambda: library)
        blas._library.cache_clear()
    # Other tests in this process must find the library as if no GPU had been asked for.
    monkeypatch.setattr(gpu, "is_started", False)
    monkeypatch.setattr(Primitive, "__call__", Primitive.__call__)
    monkeypatch.setattr(generator_key, "_data", generator_key._data)
    yield cg.CUDAPlace(0)
    cg.set_device("cpu")
    structure_changed()
    overruns, emulator.memory.overruns[:] = list(emulator.memory.overruns), []
    assert not overruns, "a kernel wrote outside its memory"


@pytest.fixture
def on_gpu(device):
    """The GPU is the current device."""
    return cg.set_device(device)


@pytest.fixture
def counts(device):
    """What the emulator has been asked to do, by kind."""
    if ON_DEVICE:
        pytest.skip("only the emulator counts")
    emulator.streams.counts.clear()
    return emulator.streams.counts
