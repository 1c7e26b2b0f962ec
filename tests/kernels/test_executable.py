"""The compiled function as its caller sees it: arguments, results, threads, signals and caches."""

import gc
import os
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest

from congeal import kernels
from congeal.kernels.cpu import cache, codegen, machine
from congeal.kernels.cpu.machine import _host_key
from congeal.kernels.cpu.program import modules_of
from congeal.kernels.cpu.support import support_source
from congeal.kernels.lowering import lower_program
from congeal.kernels.plan import Launch
from congeal.runtime import dtypes, prims
from congeal.runtime.control import while_loop
from tests.kernels.comparing import assert_alike, check, sample, trace


def softmax(x):
    grown = prims.exp(x - prims.reduce_max(x, axes=(1,))[:, None])
    return grown / prims.reduce_sum(grown, axes=(1,))[:, None]


def layer(x, w):
    return softmax(prims.tanh(prims.matmul(x, w) + w[0]))


def layer_program():
    program = trace(layer, ("float32", ("n", 96)), ("float32", (96, 200)))
    return replace(program, steady=frozenset({1}))


def layer_inputs(seed=0):
    return sample("float32", 300, 96, seed=seed), sample("float32", 96, 200, seed=seed)


@pytest.fixture
def restore_threads():
    before = kernels.get_num_threads()
    yield
    kernels.set_num_threads(before)


def run_script(body, **environment):
    script = "from tests.kernels.test_executable import *\n" + textwrap.dedent(body)
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    command, environment = [sys.executable, "-c", script], os.environ | environment
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, timeout=100)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode().strip()


def test_the_back_ends_agree_and_others_are_refused():
    program, arrays = layer_program(), layer_inputs()
    native, reference = (kernels.compile_program(program, name) for name in kernels.BACKENDS)
    assert type(native.run) is type(len)
    assert_alike(native.run(*arrays), reference.run(*arrays), scale=1)
    assert_alike(native.run_in_place(*arrays), reference.run(*arrays), scale=1)
    with pytest.raises(ValueError, match="back end"):
        kernels.compile_program(program, "fast")


def test_kernel_source_is_one_valid_module():
    source = kernels.kernel_source(layer_program(), "cpu")
    llvm.parse_assembly(source).verify()
    assert "fmuladd" in source
    with pytest.raises(ValueError, match="target"):
        kernels.kernel_source(layer_program(), "tpu")


def test_an_epilogue_and_a_whole_row_are_one_kernel_each():
    plan = lower_program(layer_program(), machine.current_machine())
    assert sum(isinstance(step, Launch) for step in plan.steps) == 2
    assert plan.watched == [1]


def test_a_formula_over_two_dynamic_sizes_is_one_kernel():
    def formula(x, y):
        mixed = x * 1.5 + y
        return (prims.tanh(y) * mixed + x) * mixed

    program = trace(formula, ("float32", ("m",)), ("float32", ("n",)))
    sizes = [(40, 40), (1, 9), (9, 1), (2, 3)]
    check(program, *[(sample("float32", m), sample("float32", n)) for m, n in sizes], scale=1)
    assert len(modules_of(program, machine.current_machine())) == 2  # the plan and the kernel


def test_an_unrolled_loop_compiles_each_kernel_once():
    def unrolled(xs, ws):
        h = xs[0] * 2
        for step in range(1, 9):
            h = prims.matmul(prims.cumsum(h + xs[step], axis=1), ws[step])
        return h

    arrays = sample("float32", 9, 2, 16), sample("float32", 9, 16, 16)
    program = trace(unrolled, *arrays)
    check(program, arrays, scale=10)
    assert len(modules_of(program, machine.current_machine())) == 4  # the plan and three kernels


def test_any_strides_fit_and_other_types_do_not():
    x = sample("int64", 6, 4)
    unaligned = np.ndarray(x.shape, x.dtype, b"\0" + x.tobytes(), offset=1)
    odd = [x[::-1], x[::2], np.asfortranarray(x), np.broadcast_to(x[0], (3, 4)), unaligned]
    odd += [x.astype(np.longlong), x.astype(np.int32), x[0], x[:, :3]]
    program = trace(lambda a, b: a - b * 2, ("int64", ("n", 4)), ("int64", ("n", 4)))
    run = check(program, *[(a, a) for a in odd], (x, x[1:]))
    with pytest.raises(ValueError, match="takes 2 arrays"):
        run(x)
    with pytest.raises(ValueError, match="expected int64"):
        run(None, "text")


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_share_memory_with_nothing(size):
    def repeats(x):
        y, fixed = x + 1, prims.constant(value=np.arange(size))
        return [x, y, y, y[1:], fixed]

    x = sample("float32", size)
    run = check(trace(repeats, x), (x,))
    arrays = [x, *run(x), *run(x)]
    assert all(array.flags.c_contiguous and array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])


def test_running_in_place_overwrites_only_what_is_safe():
    def step(x, i, early, weight, moment, mirrored, lagging):
        early = early * 2
        gradient = prims.matmul(prims.swap_last(x), x) + early[i]
        moment = moment * 0.5 + gradient
        return [early, weight - moment, moment, mirrored[::-1] + 1, weight + lagging]

    def arguments(i):
        return [sample("float32", 9, 40), np.array(i), *sample("float32", 5, 40, 40).copy()]

    program = replace(trace(step, *arguments(0)), updates={n: n + 2 for n in range(5)})
    executable, arrays = kernels.compile_program(program), arguments(3)
    expected = check(program, arrays, scale=1)(*arrays)
    results = executable.run_in_place(*arrays)
    assert_alike(results, expected, scale=1)
    assert results[2] is arrays[4]
    failing, frozen = arguments(40), arguments(3)
    with pytest.raises(IndexError):
        executable.run_in_place(*failing)
    frozen[4].flags.writeable = False
    assert_alike(executable.run_in_place(*frozen), expected, scale=1)
    assert_alike(failing[2:] + frozen[2:], arguments(0)[2:] * 2)


