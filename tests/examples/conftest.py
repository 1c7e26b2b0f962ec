import pytest
from huggingface_hub.errors import LocalEntryNotFoundError

import congeal as cg


@pytest.fixture(autouse=True)
def _seeded():
    cg.seed(0)


@pytest.fixture
def reload(tmp_path):
    """Save a layer or function, and load it again."""

    def round_trip(model, input_spec):
        cg.jit.save(model, tmp_path / "model", input_spec=input_spec)
        return cg.jit.load(tmp_path / "model")

    return round_trip


@pytest.fixture
def eagerly():
    """Call a function with `to_static` switched off."""

    def call(function, *arguments):
        cg.jit.enable_to_static(False)
        try:
            return function(*arguments)
        finally:
            cg.jit.enable_to_static(True)

    return call


@pytest.fixture
def pretrained():
    """An example's model with its public weights, which tests never download."""

    def load(example):
        try:
            return example.pretrained(offline=True)
        except LocalEntryNotFoundError:
            pytest.skip(f"run {example.__name__.replace('.', '/')}.py once to fetch its weights")

    return load
