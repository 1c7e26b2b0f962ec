"""Layers as objects: members, state, hooks, containers, and what they tell a trace."""

import copy
import gc
import pickle
import re
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import congeal as cg
from congeal import nn
from congeal.runtime.errors import StagingError
from congeal.runtime.state import structure
from congeal.runtime.tracer import Tracer


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1D(3), nn.Dropout())
        self.gain = self.create_parameter([3])
        self.register_buffer("count", cg.zeros([]))
        self.scratch = cg.ones([3])

    def forward(self, x):
        return self.body(x) * self.gain


def names(pairs):
    return " ".join(name for name, _ in pairs)


def test_members_are_sorted_by_kind():
    net = Net()
    inner = "body.0.weight body.0.bias body.1.weight body.1.bias body.1._mean body.1._variance"
    assert names(net.named_parameters()) == f"gain {inner}"
    assert names(net.state_dict().items()) == f"gain count {inner}"
    assert names(net.named_buffers()) == "count scratch"
    assert (
        names(net.named_sublayers("net", True)) == "net net.body net.body.0 net.body.1 net.body.2"
    )
    assert net.get_parameter("body.0.bias") is net.body[0].bias
    assert re.fullmatch(r"linear_\d+\.w_0", net.body[0].weight.name)
    assert {"body", "gain", "count"} <= set(dir(net))
    assert "  (body): Sequential(\n    (0): Linear(in_features=2, out_features=3" in repr(net)
    del net.gain, net.count
    assert not hasattr(net, "gain")
    assert names(net.state_dict().items()) == inner


def test_shared_members_are_listed_once_but_saved_under_each_name():
    shared = nn.Linear(2, 2, bias_attr=False)
    net = nn.Sequential(shared, shared)
    assert len(net.parameters()) == len(net.sublayers()) == len(list(net.children())) == 1
    assert list(net.state_dict()) == ["0.weight", "1.weight"]


def test_an_error_inside_a_property_is_not_hidden():
    class Broken(nn.Layer):
        width = property(lambda self: self.misspelt)

    with pytest.raises(AttributeError, match="misspelt"):
        _ = Broken().width


@pytest.mark.parametrize(
    ("name", "value", "error", "message"),
    [
        (12, cg.ones([1]), TypeError, "must be a string"),
        ("new", 12, TypeError, "must be a plain Tensor"),
        ("new", nn.Parameter([1.0]), TypeError, "not Parameter"),
        ("", cg.ones([1]), KeyError, "empty"),
        ("a.b", cg.ones([1]), KeyError, "dot"),
        ("gain", cg.ones([1]), KeyError, "already exists"),
        ("training", cg.ones([1]), KeyError, "already exists"),
    ],
)
def test_register_buffer_says_which_rule_is_broken(name, value, error, message):
    with pytest.raises(error, match=message):
        Net().register_buffer(name, value)


def test_assigning_to_a_buffer():
    layer = nn.Layer()
    layer.register_buffer("cache", cg.ones([1]), persistable=False)
    layer.cache = None
    assert layer.buffers() == []
    layer.cache = cg.zeros([1])
    assert (len(layer.buffers()), len(layer.state_dict())) == (1, 0)
    layer.cache = nn.Parameter([1.0])
    assert (len(layer.buffers()), len(layer.state_dict())) == (0, 1)
    with pytest.raises(TypeError, match="takes a Parameter"):
        layer.cache = cg.zeros([1])


def test_set_state_dict_reports_missing_misshapen_and_extra_keys():
    layer, weight = nn.BatchNorm1D(2), np.array([3.0, 4.0])
    with pytest.warns(UserWarning) as caught:
        report = layer.set_state_dict({"weight": weight, "bias": [1.0], "_mean": weight, "x": 0})
    assert report == (["bias", "_variance"], ["x"])
    assert "has the shape [1]" in str(caught[0].message)
    assert (layer.weight.tolist(), layer.weight.dtype) == ([3, 4], cg.float32)
    with pytest.raises(TypeError):
        layer.set_state_dict({"weight": [0, 0], "bias": "text"})
    assert layer.weight.tolist() == [3, 4]


def test_hooks_replace_values_in_order_until_removed():
    layer = nn.Identity()
    handles = [
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0] + "a"),
        layer.register_forward_pre_hook(
            lambda _, i, k: (("b",), {}), prepend=True, with_kwargs=True
        ),
        layer.register_forward_post_hook(lambda _, inputs, output: output + "c"),
        layer.register_forward_post_hook(lambda _, inputs, output: None),
    ]
    assert layer("", unknown=1) == "bac"
    for handle in handles:
        handle.remove()
    assert layer("x") == "x"


