"""`jit.save` and `jit.load`."""

import collections
import copy
import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

import congeal as cg
from congeal.jit import InputSpec

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Verdict:
    score: object
    label: str


class Classifier(cg.nn.Layer):
    def __init__(self):
        super().__init__()
        self.body, self.critic = cg.nn.Linear(4, 3), cg.nn.Linear(3, 1)
        self.drop = cg.nn.Dropout(0.5)

    @cg.jit.to_static(input_spec=[InputSpec([None, 4], name="x"), InputSpec([None], "int64", "y")])
    def forward(self, features, labels):
        logits = self.drop(self.body(features))
        return logits, cg.nn.functional.cross_entropy(logits, labels) + self.critic(logits).mean()


def noise(*shape):
    return cg.to_tensor(np.random.default_rng(0).normal(size=shape).astype("float32"))


def same(got, want):
    np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-5, atol=1e-6)


@pytest.fixture
def reload(tmp_path):
    def save_and_load(target, *specs, **options):
        cg.jit.save(target, tmp_path / "model", list(specs) or None, **options)
        return cg.jit.load(tmp_path / "model")

    return save_and_load


def test_output_spec_prunes_ops_weights_and_inputs(reload):
    net = Classifier()
    loaded = reload(net, output_spec=net.forward.outputs[:1])
    assert list(loaded.state_dict()) == ["body.weight", "body.bias"]
    assert "exp" not in str(loaded.program())
    for rows in (1, 6):
        same(loaded(noise(rows, 4)), net.body(noise(rows, 4)))
    same(loaded(x=noise(2, 4)), loaded(features=noise(2, 4)))


def test_output_spec_must_come_from_the_function(reload):
    with pytest.raises(ValueError, match="forward.outputs"):
        reload(Classifier(), output_spec=[noise(1)])


def test_arguments_by_position_or_name_and_their_errors(reload):
    net, x, y = Classifier().eval(), noise(2, 4), cg.to_tensor([0, 2])
    loaded = reload(net)
    same(loaded(x, y=y)[1], net(x, y)[1])
    same(loaded(y=y.numpy(), x=x.numpy())[1], net(x, y)[1])
    with pytest.raises(TypeError, match="takes x, y"):
        loaded(x)
    with pytest.raises(ValueError, match=r"`x` has the shape \[2, 5\]"):
        loaded(noise(2, 5), y)


def test_it_loads_in_a_process_without_the_source(tmp_path):
    def halvings(x):
        count = 0
        while x.max() > 1:
            x, count = x / 2, count + 1
        return Pair(x, Verdict(count, f"{count} times"))

    cg.jit.save(halvings, tmp_path / "f.congeal", [InputSpec([None])])
    assert os.listdir(tmp_path) == ["f.congeal"]
    script = (
        "import congeal as cg; out = cg.jit.load('f')(cg.to_tensor([8., 2., 1.]));"
        "print(out.left.tolist(), out.right)"
    )
    package = os.path.dirname(os.path.dirname(cg.__file__))
    environment = os.environ | {"PYTHONPATH": package}
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment,
        text=True,
        capture_output=True,
    )
    assert done.stdout == "[1.0, 0.25, 0.125] Verdict(score=3, label='3 times')\n", done.stderr


def test_serving_imports_no_tracing_and_tracing_imports_what_it_meets(tmp_path):
    cg.jit.save(cg.nn.Linear(2, 2), tmp_path / "model", [InputSpec([None, 2])])
    (tmp_path / "serve.py").write_text("""
import sys, congeal as cg
with cg.no_grad():
    assert cg.jit.load("model")(cg.ones([3, 2])).shape == [3, 2]
unneeded = "jit.convert jit.staging.session nn.functional nn.layers optimizer io.loader static"
assert not {"gast", *(f"congeal.{name}" for name in unneeded.split())} & sys.modules.keys()

@cg.jit.to_static(backend="reference")
def length(x):
    return cg.linalg.norm(cg.nn.functional.relu(x)) * hasattr(cg.nn, "Tanh")

assert length(cg.to_tensor([3.0, -1.0, 4.0])) == length(cg.to_tensor([0.0, 5.0, -2.0])) == 5
assert len(length.program_cache) == 1
""")
    subprocess.run([sys.executable, "serve.py"], cwd=tmp_path, check=True)


