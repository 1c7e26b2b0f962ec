"""What the real NVRTC and the real CuPy can show without a GPU."""

import functools
import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import congeal as cg
from congeal import kernels
from congeal.kernels.cuda import modules
from congeal.kernels.cuda.program import Translation
from congeal.kernels.passes import optimize
from congeal.runtime import dtypes, gpu, prims
from tests.gpu import emulator
from tests.gpu.selection import IS_EXHAUSTIVE, sampled
from tests.gpu.test_attention import attention_program, dynamic_program
from tests.gpu.test_forms import normalised
from tests.jit.corpus.test_corpus import CASES, compile_case
from tests.kernels import test_elementwise, test_primitives
from tests.kernels.comparing import sample, trace

cupy = pytest.importorskip("cupy")
ARCHITECTURES = ["sm_80", "sm_90"]
WORKLOADS = ["chain", "norm", "mlp", "lstm", "cg", "nms", "encoder", "train_mlp"]
WORKLOADS += ["call", "resnet18", "decode", "train_encoder"] * IS_EXHAUSTIVE


def compile_together(programs):
    """The logs of the assembler. One file for all the kernels saves much of NVRTC's time."""
    source = modules.file_of(
        {text: None for p in programs for text in Translation(optimize(p)).texts}
    )
    logs = []
    for architecture in sampled(ARCHITECTURES[::-1], 2):
        code, log = gpu.compile_source(
            source, [*modules.options_for(architecture), "--ptxas-options=-v"]
        )
        assert code.startswith(b"\x7fELF")
        logs.append(log)
    return "\n".join(logs)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernel_source_compiles_as_it_is(architecture):
    function = cg.jit.to_static(normalised, [cg.static.InputSpec([None, 100])])
    source = function.concrete_program.kernel_source("cuda")
    assert gpu.compile_source(source, modules.options_for(architecture))[0].startswith(b"\x7fELF")


def test_loads_and_stores_are_128_bits_wide():
    nvrtc = cupy.cuda.nvrtc
    source = kernels.kernel_source(trace(lambda x: x * 2, ("float32", ("n",))), "cuda")
    program = nvrtc.createProgram(source, "test.cu", [], [])
    nvrtc.compileProgram(program, ["--gpu-architecture=compute_80"])
    text = nvrtc.getPTX(program).decode()
    assert re.search(r"ld\.global\S*\.v4\.[fub]32", text) and re.search(r"st\.global\.v4", text)


@pytest.mark.parametrize("part", sampled(range(16), 16))
def test_the_corpus_compiles(part):
    cases = list(CASES.values())[part::16]
    assert "Used" in compile_together(compile_case(case).main_program for case in cases)


@pytest.mark.parametrize("dtype", sampled(["float16", *dtypes.NAMES], 12))
def test_every_primitive_compiles(dtype):
    dtype = dtypes.as_dtype(dtype)

    def everything(x):
        results = [prims.cast(x, dtype=dtypes.as_dtype(name)) for name in dtypes.NAMES]
        for primitive in test_elementwise.ELEMENTWISE:
            counts = [n for n in (1, 2) if test_elementwise.accepts(primitive, dtype, n)]
            results += [primitive(*[x, x[::-1]][:count]) for count in counts]
        for case in (
            test_primitives.MOVES if dtype == dtypes.bool_ else test_primitives.CASES
        ).values():
            results += result if type(result := case(x)) is list else [result]
        return results

    random = trace(
        lambda key: prims.random(key, shape=(9,), dtype=dtypes.float32), sample("int64", 2)
    )
    assert "Used" in compile_together([trace(everything, sample(dtype, 5, 40)), random])


def assert_no_spills(log):
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}


def test_attention_does_not_spill():
    kinds = [("float32", 256, "bool"), ("float32", 224, "bool"), ("bfloat16", 64, "bfloat16")]
    programs = [attention_program(*kind) for kind in sampled(kinds, 3)]
    assert_no_spills(compile_together([*programs, dynamic_program("einsum", "float16", 1)]))


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_benchmarks_compile_without_spills(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("BENCH_FRAMEWORK", "congeal")
    workloads, implementation = map(importlib.import_module, ["workloads", "impl_paddle"])
    case = workloads.WORKLOADS[name](weights := workloads.Weights()).cases[0]
    function = implementation.prepare(name, implementation.load(name, weights), case, True)
    with cg.set_grad_enabled(workloads.is_training(name)):
        program = function.get_concrete_program(*map(cg.to_tensor, case)).main_program
    assert_no_spills(compile_together([program]))


def names_in(stand_in, path=()):
    for name, member in vars(stand_in).items():
        if not name.startswith("_") or (callable(member) and name.endswith("__")):
            yield (*path, name)
            if isinstance(member, (SimpleNamespace, type)):
                yield from names_in(member, (*path, name))


def test_cupy_has_all_that_the_stand_in_offers():
    names = list(names_in(emulator.cupy))
    assert ("cuda", "Stream", "begin_capture") in names
    for path in names:
        functools.reduce(getattr, path, cupy)
    for function in emulator.memory.FUNCTIONS:
        assert hasattr(cupy, function.__name__)
    for primitive in test_elementwise.ELEMENTWISE:
        cells = [cell.cell_contents for cell in primitive.reference.__closure__ or ()]
        assert all(hasattr(cupy, x.__name__) for x in cells if isinstance(x, np.ufunc))
