import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import congeal as cg
from congeal.inspection import profiling
from tests.inspection.models import Cell, line_of

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8)


@pytest.fixture(scope="module")
def call(repeater_file):
    loaded = cg.jit.load(repeater_file)
    return cg.no_grad()(lambda passes: loaded(X, np.array(passes)).numpy())


def launches(report, op):
    return [
        row.calls
        for row in report.kernels
        if op in row.kernel.ops and "prep" not in row.kernel.name
    ]


def test_launches_are_counted_and_answers_do_not_change(call):
    expected = call(5)
    with cg.jit.profile() as report:
        np.testing.assert_array_equal(call(5), expected)
        call(2)
    call(1)
    assert report.calls == 2
    assert launches(report, "tanh") == [7, 7]  # two cells, in each of 5 + 2 passes
    assert 0 < sum(row.seconds for row in report.kernels) < report.seconds
    assert f"models.py:{line_of(Cell.forward, 'self.mix')} in forward" in report.table("line")
    assert "cells.1.norm: LayerNorm" in report.table("layer", limit=None)
    assert "more)" in report.table(limit=1)


def test_a_function_that_was_warm_is_profiled_and_left_as_it_was():
    static = cg.jit.to_static(lambda x: cg.exp(x))
    x = cg.to_tensor(X)
    for _ in range(100):  # Python specialises the call of a builtin
        static(x)
    with cg.jit.profile() as outer:
        static(x)
        with cg.jit.profile() as inner:
            static(x)
        static(x)
    np.testing.assert_allclose(static(x).numpy(), np.exp(X), rtol=1e-6)
    assert (outer.calls, inner.calls) == (3, 1)


def test_the_trace_nests_kernels_in_their_call(call, tmp_path):
    with cg.jit.profile() as report:
        call(3)
    report.save(tmp_path / "trace.json")
    program, *kernels = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert program["name"] == "forward"
    assert len(kernels) == sum(row.calls for row in report.kernels)
    edges = [time for event in kernels for time in (event["ts"], event["ts"] + event["dur"])]
    edges = np.round([program["ts"], *edges, program["ts"] + program["dur"]], 3)
    assert (np.diff(edges) >= 0).all()
    assert all(event["ph"] == "X" and event["args"]["lines"] for event in kernels)


def test_a_long_run_has_a_short_trace_and_whole_totals(call, tmp_path, monkeypatch):
    monkeypatch.setattr(profiling, "_MOST_EVENTS", 10)
    with cg.jit.profile() as report:
        call(60_000)  # more launches than one call's log holds
    report.save(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert launches(report, "tanh") == [60_000, 60_000]
    assert len(trace["traceEvents"]) == 11
    assert trace["otherData"]["launches_left_out"] == sum(row.calls for row in report.kernels) - 10


def test_threads_are_all_counted(call):
    with cg.jit.profile() as report, ThreadPoolExecutor(4) as pool:
        results = list(pool.map(call, [50] * 12))
    assert launches(report, "tanh") == [600, 600]
    assert all(np.array_equal(result, call(50)) for result in results)


def test_training_gives_the_same_weights_under_a_profile():
    def train(is_profiled):
        cg.seed(1)
        model = cg.nn.Linear(8, 4)
        optimizer = cg.optimizer.SGD(0.1, parameters=model.parameters())

        @cg.jit.to_static
        def step(x):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()

        for _ in range(3):
            step(cg.to_tensor(X))
        with cg.jit.profile() if is_profiled else cg.enable_grad():
            step(cg.to_tensor(X))
        step(cg.to_tensor(X))
        return model.weight.numpy()

    np.testing.assert_array_equal(train(True), train(False))


def test_a_backward_is_a_program_of_its_own():
    static, x = cg.jit.to_static(lambda x: cg.sin(x)), cg.to_tensor(X, stop_gradient=False)
    with cg.jit.profile() as report:
        static(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), np.cos(X), rtol=1e-6)
    assert {row.program for row in report.kernels} == {"<lambda>", "backward"}


def test_recursion_is_timed_and_an_error_still_comes_through():
    @cg.jit.to_static
    def descend(x, depth):
        if depth < 0:
            raise ValueError("below the floor")
        return x if depth == 0 else cg.cos(descend(x, depth - 1))

    with cg.jit.profile() as report:
        descend(cg.to_tensor(X), cg.to_tensor(20))
        with pytest.raises(ValueError, match="below the floor"):
            descend(cg.to_tensor(X), cg.to_tensor(-1))
    assert report.calls == 2 and sum(launches(report, "cos")) == 20


def test_an_empty_profile_says_so():
    with cg.jit.profile() as report:
        cg.ones([2]) + 1
    assert "No compiled program" in str(report)
    with pytest.raises(ValueError, match="kernel, line, layer"):
        report.table("op")
