"""Exports a function, checks the file, and runs it in onnxruntime."""

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as native

import congeal as cg

FAILURES = (native.Fail, native.InvalidArgument, native.RuntimeException)


class Exported:
    def __init__(self, path):
        onnx.checker.check_model(path, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.path, self.session = path, onnxruntime.InferenceSession(path, options)

    def __call__(self, *arrays):
        names = [x.name for x in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, map(np.asarray, arrays), strict=True)))

    def operators(self):
        def walk(graph):
            for node in graph.node:
                yield node.op_type
                for attribute in node.attribute:
                    yield from walk(attribute.g)

        return list(walk(onnx.load(self.path).graph))


def exported(function, folder, *specs):
    cg.onnx.export(function, folder / "model", list(specs) or None)
    return Exported(folder / "model.onnx")