def test_nested_arguments_and_built_in_values(reload):
    def function(parts, extra, gain=2):
        return (parts[0] - parts[1]) * gain + extra["bias"]

    loaded = reload(function, [InputSpec([None]), InputSpec([None])], {"bias": InputSpec([1])})
    a, b, c = noise(3), noise(3) * 3, noise(1)
    same(loaded([a, b], {"bias": c}), function([a, b], {"bias": c}))
    same(loaded([a, b], {"bias": c}, 2), loaded(a, b, c))
    with pytest.raises(ValueError, match="`gain` was 2"):
        loaded([a, b], {"bias": c}, gain=3)


def test_without_a_spec_the_last_call_is_saved(reload):
    function = cg.jit.to_static(lambda x, power: x**power)
    with pytest.raises(ValueError, match="input_spec"):
        reload(function)
    function(noise(3), 3)
    same(reload(function)(noise(3)), noise(3) ** 3)


def test_a_result_of_several_forms(reload):
    def function(x):
        if x.sum() < 0:
            return None
        return [value for value in x if value > 1] if x.sum() > 3 else "small"

    loaded = reload(function, InputSpec([None]))
    assert loaded(cg.to_tensor([-1.0])) is None
    assert loaded(cg.to_tensor([1.0])) == "small"
    assert [y.item() for y in loaded(cg.to_tensor([2.0, 0.0, 5.0]))] == [2, 5]


def test_buffers_arguments_and_random_numbers_change_as_they_did(reload):
    class Counter(cg.nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", cg.zeros([1]))

        def forward(self, x):
            self.calls.add_(cg.ones([1]))
            x[0] = -1.0
            return cg.rand([2]) + self.calls

    eager = Counter()
    loaded, results = reload(eager, InputSpec([2])), []
    for model in (eager, loaded):
        cg.seed(3)
        x = cg.zeros([2])
        results.append([model(x).tolist(), model(x).tolist(), x.tolist(), model.calls.tolist()])
    assert results[0] == results[1]


def test_python_state_cannot_be_saved(reload):
    class Stepper(cg.nn.Layer):
        steps = 0

        def forward(self, x):
            self.steps += 1
            return x * self.steps

    with pytest.raises(cg.jit.StagingError, match=r"(?s)changes `steps`.*test_saving.py"):
        reload(Stepper(), InputSpec([1]))


def test_a_loaded_layer_nests_compiles_copies_and_saves_again(reload):
    def settle(x):
        while x.abs().max() > 1:
            x = linear(x) * 0.25
        return x

    linear = cg.nn.Linear(3, 3)
    loaded = reload(settle, InputSpec([None, 3]))
    outer = cg.jit.to_static(cg.nn.Sequential(loaded, cg.nn.Tanh()))
    x = noise(2, 3) * 9
    want = cg.tanh(settle(x))
    want.sum().backward()
    outer(x).sum().backward()
    same(loaded.parameters()[0].grad, linear.weight.grad)
    same(copy.deepcopy(loaded)(x), settle(x))
    same(reload(loaded)(x=x), settle(x))
    same(reload(outer, InputSpec([None, 3]))(x), want)


def test_train_warns_only_if_saving_froze_something(reload):
    with pytest.warns(UserWarning, match="froze"):
        reload(Classifier()).train()
    assert reload(cg.nn.Linear(2, 2), InputSpec([1, 2])).train().training


def test_no_grad_survives_saving(reload):
    def function(x):
        with cg.no_grad():
            scale = x * 3
        return x * scale

    x = cg.to_tensor([2.0], stop_gradient=False)
    reload(function, InputSpec([1]))(x).backward()
    assert x.grad.tolist() == [6]


def test_saving_twice_gives_the_same_bytes(tmp_path):
    net = Classifier()
    for name in "ab":
        cg.jit.save(net, tmp_path / name)
    assert (tmp_path / "a.congeal").read_bytes() == (tmp_path / "b.congeal").read_bytes()


def test_a_missing_cut_or_foreign_file(tmp_path):
    path = tmp_path / "model.congeal"
    with pytest.raises(FileNotFoundError, match="model.congeal"):
        cg.jit.load(path)
    cg.jit.save(Classifier(), path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:5], whole[: len(whole) // 2], whole[:-1], b"not a model at all"):
        path.write_bytes(damaged)
        with pytest.raises(cg.jit.LoadError, match="model.congeal"):
            cg.jit.load(path)


def test_a_failed_save_leaves_the_old_file_whole(tmp_path, monkeypatch):
    path = tmp_path / "model.congeal"
    cg.jit.save(Classifier(), path)
    whole = path.read_bytes()
    with pytest.raises(cg.jit.StagingError, match="cannot be saved"):
        cg.jit.save(lambda x: (x, object()), path, [InputSpec([1])])

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        cg.jit.save(Classifier(), path)
    assert path.read_bytes() == whole and os.listdir(tmp_path) == [path.name]
