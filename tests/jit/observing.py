"""Everything that a caller can see of one call, so that compiled and eager runs can be compared."""

import contextlib
import dataclasses
import importlib
import inspect
import io
from collections import deque
from pathlib import Path

import numpy as np
import pytest

import congeal as cg


def functions_in(folder):
    """The public functions of the modules in a folder beside this file, by name."""
    found = {}
    for path in sorted((Path(__file__).parent / folder).glob("*.py")):
        module = importlib.import_module(f"{__package__}.{folder}.{path.stem}")
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if function.__module__ == module.__name__ and not name.startswith("_"):
                found[f"{path.stem}/{name}"] = function
    return found


def static(function, **options):
    return cg.jit.to_static(function, backend="reference", **options)


def tensor(*values, dtype="float32"):
    return cg.to_tensor(np.array(values, dtype))


def plain(value, tensors=None):
    """`value` as data that `==` compares by type, order and closeness. Notes its tensors."""
    if isinstance(value, cg.Tensor):
        if tensors is not None:
            tensors.append(value)
        return Close(f"{value.dtype} tensor", value.numpy())
    if isinstance(value, (float, np.ndarray)):
        return Close(type(value).__name__, np.array(value))
    if isinstance(value, (set, bytearray)):
        return type(value).__name__, value.copy()
    if isinstance(value, BaseException):
        return type(value).__name__, plain(value.args)
    if dataclasses.is_dataclass(value):
        return type(value).__name__, plain(vars(value), tensors)
    if isinstance(value, (list, tuple, deque, dict)):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, [plain(item, tensors) for item in items]
    return type(value).__name__, value


@dataclasses.dataclass
class Close:
    kind: str
    array: np.ndarray

    def __eq__(self, other):
        return (
            isinstance(other, Close)
            and (self.kind, self.array.shape) == (other.kind, other.array.shape)
            and np.allclose(self.array, other.array, rtol=1e-4, atol=1e-5, equal_nan=True)
        )


def observe(function, *arguments):
    """The result or the exception, what is printed, the arguments afterwards, and gradients."""
    tensors = []
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            seen = {"result": plain(function(*arguments), tensors)}
        except cg.jit.StagingError:
            raise
        except Exception as error:
            seen = {"raised": plain(error)}
    seen |= {"printed": printed.getvalue(), "arguments": plain(arguments)}
    terms = [
        (y * cg.to_tensor(np.cos(np.arange(y.size) + at).reshape(y.shape), y.dtype)).sum()
        for at, y in enumerate(tensors)
        if not y.stop_gradient
    ]
    if terms:
        sum(terms).backward()
    wanting = [x for x in arguments if isinstance(x, cg.Tensor) and not x.stop_gradient]
    return seen | {"gradients": plain([x * 0 if x.grad is None else x.grad for x in wanting])}


@contextlib.contextmanager
def refused(words, line):
    """The block stops with an error that has `words`, a remedy, and the source text `line`."""
    with pytest.raises(cg.jit.StagingError, match=words) as caught:
        yield
    assert line in str(caught.value) and caught.value.remedy
