"""The golden files, and calls and their outcomes as JSON."""

import contextlib
import dataclasses
import io
import json
import math
from pathlib import Path

import numpy as np

import congeal as cg

FOLDER = Path(__file__).parent / "files"
NAMES = sorted(path.stem for path in FOLDER.glob("*.congeal"))


def plain(value):
    if isinstance(value, cg.Tensor):
        items = value.astype("float64") if "float" in value.dtype.name else value
        return {
            "dtype": value.dtype.name,
            "shape": list(value.shape),
            "items": items.flatten().tolist(),
        }
    if isinstance(value, BaseException):
        parts = [value.args, value.__cause__]
    elif dataclasses.is_dataclass(value) or type(value).__name__ == "SimpleNamespace":
        parts = vars(value).items()
    elif isinstance(value, (slice, range)):
        parts = [value.start, value.stop, value.step]
    elif isinstance(value, (list, tuple, dict)):
        parts = value.items() if isinstance(value, dict) else value
    else:
        return [type(value).__name__, value.hex() if isinstance(value, bytes) else value]
    return [type(value).__name__, [plain(part) for part in parts]]


def tensor(item):
    return cg.to_tensor(np.reshape(item["items"], item["shape"])).astype(item["dtype"])


def outcome(function, described):
    """What a call returns or raises, prints, and leaves in its arguments."""
    arguments = list(map(tensor, described))
    cg.seed(7)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            seen = {"result": plain(function(*arguments))}
        except Exception as error:
            seen = {"raised": plain(error)}
    return seen | {"printed": printed.getvalue(), "arguments": list(map(plain, arguments))}


def calls_of(name):
    """Each is `[method, arguments, outcome]`, to be made in this order."""
    return json.loads((FOLDER / f"{name}.json").read_text())


def is_close(a, b, tolerance=1e-5):
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        tolerance = 2e-2 if "float16" in str(a.get("dtype")) else tolerance
        return a.keys() == b.keys() and all(is_close(a[key], b[key], tolerance) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(
            is_close(*pair, tolerance) for pair in zip(a, b, strict=True)
        )
    if isinstance(a, float):
        return (a != a and b != b) or math.isclose(a, b, rel_tol=tolerance, abs_tol=tolerance)
    return a == b
