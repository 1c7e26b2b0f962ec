import os
import re

import numpy as np
import pytest

import congeal as cg
from congeal import nn, static
from congeal.static import IrGraph
from tests.static.models import FEED, assert_close, build, weight, weights

X = np.array([0.5, -1.0, 2.0], "float32")


def op_named(graph, name):
    (node,) = (node for node in graph.all_op_nodes() if node.name() == name)
    return node


@pytest.fixture
def chain():
    """`exp(sin(x))`, as a variable and as a graph."""
    y = static.data("x", [None]).sin().exp()
    return y, IrGraph(static.default_main_program())


def test_walking_a_training_graph():
    model = build(cg.optimizer.Adam)
    graph, test = IrGraph(model.main), IrGraph(model.main, for_test=True)
    ops, order = graph.all_op_nodes(), graph.topology_sort()
    assert ops | graph.all_var_nodes() == graph.all_nodes()
    assert not graph.has_circle() and graph.graph_num() == test.graph_num() == 1
    assert set(order) == set(before := graph.build_adjacency_list()) == ops
    assert all(before[op] <= set(order[:at]) for at, op in enumerate(order))
    image, filters = op_named(graph, "conv2d").inputs
    assert (image.name(), image.shape(), image.inputs) == ("image", [-1, 1, 5, 5], [])
    assert filters.persistable() and op_named(graph, "conv2d") in filters.outputs
    kept, parameters = test.all_persistable_nodes(), model.net.parameters()
    assert {node.name() for node in kept} == {parameter.name for parameter in parameters}
    assert len(graph.all_persistable_nodes()) == len(kept) + 6 * 4


def test_a_round_trip_trains_and_tests_as_the_program_does(executor):
    model, results = build(cg.optimizer.Adam), []
    for program in (model.main, IrGraph(model.main).clone().to_program()):
        cg.seed(1)
        executor.run(model.startup)
        losses = executor.run(program, FEED, [model.loss])
        losses += executor.run(program.clone(for_test=True), FEED, [model.loss.name])
        results.append([losses, weights(program)])
    np.testing.assert_equal(*results)


def test_replacing_an_op_leaves_a_clone_and_the_program_alone(chain, executor):
    y, graph = chain
    backup, sin, count = graph.clone(), op_named(graph, "sin"), len(graph.all_nodes())
    (x,), (middle,) = sin.inputs, sin.outputs
    graph.safe_remove_nodes({sin})
    assert len(graph.all_nodes()) == count - 1 and graph.graph_num() == 2 and not x.outputs
    graph.create_op_node("cos", {}, {"X": x}, {"Out": middle})
    for program, inner in [(graph, np.cos), (backup.graph, np.sin), (None, np.sin)]:
        assert_close(executor.run(program, {"x": X}, [y])[0], np.exp(inner(X)))


def test_a_link_takes_the_place_of_a_removed_variable(executor):
    x, z = static.data("x", [3]), static.data("z", [3])
    y = z - x
    graph = IrGraph(static.default_main_program())
    old, kept = (subtract := op_named(graph, "subtract")).inputs
    graph.safe_remove_nodes(old)
    new = graph.create_var_node("tripled", shape=[3], var_dtype="float32")
    graph.link_to(new, subtract)
    scale = graph.create_op_node(lambda x, factor: x * factor, {"factor": 3})
    graph.link_to(kept, scale)
    graph.link_to(scale, new)
    assert_close(executor.run(graph, {"x": X}, [y, "tripled"]), [2 * X, 3 * X])


def test_what_a_loop_captures_can_be_relinked(executor):
    x, a, b = (static.data(name, []) for name in "xab")
    (y,) = static.nn.while_loop(lambda y: y < 10, lambda y: y * a, [x])
    graph = IrGraph(static.default_main_program())
    nodes = {node.name(): node for node in graph.all_var_nodes()}
    graph.update_input_link(nodes["a"], nodes[b.name], op_named(graph, "while"))
    assert executor.run(graph, {"x": 1.0, "a": 2.0, "b": 3.0}, [y, a]) == [27, 2]


def remove_an_op(graph, sin, exp):
    graph.safe_remove_nodes(sin)
    return rf"variable `{exp.inputs[0].name()}` \(node \d+\) is made by no op"


