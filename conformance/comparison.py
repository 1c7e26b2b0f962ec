"""What it means for a value of congeal's to be the same as one of Paddle's."""

import enum
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import paddle

import congeal


class Verdict(enum.Enum):
    """How a case came out."""

    SAME = "same"
    REFUSED = "refused"  # congeal raised an error
    DIFFERENT = "different"
    SKIPPED = "skipped"  # it is not eager code for the CPU, or Paddle itself fails on it


class Outcome(NamedTuple):
    """A case and its verdict."""

    name: str
    verdict: Verdict
    detail: str = ""


class Difference(Exception):
    """Two values are not the same."""


def judge(name: str, trial: Callable[[], object]) -> Outcome:
    """Run a comparison that raises if it finds a difference."""
    try:
        trial()
    except Difference as difference:
        return Outcome(name, Verdict.DIFFERENT, str(difference))
    except Exception as error:
        return Outcome(name, Verdict.REFUSED, summary(error))
    return Outcome(name, Verdict.SAME)


def summary(error: Exception) -> str:
    """An exception on one line."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:160]


def array_of(tensor: paddle.Tensor) -> np.ndarray:
    """Paddle's data; it would show bfloat16 as uint16."""
    return (tensor.astype("float32") if tensor.dtype == paddle.bfloat16 else tensor).numpy()


def copy_state(theirs: paddle.nn.Layer, ours: congeal.nn.Layer) -> None:
    """Give a layer of congeal's the weights of its counterpart."""
    state, target = theirs.state_dict(), ours.state_dict()
    compare(state, target, "state_dict", tolerance=None)
    for key, tensor in state.items():
        target[key].set_value(array_of(tensor))


def compare(theirs: Any, ours: Any, where: str, tolerance: float | None = 1e-4) -> None:
    """Raise Difference unless two values match; without a tolerance, in all but their elements.

    Text is not compared, since it holds generated names and addresses.
    """

    def expect(what: str, a: Any, b: Any) -> None:
        if a != b:
            raise Difference(f"{where}: the {what} is {b}, and in Paddle {a}")

    if isinstance(theirs, paddle.Tensor):
        expect("type", "Tensor", "Tensor" if isinstance(ours, congeal.Tensor) else type(ours))
        compare(theirs.dtype, ours.dtype, where)
        # Paddle's `x.grad`, which is an unnamed leaf, claims to want a gradient itself.
        if theirs.stop_gradient or not (theirs.is_leaf and theirs.name.startswith("eager_tmp")):
            expect("stop_gradient", theirs.stop_gradient, ours.stop_gradient)
        array = array_of(theirs)
        compare(array, ours.numpy().astype(array.dtype), where, tolerance)
        if theirs.is_leaf and not theirs.stop_gradient:
            _compare_gradients(theirs.grad, ours.grad, f"{where}.grad", tolerance)
    elif isinstance(theirs, paddle.dtype):
        expect("dtype", str(theirs).removeprefix("paddle."), str(ours))
    elif isinstance(theirs, paddle.nn.Layer):
        compare(theirs.state_dict(), ours.state_dict(), where, tolerance)
    elif isinstance(theirs, (np.ndarray, np.generic, numbers.Number)):
        expect("shape", np.shape(theirs), np.shape(ours))
        if tolerance is not None:
            _compare_elements(np.asarray(theirs), np.asarray(ours), where, tolerance)
    elif isinstance(theirs, Mapping):
        expect("set of keys", sorted(map(str, theirs)), sorted(map(str, ours)))
        for key, value in theirs.items():
            compare(value, ours[key], f"{where}[{key!r}]", tolerance)
    elif isinstance(theirs, (list, tuple)):
        expect("length", len(theirs), len(ours) if isinstance(ours, (list, tuple)) else type(ours))
        for position, pair in enumerate(zip(theirs, ours, strict=True)):
            compare(*pair, f"{where}[{position}]", tolerance)
    elif theirs is None:
        expect("value", "None", "None" if ours is None else type(ours))


def _compare_gradients(theirs: Any, ours: Any, where: str, tolerance: float | None) -> None:
    """An absent gradient matches zeros: the two differ in which of them clearing leaves."""
    arrays = [None if x is None else x.astype("float64").numpy() for x in (theirs, ours)]
    if any(array is not None for array in arrays):
        blank = np.zeros_like(next(array for array in arrays if array is not None))
        compare(*(blank if array is None else array for array in arrays), where, tolerance)


def _compare_elements(theirs: np.ndarray, ours: np.ndarray, where: str, tolerance: float) -> None:
    if theirs.dtype.kind == "f":
        tolerance = max(tolerance, 4 * np.finfo(theirs.dtype).eps)
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
        margin = tolerance * scale + (1e-12 if theirs.dtype == np.float64 else 1e-6)
        equal = np.isclose(ours, theirs, tolerance, margin, equal_nan=True)
    else:
        equal = theirs == ours
    if not np.all(equal):
        raise Difference(f"{where} holds {ours[~equal][:3]}, and in Paddle {theirs[~equal][:3]}")
