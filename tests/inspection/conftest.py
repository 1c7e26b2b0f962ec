import pytest

import congeal as cg
from tests.inspection.models import REPEATER_SPEC, Repeater, hostile_model


@pytest.fixture(scope="session")
def repeater():
    cg.seed(0)
    return Repeater().eval()


@pytest.fixture(scope="session")
def repeater_file(repeater, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "my model.v1 模型.congeal"
    cg.jit.save(repeater, path, REPEATER_SPEC)
    return path


@pytest.fixture(scope="session")
def hostile_file(tmp_path_factory):
    path, (model, spec) = tmp_path_factory.mktemp("saved") / "hostile.congeal", hostile_model()
    cg.jit.save(model, path, spec)
    return path