def test_a_hook_can_ask_to_run_after_an_error():
    layer, seen = nn.Layer(), []
    layer.register_forward_post_hook(lambda *_: seen.append("plain"))
    layer.register_forward_post_hook(lambda *_: seen.append("always"), always_call=True)
    with pytest.raises(NotImplementedError):
        layer()
    assert seen == ["always"]


def test_modes_apply_and_dtype_reach_every_layer():
    net, seen = Net().eval(), []
    net.register_buffer("ids", cg.arange(2))
    net(cg.ones([1, 2])).sum().backward()
    net.apply(lambda layer: seen.append((type(layer).__name__, layer.training)))
    assert seen == [(n, False) for n in ("Linear", "BatchNorm1D", "Dropout", "Sequential", "Net")]
    gain = net.gain
    assert net.train().to(dtype="float64").body[2].training
    assert (gain.dtype, gain.grad.dtype, net.ids.dtype) == (cg.float64, cg.float64, cg.int64)
    net.clear_gradients()
    assert gain.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize(
    "build", [Net, lambda: nn.TransformerEncoderLayer(2, 1, 3), lambda: nn.GRU(2, 2)]
)
def test_a_copy_is_equal_and_independent(duplicate, build):
    layer = build()
    twin = duplicate(layer)
    for mine, theirs in zip(layer.parameters(), twin.parameters(), strict=True):
        assert_array_equal(mine, theirs)
        assert (type(theirs), theirs.trainable) == (nn.Parameter, mine.trainable)
        theirs.set_value(theirs.numpy() + 1)
        assert (mine != theirs).all()


def test_a_layer_is_freed_without_the_cycle_collector():
    gc.disable()
    try:
        net = Net()
        references = [weakref.ref(x) for x in (net, net.body, net.gain)]
        del net
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_lists_renumber_their_layers():
    a, b, c, d = (nn.Identity() for _ in range(4))
    layers = nn.LayerList([a, b]).insert(-1, c)
    layers += [d]
    assert (list(layers), layers[-1], list(layers[1:3])) == ([a, c, b, d], d, [c, b])
    assert layers.pop(1) is c
    del layers[:1]
    assert list(layers.named_children()) == [("0", b), ("1", d)]
    with pytest.raises(IndexError, match="out of range"):
        layers[2]


def test_named_containers():
    steps = nn.Sequential(("first", nn.ReLU()), ("second", nn.Tanh()))
    assert steps["second"] is steps[1] is steps.second
    assert steps(cg.to_tensor(-1.0)).item() == 0
    table = nn.LayerDict({"a": steps})
    table.update([("b", nn.Linear(1, 1))])
    assert (list(table), "a" in table, table.pop("a"), len(table)) == (["a", "b"], True, steps, 1)
    weights = nn.ParameterList(table.parameters())
    weights[0] = nn.Parameter([5.0])
    assert [(key, x.tolist()) for key, x in weights.state_dict().items()] == [
        ("0", [5]),
        ("1", [0]),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.eval(),
        lambda net: net.astype("float64"),
        lambda net: net.register_forward_pre_hook(print),
        lambda net: net.body._sub_layers.popitem(),
        lambda net: net._buffers.update(count=None),
        lambda net: net.gain.optimize_attr.update(learning_rate=2.0),
        lambda net: setattr(net.gain, "trainable", False),
        lambda net: setattr(net.gain, "regularizer", cg.regularizer.L1Decay(1.0)),
    ],
)
def test_a_change_wakes_the_guards_and_a_call_does_not(change):
    net = Net()
    before = structure.epoch
    net(cg.ones([2, 2]))
    assert structure.epoch == before
    change(net)
    assert structure.epoch > before


class Spy(Tracer):
    def __init__(self):
        super().__init__()
        self.seen = []

    def watch(self, owner):
        self.seen.append(owner)

    def callee(self, function):
        self.seen.append(function)
        return function


def test_a_trace_sees_each_layer_and_each_function_of_the_user():
    def hook(layer, inputs):
        return None

    net = Net()
    net.register_forward_pre_hook(hook)
    with Spy() as spy:
        net(cg.ones([2, 2]))
    assert {hook, net.forward, *net.sublayers(include_self=True)} <= set(spy.seen)
    assert net.body[1]._variance.tolist() == [1, 1, 1]


def test_a_trace_cannot_make_parameters():
    with Tracer(), pytest.raises(StagingError, match="making a parameter"):
        nn.Linear(2, 2)
