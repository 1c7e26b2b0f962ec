import pytest

from congeal.runtime import control, dtypes, prims
from congeal.runtime.sizes import fresh_size
from congeal.runtime.verifier import verify
from tests.runtime.programs import trace


def function(x, flag):
    (y,) = control.cond(flag, lambda: [prims.exp(x)], lambda: [x])
    return prims.nonzero(prims.less(prims.sin(y), x))


def first(program, name):
    return next(op for op in program.body.walk() if op.primitive.name == name)


def change(name, field, value):
    """Set a field of an op, or of its output, to a function of the program."""

    def damage(program):
        op = first(program, name)
        setattr(op if hasattr(op, field) else op.output, field, value(program))

    return damage


DAMAGE = [
    (change("sin", "inputs", lambda p: first(p, "exp").outputs), "`sin` at .*not in scope"),
    (change("sin", "inputs", lambda p: first(p, "sin").outputs), "`sin` at .*not in scope"),
    (change("sin", "inputs", lambda p: (p.inputs[0],) * 2), "`sin` at .*takes 1 input"),
    (change("sin", "attrs", lambda p: {"axis": 0}), "`sin` at .*axis"),
    (change("exp", "dtype", lambda p: dtypes.float64), "`if` at .*`exp` at .*type rule gives"),
    (change("exp", "block", lambda p: p.body), "`exp` at .*wrong block"),
    (change("sin", "shape", lambda p: (fresh_size(),)), "`sin` at .*no origin"),
    (change("nonzero", "shape", lambda p: (3,)), "`nonzero` at .*type rule gives"),
    (change("nonzero", "shape", lambda p: p.inputs[0].shape), "`nonzero` at .*type rule gives"),
    (lambda p: p.body.results.append(first(p, "exp").output), "result .* not in scope"),
    (lambda p: p.updates.update({0: 0}), "output 0 cannot replace input 0"),
    (lambda p: setattr(p, "steady", frozenset({2})), "`steady`"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_damage_is_named(damage, message):
    program = trace(function, "float32[n]", "bool[]")
    damage(program)
    with pytest.raises(ValueError, match=message):
        verify(program)
