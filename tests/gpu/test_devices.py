"""Places, moving between them, and the errors on the way."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import congeal as cg
from congeal.runtime import gpu
from tests.gpu.selection import ON_DEVICE

cuda = cg.device.cuda
ASKING = """
import sys
import congeal as cg
assert "cupy" not in sys.modules
{setup}
x = cg.ones([2])
assert not cg.is_compiled_with_cuda() and cg.device.cuda.device_count() == 0
for ask in (
    lambda: cg.set_device("gpu"), lambda: cg.CUDAPlace(0), x.cuda, x.pin_memory,
    lambda: x.to("gpu:0"), lambda: cg.zeros([1], pin_memory=True), cg.device.cuda.Stream,
    lambda: cg.nn.Linear(1, 1).to("gpu"), lambda: cg.to_tensor(1, place="gpu"),
):
    try:
        ask()
    except RuntimeError as error:
        assert "congeal[cuda12]" in str(error) and "{words}" in str(error), error
    else:
        raise AssertionError
assert cg.get_device() == "cpu" and (x + x).tolist() == [2, 2]
assert "__global__" in cg.jit.to_static(cg.exp).get_concrete_program(x).kernel_source("cuda")
"""


def run_python(source):
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_without_cupy():
    run_python(ASKING.format(setup="sys.modules['cupy'] = None", words="needs CuPy"))


def test_without_a_device():
    pytest.importorskip("cupy")
    setup = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"
    run_python(ASKING.format(setup=setup, words="driver"))


def test_without_nvrtc(device, monkeypatch):
    def missing():
        raise RuntimeError('Failure finding "libnvrtc.so"')

    monkeypatch.setattr(gpu, "is_started", False)
    monkeypatch.setattr(gpu.cupy.cuda.nvrtc, "getVersion", missing)
    with pytest.raises(RuntimeError, match=r"needs NVRTC.*congeal\[cuda12\]"):
        cg.CUDAPlace(0)


def test_places(device):
    assert (repr(device), device.get_device_id(), cg.get_device()) == ("Place(gpu:0)", 0, "cpu")
    assert device.is_gpu_place() and cg.CPUPlace().is_cpu_place() and cg.is_compiled_with_cuda()
    assert cuda.get_device_name() and cuda.device_count() >= 1
    with cg.dygraph.guard(device):
        made = [cg.to_tensor(1.0), cg.ones([2]), cg.arange(3), cg.rand([2]), cg.eye(2)]
        made += [cg.to_variable(np.ones(2)), cg.nn.Linear(1, 1).weight]
        assert cg.get_device() == "gpu:0" and {x.place for x in made} == {device}
        assert cg.ones([2], device="cpu").sum().place == cg.CPUPlace()
        with pytest.raises(ValueError, match="share"):
            cg.to_variable(np.ones(2), zero_copy=True)
    assert cg.get_device() == "cpu" and cg.zeros_like(made[1]).place == device
    for wrong, words in [("gpu:99", "no GPU 99"), ("tpu", "not a place"), ("gpu_pinned", "pinned")]:
        with pytest.raises(ValueError, match=words):
            cg.set_device(wrong)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "uint16"])
def test_round_trips(device, dtype, tmp_path):
    x = cg.arange(6).reshape([2, 3]).cast(dtype)
    there, pinned = x.T.cuda(), x.T.pin_memory()
    assert (there.place, pinned.place) == (device, cg.CUDAPinnedPlace())
    assert there.cuda() is there and pinned.pin_memory() is pinned and x.to(there).place == device
    cg.save(there, tmp_path / "x")
    twin, others = (
        copy.deepcopy(there),
        [pickle.loads(pickle.dumps(there)), cg.load(tmp_path / "x")],
    )
    for y in [there, there.cpu(), pinned.cuda(), twin, *others]:
        assert y.dtype == x.dtype and y.tolist() == x.T.tolist()
    assert twin.place == device and "Place(gpu:0)" in repr(there) and there[1, 1].item() == x[1, 1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "bfloat16"])
def test_a_zero_keeps_its_sign(device, dtype):
    assert np.signbit(cg.to_tensor(-0.0, dtype).cuda().item())


def test_mixed_devices(device):
    here, there = cg.ones([2]), cg.ones([2]).cuda()
    with pytest.raises(ValueError, match="add: input 0 is on cpu and input 1 is on gpu:0"):
        here + there
    with pytest.raises(cg.jit.StagingError, match="`x` is on cpu and `y` is on gpu:0"):
        cg.jit.to_static(lambda x, y: x + y)(here, there)
    with pytest.raises(cg.jit.StagingError, match="one device"):
        cg.jit.to_static(lambda x: x.cpu())(there)
    for y in (there * cg.to_tensor(3.0), there * np.full(2, 3, "float32"), there[[1, 0]] * 3):
        assert (y.place, y.tolist()) == (device, [3, 3])
    with pytest.raises(ValueError, match="GPU"):
        np.asarray(there, copy=False)


def test_a_second_gpu(device):
    if cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    x = cg.ones([3]).cuda(1)
    x[1:] = 2
    x[:1] = x[:1]
    y = cg.jit.to_static(lambda x: x.cumsum() + x.sum())(x + 1)
    assert (y.place, y.tolist()) == (cg.CUDAPlace(1), [10, 13, 16])
    with pytest.raises(ValueError, match="gpu:1 .* gpu:0"):
        x + x.cuda(0)


def test_writes_and_views(device):
    x = cg.zeros([3, 2], device=device)
    row, before = x[1], x.clone()
    row[0] = 5
    x[2] = cg.to_tensor([1.0, 2.0])
    x.T[1].add_(cg.ones([3], device=device))
    assert (x.place, x.tolist(), row.tolist()) == (device, [[0, 1], [5, 1], [1, 3]], [5, 1])
    x.set_value(np.ones((3, 2), "float32"))
    assert (x.place, before.sum().item(), row.tolist()) == (device, 0, [1, 1])
    with pytest.raises(IndexError, match="index 3 is out of range"):
        x[cg.to_tensor([0, 3], place=device)]


def test_gradients_cross_devices(device):
    x, scale = cg.to_tensor([1.0, 2.0], stop_gradient=False), cg.to_tensor(3.0, stop_gradient=False)
    ((x.cuda() ** 2 * scale).cpu() + x).sum().backward()
    assert (x.grad.tolist(), scale.grad.item()) == ([7, 13], 5)
    assert x.grad.place == scale.grad.place == cg.CPUPlace()


def test_a_gradient_whose_input_was_overwritten_is_refused(on_gpu):
    y = cg.to_tensor([1.0], stop_gradient=False) * 2
    z = y.sin()
    y[0] = 0
    with pytest.raises(RuntimeError, match="changed in place"):
        z.backward()


def test_random_numbers_are_those_of_the_cpu(device):
    def draws(place):
        with cg.dygraph.guard(place):
            cg.seed(3)
            compiled = cg.jit.to_static(lambda: cg.rand([9]))
            made = [cg.rand([5, 3]), compiled(), compiled(), cg.randperm(7)]
            assert len(compiled.program_cache) == 1 and {x.place for x in made} == {place}
            return [x.tolist() for x in made]

    assert draws(device) == draws(cg.CPUPlace())


def test_dlpack_shares_memory(device):
    x = cg.zeros([4], device=device)
    y = cg.from_dlpack(x[1:])
    y[0] = 7
    x.add_(cg.ones([4], device=device))
    assert (y.place, x.tolist(), y.tolist()) == (device, [1, 8, 1, 1], [8, 1, 1])
    y[:] = cg.from_dlpack(x[:3])
    assert x.tolist() == [1, 1, 8, 1]


def test_running_out_of_memory(device):
    size = 2**44 if ON_DEVICE else 2**31
    with pytest.raises(MemoryError, match="GPU ran out of memory"):
        cg.jit.to_static(lambda x: x.expand([size]).cumsum())(cg.ones([1], device=device))


def test_streams_and_events(on_gpu):
    side, main = cuda.Stream(priority=1), cuda.current_stream()
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    double = cg.jit.to_static(lambda x: (x * 2).cumsum())
    x = double(cg.ones([1000]))
    side.wait_stream(main)
    with cuda.stream_guard(side), cuda.stream_guard(None):
        assert cuda.current_stream() == side != main
        start.record()
        y = double(x)
        end.record()
    main.wait_event(end)
    assert cuda.current_stream() == main and y[2].item() == 24 and start.elapsed_time(end) >= 0
    cuda.synchronize()
    assert side.query() and end.query()
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(side.record_event())
    with pytest.raises(ValueError, match="priority"):
        cuda.Stream(priority=0)
    with pytest.raises(cg.jit.StagingError, match="around the call"):
        cg.jit.to_static(lambda: side.synchronize())()


def reading(**changes):
    src = cg.arange(20.0).reshape([10, 2]).pin_memory()
    given = {"src": src, "dst": cg.zeros([7, 2]).cuda(), "index": cg.to_tensor([9, 0])}
    given |= {"buffer": cg.zeros([3, 2], pin_memory=True), "offset": cg.to_tensor([4, 0, 1])}
    return given | {"count": cg.to_tensor([2, 0, 2])} | changes


def test_async_read_and_write(device):
    given, back = reading(), cg.zeros([6, 2], pin_memory=True)
    before, last_rows = given["dst"].clone(), given["dst"][5:]
    (stream := cuda.Stream()).wait_stream(cuda.current_stream())
    with cuda.stream_guard(stream):
        cuda.async_read(**given)
        cuda.async_write(given["dst"], back, cg.to_tensor([3, 0]), cg.to_tensor([3, 2]))
    stream.synchronize()
    assert given["dst"][:, 0].tolist() == [8, 10, 2, 4, 18, 0, 0]
    assert back[:, 0].tolist() == [4, 18, 0, 8, 10, 2]
    assert last_rows.tolist() == [[0, 1], [0, 0]] and not before.any()


@pytest.mark.parametrize(
    ("name", "make", "error", "words"),
    [
        ("src", lambda: cg.zeros([10, 2]), ValueError, "`src` must be pinned"),
        ("dst", lambda: cg.zeros([7, 2]), ValueError, "`dst` must be on a GPU"),
        ("dst", lambda: cg.zeros([5, 2]).cuda(), ValueError, "5 rows, but 6"),
        ("dst", lambda: cg.zeros([7, 3]).cuda(), ValueError, "rows of `dst`"),
        ("dst", lambda: cg.zeros([2, 7]).cuda().T, ValueError, "contiguous"),
        ("buffer", lambda: cg.zeros([1, 2]).pin_memory(), ValueError, "1 rows, but 2"),
        ("offset", lambda: cg.to_tensor([9, 0, 1]), IndexError, "rows 9 to 11"),
        ("count", lambda: cg.to_tensor([2, -1, 2]), IndexError, "outside"),
        ("count", lambda: cg.to_tensor([2]), ValueError, "3 offsets and 1 counts"),
        ("index", lambda: cg.to_tensor([10]), IndexError, "row 10"),
        ("index", lambda: cg.to_tensor([1.0]), TypeError, "integers"),
    ],
)
def test_a_wrong_read_copies_nothing(device, name, make, error, words):
    given = reading(**{name: make()})
    with pytest.raises(error, match=words):
        cuda.async_read(**given)
    assert not given["dst"].numpy().any()
