"""A loaded model drops the weights that it has packed, and nobody can tell."""

import copy
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import congeal as cg
from congeal import nn
from congeal.static import InputSpec

X = cg.to_tensor(np.random.default_rng(0).standard_normal((9, 64, 2, 2), "float32"))


class Model(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.wide = nn.Conv2D(64, 64, 2), nn.Linear(64, 256)
        self.tied, self.ragged = nn.Linear(256, 128), nn.Linear(128, 131)

    def forward(self, x):
        x = self.tied(self.wide(self.conv(x).flatten(1)))
        return self.ragged(x + self.tied.weight[0])


@pytest.fixture
def models(tmp_path):
    """The original, and a loaded one that has answered once."""
    cg.seed(0)
    cg.jit.save(model := Model(), tmp_path / "model", [InputSpec(X.shape)])
    loaded = cg.jit.load(tmp_path / "model")
    arrays = [weakref.ref(layer.weight._data) for layer in (loaded.conv, loaded.wide, loaded.tied)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: assert_alike(model, loaded), range(4)))
    assert [array() is None for array in arrays] == [True, True, False]
    return model, loaded


def assert_alike(model, loaded):
    with cg.no_grad():
        for _ in range(2):
            np.testing.assert_allclose(loaded(X).numpy(), model(X).numpy(), atol=1e-4)


def train(model):
    optimizer = cg.optimizer.SGD(0.01, parameters=model.parameters())
    model(X).mean().backward()
    optimizer.step()


def write_row(model):
    with cg.no_grad():
        model.wide.weight[3] = 1.0


def replace(model):
    model.wide.weight = nn.Parameter(cg.ones([64, 256]) / 64)


def profile(model):
    with cg.no_grad(), cg.jit.profile():
        return model(X)


@pytest.mark.parametrize(
    "use",
    [
        train,
        write_row,
        replace,
        profile,
        lambda model: model.conv.weight.set_value(cg.ones([64, 64, 2, 2]) / 256),
        lambda model: copy.deepcopy(model).wide.weight,
        lambda model: pickle.loads(pickle.dumps(model.wide.weight)),
        lambda model: cg.jit.to_static(lambda x: model(x) * 2)(X),
    ],
)
def test_any_use_finds_the_weights_as_they_were(models, use):
    model, loaded = models
    expected, got = use(model), use(loaded)
    if expected is not None:
        assert type(got) is type(expected)
        np.testing.assert_allclose(got.numpy(), expected.numpy(), atol=1e-4)
    assert_alike(model, loaded)
    for name, weight in model.state_dict().items():
        np.testing.assert_allclose(loaded.state_dict()[name].numpy(), weight.numpy(), atol=1e-6)


def test_it_saves_again(models, tmp_path):
    cg.jit.save(models[1], tmp_path / "again")
    assert_alike(models[0], cg.jit.load(tmp_path / "again"))
