"""A loaded model in service: threads, processes, memory, signals, and files that change."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import congeal as cg
from congeal import nn
from congeal.static import InputSpec

posix_only = pytest.mark.skipif(os.name != "posix", reason="it needs fork and POSIX signals")
SPEC = [InputSpec([None, 8])]


class Shrinking(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        x = self.linear(x)
        while x.abs().max() > 0.01:
            x = x / 2
        return x


@pytest.fixture
def model(tmp_path):
    cg.seed(0)
    cg.jit.save(model := Shrinking(), tmp_path / "model", SPEC)
    return model


def batch(rows):
    return cg.to_tensor(np.random.default_rng(rows).standard_normal((rows, 8), "float32"))


def assert_serves(loaded, model, rows):
    np.testing.assert_allclose(loaded(batch(rows)).numpy(), model(batch(rows)).numpy(), atol=1e-6)


def run_script(tmp_path, text, *arguments, **environment):
    (tmp_path / "script.py").write_text(text)
    command = [sys.executable, "script.py", *arguments]
    return subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )


def test_eight_threads_share_a_model_from_its_first_call(model, tmp_path):
    loaded, start = cg.jit.load(tmp_path / "model"), threading.Barrier(8)

    def serve(worker):
        start.wait()
        for call in range(40):
            with cg.set_grad_enabled(call % 8 == worker):
                assert_serves(loaded, model, 1 + (worker * 997 + call * 131) % 3000)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(8)))


@cg.no_grad()
def test_repeated_calls_still_notice_what_changes(model, tmp_path):
    loaded = cg.jit.load(tmp_path / "model")
    assert_serves(loaded, model, 2)
    for layer in (loaded, model):
        layer.linear.bias.set_value(np.ones(8, "float32"))
    assert_serves(loaded, model, 3)
    loaded.linear.weight = model.linear.weight = cg.create_parameter([8, 8], "float32")
    assert_serves(loaded, model, 4)
    assert loaded(batch(4)[::2]).tolist() == loaded(batch(4).numpy()[::2]).tolist()
    for wrong, message in [(cg.ones([2, 7]), "shape"), (cg.ones([2, 8], "int32"), "dtype")]:
        with pytest.raises(ValueError, match=f"`x` has the {message}"):
            loaded(wrong)
    with cg.enable_grad():
        assert not loaded(batch(2)).stop_gradient
        for parameter in loaded.parameters():
            parameter.stop_gradient = True
        assert loaded(batch(2)).stop_gradient and loaded(batch(2)).stop_gradient
        whole, row = batch(3), cg.to_tensor(np.ones(8, "float32"), stop_gradient=False)
        part = whole[:2]
        whole[0] = row  # so the view wants a gradient, though it has not been read since
        assert not loaded(part).stop_gradient
        loaded.linear.bias.stop_gradient = False
        assert not loaded(batch(2)).stop_gradient


def test_the_file_may_change_under_a_live_model(model, tmp_path):
    path = tmp_path / "ein Modell v1.2 模型"
    cg.jit.save(model, path, SPEC)
    first, second = cg.jit.load(path), cg.jit.load(path)
    cg.jit.save(Shrinking(), path, SPEC)
    assert_serves(first, model, 3)
    os.truncate(f"{path}.congeal", 0)
    assert_serves(second, model, 3)


WORKERS = """
import multiprocessing, threading
import congeal as cg

model = cg.jit.load("model")

@cg.no_grad()
def answer(rows):
    return model(cg.ones([rows, 8])).sum().item()

def keep_busy():
    while not done:
        answer(50_000)

if __name__ == "__main__":
    sizes, done = [1, 5, 50_000], False
    expected = list(map(answer, sizes))
    threading.Thread(target=keep_busy).start()  # so that a fork comes in the middle of a call
    try:
        for method in ("fork", "fork", "spawn"):
            with multiprocessing.get_context(method).Pool(2) as pool:
                assert pool.map_async(answer, sizes).get(120) == expected
    finally:
        done = True
"""


@posix_only
def test_worker_processes(model, tmp_path):
    done = run_script(tmp_path, WORKERS)
    assert done.returncode == 0, done.stderr


MEMORY = """
import congeal as cg

model, data = cg.jit.load("model"), cg.ones([512, 8])

@cg.no_grad()
def resident_after(calls):
    for call in range(calls):
        model(data[: 1 + call * 7919 % 511])
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1])

before = resident_after(2000)
print(resident_after(20_000) - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_stays_flat(model, tmp_path):
    assert int(run_script(tmp_path, MEMORY).stdout) * os.sysconf("SC_PAGE_SIZE") < 500_000


@posix_only
def test_ctrl_c_stops_a_call_and_the_model_still_works(model, tmp_path):
    loaded = cg.jit.load(tmp_path / "model")
    with cg.no_grad():
        assert_serves(loaded, model, 2)
        endless = cg.to_tensor([[np.inf] + [0] * 7], "float32")
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
            loaded(endless)
        assert_serves(loaded, model, 2)


FAILING_SAVE = """
import resource, signal, sys
import congeal as cg

what, how = sys.argv[1:]
layer = cg.nn.Linear(200, 200)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL if how == "killed" else signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
try:
    if what == "state":
        cg.save(layer.state_dict(), "model.congeal")
    else:
        cg.jit.save(layer, "model", [cg.static.InputSpec([1, 200])])
except OSError as error:
    print(error)
"""


@posix_only
@pytest.mark.parametrize("how", ["killed", "full"])
@pytest.mark.parametrize("what", ["program", "state"])
def test_a_save_that_dies_halfway_leaves_the_old_file(model, tmp_path, what, how):
    """Past a limit on file sizes, a write either kills the process or fails as on a full disk."""
    old = (tmp_path / "model.congeal").read_bytes()
    done = run_script(tmp_path, FAILING_SAVE, what, how)
    assert (tmp_path / "model.congeal").read_bytes() == old
    if how == "killed":
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "cannot write model.congeal" in done.stdout
        assert sorted(os.listdir(tmp_path)) == ["model.congeal", "script.py"]


ANSWER = """
import resource, sys
import congeal as cg

if sys.argv[1:]:  # no file can be written, even by root
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with cg.no_grad():
    print(cg.jit.load("model")(cg.ones([3, 8])).tolist())
"""


@posix_only
def test_a_shared_damaged_or_unwritable_cache_costs_only_time(model, tmp_path):
    def answer(*arguments, cache="cache"):
        command = [sys.executable, "-c", ANSWER, *arguments]
        environment = os.environ | {"CONGEAL_CACHE_DIR": cache}
        return subprocess.check_output(command, cwd=tmp_path, env=environment)

    with ThreadPoolExecutor(2) as pool:
        (expected,) = {job.result() for job in [pool.submit(answer) for _ in range(2)]}
    files = sorted((tmp_path / "cache" / "code").iterdir())
    contents = [path.read_bytes() for path in files]
    for at, (path, code) in enumerate(zip(files, contents, strict=True)):
        path.write_bytes([code[:-9] + bytes(range(9)), code[:40], contents[at - 1]][at % 3])
    assert len(files) > 2 and answer("read-only") == expected
    assert sorted((tmp_path / "cache" / "code").iterdir()) == files
    assert answer(cache="model.congeal") == expected  # which is no folder
