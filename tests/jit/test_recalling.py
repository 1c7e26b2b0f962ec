"""A loaded model whose compiled program is in the disk cache is not planned again."""

import platform
import sys

import numpy as np
import pytest

import congeal as cg
from congeal import nn
from congeal.kernels.cpu import program, recalling
from congeal.static import InputSpec
from tests.jit.test_serving import run_script

IDS = cg.to_tensor([3, 0, 9])
SPEC = [InputSpec([None], "int64")]


class Model(nn.Layer):
    def __init__(self, scales=(1.0, 2.0), prints=False):
        super().__init__()
        self.table, self.linear = nn.Embedding(10, 128), nn.Linear(128, 256)
        self.scales, self.prints = scales, prints

    def forward(self, ids):
        x = self.linear(self.table(ids)) * cg.to_tensor(list(self.scales) * 128)
        while x.abs().max() > 0.01:
            x = x / 2
        if self.prints:
            print("rows", ids.sum())
        return x


@pytest.fixture
def plans(tmp_path, monkeypatch):
    """Has an entry for each program that is planned."""
    monkeypatch.setenv("CONGEAL_CACHE_DIR", str(tmp_path / "cache"))
    planned, driver = [], program.Driver
    monkeypatch.setattr(program, "Driver", lambda *xs: planned.append(1) or driver(*xs))
    with cg.no_grad():
        yield planned


def served(model, path):
    """The model, saved and loaded, after a call that gave the eager result."""
    cg.jit.save(model, path, SPEC)
    loaded = cg.jit.load(path)
    np.testing.assert_allclose(loaded(IDS).numpy(), model(IDS).numpy(), atol=1e-7)
    return loaded


def test_other_weights_share_the_program_and_other_constants_do_not(plans, tmp_path):
    for count, scales in [(1, (1.0, 2.0)), (1, (1.0, 2.0)), (2, (1.0, -2.0))]:
        served(Model(scales), tmp_path / "model")
        assert len(plans) == count


def test_a_recalled_program_raises_what_a_compiled_one_does(plans, tmp_path):
    model, errors = Model(), []
    for loaded in [served(model, tmp_path / "model") for _ in range(2)]:
        for ids in (cg.to_tensor([1, 10]), cg.to_tensor([1, 2, 10, 3])[::2]):
            with pytest.raises((IndexError, ValueError)) as caught:
                loaded(ids)
            errors.append((caught.type, str(caught.value), caught.value.__notes__))
        np.testing.assert_allclose(loaded(IDS).numpy(), model(IDS).numpy(), atol=1e-7)
    assert errors[:2] == errors[2:]
    assert len(plans) == 2


def test_a_recalled_program_can_be_profiled(plans, tmp_path):
    model = Model()
    loaded = [served(model, tmp_path / "model") for _ in range(2)][1]
    with cg.jit.profile() as profile:
        np.testing.assert_allclose(loaded(IDS).numpy(), model(IDS).numpy(), atol=1e-7)
    assert profile.calls == 1


def test_a_program_that_prints_is_planned_each_time(plans, tmp_path, capsys):
    for _ in range(2):
        served(Model(prints=True), tmp_path / "model")
    assert (len(plans), capsys.readouterr().out.count("rows")) == (2, 4)


def test_another_compiler_does_not_find_the_program(plans, tmp_path, monkeypatch):
    served(Model(), tmp_path / "model")
    monkeypatch.setattr(recalling, "_compiler", lambda: "edited")
    served(Model(), tmp_path / "model")
    assert len(plans) == 2


def test_a_new_process_recalls_it_unless_a_part_is_missing(tmp_path):
    cg.jit.save(model := Model(), tmp_path / "model", SPEC)
    script = """
import sys, numpy, congeal as cg
with cg.no_grad():
    numpy.save("out", cg.jit.load("model")(cg.to_tensor([3, 0, 9])).numpy())
print("congeal.kernels.cpu.program" in sys.modules, "llvmlite.binding" in sys.modules)
"""

    def compiles():
        done = run_script(tmp_path, script, CONGEAL_CACHE_DIR=str(tmp_path))
        assert done.stderr == ""
        np.testing.assert_allclose(np.load(tmp_path / "out.npy"), model(IDS).numpy(), atol=1e-7)
        has_planned, has_llvm = (word == "True" for word in done.stdout.split())
        assert has_llvm == (
            has_planned or (sys.platform, platform.machine()) != ("linux", "x86_64")
        )
        return has_planned

    assert [compiles(), compiles()] == [True, False]
    for file in (tmp_path / "code").iterdir():
        if b"kernel\0" in file.read_bytes():
            file.unlink()
    assert [compiles(), compiles()] == [True, False]
