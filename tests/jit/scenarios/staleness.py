"""Something that a program has read changes between calls."""

import collections
import dataclasses
import enum
import functools
import operator
import os
import types
from unittest import mock

import numpy as np

import congeal as cg
from tests.jit.observing import tensor

X = tensor(1, -2, 3)
nn = cg.nn


class _Box:
    def __init__(self, **values):
        vars(self).update(values)


def _around(compiled, *changes):
    yield compiled(X)
    for change in changes:
        change()
        yield compiled(X)


def item_deep_in_a_config(jit):
    config = {"model": {"scales": [1.0, 2.0]}}
    yield from _around(
        jit(lambda x: x * config["model"]["scales"][-1] + config.get("bias", 0)),
        lambda: config["model"]["scales"].append(5.0),
        lambda: config.update(bias=1),
        lambda: config.update(model={"scales": (7,)}),
    )


def class_attribute_and_its_shadow(jit):
    class Base:
        gain = 2.0

    class Child(Base):
        pass

    child = Child()
    yield from _around(
        jit(lambda x: x * child.gain),
        lambda: setattr(Base, "gain", 3.0),
        lambda: setattr(Child, "gain", 4.0),
        lambda: setattr(child, "gain", 5.0),
        lambda: delattr(child, "gain"),
    )


def method_is_patched(jit):
    class Model:
        def act(self, x):
            return x + 1

    model = Model()
    yield from _around(
        jit(lambda x: model.act(x)),
        lambda: setattr(Model, "act", lambda self, x: x + 2),
        lambda: setattr(model, "act", lambda x: -x),
    )


def defaults_and_code_of_a_callee(jit):
    def scale(x, factor=2.0, *, shifts=[1.0]):
        return x * factor + sum(shifts)

    yield from _around(
        jit(lambda x: scale(x)),
        lambda: setattr(scale, "__defaults__", (3.0,)),
        lambda: scale.__kwdefaults__["shifts"].append(2.0),
        lambda: scale.__kwdefaults__.update(shifts=[9.0]),
        lambda: setattr(scale, "__code__", (lambda x, factor, *, shifts: x - factor).__code__),
    )


def attribute_of_a_function(jit):
    def scale(x):
        return x * scale.factor

    scale.factor = 2
    yield from _around(jit(scale), lambda: setattr(scale, "factor", 3))


def library_function_is_patched(jit):
    compiled = jit(lambda x: cg.nn.functional.relu(x) + cg.tanh(x))
    yield compiled(X)
    with mock.patch.object(cg.nn.functional, "relu", cg.abs):
        yield compiled(X)
    yield compiled(X)


def builtin_is_hidden_by_a_global(jit):
    compiled = jit(lambda x: abs(x))
    yield compiled(X)
    with mock.patch.dict(globals(), abs=operator.neg):
        yield compiled(X)


def environment_variable(jit):
    compiled = jit(lambda x: x * int(os.environ.get("GAIN_", "2")) + len(os.getenv("GAIN_", "")))
    yield compiled(X)
    with mock.patch.dict(os.environ, GAIN_="5"):
        yield compiled(X)


def array_is_changed_in_place(jit):
    table = np.ones(3, "float32")
    yield from _around(
        jit(lambda x: x * cg.to_tensor(table) + float(table.sum())), lambda: table.fill(4)
    )


def tensor_is_changed_or_replaced(jit):
    box = _Box(weight=tensor(1, 1, 1))
    yield from _around(
        jit(lambda x: x * box.weight),
        lambda: box.weight.scale_(2.0),
        lambda: setattr(box, "weight", tensor(5)),
        lambda: setattr(box, "weight", tensor(5, dtype="float64")),
        lambda: setattr(box, "weight", 3),
    )


def view_follows_its_base(jit):
    base = cg.ones([2, 3])
    row = base[1]
    yield from _around(jit(lambda x: x * row), lambda: base.scale_(3.0))


