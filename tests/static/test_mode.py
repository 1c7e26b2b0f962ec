import copy

import numpy as np
import pytest

import congeal as cg
from congeal import nn, static
from congeal.jit import StagingError
from tests.static.models import assert_close, weight

ONES = np.ones((2, 3), "float32")


def test_the_modes_switch_and_a_guard_runs_eagerly():
    assert not cg.in_dynamic_mode()
    with cg.dygraph.guard():
        assert cg.in_dynamic_mode() and cg.to_variable(ONES).sum().item() == 6
    with pytest.raises(AssertionError, match="dynamic mode"):
        cg.to_variable(ONES)
    cg.disable_static()
    assert cg.in_dynamic_mode()
    with pytest.raises(AssertionError, match="enable_static"):
        static.data("x", [1])


def test_a_compiled_function_is_refused_even_once_it_is_warm():
    double = cg.jit.to_static(lambda x: x * 2, backend="reference")
    with cg.dygraph.guard():
        x = cg.ones([2])
        assert [double(x).tolist() for _ in range(3)] == [[2, 2]] * 3
    with pytest.raises(RuntimeError, match="static mode"):
        double(x)


def test_names_count_from_zero_in_a_guard():
    names = cg.utils.unique_name
    assert [nn.Conv2D(1, 1, 1).weight.name for _ in range(2)] == ["conv2d_0.w_0", "conv2d_1.w_0"]
    with names.guard():
        assert nn.Conv2D(1, 1, 1).bias.name == "conv2d_0.b_0"
    with names.guard("a_"):
        assert [names.generate("fc"), names.generate("fc")] == ["a_fc_0", "a_fc_1"]
    assert names.generate("conv2d") == "conv2d_2"


def test_a_variable_has_a_name_and_prints_but_has_no_data():
    x = static.data("x", [None, 3])
    y = x + 1
    assert y.name in str(static.default_main_program()) and y.name in repr(y)
    assert str(y.shape) == "[-1, 3]"
    with pytest.raises(StagingError, match="does not exist until"):
        y.numpy()
    with pytest.raises(StagingError, match=r"static\.nn\.cond"):
        bool(y.sum() > 0)
    with pytest.raises(ValueError, match="already has a variable named `x`"):
        static.data("x", [1])


def test_a_variable_of_another_program_is_refused(executor):
    x = static.data("x", [None, 3])
    with static.program_guard(other := static.Program()):
        for use in (lambda: x + 1, lambda: cg.ones([x.shape[0]])):
            with pytest.raises(StagingError, match="`x` is a variable of another Program"):
                use()
    with pytest.raises(ValueError, match="`x` is not a variable of this program"):
        executor.run(other, fetch_list=[x])


class Counter(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", cg.zeros([3]))
        self.scale = self.create_parameter([3])
        self.scale.set_value(cg.full([3], 2.0))

    def forward(self, x):
        return self.total.add_((x * self.scale).sum(axis=0).detach())


def test_what_a_constructor_does_happens_once_and_startup_goes_back_to_it(executor):
    total = Counter()(static.data("x", [None, 3]))
    for _ in range(2):
        executor.run(static.default_startup_program())
        sums = [executor.run(feed={"x": ONES}, fetch_list=total)[0][0] for _ in range(3)]
        assert sums == [4, 8, 12] and weight("counter_0.total").tolist() == [12] * 3


def test_setting_weights_and_seeds_happens_at_once(executor):
    layer = nn.Linear(3, 1)
    y, noise = layer(static.data("x", [None, 3])), cg.rand([2])
    executor.run(static.default_startup_program())
    layer.set_state_dict({"weight": np.full((3, 1), 2), "bias": np.ones(1)})
    layer.bias.set_value(np.array([5], "float32"))
    draws = []
    for seed in (1, 1, 2):
        cg.seed(seed)
        out, drawn = executor.run(feed={"x": ONES}, fetch_list=[y, noise])
        draws.append(drawn.tolist())
    assert out.tolist() == [[11], [11]] and layer.bias.numpy().tolist() == [5]
    assert draws[0] == draws[1] != draws[2]


def test_copied_layers_have_weights_of_their_own(executor):
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)
    encoder, twin = nn.TransformerEncoder(layer, 2), copy.deepcopy(layer)
    y = twin(encoder(static.data("x", [None, 3, 4])))
    executor.run(static.default_startup_program())
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    (out,) = executor.run(feed={"x": x}, fetch_list=[y])
    cg.disable_static()
    assert_close(out, twin(encoder(cg.to_tensor(x))).numpy())


def test_random_seed_makes_the_weights_repeatable():
    def first_weights():
        with static.program_guard(static.Program(), startup := static.Program()):
            startup.random_seed = 7
            return nn.Linear(2, 2).weight.numpy(), startup

    (a, _), (b, startup) = first_weights(), first_weights()
    np.testing.assert_array_equal(a, b)
    with pytest.raises(ValueError, match="before making layers"):
        startup.random_seed = 8


def test_a_data_loader_gives_batches_to_feed(executor):
    total = static.data("x", [None, 3]).sum()
    loader = cg.io.DataLoader(cg.io.TensorDataset([np.ones((5, 3), "float32")]), batch_size=2)
    assert [executor.run(feed={"x": x}, fetch_list=total)[0] for (x,) in loader] == [6, 6, 3]


def test_what_would_silently_happen_in_each_run_is_refused():
    layer = nn.Linear(1, 1)
    for action, message in [
        (lambda: layer.bias.set_value(cg.ones([1])), "`set_value` acts at once"),
        (lambda: layer.set_state_dict({"bias": cg.ones([1])}), "`set_state_dict` acts at once"),
        (lambda: layer.register_buffer("count", cg.zeros([1])), "register it in `__init__`"),
        (cg.optimizer.SGD(0.1, layer.parameters()).step, "minimize"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            action()
