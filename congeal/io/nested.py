"""`save` and `load`: tensors in nested containers, as a safetensors file with a JSON outline."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from congeal.io.files import Path, read_tensors, write_tensors
from congeal.io.paddle_pickle import is_pickle, read_pickle
from congeal.runtime.dtypes import as_dtype
from congeal.runtime.modes import at_once, refuse_in_trace
from congeal.runtime.placement import on_host, placed
from congeal.runtime.tensor import Tensor, wrap

FORMAT, VERSION = "congeal-state", 1


@at_once
def save(obj: Any, path: Path, protocol: int = 4) -> None:
    """Write tensors, arrays, numbers, strings and None, in any nesting of dicts, lists and tuples.

    The file holds no pickle, and other safetensors readers see its tensors under their dotted
    paths. A save that fails leaves the old file whole.
    """
    refuse_in_trace("`save`")
    if protocol != 4:
        raise NotImplementedError("`protocol` chooses a kind of pickle, and congeal writes none")
    writer = _Outliner()
    outline = writer.outline(obj, "")
    checksums = {name: _checksum(array) for name, array in writer.arrays.items()}
    header = {"format": FORMAT, "version": VERSION, "outline": outline, "checksums": checksums}
    header["checksum"] = _outline_checksum(outline, writer.arrays)
    write_tensors(path, writer.arrays, json.dumps(header, separators=(",", ":")))


@at_once
def load(path: Path, return_numpy: bool = False) -> Any:
    """Read a file of `save`, a plain safetensors file, or Paddle's `.pdparams` or `.pdopt`.

    Arrays come back as tensors, unless `return_numpy`. No file can make this run code.
    """
    refuse_in_trace("`load`")
    convert: Callable[[np.ndarray], Any] = np.asarray if return_numpy else lambda x: placed(wrap(x))
    if is_pickle(path):
        return read_pickle(path, convert)
    arrays, text = read_tensors(path)
    values = {name: convert(array) for name, array in arrays.items()}
    if text is None:
        return values
    try:
        header = json.loads(text)
        if header.get("format") != FORMAT:
            raise ValueError("`save` did not write it; a compiled program is read by `jit.load`")
        if header["version"] > VERSION:
            raise ValueError(f"its format version {header['version']} needs a newer congeal")
        for name, array in arrays.items():
            if header["checksums"][name] != _checksum(array):
                raise ValueError(f"the data of {name!r} is damaged")
        rebuilt = _rebuild(header["outline"], values)
        if header["checksum"] != _outline_checksum(header["outline"], arrays):
            raise ValueError("its outline is damaged")
        return rebuilt
    except (AttributeError, KeyError, TypeError, RecursionError, json.JSONDecodeError) as error:
        raise ValueError(f"cannot load {os.fspath(path)}: its outline is damaged") from error
    except ValueError as error:
        raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None


class _Outliner:
    """Turns a nest into JSON data and named arrays. A tensor that recurs is stored once."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._stored: dict[int, tuple[Any, str]] = {}  # holds the object, so its id stays its own

    def outline(self, obj: Any, where: str) -> Any:
        def inside(key: Any, item: Any) -> Any:
            return self.outline(item, f"{where}.{key}" if where else str(key))

        if isinstance(obj, (Tensor, np.ndarray)):
            return {"tensor": self._store(obj, where or "tensor")}
        if isinstance(obj, np.generic):
            obj = obj.item()
        if obj is None or isinstance(obj, (int, float, str)):
            return obj
        if isinstance(obj, Mapping):
            return {"dict": [[inside(key, key), inside(key, item)] for key, item in obj.items()]}
        if isinstance(obj, (list, tuple)):
            items = [inside(*entry) for entry in enumerate(obj)]
            return items if isinstance(obj, list) else {"tuple": items}
        place = f" at {where!r}" if where else ""
        remedy = "its `state_dict()`" if hasattr(obj, "state_dict") else "tensors and plain data"
        raise TypeError(f"cannot save the {type(obj).__name__}{place}; save {remedy} instead")

    def _store(self, obj: Tensor | np.ndarray, name: str) -> str:
        if id(obj) not in self._stored:
            while name in self.arrays or name == "__metadata__":
                name += "'"
            array = on_host(obj._read()) if isinstance(obj, Tensor) else obj
            self.arrays[name] = np.asarray(array, as_dtype(array.dtype), order="C")
            self._stored[id(obj)] = obj, name
        return self._stored[id(obj)][1]


def _rebuild(outline: Any, values: dict[str, Any]) -> Any:
    match outline:
        case {"tensor": name}:
            return values[name]
        case {"dict": pairs}:
            return {_rebuild(key, values): _rebuild(item, values) for key, item in pairs}
        case {"tuple": items}:
            return tuple(_rebuild(item, values) for item in items)
        case list():
            return [_rebuild(item, values) for item in outline]
        case dict():
            raise KeyError(*outline)
    return outline


def _outline_checksum(outline: Any, arrays: Mapping[str, np.ndarray]) -> int:
    types = sorted([name, array.dtype.name, array.shape] for name, array in arrays.items())
    return zlib.crc32(json.dumps([outline, types]).encode())


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)