def remove_a_variable(graph, sin, exp):
    graph.safe_remove_nodes(sin.outputs)
    return r"op `exp` \(node \d+\): its input 0 has been removed\n  at .*test_graph.py"


def close_a_circle(graph, sin, exp):
    graph.update_input_link(sin.inputs[0], exp.outputs[0], sin)
    assert graph.has_circle()
    return "op `sin` .* depends on its own output"


def write_twice(graph, sin, exp):
    graph.create_op_node("cos", {}, sin.inputs, sin.outputs)
    return "is made by op `sin` .* and op `cos`"


def write_an_input(graph, sin, exp):
    graph.create_op_node(lambda: cg.ones([3]), {}, [], sin.inputs)
    return "variable `x` .* an input of the program"


def add_an_operand(graph, sin, exp):
    graph.link_to(sin.inputs[0], exp)
    return "op `exp` .* not 2"


def change_a_dtype(graph, sin, exp):
    flags = graph.create_var_node("flags")
    graph.create_op_node(cg.isnan, {}, sin.inputs, [flags])
    graph.update_input_link(sin.outputs[0], flags, exp)
    return "op `exp` .*bool"


def break_a_promise(graph, sin, exp):
    graph.create_op_node(cg.sum, {}, sin.inputs, [graph.create_var_node("total", shape=[2])])
    return "op `sum` .* does not fit variable `total`"


EDITS = [remove_an_op, remove_a_variable, close_a_circle, write_twice, write_an_input]


@pytest.mark.parametrize("edit", [*EDITS, add_an_operand, change_a_dtype, break_a_promise])
def test_a_broken_graph_is_an_error_that_names_the_node(chain, edit):
    graph = chain[1]
    message = edit(graph, op_named(graph, "sin"), op_named(graph, "exp"))
    with pytest.raises(ValueError, match=message):
        graph.to_program()


def test_edits_that_make_no_sense_are_refused_at_once(chain):
    graph = chain[1]
    sin, count = op_named(graph, "sin"), len(graph.all_nodes())
    for edit, error, message in [
        (lambda: graph.link_to(sin, sin), TypeError, "joins an op and a variable"),
        (
            lambda: graph.safe_remove_nodes([sin, op_named(graph.clone(), "exp")]),
            ValueError,
            "not in",
        ),
        (lambda: graph.create_var_node("x"), ValueError, "already has"),
        (lambda: graph.create_op_node("sine"), ValueError, "'sine' is no plain primitive"),
    ]:
        with pytest.raises(error, match=message):
            edit()
    assert len(graph.all_nodes()) == count


def test_the_program_of_a_compiled_function_is_edited_and_run(executor):
    cg.disable_static()
    layer = nn.Linear(3, 3)

    def repeat(x):
        while x.abs().sum() < 5:
            x = x * 2
        return layer(x).sin()

    concrete = cg.jit.to_static(repeat).get_concrete_program(static.InputSpec([None, 3]))
    graph = IrGraph(concrete.main_program)
    assert {node.name() for node in graph.all_persistable_nodes()} == {
        "linear_0.w_0",
        "linear_0.b_0",
    }
    sin = op_named(graph, "sin")
    graph.create_op_node(cg.cos, {}, sin.inputs, sin.outputs)
    graph.safe_remove_nodes(sin)
    layer.bias.set_value(X)
    linear, feed = 2 * X[None] @ layer.weight.numpy() + X, {"x": X[None]}
    assert_close(executor.run(concrete.main_program, feed, ["output_0"])[0], np.sin(linear))
    assert_close(executor.run(graph.to_program(), feed, concrete.outputs)[0], np.cos(linear))
    np.testing.assert_array_equal(weight("linear_0.b_0"), X)


def test_drawing_marks_nodes_and_keeps_names_as_text(tmp_path, monkeypatch):
    static.data('a"];\n&lt;\\N', [2]).sin()
    graph = IrGraph(static.default_main_program())
    monkeypatch.setenv("PATH", str(tmp_path))
    graph.draw(tmp_path / "pictures", "net", {op_named(graph, "sin")})
    assert os.listdir(tmp_path / "pictures") == ["net.dot"]
    text = (tmp_path / "pictures" / "net.dot").read_text()
    assert re.findall(r'label="(\w+)".*color=red', text) == ["sin"] and text.count("->") == 2
    assert r'label="a\"];\\n&amp;lt;\\N\nfloat32[2]"' in text
