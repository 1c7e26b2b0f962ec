import numpy as np
import pytest

import congeal as cg
import congeal.nn.functional as F
from congeal import nn, static
from congeal.static import executor as executors
from tests.static.models import FEED, assert_close, build, classifier, weight, weights

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], "float32")


def momentum(parameters=None):
    return cg.optimizer.Momentum(0.1, 0.9, parameters, weight_decay=0.01)


def scheduled_adamw(parameters=None):
    return cg.optimizer.AdamW(
        cg.optimizer.lr.StepDecay(0.05, 1, 0.5),
        epsilon=0.01,  # the bias before batch norm has only rounding errors for a gradient
        parameters=parameters,
        weight_decay=0.2,
        apply_decay_param_fun=lambda name: ".w_" in name,
        grad_clip=nn.ClipGradByGlobalNorm(0.5),
    )


def slow_down(optimizer):
    if optimizer._schedule is None:
        optimizer.set_lr(optimizer.get_lr() / 2)
    else:
        optimizer._schedule.step()


@pytest.mark.parametrize("make", [momentum, scheduled_adamw])
def test_training_and_a_clone_for_test_match_eager_code(make, executor):
    optimizer = make()
    model = build(lambda: optimizer)
    test, losses = model.main.clone(for_test=True), []
    executor.run(model.startup)
    for _ in range(3):
        losses += executor.run(model.main, FEED, [model.loss])
        slow_down(optimizer)
    trained = weights(model.main)
    (logits,) = executor.run(test, {"image": FEED["image"]}, [model.logits])
    np.testing.assert_equal(weights(model.main), trained)

    cg.disable_static()
    cg.seed(0)
    net, (image, label) = classifier(), map(cg.to_tensor, FEED.values())
    optimizer = make(net.parameters())
    for static_loss in losses:
        loss = F.cross_entropy(net(image), label)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        slow_down(optimizer)
        assert_close(static_loss, loss.numpy())
    for mine, theirs in zip(model.net.parameters(), net.parameters(), strict=True):
        assert_close(trained[mine.name], theirs.numpy())
    assert_close(logits, net.eval()(image).numpy())


def test_a_clone_for_test_keeps_nothing_of_training(executor):
    model = build(cg.optimizer.Adam)
    test = model.main.clone().clone(for_test=True)
    assert all(word in str(model.main) for word in ("random", "moment1", "train_or_test"))
    assert not any(word in str(test) for word in ("random", "moment1", "train_or_test"))
    with pytest.raises(ValueError, match="`linear_0.w_0@GRAD` is not a variable"):
        executor.run(test, FEED, ["linear_0.w_0@GRAD"])


def test_a_clone_grows_apart_from_its_original(executor):
    layer = nn.Linear(3, 1)
    loss, main = layer(static.data("x", [None, 3])).sum(), static.default_main_program()
    with static.program_guard(clone := main.clone()):
        cg.optimizer.SGD(1.0, layer.parameters()).minimize(loss * 2)
    executor.run(static.default_startup_program())
    executor.run(main, {"x": X}, [loss])
    assert weight("linear_0.b_0") == 0
    executor.run(clone, {"x": X}, [loss])
    assert weight("linear_0.b_0") == -4


def test_gradients_of_any_order(executor):
    x, unused = static.data("x", [None, 3]), static.data("unused", [1])
    x.stop_gradient = unused.stop_gradient = False
    square = x * x
    cube = square * x
    first, nothing = static.gradients(cube, [x, unused])
    (second,) = static.gradients([first], x)
    (weighed,) = static.gradients(cube, x, x.detach(), no_grad_set=[square.name])
    got = executor.run(feed={"x": X}, fetch_list=["x@GRAD", second, weighed])
    assert nothing is None
    assert_close(got, [3 * X**2, 6 * X, X**3])


def test_append_backward_gives_pairs_and_changes_nothing(executor):
    frozen, layer = nn.Linear(3, 3), nn.Linear(3, 1)
    with static.program_guard(static.Program()):
        frozen.weight.trainable = False
    hidden = frozen(static.data("x", [None, 3]))
    pairs = static.append_backward(layer(hidden).sum(), no_grad_set={layer.bias.name})
    assert [gradient.name for _, gradient in pairs] == ["linear_0.b_0@GRAD", "linear_1.w_0@GRAD"]
    executor.run(static.default_startup_program())
    before = weight("linear_1.w_0")
    got = executor.run(feed={"x": X}, fetch_list=[pairs[0][1], "linear_1.w_0@GRAD", hidden])
    assert_close(got[0], 2 * before[:, 0])
    assert_close(got[1][:, 0], got[2].sum(axis=0))
    np.testing.assert_array_equal(weight("linear_1.w_0"), before)


def test_parameters_of_one_name_are_one_and_step_once(executor):
    attr = cg.ParamAttr("shared", nn.initializer.Constant(1.0))
    net = nn.Sequential(nn.Linear(1, 1, attr, False), nn.Linear(1, 1, attr, False))
    cg.optimizer.SGD(0.25, net.parameters()).minimize(net(cg.ones([1, 1])).sum())
    executor.run(static.default_startup_program())
    executor.run()
    assert weight("shared") == 0.5


def test_minimize_refuses_a_loss_that_it_cannot_lower():
    with pytest.raises(ValueError, match="depends on none"):
        cg.optimizer.SGD(0.1).minimize(static.data("x", [1]).sum())


def quartered(gradients):
    return [gradient._replace(tensor=gradient.tensor / 4) for gradient in gradients]


def test_data_parallel_passes_each_gradient_through_the_average(executor, monkeypatch):
    loss = nn.Linear(3, 1)(static.data("x", [None, 3])).sum()
    cg.optimizer.SGD(1.0).minimize(loss)
    executor.run(static.default_startup_program())
    compiled = static.CompiledProgram(static.default_main_program())
    executor.run(compiled.with_data_parallel(loss.name), {"x": X})
    assert weight("linear_0.b_0") == -2
    monkeypatch.setattr(executors, "average_over_processes", quartered)
    executor.run(compiled.with_data_parallel(loss.name), {"x": X})
    assert weight("linear_0.b_0") == -2.5
    with pytest.raises(ValueError, match="the loss `cost` is not a variable"):
        compiled.with_data_parallel("cost")


def test_a_trained_loop_can_be_cloned_for_test(executor):
    net = nn.LSTM(3, 4, 2, dropout=0.5)
    loss = net(static.data("x", [None, None, 3]))[0].square().mean()
    cg.optimizer.SGD(0.5).minimize(loss)
    graph = static.IrGraph(static.default_main_program())
    test, feed = graph.graph.clone(for_test=True), {"x": X[None]}
    executor.run(static.default_startup_program())
    (before,) = executor.run(test, feed, [loss])
    executor.run(graph, feed)
    (after,) = executor.run(test, feed, [loss])
    cg.disable_static()
    assert after < before
    assert_close(after, net.eval()(cg.to_tensor(X[None]))[0].square().mean().numpy())
