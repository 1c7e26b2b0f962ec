import numpy as np
import pytest

import congeal as cg
from congeal import nn, static
from congeal.jit import runner
from tests.static.models import FEED, assert_close, build, weight, weights

X = np.arange(6, dtype="float32").reshape(2, 3)


def sgd():
    return cg.optimizer.SGD(0.1)


def test_fetches_by_variable_and_by_name_and_only_needed_feeds(executor):
    x, unused = static.data("x", [None, 3]), static.data("unused", [None])
    y, _ = x * 2, unused.max()
    row = y[0]
    y[0, 0] = 7
    got = executor.run(feed={"x": X}, fetch_list=[y, y.name, "x", row])
    assert all(type(array) is np.ndarray for array in got)
    expected = [[7, 2, 4], [6, 8, 10]]
    assert [array.tolist() for array in got] == [expected, expected, X.tolist(), expected[0]]


def test_shapes_may_come_from_fed_tensors(executor):
    shape, count = static.data("shape", [2], "int32"), static.data("count", [1], "int64")
    fetches = [cg.full(shape, 1.5), cg.rand([count, 2]), cg.arange(12).reshape(shape)]
    for sizes in ([3, 4], [6, 2]):
        got = executor.run(feed={"shape": sizes, "count": sizes[:1]}, fetch_list=fetches)
        assert [list(x.shape) for x in got] == [sizes, [sizes[0], 2], sizes]


def test_one_compilation_for_each_version_and_fetch_list(executor, monkeypatch):
    compiled, compile_program = [], runner.compile_program
    monkeypatch.setattr(
        runner, "compile_program", lambda *a: compiled.append(a) or compile_program(*a)
    )
    x = static.data("x", [None, 3])
    y, z = x + 1, x * 2
    for rows in (1, 2, 0):
        for fetch in (y, y.name, z):
            static.Executor().run(feed={"x": X[:rows]}, fetch_list=[fetch])
    assert len(compiled) == 2
    y.add_(z)
    assert executor.run(feed={"x": X}, fetch_list=[y])[0].tolist() == (3 * X + 1).tolist()
    assert len(compiled) == 3


BAD_RUNS = [
    ({"image": FEED["image"]}, None, ValueError, "`label` is needed"),
    (
        FEED | {"image": FEED["image"][..., :4]},
        None,
        ValueError,
        r"`image` has the shape \[6, 1, 5, 4\]",
    ),
    (
        FEED | {"label": FEED["label"].astype("int32")},
        None,
        TypeError,
        "`label` has the dtype int32",
    ),
    (FEED | {"label": [[0.5]] * 6}, None, TypeError, "`label` make no int64"),
    (FEED | {"linear_0.b_0": X}, None, ValueError, "`linear_0.b_0` cannot be fed"),
    (FEED, ["accuracy"], ValueError, "the fetch `accuracy` is not a variable"),
    (FEED, [3], TypeError, "the fetch must be a variable or a name"),
    (FEED | {"label": FEED["label"] + 3}, None, (IndexError, ValueError), "label"),
    ([FEED], None, TypeError, "the feed must be a dict"),
]


def test_a_bad_run_names_the_fault_and_changes_no_weight(executor):
    model = build(sgd)
    with pytest.raises(RuntimeError, match="`conv2d_0.w_0` has no value.*startup program"):
        executor.run(model.main, FEED)
    executor.run(model.startup)
    executor.run(model.main, FEED)
    before = weights(model.main)
    for feed, fetches, error, message in BAD_RUNS:
        with pytest.raises(error, match=message):
            executor.run(model.main, feed, fetches)
    np.testing.assert_equal(weights(model.main), before)
    with pytest.warns(UserWarning, match="no data named 'lable'"):
        executor.run(model.main, FEED | {"lable": X})


def test_a_named_size_is_shared(executor):
    a, b = static.data("a", ["n", 3]), static.data("b", ["n", 3])
    total, doubled = a + b, b * 2
    assert executor.run(feed={"b": X}, fetch_list=doubled)[0].tolist() == (2 * X).tolist()
    with pytest.raises(ValueError, match="`b` has 1 for the size 'n', but `a` has 2"):
        executor.run(feed={"a": X, "b": X[:1]}, fetch_list=total)


def test_scopes_train_apart_and_a_weight_can_be_set(executor):
    layer = nn.Linear(3, 1, bias_attr=False)
    sgd().minimize(layer(static.data("x", [None, 3])).sum())
    startup, name, step = (
        static.default_startup_program(),
        layer.weight.name,
        0.1 * X.sum(0)[:, None],
    )
    assert static.global_scope().find_var(name) is None
    (start,) = executor.run(startup, fetch_list=[name])
    (after,) = executor.run(feed={"x": X}, fetch_list=[layer.weight])
    with static.scope_guard(static.Scope()):
        executor.run(startup)
        np.testing.assert_array_equal(weight(name), start)
        tensor = static.global_scope().find_var(name).get_tensor()
        tensor.set(np.zeros((3, 1)), cg.CPUPlace())
        executor.run(feed={"x": X})
        assert_close(weight(name), -step)
        with pytest.raises(ValueError, match=r"`linear_0.w_0` has the shape \[3, 1\], not \[2\]"):
            tensor.set(np.zeros(2))
    for trained in (weight(name), layer.weight.numpy(), after):
        assert_close(trained, start - step)


def test_programs_share_weights_by_name(executor):
    def linear(outputs, startup):
        with static.program_guard(main := static.Program(), startup), cg.utils.unique_name.guard():
            return main, nn.Linear(3, outputs)(static.data("x", [None, 3]))

    startup = static.Program()
    (train, y), (test, z), (other, w) = (
        linear(n, s) for n, s in [(1, startup), (1, startup), (2, static.Program())]
    )
    with static.program_guard(train, startup):
        sgd().minimize(y.sum())
    executor.run(startup)
    executor.run(train, {"x": X})
    expected = X @ weight("linear_0.w_0") + weight("linear_0.b_0")
    assert_close(executor.run(test, {"x": X}, [z])[0], expected)
    with pytest.raises(ValueError, match=r"`linear_0.w_0` is float32\[3, 1\] in this scope"):
        executor.run(other, {"x": X}, [w])


def test_a_layer_from_dynamic_mode_needs_no_startup(executor):
    with cg.dygraph.guard():
        layer = nn.Linear(3, 2)
        start = layer.bias.numpy()
    sgd().minimize(layer(static.data("x", [None, 3])).sum())
    executor.run(feed={"x": X})
    assert_close(layer.bias.numpy(), start - 0.2)
    assert_close(weight(layer.bias.name), start - 0.2)


def test_the_feeder_shapes_and_checks_samples():
    image, label = static.data("image", [None, 1, 2, 2]), static.data("label", [None, 1], "int64")
    feeder = static.DataFeeder([image, "label"], cg.CPUPlace())
    feed = feeder.feed([(np.arange(4), 1), (np.ones(4), 0)])
    assert (feed["image"].dtype, feed["image"].shape) == (np.float32, (2, 1, 2, 2))
    assert feed["label"].tolist() == [[1], [0]]
    for samples, message in [
        ([(np.ones(4),)], "sample 0 has 1 items"),
        ([(np.ones(5), 0)], r"`image` has the shape \[5\]"),
        ([(np.ones(4), 0), (np.ones(3), 0)], "`image`"),
    ]:
        with pytest.raises(ValueError, match=message):
            feeder.feed(samples)
    with pytest.raises(ValueError, match="cannot be fed"):
        static.DataFeeder([label + 1])
