"""Programs from plain functions, without `to_static`, so that only the operations are on trial."""

from collections import defaultdict

import numpy as np

from congeal.runtime.ir import TensorType
from congeal.runtime.sizes import fresh_size
from congeal.runtime.tracer import Tracer
from tests.ops.rows import several


def trace(function, *inputs):
    """An input is a dtype and a shape such as "a 3", in which a letter is a dynamic size."""
    letters = defaultdict(fresh_size)
    with Tracer() as tracer:
        tensors = []
        for dtype, shape in inputs:
            sizes = tuple(letters[n] if n.isalpha() else int(n) for n in shape.split())
            tensors.append(tracer.input(TensorType(np.dtype(dtype), sizes)))
        return tracer.finish(several(function(*tensors)))
