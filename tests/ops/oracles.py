"""Expected values that NumPy has no single quiet call for."""

import math

import numpy as np

COMBINE = {
    "assign": lambda values: values[-1],
    "add": sum,
    "mul": math.prod,
    "amax": max,
    "amin": min,
    "mean": lambda values: (
        sum(values) / len(values) if values[0].dtype.kind == "f" else sum(values) // len(values)
    ),
}


def keeping_dtype(function):
    return lambda x, *args, **options: np.asarray(function(x, *args, **options)).astype(x.dtype)


def mean(x, axis, keepdims=False):
    return x.sum(axis, keepdims=keepdims) / np.ones_like(x).sum(axis, keepdims=keepdims)


def var(x, axis, correction):
    squares = ((x - mean(x, axis, keepdims=True)) ** 2).sum(axis)
    return squares / np.maximum(np.ones_like(x).sum(axis) - correction, 0)


def logsumexp(x, axis, keepdims=False):
    return np.log(np.exp(x).sum(axis, keepdims=keepdims))


def put(x, index, values, how, include_self):
    """`put_along_axis` on axis 0 of a matrix, one element at a time."""
    result = x.copy()
    for row, column in np.ndindex(x.shape):
        arrivals = list(values[index[:, column] % len(x) == row, column])
        if arrivals:
            result[row, column] = COMBINE[how]([x[row, column]] * include_self + arrivals)
    return result


def put_rows(x, rows, values, how, include_self):
    shape = (len(rows), x.shape[1])
    index, values = np.broadcast_to(rows[:, None], shape), np.broadcast_to(values, shape)
    return put(x, index, values, how, include_self)