def set_deque_and_counter(jit):
    names, recent, counts = {"a"}, collections.deque([1], 2), collections.Counter("aab")
    yield from _around(
        jit(lambda x: x * ("b" in names) + sum(recent) + counts["c"] + counts.total()),
        lambda: names.add("b"),
        lambda: recent.append(4),
        lambda: counts.update("c"),
    )


def mappings_of_the_standard_library(jit):
    inner = {"k": 1}
    proxy, chain = types.MappingProxyType(inner), collections.ChainMap({}, inner)
    user = collections.UserDict(k=1)
    yield from _around(jit(lambda x: x * proxy["k"]), lambda: inner.update(k=2))
    yield from _around(jit(lambda x: x * chain["k"]), lambda: inner.update(k=3))
    yield from _around(jit(lambda x: x * user["k"] + len(user)), lambda: user.update(k=4, j=1))


def view_of_an_outside_dict(jit):
    table = {"k": 1}
    values = table.values()
    yield from _around(jit(lambda x: x * sum(values) + len(values)), lambda: table.update(k=2, j=5))


def dict_with_attribute_access(jit):
    class Config(dict):
        __getattr__ = dict.__getitem__

    class Mirror(dict):
        def __init__(self, **values):
            super().__init__(**values)
            self.__dict__ = self

    first, second = Config(k=1), Mirror(k=1)
    yield from _around(
        jit(lambda x: x * first.k + second.k), lambda: first.update(k=2), lambda: second.update(k=3)
    )


def attribute_of_a_container_subclass(jit):
    class Scaled(list):
        pass

    items = Scaled([1])
    items.factor = 2
    yield from _around(jit(lambda x: x * items.factor), lambda: setattr(items, "factor", 3))


def vars_of_an_object(jit):
    box = _Box(a=1)
    yield from _around(
        jit(lambda x: x * sum(vars(box).values()) + box.__dict__["a"]),
        lambda: setattr(box, "a", 2),
        lambda: setattr(box, "b", 5),
    )


def globals_by_name(jit):
    compiled = jit(lambda x: x * globals().get("GAIN_", 2))
    yield compiled(X)
    with mock.patch.dict(globals(), GAIN_=5):
        yield compiled(X)


def object_is_read_by_a_pure_function(jit):
    @dataclasses.dataclass
    class Config:
        gain: float

    config = Config(2.0)
    yield from _around(
        jit(lambda x: x * dataclasses.asdict(config)["gain"] + operator.attrgetter("gain")(config)),
        lambda: setattr(config, "gain", 3.0),
    )


def callback_of_a_pure_function(jit):
    import heapq
    import re

    sign, word = 1, "a"
    compiled = jit(
        lambda x: (
            x * heapq.nlargest(1, [1, 2], key=lambda k: k * sign)[0]
            + len(re.sub("x", lambda _: word, "x"))
        )
    )
    yield compiled(X)
    sign, word = -1, "abc"
    yield compiled(X)


def operator_reads_a_variable(jit):
    gain = 2

    class Scale:
        def __mul__(self, x):
            return x * gain

        def __float__(self):
            return float(gain)

        def __eq__(self, other):
            return other == gain

    scale = Scale()
    functions = [
        jit(lambda x: scale * x),
        jit(lambda x: x * float(scale)),
        jit(lambda x: x * (2 == scale)),
        jit(lambda x: x * (scale != 2)),
        jit(lambda x: x * (2 in [scale])),
    ]
    yield [f(X) for f in functions]
    gain = 3
    yield [f(X) for f in functions]


def partial_and_bound_method(jit):
    box = _Box(act=functools.partial(cg.clip, min=0.0), table={"k": 1})
    get = box.table.get
    yield from _around(
        jit(lambda x: box.act(x) * get("k")),
        lambda: box.act.keywords.update(min=2.0),
        lambda: box.table.update(k=3),
    )


def hasattr_becomes_true(jit):
    box, layer = _Box(), nn.Layer()
    yield from _around(
        jit(lambda x: x * getattr(box, "gain", 1) + (5 if hasattr(layer, "bias") else 0)),
        lambda: setattr(box, "gain", 2),
        lambda: setattr(layer, "bias", None),
    )


