"""A compiler pass of one's own: put fake quantisation around each convolution, then train.

Run it as `python -m examples.custom_pass [FOLDER]`; the picture of the graph goes to the folder.
"""

import sys
import tempfile

import congeal as cg
from congeal import static
from examples import static_mnist


def fake_quantize(x, bits):
    """`x` rounded to a grid of signed integers, with the gradient that it would have unrounded."""
    step = (x.abs().max() + 1e-12) / (2 ** (bits - 1) - 1)
    return x + ((x / step).round() * step - x).detach()


def quantize_convolutions(graph, bits):
    """Round the input, the filters and the output of each convolution; return the new nodes."""
    added = []

    def round_for(readers, variable):
        rounded = graph.create_var_node(cg.utils.unique_name.generate("quantized"))
        op = graph.create_op_node(fake_quantize, {"bits": bits}, [variable], [rounded])
        for reader in readers:
            graph.update_input_link(variable, rounded, reader)
        added.extend([op, rounded])

    for node in graph.topology_sort():
        if "conv2d" in node.name():
            for variable in node.inputs:
                round_for([node], variable)
            (result,) = node.outputs
            round_for(result.outputs, result)
    return added


def run(data_folder, output_folder, bits=4, epochs=5):
    """The held-out accuracy of the quantised net."""
    cg.seed(0)
    cg.enable_static()
    model, executor = static_mnist.build(), static.Executor()
    graph = static.IrGraph(model.main)
    added = quantize_convolutions(graph, bits)
    graph.draw(output_folder, "quantized", marked_nodes=added)
    print(f"Marked {len(added)} new nodes in {output_folder}/quantized.dot")

    model.main = graph.to_program()  # in which `model.loss` and `model.logits` are still at home
    training = static_mnist.feeds(model, cg.dataset.mnist.train(data_folder))
    held_out = static_mnist.feeds(model, cg.dataset.mnist.test(data_folder))
    static_mnist.train(executor, model, training, epochs)
    cg.disable_static()
    return static_mnist.accuracy(static_mnist.predictor(executor, model), held_out)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        static_mnist.write_digits(scratch)
        score = run(scratch, sys.argv[1] if len(sys.argv) > 1 else "build")
    print(f"{score:.1%} of held-out digits are right with 4-bit convolutions")


if __name__ == "__main__":
    main()
