"""Compiled functions on the GPU: their guards, their saved files, and what a steady call costs."""

import importlib
from pathlib import Path

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.cuda import modules
from tests.gpu.emulator import cupy

nn, F = cg.nn, cg.nn.functional


def network():
    cg.seed(0)
    layers = nn.Conv2D(1, 4, 3, padding=1), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.25), nn.Linear(36, 3))


def batch(place=None):
    rng = np.random.default_rng(0)
    images = rng.standard_normal((5, 1, 6, 6), np.float32)
    return cg.to_tensor(images, place=place), cg.to_tensor(rng.integers(0, 3, 5), place=place)


def assert_close(got, expected):
    np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-4, atol=1e-5)


def losses(place, compile_loss=lambda f: f, compile_step=lambda f: f):
    model = network().to(place)
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = cg.optimizer.Momentum(0.05, parameters=model.parameters(), grad_clip=clip)
    loss_of = compile_loss(lambda x, y: F.cross_entropy(model(x), y))

    @compile_step
    def step(x, y):
        (loss := loss_of(x, y)).backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    found = [step(*batch(place)) for _ in range(6)]
    assert {x.place for x in [*found, *model.state_dict().values()]} == {place}
    return [loss.item() for loss in found]


@pytest.mark.parametrize("compiled", [None, "compile_loss", "compile_step"])
def test_training_agrees_with_the_cpu(device, compiled):
    options = {compiled: cg.jit.to_static} if compiled else {}
    assert_close(losses(device, **options), losses(cg.CPUPlace()))


def test_an_optimizer_follows_its_parameters(device):
    def trained(places):
        cg.seed(1)
        model = nn.Linear(2, 2)
        optimizer = cg.optimizer.Adam(0.1, parameters=model.parameters())
        for place in places:
            model.to(place)(cg.ones([3, 2], device=place)).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        return model.weight

    assert_close(trained(["cpu", "gpu", "gpu", "cpu"]), trained(["cpu"] * 4))


def test_the_device_is_guarded(device):
    model = cg.jit.to_static(nn.Linear(2, 2).eval())
    square = cg.jit.to_static(lambda x: (x * x, str(x.place)))
    for place in [cg.CPUPlace(), device] * 2:
        x = cg.ones([1, 2], device=place)
        y, name = square(x)
        assert (y.place, name, model.to(place)(x).place) == (place, str(place), place)
    assert len(square.program_cache) == 2
    with pytest.raises(cg.jit.StagingError, match="one device"):
        model(cg.ones([1, 2]))


def test_a_write_to_an_array_argument_comes_back(device):
    @cg.jit.to_static
    def add_to(array, x):
        array[0] += x.sum()

    add_to(array := np.zeros(2, "float32"), cg.ones([3], device=device))
    assert array.tolist() == [3, 0]


def test_a_program_from_before_the_gpu_started_does_not_take_its_tensors(device, monkeypatch):
    double = cg.jit.to_static(lambda x: x * 2)
    monkeypatch.setattr("congeal.runtime.gpu.is_started", False)
    for _ in range(3):
        double(cg.ones([2]))
    assert double(cg.ones([2]).to(cg.CUDAPlace(0))).place == device


def test_a_saved_file_runs_on_either_device(device, tmp_path):
    model, (x, _) = network().eval(), batch()
    expected = model(x)
    cg.jit.save(model.to(device), tmp_path / "model", [cg.static.InputSpec([None, 1, 6, 6])])
    assert_close(cg.jit.load(tmp_path / "model")(x), expected)
    with cg.dygraph.guard(device):
        loaded = cg.jit.load(tmp_path / "model")
        assert loaded(x.numpy()).place == device
    assert_close(loaded(x.cuda()), expected)
    with pytest.raises(ValueError, match="is on cpu"):
        loaded(x)
    assert loaded.to("cpu")(x).place == cg.CPUPlace()


def test_static_mode(device):
    cg.enable_static()
    try:
        with cg.static.program_guard(main := cg.static.Program(), cg.static.Program()):
            y = (cg.static.data("x", [None, 2]) * 2).sum(1)
        (got,) = cg.static.Executor(device).run(main, {"x": np.ones((3, 2), "float32")}, [y])
    finally:
        cg.disable_static()
    assert type(got) is np.ndarray and got.tolist() == [4, 4, 4]