def cached_function_keeps_its_first_result(jit):
    gain = 2

    @functools.cache
    def factor():
        return gain

    compiled = jit(lambda x: x * factor())
    yield compiled(X)
    gain = 3
    yield compiled(X)
    factor.cache_clear()
    yield compiled(X)


def arguments_that_compare_equal(jit):
    compiled = jit(lambda x, k: (x * 1, repr(k)))
    for k in (0.0, -0.0, 0, False, (1,), (1.0,), [True], {1: 1}, {True: 1}, {1}, {1.0}, "1", b"1"):
        yield compiled(X, k)
    compiled = jit(lambda x, k: (x * 1, repr(k)))
    for k in (np.float32(2), np.float64(2), range(2), slice(1), slice(1.0), -1, -2):
        yield compiled(X, k)


def objects_as_arguments(jit):
    class Mode(enum.Enum):
        A, B = 1, 2

    compiled = jit(lambda x, box: box.act(x) * box.mode.value)
    box = _Box(act=cg.tanh, mode=Mode.A)
    yield compiled(X, box)
    box.mode = Mode.B
    yield compiled(X, box)
    yield compiled(X, _Box(act=lambda v: v + 1, mode=Mode.B))


def closures_as_arguments(jit):
    compiled = jit(lambda x, f: f(x))
    for k in (1, 2, X):
        yield compiled(X, lambda v, j=k: v * j)
        yield compiled(X, (lambda j: lambda v: v + j)(k))


def one_object_or_two(jit):
    def f(a, b):
        a.append(1)
        return len(b), a is b

    compiled, items = jit(f), []
    yield compiled([], [])
    yield compiled(items, items)
    same = jit(lambda a, b: (id(a) == id(b), len({a, b}), {a: 1}.get(b)))
    yield same(X, X * 1)
    yield same(X, X)


def layers_are_added_and_swapped(jit):
    cg.seed(0)
    stack, named = nn.LayerList([nn.Linear(3, 3)]), nn.LayerDict({"a": nn.Tanh()})

    def run(x):
        for layer in (*stack, *named.values()):
            x = layer(x)
        return x * len(stack)

    yield from _around(
        jit(run),
        lambda: stack.append(nn.ReLU()),
        lambda: stack.__setitem__(1, nn.Sigmoid()),
        lambda: named.update({"b": nn.Softmax()}),
        lambda: setattr(stack[0], "bias", None),
    )


def settings_of_a_library_layer(jit):
    drop = nn.Dropout(0.0)
    yield from _around(jit(lambda x: drop(x)), lambda: setattr(drop, "p", 1.0), drop.eval)


def parameters_are_listed(jit):
    cg.seed(0)
    net = nn.Sequential(nn.Sequential(nn.Linear(3, 3)))
    yield from _around(
        jit(lambda x: sum((p * p).sum() for p in net.parameters() if not p.stop_gradient)),
        lambda: net[0].add_sublayer("more", nn.Linear(3, 3)),
        lambda: setattr(net[0][0].weight, "stop_gradient", True),
    )


def hook_reads_a_variable(jit):
    layer, gain = nn.Tanh(), [2]
    yield from _around(
        jit(lambda x: layer(x)),
        lambda: layer.register_forward_pre_hook(lambda _, inputs: inputs[0] * gain[0]),
        lambda: gain.insert(0, 0.1),
    )


def list_held_by_a_layer(jit):
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.scales, self.config = [1.0], _Box(bias=0)

        def forward(self, x):
            return x * self.scales[0] + self.config.bias

    net = Net()
    yield from _around(
        jit(net), lambda: net.scales.insert(0, 3.0), lambda: setattr(net.config, "bias", 2)
    )


def default_dtype_and_grad_mode(jit):
    compiled = jit(lambda x: (cg.ones([1]), cg.is_grad_enabled()))
    yield compiled(X)
    with cg.no_grad():
        yield compiled(X)
    cg.set_default_dtype("float64")
    try:
        yield compiled(X)
    finally:
        cg.set_default_dtype("float32")


