"""Compiled functions over time, in copies and threads, from any source, and when they fail."""

import copy
import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

import congeal as cg
from congeal.runtime.errors import PACKAGE_FOLDER
from tests.jit.observing import plain, refused, static, tensor

BRANCHY = "def f(x):\n    if x.sum() > 0:\n        return x * {}\n    return -x\n"


class Counter(cg.nn.Layer):
    def __init__(self):
        super().__init__()
        self.steps, self.gain = 0, self.create_parameter([1])

    @static
    def forward(self, x):
        self.steps += 1
        return x * self.gain * self.steps if x.sum() > 0 else x


def count_ops(block):
    return sum(1 + sum(map(count_ops, op.regions)) for op in block.ops)


# Changing values


def test_a_step_counter_becomes_an_input():
    net = Counter()
    for step in range(1, 40):
        assert plain(net(tensor(1))) == plain(net.gain * step)
    assert type(net.steps) is int and len(net.forward.program_cache) <= 6


@pytest.mark.parametrize("door", ["argument", "cell", "item", "attribute"])
def test_a_changing_float_becomes_an_input(door):
    rate, table, layer = 0.0, {}, cg.nn.Layer()
    compiled = static(
        {
            "argument": lambda x, given: x * given,
            "cell": lambda x, _: x * rate,
            "item": lambda x, _: x * table["rate"],
            "attribute": lambda x, _: x * layer.rate,
        }[door]
    )
    for step in range(40):
        rate = table["rate"] = layer.rate = 0.9**step
        assert plain(compiled(tensor(1), door == "argument" and rate)) == plain(tensor(rate))
    assert len(compiled.program_cache) <= 6


def test_a_growing_history_costs_no_compiles():
    history = []

    @static
    def record(x):
        history.append(x.sum().item())

    for step in range(30):
        record(tensor(step))
    assert history == list(range(30)) and len(record.program_cache) == 1