class Sine(cg.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return cg.to_tensor(np.sin(x.numpy())) + x * 0

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensor()[0].cos()


def test_python_that_a_program_calls_sees_tensors_on_the_gpu(on_gpu, capsys):
    def chatty(x):
        print(y := x * scale)
        y.register_hook(lambda grad: grad * scale)
        return Sine.apply(y).sum()

    seen, scale = [], cg.to_tensor([2.0, 3.0])
    for function in (chatty, cg.jit.to_static(chatty)):
        function(x := cg.to_tensor([0.5, 1.0], stop_gradient=False)).backward()
        seen.append((capsys.readouterr().out, x.grad.numpy()))
    assert seen[0][0] == seen[1][0] and "gpu:0" in seen[1][0]
    assert_close(seen[1][1], np.cos([1, 3]) * [4, 9])


def test_a_loader_puts_its_batches_on_the_device(on_gpu):
    class Squares(cg.io.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return cg.to_tensor(index + 2) ** 2

    for options, place in ({"num_workers": 1}, on_gpu), ({"places": "cpu"}, cg.CPUPlace()):
        (batch,) = cg.io.DataLoader(Squares(), batch_size=2, **options)
        assert (batch.place, batch.tolist()) == (place, [4, 9])


def recurrent(x, w):
    for _ in range(x.shape[0]):
        x = cg.tanh(x @ w) / x.abs().max()
    return x


def steady_counts(counts, function, *arguments):
    with cg.no_grad():
        expected = function.dygraph_function(*(x.cpu() for x in arguments))
        for _ in range(3):
            assert_close(function(*arguments), expected)
        counts.clear()
        result = function(*arguments)
        seen = {kind: count for kind, count in counts.items() if kind != "block"}
    assert_close(result, expected)
    return seen


def test_a_steady_call_allocates_its_result_and_replays_one_graph(on_gpu, counts):
    specs = [cg.static.InputSpec([None, 4]), cg.static.InputSpec([4, 4])]
    function, w = cg.jit.to_static(recurrent, specs), cg.rand([4, 4])
    for rows in (6, 3):
        seen = steady_counts(counts, function, cg.rand([rows, 4]), w)
        assert seen == {"allocation": 1, "graph": 1, "copy": 3}


def test_a_training_step_replays_with_new_batches_and_kept_losses(on_gpu, counts):
    def trained(compile):
        cg.seed(2)
        model = nn.Sequential(nn.Linear(4, 40), nn.Linear(40, 3))
        optimizer = cg.optimizer.Adam(0.1, parameters=model.parameters())

        @compile
        def step(x):
            (loss := model(x).square().mean()).backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        kept = []
        for x in [cg.rand([50, 4]) for _ in range(6)]:
            counts.clear()
            kept.append(step(x))
        return dict(counts), [loss.item() for loss in kept]

    seen, found = trained(cg.jit.to_static)
    assert (seen["allocation"], seen["graph"]) == (1, 1) and not {"kernel", "wait"} & set(seen)
    with cg.dygraph.guard("cpu"):
        assert_close(found, trained(lambda step: step)[1])


def test_updates_that_exchange_their_inputs(on_gpu):
    @cg.jit.to_static
    def rotate(flag):
        old = a.clone()
        a.copy_(b)
        b.copy_(c.flip(0) if flag else old)
        c.copy_(old.cumsum())
        return old

    a, b, c = (cg.arange(5000) * factor for factor in (1, 2, 3))
    x, y, z = (tensor.numpy() for tensor in (a, b, c))
    for flag in True, False, True:
        assert (rotate(cg.to_tensor(flag)).numpy() == x).all()
        x, y, z = y, z[::-1] if flag else x, x.cumsum()
        assert all((got.numpy() == want).all() for got, want in ((a, x), (b, y), (c, z)))


def test_graphs_can_be_switched_off(on_gpu, counts, monkeypatch):
    monkeypatch.setenv("CONGEAL_CUDA_GRAPHS", "0")
    seen = steady_counts(counts, cg.jit.to_static(recurrent), cg.rand([3, 4]), cg.rand([4, 4]))
    assert seen["product"] == 3 and "graph" not in seen and "wait" not in seen


def test_a_queue_that_cannot_be_captured_still_runs(on_gpu, counts, monkeypatch):
    def refuse(stream):
        raise RuntimeError("capture is not permitted")

    monkeypatch.setattr(cupy.cuda.Stream, "begin_capture", refuse)
    with pytest.warns(UserWarning, match="without CUDA graphs: capture is not permitted"):
        seen = steady_counts(counts, cg.jit.to_static(recurrent), cg.rand([3, 4]), cg.rand([4, 4]))
    assert seen["product"] == 3 and "graph" not in seen


def test_the_host_waits_once_for_each_test_of_a_condition(on_gpu, counts):
    @cg.jit.to_static
    def halve(x):
        while (top := x.max()) > 1:
            x = x / 2 - top * 0
        return x

    assert steady_counts(counts, halve, cg.full([5], 8.0))["wait"] == 4


def test_a_training_step_writes_its_weights_in_place(on_gpu):
    model = nn.Linear(8, 8)
    optimizer = cg.optimizer.SGD(0.1, parameters=model.parameters())

    @cg.jit.to_static
    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    step(x := cg.rand([4, 8]))
    address, before = model.weight._data.data.ptr, model.weight.numpy()
    step(x)
    assert model.weight._data.data.ptr == address and (model.weight.numpy() != before).all()
    kept, before = model.weight.clone(), model.weight.numpy()
    step(x)
    assert (kept.numpy() == before).all()


def test_the_benchmark_measures_and_judges(device, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    monkeypatch.setenv("BENCH_FRAMEWORK", "congeal")
    benchmark = importlib.import_module("gpu")
    monkeypatch.setattr(benchmark, "seconds_of", lambda call, wait: call() is None or 1.0)
    right, eager = (benchmark.measure(benchmark.Congeal(kind), "call") for kind in (True, False))
    for own, verdict in (right, True), (right | {"sample": [[0] * 10]}, False), ("failed", False):
        results = {"congeal": {"call": own}, "congeal-eager": {"call": eager}}
        assert benchmark.report(results, ["call"], bandwidth=1) is verdict
    assert capsys.readouterr().out.count("WRONG") == 1
    results = {"congeal": {"cg": right}, "torch": {"cg": eager}}
    assert benchmark.report(results, ["cg"], bandwidth=1)
    assert "cg over torch eager: 1.00, which MISSES" in capsys.readouterr().out


def test_machine_code_comes_back_from_the_disk(on_gpu, counts, monkeypatch):
    def call():
        monkeypatch.setattr(modules, "_loaded", {})
        return cg.jit.to_static(lambda x: x * 37.25)(cg.to_tensor([2.0, 4.0])).tolist()

    call()
    monkeypatch.setattr(cupy.cuda.nvrtc, "compileProgram", None)
    assert call() == [74.5, 149]


def test_the_example_of_the_guide(device):
    text = (Path(__file__).parents[2] / "docs" / "gpu.md").read_text()
    exec(text.split("```python")[1].split("```")[0], namespace := {})
    assert namespace["y"].place == device