def unconverted_callee_reads_a_variable(jit):
    box = _Box(inner=_Box(gain=2))

    @cg.jit.not_to_static
    def scale(x):
        return x * box.inner.gain

    yield from _around(jit(lambda x: scale(x)), lambda: setattr(box.inner, "gain", 3))


def weak_reference(jit):
    import weakref

    box = _Box(gain=2)
    reference = weakref.ref(box)
    yield from _around(jit(lambda x: x * reference().gain), lambda: setattr(box, "gain", 3))


def thread_local_and_context_variable(jit):
    import contextvars
    import threading

    local, variable = threading.local(), contextvars.ContextVar("gain", default=1)
    local.gain = 2
    yield from _around(jit(lambda x: x * local.gain), lambda: setattr(local, "gain", 3))
    yield from _around(jit(lambda x: x * variable.get()), lambda: variable.set(5))


def parsed_arguments(jit):
    import argparse

    options = argparse.Namespace(gain=2)
    yield from _around(
        jit(lambda x: x * options.gain + len(vars(options))), lambda: setattr(options, "gain", 3)
    )


def class_defined_inside_reads_a_variable(jit):
    gain = 2

    def f(x):
        class Scale:
            factor = gain

            def __call__(self, v):
                return v * self.factor + gain

        return Scale()(x)

    compiled = jit(f)
    yield compiled(X)
    gain = 3
    yield compiled(X)


def changing_number_is_used_in_every_way(jit):
    def f(x, k):
        return x[: k % 3] * k, [10, 20, 30][k % 3], f"{k}", k > 5, x.tile([k]), {k: 1}, 2**k

    compiled = jit(f)
    for k in (*range(1, 9), 2.5 > 1):
        yield compiled(X, k)


def object_gets_another_class(jit):
    class Adding:
        def act(self, x):
            return x + 1

    class Scaling:
        def act(self, x):
            return x * 5

    model = Adding()
    yield from _around(jit(lambda x: model.act(x)), lambda: setattr(model, "__class__", Scaling))
    yield from _around(
        jit(lambda x: x * isinstance(model, Scaling)), lambda: setattr(model, "__class__", Adding)
    )


def special_methods_come_later(jit):
    class Base:
        pass

    class Child(Base):
        pass

    one, other = Child(), Child()
    yield from _around(
        jit(lambda x: (x if one else -x, one == other, callable(one), getattr(one, "gain", 0))),
        lambda: setattr(Base, "__len__", lambda self: 0),
        lambda: setattr(Child, "__bool__", lambda self: True),
        lambda: setattr(Base, "__eq__", lambda self, other: True),
        lambda: setattr(Base, "__call__", lambda self: None),
        lambda: setattr(Base, "gain", 7),
    )


def loop_over_a_module(jit):
    module = types.ModuleType("weights")
    names = vars(module)
    total = types.FunctionType(_sum_of_globals.__code__, names)
    for function in (total, lambda x: x * len(vars(module)) * vars(module).get("w_1", 1)):
        yield from _around(
            jit(function),
            lambda: names.update(w_1=2),
            lambda: names.update(w_1=3),
            lambda: names.pop("w_1"),
        )


def _sum_of_globals(x):
    return x * sum(value for name, value in globals().items() if name.startswith("w_"))


def loop_over_a_class(jit):
    class Config:
        depth = 1

    yield from _around(
        jit(lambda x: x * sum(v for name, v in vars(Config).items() if name[0] != "_")),
        lambda: setattr(Config, "width", 2),
        lambda: setattr(Config, "depth", 5),
    )
    yield from _around(jit(lambda x: x * len(dir(Config))), lambda: setattr(Config, "heads", 2))


def missing_variable_of_the_environment_is_set(jit):
    def scaled(x):
        try:
            return x * int(os.environ["CONGEAL_TEST_GAIN"])
        except KeyError:
            return x * 0

    with mock.patch.dict(os.environ):
        yield from _around(jit(scaled), lambda: os.environ.update(CONGEAL_TEST_GAIN="3"))