def test_a_large_result_reuses_the_memory_of_a_dead_one():
    x = sample("float32", 1 << 20)
    run = check(trace(prims.neg, x))
    assert len({run(x)[0].ctypes.data for _ in range(5)}) == 1


def test_weights_are_let_go_with_the_function():
    x, w = layer_inputs()
    run, alive = check(layer_program()), weakref.ref(w)
    before = sys.getrefcount(x)
    run(x, w)
    del w
    assert alive() is not None
    assert sys.getrefcount(x) == before
    del run
    gc.collect()
    assert alive() is None


def test_results_do_not_depend_on_the_number_of_threads(restore_threads):
    run, arrays, results = check(layer_program()), layer_inputs(), set()
    for count in (1, 2, 3, 16, 2):
        kernels.set_num_threads(count)
        results.update(run(*arrays)[0].tobytes() for _ in range(20))
    assert len(results) == 1
    with pytest.raises(ValueError, match="threads"):
        kernels.set_num_threads(0)


def test_concurrent_calls_do_not_disturb_each_other():
    run, cases = check(layer_program()), [layer_inputs(seed) for seed in range(4)]
    expected = [run(*case)[0].tobytes() for case in cases]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda case: run(*case)[0].tobytes(), cases * 30))
    assert got == expected * 30


@pytest.mark.parametrize("size", [(), (1000,)], ids=str)
def test_a_signal_stops_an_endless_loop(size):
    def forever(x):
        return while_loop(
            lambda y: prims.reduce_all(y == y, axes=tuple(range(y.ndim))), lambda y: [-y], [x]
        )

    def interrupt(*_):
        raise KeyboardInterrupt

    x = sample("float32", *size)
    run, before = check(trace(forever, x)), signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            run(x)
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_a_new_process_uses_the_cache_survives_fork_and_frees_after_failures(tmp_path):
    body = """
        import resource, warnings
        warnings.simplefilter("ignore")  # of forking with threads
        compiled, object_code = [], codegen.object_code
        codegen.object_code = lambda *args: compiled.append(1) or object_code(*args)
        run, arrays = check(layer_program()), layer_inputs()
        expected = run(*arrays)[0].tobytes()
        if not (child := os.fork()):
            os._exit(any(run(*arrays)[0].tobytes() != expected for _ in range(20)))
        assert os.waitpid(child, 0)[1] == 0

        x = sample("float32", 1 << 20)
        specs = ("float32", ("n",)), ("int64", ())
        fail = check(trace(lambda x, i: prims.cumsum(x, axis=0)[i], *specs))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        for _ in range(60):
            with pytest.raises(IndexError):
                fail(x, np.array(1 << 30))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < before * 1.5
        print(len(compiled))
    """
    environment = {"CONGEAL_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "3"}
    assert int(run_script(body, **environment)) > 2
    cut, flipped, *_ = (x for x in (tmp_path / "code").iterdir() if x.name != _host_key())
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[:-1] + b"?")
    assert run_script(body, **environment) == "2"


@pytest.mark.parametrize("refused", ["True", "next(turns) % 2"])
def test_llvm_links_what_our_loader_refuses(refused):
    body = f"""
        import itertools
        from congeal.kernels.cpu import elf
        load, turns = elf.load, itertools.count()
        elf.load = lambda code, known: load(b"" if {refused} else code, known)
        check(layer_program(), layer_inputs(), scale=1)
        x = sample("float32", 50)
        check(trace(prims.sin, x), (x * 1e9,))  # it calls the C library
        print(codegen._linker.cache_info().currsize)
    """
    assert run_script(body) == "1"


def test_the_cache_is_bounded_and_distrusts_an_open_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CONGEAL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 5000)
    for number in range(20):
        cache.write(f"key{number}", bytes(1000))
    kept = [file.name for file in (tmp_path / "code").iterdir()]
    assert 0 < len(kept) <= 5
    assert cache.read(kept[0]) == bytes(1000)
    (tmp_path / "code").chmod(0o777)
    assert cache.read(kept[0]) is None


def test_a_lower_instruction_set_can_be_chosen(monkeypatch):
    monkeypatch.setenv("CONGEAL_CPU", "sse2" if machine.current_machine().is_x86 else "neon")
    assert machine.current_machine().vector_bytes == 16
    check(layer_program(), layer_inputs(), scale=1)
    monkeypatch.setenv("CONGEAL_CPU", "abacus")
    with pytest.raises(ValueError, match="CONGEAL_CPU"):
        kernels.compile_program(layer_program())


@pytest.mark.parametrize(("level", "elf_machine"), [("avx512", 62), ("neon", 183)])
def test_other_instruction_sets_compile(level, elf_machine):
    def varied(x, w, key):
        noise = prims.random(key, shape=x.sizes, dtype=x.dtype)
        order = prims.argsort(
            layer(prims.sigmoid(x) + prims.erf(noise), w), axis=1, descending=False
        )
        return prims.cast(prims.take(w[0], order, axis=0), dtype=dtypes.float16)

    program = trace(varied, ("float32", ("n", 96)), ("float32", (96, 200)), ("int64", (2,)))
    target = machine.LEVELS[level]
    for source in [support_source(target).text, *modules_of(program, target)]:
        assert codegen.object_code(codegen.Source(source, 1), target)[18] == elf_machine
