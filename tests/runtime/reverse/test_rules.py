"""The gradient rule of every primitive, against finite differences."""

import numpy as np
import pytest

from congeal.runtime import dtypes, prims
from congeal.runtime.primitive import PRIMITIVES
from tests.runtime.reverse.harness import (
    WAYS,
    assert_gradients,
    assert_second_derivatives,
    eager,
    inside,
    sample,
)

UNARY = """neg abs sign floor ceil trunc round sqrt exp expm1 log log1p sin cos tan asin acos atan
sinh cosh tanh asinh atanh sigmoid erf"""
BINARY = "add subtract multiply divide floor_divide remainder pow atan2 maximum minimum"
SLIDING = {"stride": (2, 1), "dilation": (1, 2)}
WITH_ZEROS = np.array([[0.5, 0.0, 0.7], [0.0, 0.3, 0.0], [0.4, 0.6, 0.8]])
REPEATS = np.array([2, 0, -1])


def case(name, *shapes, call=None, dynamic=True, **attrs):
    function = call or (lambda *inputs: PRIMITIVES[name](*inputs, **attrs))
    return pytest.param(function, shapes, dynamic, id=name)


CASES = [
    *(case(name, (2, 2)) for name in UNARY.split()),
    case("acosh", np.array([1.5, 2.5])),
    case("abs", np.array([-1.5, 2.5])),
    *(case(name, (2, 1), (3,)) for name in BINARY.split()),
    case("multiply", (1, 3), (0, 1)),
    case("multiply", (), (2,)),
    case("where", (2, 1), (3,), call=lambda x, y: prims.where(y > 0.5, x, y)),
    case("cast", (2,), dtype=dtypes.float64),
    case("reshape", (2, 3), call=lambda x: prims.reshape(x, shape=x.sizes[::-1])),
    case("transpose", (2, 1, 3), perm=(2, 0, 1)),
    case("broadcast", (1, 3), shape=(2, 2, 3)),
    case("broadcast", (1,), shape=(0,)),
    case("assume", (2,), shape=(2,), operation="test"),
    case("slice", (3, 4), starts=(2, 0), sizes=(2, 2), steps=(-1, 2)),
    case("update_slice", (3, 3), (2, 1), starts=(2, 1), steps=(-2, 1)),
    case("pad", (2, 2), before=(1, 0), after=(0, 2), fill=0.5),
    case("concat", (2, 1), (2, 0), (2, 2), axis=1),
    case("matmul", (2, 3), (3, 2)),
    case("matmul", (2, 1, 3), (3, 2)),
    case("matmul", (1, 2, 2), (2, 2, 1)),
    case("matmul", (2, 0), (0, 2)),
    case("windows", (4, 4), kernel=(2, 2), count=(2, 2), **SLIDING),
    case("fold", (2, 2, 2, 2), area=(4, 4), dynamic=False, **SLIDING),
    case("conv2d", (1, 2, 4, 3), (2, 1, 2, 2), groups=2, count=(2, 1), dynamic=False, **SLIDING),
    *(case(f"reduce_{name}", (2, 3), axes=(1,)) for name in ("sum", "prod", "max", "min")),
    case("reduce_sum", (0, 2), axes=(0,)),
    case("reduce_prod", WITH_ZEROS, axes=(1,)),
    case("cumsum", (2, 3), axis=1),
    case("cumsum", (2, 0), axis=1),
    case("cumprod", (2, 3), axis=1),
    case("cumprod", WITH_ZEROS, axis=1),
    case("take", (2, 3), REPEATS, axis=1),
    case("scatter", (3, 2), REPEATS, (3, 2), axis=0, add=True),
    case("scatter", (3, 2), REPEATS, (3, 2), axis=0, add=False),
    case("with_gradient_of", (2,), call=lambda x: prims.with_gradient_of(prims.detach(x), x)),
]


def bent(function):
    """So that each element of the result has a gradient of its own, which depends on the input."""
    return lambda *inputs: prims.sin(function(*inputs) + 0.3)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("function", "shapes", "dynamic"), CASES)
def test_first_derivative(function, shapes, dynamic, way):
    assert_gradients(way, bent(function), sample(*shapes), dynamic)


@pytest.mark.parametrize("way", [eager, inside])
@pytest.mark.parametrize(("function", "shapes", "dynamic"), CASES)
def test_second_derivative(function, shapes, dynamic, way):
    assert_second_derivatives(way, bent(function), sample(*shapes), dynamic)


def test_every_primitive_with_a_rule_has_a_case():
    with_rules = {name for name, primitive in PRIMITIVES.items() if primitive.vjp}
    assert with_rules <= {entry.id for entry in CASES}
