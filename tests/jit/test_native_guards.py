"""The native shortcut in front of a small program takes only the calls that it should."""

import gc
import sys
import types
import weakref

import numpy as np
import pytest

import congeal as cg
from congeal.static import InputSpec

settings = types.SimpleNamespace(gain=2.0)
ones = np.ones(3, "float32")


def scaled(x, y):
    return (x + y) * settings.gain


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(settings, "gain", 2.0)
    function = cg.jit.to_static(scaled, [InputSpec(["n"]), InputSpec(["n"])])
    for _ in range(3):
        assert function(cg.ones([3]), cg.ones([3])).tolist() == [4.0] * 3
    assert isinstance(function.__call__, types.BuiltinFunctionType)
    return function


def test_other_forms_of_call(compiled):
    x, base = cg.ones([3]), cg.zeros([2, 3])
    row = base[0]
    base.add_(cg.full([2, 3], 5.0))
    assert compiled(x, y=x).tolist() == compiled(ones, x).tolist() == [4.0] * 3
    assert compiled(row, x).tolist() == [12.0] * 3
    assert cg.jit.to_static(lambda x: compiled(x, x))(x).tolist() == [4.0] * 3
    with pytest.raises(TypeError):
        compiled(x)
    with pytest.raises(ValueError, match="`y`"):
        compiled(x, cg.ones([4]))


def test_changes_are_seen(compiled):
    x = cg.ones([3])
    settings.gain = 3.0
    assert compiled(x, x).tolist() == [6.0] * 3
    del settings.gain
    with pytest.raises(AttributeError, match="gain"):
        compiled(x, x)
    settings.gain, x.stop_gradient = 2.0, False
    compiled(x, x).sum().backward()
    assert x.grad.tolist() == [4.0] * 3


def test_nothing_leaks(compiled):
    x, other = cg.ones([3]), cg.ones([3], "float64")
    gc.collect()
    counts = [sys.getrefcount(item) for item in (x, x._data, settings)]
    result = weakref.ref(compiled(x, x)._data)
    with pytest.raises(ValueError, match="float64"):
        compiled(x, other)
    gc.collect()
    assert [sys.getrefcount(item) for item in (x, x._data, settings)] == counts
    assert result() is None
    dropped = cg.jit.to_static(scaled)
    for _ in range(3):
        dropped(x, x)
    dropped = weakref.ref(dropped)
    gc.collect()
    assert dropped() is None
