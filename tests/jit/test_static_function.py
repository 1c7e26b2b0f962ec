"""The cache, the specs and the attributes of a compiled function."""

import collections
import dataclasses
import functools

import numpy as np
import pytest

import congeal as cg
from congeal.jit import InputSpec

static = functools.partial(cg.jit.to_static, backend="reference")
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Batch:
    data: object
    scale: float = 2.0


def ones(*shape, dtype="float32"):
    return cg.ones(list(shape), dtype)


def weighted_sum(a, b, c=1, d=2):
    return a * c + b * d


class Net(cg.nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear = cg.nn.Linear(4, 3)

    @static(input_spec=[InputSpec([None, 4], name="image")])
    def forward(self, x, gain=1.0):
        y = self.linear(x) * gain
        return y, y.sum()

    @static
    def join(self, parts, extra):
        return parts[0] + parts[1] + extra["bias"]


def test_defaults_share_a_program_and_other_values_do_not():
    function, a, b = static(weighted_sum), ones(3), ones(3)
    function(a, b)
    function(a, b, 1, 2)
    function(b=b, a=a, d=2)
    assert len(function.program_cache) == 1
    assert function(a, b, c=2).tolist() == [4, 4, 4]
    function(ones(2), ones(2))
    function(ones(3, dtype="float64"), b)
    assert len(function.program_cache) == 4


def test_an_array_counts_as_a_tensor():
    function = static(weighted_sum)
    function(ones(3), ones(3))
    assert function(np.ones(3, "float32"), np.arange(3, dtype="float32")).tolist() == [1, 3, 5]
    assert len(function.program_cache) == 1


def test_get_concrete_program_takes_specs_or_values_and_runs_nothing(capsys):
    @static
    def noisy(a, b, c=1, d=2):
        print("ran")
        return weighted_sum(a, b, c, d)

    specs = InputSpec([None, 10]), InputSpec([10])
    first = noisy.get_concrete_program(*specs)
    assert noisy.get_concrete_program(*specs, 1, 2) is first
    assert noisy.get_concrete_program(*specs, c=2) is not first
    exact = noisy.get_concrete_program(InputSpec([10]), InputSpec([10]))
    assert noisy.get_concrete_program(ones(10), ones(10)) is exact is noisy.concrete_program
    assert noisy.get_concrete_program(InputSpec([1, 10]), InputSpec([10])) is not first
    assert len(noisy.program_cache) == 4
    assert noisy.program_cache.concrete_programs()[0] is first
    assert capsys.readouterr().out == ""


def test_last_gives_the_latest_program():
    function = static(weighted_sum)
    with pytest.raises(ValueError, match="no program"):
        function.program_cache.last()
    function(ones(1), ones(1))
    function(ones(2), ones(2))
    assert function.program_cache.last()[1][0] is function.concrete_program
    assert function.inputs[0].shape == [2]


def test_a_changing_number_becomes_an_input_of_calls_only():
    function, x = static(weighted_sum), ones(1)
    for c in range(20):
        assert function(x, x * 0, c=c + 0.5).tolist() == [c + 0.5]
    assert len(function.program_cache) == 5
    other = static(weighted_sum)
    programs = {other.get_concrete_program(InputSpec([1]), InputSpec([1]), c) for c in range(8)}
    assert len(programs) == 8


def test_get_concrete_program_keeps_numbers_constant_after_calls_have_not():
    function, x = static(weighted_sum), ones(1)
    for c in range(6):
        function(x, x * 0, c)
    assert len(function.get_concrete_program(x, x * 0, 17).main_program.inputs) == 2


def test_a_number_that_must_be_constant_stays_so():
    function = static(lambda x, axis: x.sum(axis))
    x = cg.to_tensor(np.arange(64.0).reshape([2] * 6))
    for axis in range(6):
        np.testing.assert_allclose(function(x, axis).numpy(), x.numpy().sum(axis))


def test_inputs_outputs_and_parameters():
    net = Net()
    program = net.forward.concrete_program
    assert [(x.name, x.shape, x.dtype) for x in net.forward.inputs] == [
        ("image", [-1, 4], "float32")
    ]
    assert [y.shape for y in net.forward.outputs] == [[-1, 3], []]
    assert program.inputs[0].name == "image"
    assert list(map(id, program.parameters)) == list(map(id, net.parameters()))
    assert program.function.__name__ == "forward"
    assert "matmul" in str(net.forward.main_program)


def test_without_a_spec_or_a_call_there_is_no_program():
    with pytest.raises(ValueError, match="input_spec"):
        _ = static(weighted_sum).concrete_program


def test_each_method_of_each_instance_has_its_own_cache():
    first, second = Net(), Net()
    for rows in (1, 5):
        first(ones(rows, 4))
    first.join([ones(2), ones(2)], {"bias": ones(2)})
    sizes = [len(f.program_cache) for f in (first.forward, first.join, second.forward)]
    assert sizes == [1, 1, 0]
    assert [x.name for x in first.join.inputs] == ["parts[0]", "parts[1]", "extra['bias']"]


def test_decorating_again_starts_from_the_original():
    net = Net()
    net(ones(2, 4))
    assert static(net, input_spec=[InputSpec([8, 4])]) is net
    assert len(net.forward.program_cache) == 0
    assert net.forward.inputs[0].shape == [8, 4]
    twice = cg.jit.declarative(static(weighted_sum))
    assert twice.dygraph_function is weighted_sum


def test_keywords_work_beside_a_short_spec():
    net, x = Net(), ones(2, 4)
    np.testing.assert_allclose(net(x, gain=3.0)[0].numpy(), 3 * net.linear(x).numpy(), rtol=1e-6)


def test_nested_specs():
    spec = [[InputSpec([None]), InputSpec([None])], {"bias": InputSpec([1], name="b")}]
    function = static(Net().join, input_spec=spec)
    for size in (2, 7):
        assert function([ones(size), ones(size)], {"bias": ones(1)}).tolist() == [3] * size
    assert len(function.program_cache) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ones(2, 5), ones(2)), r"`a` has the shape \[2, 5\]"),
        ((ones(2), ones(2)), r"`a` has the shape \[2\]"),
        ((ones(2, 4), ones(2, dtype="int64")), "`b` has the dtype int64"),
        ((ones(2, 4), ones(3)), "`b` has 3 for the size 'n', but `a` has 2"),
        ((ones(2, 4), 1.0), "`b` must be a tensor"),
    ],
)
def test_a_call_that_does_not_fit_says_how(arguments, message):
    spec = [InputSpec(["n", 4]), InputSpec(["n"])]
    function = static(lambda a, b: a.sum(axis=1) + b, input_spec=spec)
    assert function(ones(3, 4), ones(3)).tolist() == [5, 5, 5]
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("kind", [TypeError, ValueError])
@pytest.mark.parametrize(
    "call",
    [
        lambda: static(weighted_sum)(ones(1)),
        lambda: static(weighted_sum)(ones(1), ones(1), e=3),
        lambda: static(weighted_sum).get_concrete_program(InputSpec([1])),
        lambda: static(lambda a: a, input_spec=[InputSpec([1])] * 2).concrete_program,
        lambda: static(lambda a: a, input_spec=InputSpec([1])),
    ],
)
def test_wrong_arguments_are_type_and_value_errors(call, kind):
    with pytest.raises(kind):
        call()


