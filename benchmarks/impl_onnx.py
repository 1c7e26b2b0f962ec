"""ONNX Runtime on the models that impl_torch exported (in another process: no torch here)."""

from contextlib import nullcontext

import numpy as np
import onnxruntime as ort
from workloads import GPT, NEW_TOKENS, PROMPT, THREADS

tensor, inference = np.array, nullcontext


def load(name, weights):
    return "model.onnx"


def prepare(name, path, case, compiled):
    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs, outputs = (
        [v.name for v in session.get_inputs()],
        [v.name for v in session.get_outputs()],
    )

    def run(*args):
        return session.run(outputs, dict(zip(inputs, args, strict=False)))

    def generate(ids, eos):
        empty = np.zeros((1, GPT["heads"], 0, GPT["width"] // GPT["heads"]), np.float32)
        pos, cache, tokens = np.arange(PROMPT), [empty] * (2 * GPT["layers"]), []
        while len(tokens) < NEW_TOKENS and not (tokens and tokens[-1] == eos):
            logits, *cache = run(ids, pos, *cache)
            ids, pos = logits.argmax(-1, keepdims=True), pos[-1:] + 1
            tokens.append(ids[0])
        return np.concatenate(tokens), logits

    return generate if name == "decode" else run
