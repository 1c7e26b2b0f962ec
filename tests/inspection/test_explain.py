import numpy as np
import pytest

import congeal as cg
from tests.inspection.models import REPEATER_SPEC, Cell, Repeater, line_of

OFFSET = 1.0


def scaled(x, factor):
    return x * factor + OFFSET


def chain(x):
    grown = cg.exp(x)
    shifted = grown + 1
    return cg.sort(shifted)


def test_each_program_says_why_it_was_built(monkeypatch):
    static = cg.jit.to_static(scaled, backend="reference")
    assert cg.jit.explain(static).programs == ()
    static(cg.ones([2]), 2)
    static(cg.ones([3]), 2)
    static(cg.ones([3]), 5)
    monkeypatch.setitem(globals(), "OFFSET", 7.0)
    static(cg.ones([3]), 5)
    with cg.no_grad():
        static(cg.ones([3]), 5)
    first, shape, factor, offset, mode = (p.reasons[0] for p in cg.jit.explain(static).programs)
    assert first == "it was the first call"
    assert shape == "`x` changed: program 1 needs `x.shape == (2,)`, and this one `x.shape == (3,)`"
    assert "program 2" in factor and "factor == 2" in factor and "factor == 5" in factor
    assert offset.startswith("`OFFSET` changed") and "7.0" in offset
    assert mode.startswith("`grad mode` changed")
    assert len(static.program_cache) == 5  # explaining built nothing


def test_guards_use_the_callers_names_and_leave_strings_alone():
    static = cg.jit.to_static(lambda x, tag: x + len(tag), backend="reference")
    static(cg.ones([2]), "a0 c0")
    (report,) = cg.jit.explain(static).programs
    assert ("tag", "type(tag) is str and tag == 'a0 c0'") in report.guards
    assert ("x", "x.shape == (2,)") in report.guards
    assert report.compiled is None and "reference back end" in str(report)


def test_a_kernel_has_the_lines_that_it_fused_and_no_others():
    static = cg.jit.to_static(chain)
    static.get_concrete_program(cg.jit.InputSpec([4, 300]))
    compiled = cg.jit.explain(static).programs[0].compiled
    (fused,) = (kernel for kernel in compiled.kernels if "exp" in kernel.ops)
    (sort,) = (kernel for kernel in compiled.kernels if " sort " in kernel.name)
    assert {at.line for at in fused.lines} >= {line_of(chain, "exp"), line_of(chain, "+ 1")}
    assert [at.line for at in sort.lines] == [line_of(chain, "sort")]
    assert compiled.arena_bytes >= 4 * 300 * 4


def test_layers_keep_their_names_through_saving(repeater_file):
    static = cg.jit.to_static(Repeater(), input_spec=REPEATER_SPEC)
    with cg.no_grad():
        static.forward.get_concrete_program()
    for model in (static, cg.jit.load(repeater_file)):
        kernels = cg.jit.explain(model).programs[0].compiled.kernels
        assert all(kernel.lines for kernel in kernels)
        products = {kernel.layer for kernel in kernels if "matmul" in kernel.ops}
        assert products == {"cells.0.mix: Linear", "cells.1.mix: Linear"}


def test_a_loaded_layer_lies_inside_the_layer_that_calls_it(repeater_file):
    outer = cg.nn.LayerDict({"inner": cg.jit.load(repeater_file)})
    static = cg.jit.to_static(lambda x, n: outer["inner"](x, n), backend="reference")
    program = static.get_concrete_program(*REPEATER_SPEC).main_program
    layers = next(op for op in program.body.walk() if op.primitive.name == "tanh").location.layers
    assert (layers[0], layers[-1]) == ("outer.inner: TranslatedLayer", "cells.0: Cell")


def test_a_program_on_the_tape_is_reported_as_such():
    model = cg.jit.to_static(Cell())
    model(cg.to_tensor(np.ones((2, 8), np.float32)))
    assert cg.jit.explain(model).programs[0].has_backward


@pytest.mark.parametrize("plain", [scaled, Cell(), 3])
def test_what_is_not_compiled_is_refused(plain):
    with pytest.raises(TypeError, match="to_static"):
        cg.jit.explain(plain)