def test_any_nesting_goes_in_and_comes_out():
    def function(pair, batch, *rest, **named):
        total = pair.left + pair.right[0] + batch.data * batch.scale + rest[0] + named["last"]
        return {"pair": Pair(total, [1, "two", None]), "batch": Batch(-total, 0.5)}

    compiled = static(function)
    for value in (1.0, 2.0):
        a, b, c, d, e = (ones(1) * value for _ in range(5))
        got = compiled(Pair(a, [b]), Batch(c), d, last=e)
        assert type(got["pair"]) is Pair and got["pair"].right == [1, "two", None]
        assert got["pair"].left.item() == -got["batch"].data.item() == 6 * value
        assert type(got["batch"]) is Batch and got["batch"].scale == 0.5
    assert len(compiled.program_cache) == 1


def test_the_spec_of_a_tensor_or_an_array():
    assert InputSpec.from_tensor(ones(2, 3), "x") == InputSpec([2, 3], "float32", "x")
    assert InputSpec.from_numpy(np.zeros(4, "int32")) == InputSpec([4], "int32")
    assert InputSpec([None, "n", -1, 0]).shape == (-1, -1, -1, 0)
    assert cg.static.InputSpec is InputSpec
    with pytest.raises(ValueError, match="-2"):
        InputSpec([-2])


