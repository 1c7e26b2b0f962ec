"""Runs one program on one input, in one way, and notes all that can be seen of it."""

import contextlib
import io
import sys
import types
from typing import Any, NamedTuple

import numpy as np

import congeal
from tests.jit.fuzz import duals

_MOST_LINES = 20_000


class TooLong(BaseException):
    """The program runs for too long on this input."""


class Seen(NamedTuple):
    """None is something that this run cannot show."""

    error: str
    result: Any
    message: Any = None
    printed: Any = None
    arguments: Any = None
    outside: Any = None
    gradient: Any = None


def make_inputs(seed, count):
    random = np.random.default_rng(seed)
    for length in random.permutation([0, 1, 2, 3, 5])[:count]:
        vectors = [random.integers(-4, 6, n).astype("float64") for n in (3, 3, 3, length)]
        yield [*vectors, np.array(random.integers(0, 4))]


def load_module(code, library):
    module = sys.modules["generated"] = types.ModuleType("generated")
    module.__file__, module.xp = code.co_filename, library
    exec(code, vars(module))
    return module


def describe(value):
    """Plain data that is equal only for equal values, types and shapes."""
    if isinstance(value, congeal.Tensor):
        value = value.numpy()
    if isinstance(value, (np.ndarray, np.generic)):
        return f"{value.dtype}{list(value.shape)}", value.tolist()
    if type(value).__name__ == "Box":
        value = vars(value)
    if isinstance(value, (list, tuple, dict)):
        items = value.items() if isinstance(value, dict) else value
        return type(value).__name__, [describe(item) for item in items]
    return type(value).__name__, value


def _loss(value, library, weight=1):
    """A sum of all the elements, with weights that differ, so that no mix-up cancels."""
    if isinstance(value, (list, tuple, dict)):
        items = value.values() if isinstance(value, dict) else value
        return sum(_loss(item, library, (weight + at) % 5 + 1) for at, item in enumerate(items))
    if isinstance(value, duals.Dual):
        return value * weight
    if isinstance(value, (np.ndarray, congeal.Tensor)) and value.dtype != np.dtype(bool):
        weights = np.arange(weight, weight + value.size, dtype="float64").reshape(value.shape)
        return (value * (congeal.to_tensor(weights) if library is congeal else weights)).sum()
    return 0


def _call(function, module, arguments):
    """The result, and what is seen."""
    module.LOG, module.COUNT = getattr(module, "LOG", []), 0
    module.LOG.clear()
    if module.main.__code__.co_argcount > len(arguments):
        z = arguments[2]
        box = module.Box(z - 1, 1) if hasattr(module, "Box") else None
        arguments.append({"items": [z * 2], "table": {"a": z + 1}, "box": box})
    if hasattr(module, "SHARE"):
        arguments[1] = module.SHARE(arguments[0])
    result, error, message = None, "", None
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            result = function(*arguments)
        except congeal.jit.StagingError:
            raise
        except Exception as raised:
            error, message = type(raised).__name__, str(raised)
            module.error = raised
    seen = Seen(error, describe(result))
    if error and error != "Stop" and "given" not in message:
        return result, seen  # a check that fails in a program discards all of the call's writes
    effects = printed.getvalue(), describe(arguments), describe([module.LOG, module.COUNT])
    return result, Seen(*seen[:2], message, *effects)


@contextlib.contextmanager
def _line_limit(filename):
    lines = iter(range(_MOST_LINES))

    def count(frame, event, argument):
        if next(lines, None) is None:
            raise TooLong
        return count

    before = sys.gettrace()
    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename == filename else None)
    try:
        yield
    finally:
        sys.settrace(before)


def run_numpy(code, arrays):
    """What plain NumPy gives; None if the input is no use because some number would be rounded."""
    x, y, z, w, count = arrays
    with_duals = load_module(code, duals.library)
    dual_x, dual_y, dual_w = duals.variables([x, y, w])
    arguments = [dual_x, dual_y, duals.constants(z), dual_w, count]
    try:
        with _line_limit(code.co_filename):
            result, exact = _call(with_duals.main, with_duals, arguments)
        slope = duals.lift(_loss([result, arguments[:4]], np)).slope
    except (duals.Inexact, TooLong, TypeError):  # shrinking can leave anything in the result
        return None
    module = load_module(code, np)
    _, seen = _call(module.main, module, [array.copy() for array in arrays])
    if seen.error != exact.error:
        return None
    return seen if seen.error else seen._replace(gradient=(slope + np.zeros(6 + w.size)).tolist())


def run_congeal(function, module, arrays, with_gradient):
    """What congeal gives. An absent gradient counts as zero."""
    arguments = [congeal.to_tensor(array) for array in arrays]
    leaves = [arguments[at] for at in (0, 1, 3)] if with_gradient else []
    for at, leaf in zip((0, 1, 3), leaves, strict=False):
        leaf.stop_gradient = False
        arguments[at] = leaf.clone()  # a leaf may not be written to
    result, seen = _call(function, module, arguments)
    if seen.error or not with_gradient:
        return seen
    try:
        _loss([result, arguments[:4]], congeal).backward()
    except RuntimeError as error:
        if function is module.main and "changed in place" in str(error):
            return seen  # the eager tape keeps no copy of what is overwritten
        raise
    grads = [np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in leaves]
    return seen._replace(gradient=np.concat(grads).tolist())
