"""Checks that stay on the device: the eager error, no effect after it, and no wait of their own."""

import numpy as np
import pytest

import congeal as cg
from congeal.kernels.cuda import workspace
from congeal.runtime import prims
from tests.gpu.test_forms import compare
from tests.gpu.test_programs import steady_counts
from tests.kernels.comparing import outcome, sample, trace

nn, F = cg.nn, cg.nn.functional
pytestmark = pytest.mark.usefixtures("on_gpu")
FAR = 2**45  # to read or write there would end the process


def assert_same_error(function, *arguments):
    expected = outcome(function, arguments)
    got = outcome(cg.jit.to_static(function), arguments)
    assert isinstance(expected, Exception) and repr(got) == repr(expected)
    assert __file__ in got.__notes__[0]


def test_the_first_bad_position_is_named_and_none_is_used():
    def moved(x, index, other):
        rows = prims.take(x, index.T, axis=0)
        return [
            prims.scatter(x, other, prims.take(x * 2, other * 0, axis=0), axis=0, add=True),
            rows,
        ]

    program = trace(moved, ("float32", ("n", 2)), ("int64", (2, "k")), ("int64", ("m",)))
    indices = [[[0, 1], [2, -3]], [[0, FAR], [-FAR, 1]], np.zeros((2, 0))]
    others = [[1] * 50, [0] * 40 + [FAR, 7], []]
    xs = [sample("float32", n, 2) for n in (3, 0)]
    cases = [(x, np.int64(i), np.int64(j)) for x in xs for i in indices for j in others]
    compare(program, *cases)


def test_a_scalar_position_is_checked_on_the_device(counts):
    def swapped(x, i, j):
        y = x * 2
        y[i] = x[j] + x[x[:, 0].argmax(), j]
        return y.sum(0)

    x, compiled = cg.rand([4, 3]), cg.jit.to_static(swapped)
    for i, j in (0, 2), (-1, -3):
        seen = steady_counts(counts, compiled, x, cg.to_tensor(i), cg.to_tensor(j))
        assert (seen["wait"], seen["graph"]) == (1, 1) and "kernel" not in seen
    for i, j in (FAR, 0), (0, 3), (4, -FAR):
        assert_same_error(swapped, x, cg.to_tensor(i), cg.to_tensor(j))


def test_a_failed_training_step_changes_nothing(counts):
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 3))
    optimizer = cg.optimizer.Adam(0.1, parameters=model.parameters())

    @cg.jit.to_static
    def step(ids, labels):
        F.cross_entropy(model(ids), labels).backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    def state():
        tensors = [*model.parameters(), *optimizer.state_dict().values()]
        return [x.tolist() for x in tensors if isinstance(x, cg.Tensor)]

    ids, labels = cg.arange(40) % 9, cg.arange(40) % 3
    for _ in range(4):
        counts.clear()
        step(ids, labels)
    assert (counts["wait"], counts["graph"], counts["kernel"]) == (1, 1, 0)
    before, address = state(), model[1].weight._data.data.ptr
    for words, *batch in ("an id", ids * FAR, labels + 1), ("a label", ids, labels + 1):
        with pytest.raises(IndexError, match=f"{words} is out of range"):
            step(*batch)
        assert state() == before
    step(ids, labels)
    assert model[1].weight._data.data.ptr == address and model[1].weight.tolist() != before[1]


def test_nothing_is_printed_after_a_failure(capsys):
    def chatty(x, index):
        print("before")
        y = x[index]
        print("after")
        return y

    assert_same_error(chatty, cg.ones([3]), cg.to_tensor([0, 3]))
    assert capsys.readouterr().out == "before\n" * 2


def test_a_later_error_on_the_host_does_not_hide_it():
    def sizes(x, index):
        return x[index] + x

    def memory(x, index):
        return x[index], x[:1].expand([2**44]).cumsum()

    specs = [cg.static.InputSpec([None]), cg.static.InputSpec([None], "int64")]
    for function in sizes, memory:
        with pytest.raises(IndexError, match="index 3 is out of range for a size of 3"):
            cg.jit.to_static(function, specs)(cg.ones([3]), cg.to_tensor([0, 3]))


def test_a_loop_that_only_a_check_ends(monkeypatch):
    def grow(x):
        count = 0
        while count >= 0:
            x, count = x * 2, count + x.shape[0]
            assert x.sum() < 100, f"{x.sum().item()} after {count}"
        return x

    monkeypatch.setattr(workspace, "_MOST_UNREAD", 50)
    with pytest.raises(AssertionError, match="128.0 after 12"):
        cg.jit.to_static(grow, [cg.static.InputSpec([None])])(cg.ones([2]))


def test_a_check_inside_a_recursion():
    def follow(links, at, depth):
        return at if depth == 0 else follow(links, links[at], depth - 1)

    links = cg.to_tensor([1, 2, FAR])
    assert_same_error(follow, links, cg.to_tensor([0, 0]), cg.to_tensor(5))
