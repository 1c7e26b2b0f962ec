"""Paddle's pickled state, read without running anything that the file names.

Even NumPy's own constructors stay out of reach, since an array of objects made from raw bytes is
as dangerous as a call: the file gets stand-ins, which only record what it asks for.
"""

from __future__ import annotations

import collections
import os
import pickle
import pickletools
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from congeal.io.files import Path
from congeal.runtime import dtypes

_NAMES = "StructuredToParameterName@@"
_SPLIT = "UnpackBigParamInfor@@"
_MAX_NESTING, _MAX_TUPLE_SIZE = 128, 1_000_000
_IN_PLACE = "BUILD", "APPENDS", "SETITEMS", "ADDITEMS"  # these give their first operand back


class _DType:
    def __init__(self, code: str, *flags: Any) -> None:
        self.dtype = dtypes.as_dtype(np.dtype(code))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *placeholders: Any) -> None:
        self.array: np.ndarray

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        stored = np.frombuffer(data, dtype.dtype).reshape(shape, order="F" if is_fortran else "C")
        self.array = stored.astype(dtypes.as_dtype(stored.dtype), order="C", copy=False)
        if self.array.dtype == dtypes.bool_:
            self.array = np.asarray(self.array.view(np.uint8) != 0)
        elif self.array.dtype == dtypes.uint16:  # which is how Paddle stores bfloat16
            self.array = self.array.view(dtypes.bfloat16)


def _only_value(expression: str, names: dict[str, Any]) -> Any:
    """Paddle pickles a bare array as `eval("data", {"data": array})`."""
    return _of_type(names[expression], _Array)


def _of_type(item: Any, kind: type) -> Any:
    if type(item) is not kind:
        raise ValueError(f"it has a {type(item).__name__} in the wrong place")
    return item


_ADMITTED: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): lambda: collections.OrderedDict(),
    ("builtins", "tuple"): lambda items: _of_type(items, tuple),
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "eval"): _only_value,
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin1"),
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: np.frombuffer(
        data, dtype.dtype
    ).item(),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        spelling = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
        if (spelling, name) not in _ADMITTED:
            raise ValueError(f"it asks for {module}.{name}, which is no array or plain container")
        admitted = _ADMITTED[spelling, name]
        return lambda *arguments: admitted(*arguments)  # a file can set attributes of what it gets


def is_pickle(path: Path) -> bool:
    """Whether the file starts as a pickle does; a safetensors file has a brace after its length."""
    with open(path, "rb") as file:
        start = file.read(9)
    return start.startswith(pickle.PROTO) and start[8:] != b"{"


def read_pickle(path: Path, convert: Callable[[np.ndarray], Any]) -> Any:
    """What `paddle.save` wrote, with `convert` applied to each array."""
    with open(path, "rb") as file:
        try:
            _check_extents(file)
            file.seek(0)
            return _plain(_Unpickler(file).load(), convert, {})
        except Exception as error:  # a damaged pickle raises nearly anything
            raise ValueError(f"cannot load {os.fspath(path)} as Paddle's state: {error}") from None


def _check_extents(file: BinaryIO) -> None:
    """Refuse what would take the unpickler down: a huge memo, or a tuple too large to hash."""
    stack: list[Any] = []  # for each object, its depth and size in tuples; None is a mark
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in pickletools.genops(file):
        name, taken = opcode.name, []
        if name.endswith("PUT") or name == "MEMOIZE":
            if argument is not None and not 0 <= argument <= len(memo) + 1:
                raise ValueError("its memo has gaps")
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif name.endswith("GET") or name in ("MARK", "DUP"):
            stack.append(None if name == "MARK" else stack[-1] if name == "DUP" else memo[argument])
        else:
            count = len(opcode.stack_before)
            if pickletools.markobject in opcode.stack_before:
                taken, count = list(iter(stack.pop, None)), count - 2
            taken += [stack.pop() for _ in range(count)]
            depth, size = 0, 1
            if name.startswith(("TUPLE", "FROZENSET", "REDUCE")) and taken:
                depth, size = 1 + max(x[0] for x in taken), 1 + sum(x[1] for x in taken)
            elif taken and name in _IN_PLACE:
                depth, size = taken[-1]
            if depth > _MAX_NESTING or size > _MAX_TUPLE_SIZE:
                raise ValueError("it has a tuple that is too large, or nested too deeply")
            stack += [(depth, size)] * len(opcode.stack_after)


def _plain(obj: Any, convert: Callable[[np.ndarray], Any], done: dict[int, Any]) -> Any:
    """What the file shares is converted once, so that a small file cannot grow exponentially."""
    if id(obj) not in done:
        done[id(obj)] = obj, _convert(obj, convert, lambda part: _plain(part, convert, done))
    return done[id(obj)][1]


def _convert(obj: Any, convert: Callable[[np.ndarray], Any], plain: Callable[[Any], Any]) -> Any:
    match obj:
        case _Array():
            return convert(obj.array.copy())
        case tuple((str(), _Array() as array)):  # a tensor, with its name
            return plain(array)
        case dict():
            for key, split in obj.pop(_SPLIT, {}).items():  # old protocols cut up big arrays
                pieces = [obj.pop(name).array for name in split["slices"]]
                obj[key] = _Array()
                obj[key].array = np.concatenate(pieces).reshape(split["OriginShape"])
            return {key: plain(item) for key, item in obj.items() if key != _NAMES}
        case list() | tuple():
            return type(obj)(plain(item) for item in obj)
        case None | int() | float() | str() | bytes():
            return obj
    raise ValueError(f"it holds a {type(obj).__name__}, which is no array or plain container")