def test_the_switch_runs_the_original_python():
    function = static(weighted_sum)
    cg.jit.ProgramTranslator().enable(False)
    try:
        assert function(ones(1), ones(1)).tolist() == [3]
    finally:
        cg.jit.enable_to_static(True)
    assert len(function.program_cache) == 0


def test_rollback_restores_the_original():
    layer = static(cg.nn.Linear(2, 2))
    original = layer.forward.rollback()
    assert layer.forward == original and not isinstance(layer.forward, cg.jit.StaticFunction)
    net = Net()
    net.forward.rollback()
    assert net(ones(1, 4))[0].shape == [1, 3] and len(net.forward.program_cache) == 0


def test_code_is_the_rewritten_source():
    def clamp(x):
        if x.sum() > 0:
            x = x - 1
        return x

    code = static(clamp).code
    assert code.startswith("def clamp(x):") and "Branches" in code
    compile(code, "code", "exec")


def test_a_function_left_unconverted_cannot_branch_on_a_tensor():
    @cg.jit.not_to_static
    def helper(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(cg.jit.StagingError, match="excluded from conversion"):
        static(lambda x: helper(x))(ones(1))


@pytest.mark.parametrize("leaf_is_inside", [False, True])
def test_a_graph_that_the_function_used_up_stays_so(leaf_is_inside):
    def step(w):
        w.stop_gradient = False
        loss = (w * w).sum()
        loss.backward()
        return loss

    for function in (step, cg.jit.to_static(step, backend="reference")):
        loss = function(cg.to_tensor([1.0, 2.0], stop_gradient=leaf_is_inside))
        with pytest.raises(RuntimeError, match="has freed this graph"):
            loss.backward()


def test_a_wrapper_has_its_own_parameters_whatever_its_folder_is_called():
    namespace = {}
    source = "def wrapper(x, scale): return double(x) * scale"
    exec(compile(source, "/home/me/congeal-demo/model.py", "exec"), namespace)
    namespace["double"] = lambda x: x * 2
    wrapper = functools.wraps(namespace["double"])(namespace["wrapper"])
    assert cg.jit.to_static(wrapper, backend="reference")(ones(1), 3).tolist() == [6]


def test_kernel_source_is_llvm_ir():
    program = cg.jit.to_static(weighted_sum).get_concrete_program(InputSpec([None]), InputSpec([1]))
    assert "define " in program.kernel_source("cpu") and " x float>" in program.kernel_source("cpu")
    with pytest.raises(ValueError, match="tpu"):
        program.kernel_source("tpu")


def test_an_index_out_of_range_in_native_code_is_an_index_error():
    function = cg.jit.to_static(lambda x, i, rows: x[i] + x[rows].sum())
    x = cg.arange(4.0)
    for index, rows in [(4, [0]), (-5, [0]), (0, [9])]:
        with pytest.raises(IndexError, match="out of range"):
            function(x, cg.to_tensor(index), cg.to_tensor(rows))
    assert function(x, cg.to_tensor(-1), cg.to_tensor([2])).item() == 5