def test_one_warning_names_what_changes_and_the_cache_is_bounded():
    settings = {}
    compiled = static(lambda x: x * len(settings["label"]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in range(100):
            settings["label"] = "a" * size
            assert compiled(tensor(1)).item() == size
    (warning,) = caught
    assert "settings['label']" in str(warning.message) and warning.filename == __file__
    assert len(compiled.program_cache) <= 64


def over_a_range(x, passes):
    for i in range(passes):
        x = cg.tanh(x) + i * 1e-4 if i % 2 else x * 0.5
    return x


def with_a_counter(x, passes):
    done = 0
    while done < passes:
        x, done = cg.tanh(x), done + 1
    return x


def collecting(x, passes):
    return cg.stack([x * i for i in range(passes)]).mean()


def nested(x, passes):
    for _ in range(passes // 100):
        for _ in range(100):
            x = cg.tanh(x) + 0.1
    return x


def with_a_test(x, passes):
    for i in range(passes):
        x = x * 0.9
        if x.max() < 1e-3:
            return x + i
    return x


@pytest.mark.parametrize("loop", [over_a_range, with_a_counter, collecting, nested, with_a_test])
def test_many_passes_trace_as_few_ops_as_a_hundred(loop):
    compiled = static(loop)
    assert plain(compiled(tensor(1), 100)) == plain(loop(tensor(1), 100))
    few, many = (compiled.get_concrete_program(tensor(1), n).main_program for n in (100, 10_000))
    assert count_ops(many.body) <= count_ops(few.body) + 30


# A decorated Layer is still a Layer


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_a_copy_has_its_own_state(clone):
    net = Counter()
    net(tensor(1))
    twin = clone(net)
    twin.gain.set_value(tensor(10))
    assert twin(tensor(1)).item() == 20
    assert (net.steps, twin.steps) == (1, 2)
    assert plain(net(tensor(1))) == plain(net.gain * 2)


def test_a_shallow_copy_runs_on_itself():
    net = Counter()
    net(tensor(1))
    twin = copy.copy(net)
    twin(tensor(1))
    assert (net.steps, twin.steps) == (1, 2)


def test_nothing_outlives_its_last_user():
    net, x = Counter(), tensor(1)
    net(x).backward()
    references = list(map(weakref.ref, (net, net.gain, x)))
    del net, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_a_program_does_not_keep_its_first_argument_alive():
    compiled, x = static(lambda x: x * 2), tensor(1)
    compiled(x)
    reference = weakref.ref(x)
    del x
    gc.collect()
    assert reference() is None and compiled(tensor(2)).item() == 4


def test_threads_make_the_first_calls_of_several_layers():
    gate, nets = threading.Barrier(4), [Counter() for _ in range(4)]

    def work(net):
        gate.wait(30)
        return [net(tensor(1)).item() / net.gain.item() for _ in range(8)]

    with ThreadPoolExecutor(4) as pool:
        for steps in pool.map(work, nets):
            assert steps == pytest.approx(range(1, 9))


def test_another_thread_stays_eager_during_a_trace():
    seen, w = [], tensor(2)

    class Probe(list):  # the library reads it, unconverted, in the middle of the trace
        def __iter__(self):
            thread = threading.Thread(target=lambda: seen.append((w * 3).item()))
            thread.start()
            thread.join()
            return super().__iter__()

    probe = Probe([0])
    assert static(lambda x: (x * w).sum(axis=probe))(tensor(1)).item() == 2
    assert set(seen) == {6}


# Finding the source


def test_source_in_a_zip_file(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "models.zip", "w") as archive:
        archive.writestr("zipped_model.py", BRANCHY.format(2))
    monkeypatch.syspath_prepend(tmp_path / "models.zip")
    compiled = static(importlib.import_module("zipped_model").f)
    del sys.modules["zipped_model"]
    assert [compiled(tensor(x)).item() for x in (3, -3)] == [6, 3]


def test_source_that_is_edited_after_the_import(tmp_path, monkeypatch):
    path = tmp_path / "edited_model.py"
    path.write_text(BRANCHY.format(2))
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited_model")
    path.write_text(BRANCHY.format(300))
    with refused("source has changed", "edited_model.py:2"):
        static(module.f)(tensor(3))
    assert static(importlib.reload(module).f)(tensor(3)).item() == 900
    del sys.modules["edited_model"]


SESSION = f"""
import traceback
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in [
    "import congeal as cg\\nx = cg.to_tensor([3.0])",
    {BRANCHY.format(2)!r},
    "@cg.jit.to_static(backend='reference')\\ndef g(x):\\n    return f(x) if x < 9 else x",
    "print('got', g(x).item(), g(-x).item())",
    {BRANCHY.format(5)!r},
    "print('got', g(x).item())",
    "%time pass\\nclass Net(cg.nn.Layer):\\n  def forward(self, x): return x if x > 0 else -x",
    "print('got', cg.jit.to_static(Net(), backend='reference')(-x).item())",
]:
    shell.run_cell(cell, store_history=True).raise_error()
"""


def test_cells_of_an_ipython_shell(tmp_path):
    pytest.importorskip("IPython")
    environment = os.environ | {"IPYTHONDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", SESSION], capture_output=True, text=True, env=environment
    )
    lines = [line for line in done.stdout.splitlines() if line.startswith("got")]
    assert lines == ["got 6.0 3.0", "got 15.0", "got 3.0"], done.stdout + done.stderr


# Errors


def inner(x):
    for _ in range(2):
        with cg.no_grad():
            return [row @ cg.ones([5]) for row in (x, x)]


def outer(x):
    return inner(x)


def frames_of(error):
    return traceback.extract_tb(error.__traceback__)


def test_a_traceback_shows_the_users_frames_and_names():
    with pytest.raises(ValueError, match="matmul") as caught:
        static(outer)(tensor(1, 2))
    frames = frames_of(caught.value)
    traced = frames[[frame.name for frame in frames].index("outer") :]
    assert [frame.name for frame in traced] == ["outer", "inner", "<listcomp>"]
    assert "row @" in traced[-1].line
    assert sum(frame.filename.startswith(PACKAGE_FOLDER) for frame in frames) <= 1
    assert "_cg" not in "".join(traceback.format_exception(caught.value))


def test_a_full_traceback_on_request(monkeypatch):
    monkeypatch.setenv("CONGEAL_TRACEBACK", "full")
    with pytest.raises(ValueError, match="matmul") as caught:
        static(outer)(tensor(1, 2))
    assert frames_of(caught.value)[-1].filename.startswith(PACKAGE_FOLDER)


def test_an_error_in_a_branch_is_raised_only_on_that_path():
    @static
    def f(x):
        if x.sum() < 0:
            return x.no_such_method()
        return x

    assert f(tensor(1)).item() == 1
    with pytest.raises(AttributeError, match="no_such_method") as caught:
        f(tensor(-1))
    assert "x.no_such_method()" in "".join(traceback.format_exception(caught.value))


def test_a_refusal_leaves_no_damage():
    net, items, table, total = Counter(), [1], {"a": 1}, tensor(0)

    def f(x):
        items.append(x)
        table["b"] = table.pop("a")
        total.add_(x)
        net.eval()
        with cg.no_grad():
            while net(x) < 9:
                x = x + cg.to_tensor(x.numpy())

    with refused("needs a tensor's data", "x.numpy()"):
        static(f)(tensor(1))
    assert (items, table, total.item(), net.steps, net.training) == ([1], {"a": 1}, 0, 0, True)
    assert cg.is_grad_enabled() and (tensor(1) + 1).item() == 2


def test_a_handler_does_not_swallow_a_refusal():
    def f(x):
        try:
            return x.numpy()
        except Exception:
            return None

    with refused("needs a tensor's data", "x.numpy()"):
        static(f)(tensor(1))


def depth(n):
    return 0 if n <= 0 else 1 + depth(n - 1)


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_recursion_that_is_too_deep(backend):
    compiled = cg.jit.to_static(depth, backend=backend)
    with pytest.raises(RecursionError):
        compiled(tensor(10**9, dtype="int64"))
    assert compiled(tensor(50, dtype="int64")) == 50


def test_python_recursion_keeps_most_of_its_depth():
    assert static(lambda x: x * depth(200))(tensor(1)).item() == 200
    with pytest.raises(RecursionError):
        static(lambda x: x * depth(10**6))(tensor(1))
    assert (tensor(1) + 1).item() == 2
