import numpy as np
import pytest

import congeal as cg
from congeal import static
from congeal.kernels.summary import summarize
from tests.static.models import assert_close

X = np.random.default_rng(0).normal(size=(40, 40)).astype("float32") / 4


def centred_products(x):
    """Each round has a chain to fuse, a product that dies, and a map that may write over it."""
    for _ in range(3):
        y = x @ x.T
        x = (y - y.mean(axis=0)).tanh() * 0.5
    return x.sum(axis=1)


def expected():
    x = X.astype("float64")
    for _ in range(3):
        y = x @ x.T
        x = np.tanh(y - y.mean(axis=0)) * 0.5
    return x.sum(axis=1)


def by_hand(strategy):
    with static.program_guard(main := static.Program()):
        y = centred_products(static.data("x", X.shape))
    (out,) = static.Executor().run(static.CompiledProgram(main, strategy), {"x": X}, [y])
    (plan,) = main._plans.values()
    kernels, arena_bytes, *_ = summarize(plan.runner.program)
    return out, {"kernels": len(kernels), "arena": arena_bytes}


def traced(strategy):
    with cg.dygraph.guard():
        function = cg.jit.to_static(centred_products, build_strategy=strategy)
        out, report = function(X).numpy(), cg.jit.explain(function).programs[0].compiled
    return out, {"kernels": len(report.kernels), "arena": report.arena_bytes}


@pytest.mark.parametrize("run", [by_hand, traced])
@pytest.mark.parametrize(
    ("switch", "measure"),
    [("fuse", "kernels"), ("memory_optimize", "arena"), ("enable_inplace", "arena")],
)
def test_a_switch_changes_the_cost_and_not_the_answer(run, switch, measure):
    strategy = static.BuildStrategy()
    setattr(strategy, switch, False)
    (on, lean), (off, costly) = run(static.BuildStrategy()), run(strategy)
    assert costly[measure] > lean[measure]
    assert_close(on, expected())
    assert_close(off, expected())


def test_an_unknown_switch_or_setting_is_an_error():
    with pytest.raises(AttributeError, match="fuse_everything"):
        static.BuildStrategy().fuse_everything = True
    with pytest.raises(TypeError, match=r"BuildStrategy\.fuse must be True or False"):
        static.CompiledProgram(static.Program(), static.BuildStrategy(fuse="no"))
    with pytest.raises(TypeError, match="expected a BuildStrategy"):
        cg.jit.to_static(centred_products, build_strategy={"fuse": False})
