"""Named arrays and one text in a safetensors file, written and read so that nothing is lost."""

from __future__ import annotations

import json
import os
import stat
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from congeal.kernels.threads import BYTES_PER_SECOND, map_on_threads
from congeal.runtime import dtypes
from congeal.runtime.memory import mapped_empty

Path: TypeAlias = "str | os.PathLike[str]"

# There is only one key because safetensors writes several in a random order.
METADATA_KEY = "congeal"

_METADATA = "__metadata__"
_seeking = threading.Lock()
_DTYPES = {
    "BOOL": "bool",
    "I8": "int8",
    "I16": "int16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "U16": "uint16",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
}


def write_tensors(
    path: Path, arrays: Mapping[str, np.ndarray], metadata_text: str | None = None
) -> None:
    """Write a safetensors file. Equal contents give equal bytes; a failure leaves the old file."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if _METADATA in arrays:
        raise ValueError(f"the file format reserves the name {_METADATA!r}")
    dense = {
        name: np.asarray(array, dtypes.as_dtype(array.dtype), order="C")
        for name, array in arrays.items()
    }
    metadata = None if metadata_text is None else {METADATA_KEY: metadata_text}
    with replacing(path) as temporary:
        try:
            save_file(dense, temporary, metadata)
        except SafetensorError as error:
            raise OSError(f"cannot write {os.fspath(path)}: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[str]:
    """Give the block a temporary file to fill, which then takes the place of `path`."""
    target = os.path.realpath(path)  # a link stays a link
    if os.path.isdir(target):
        raise IsADirectoryError(f"{os.fspath(path)} is a folder, not a file name")
    folder = os.path.dirname(target)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(temporary, "xb"):  # made as any file is, to learn the usual permissions
            mode = os.stat(target if os.path.exists(target) else temporary).st_mode
        yield temporary
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())
        os.chmod(temporary, stat.S_IMODE(mode))
        os.replace(temporary, target)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], str | None]:
    """The arrays of a safetensors file, each in memory of its own, and the text saved with them.

    The text is None in a file that another library wrote. A damaged file is a ValueError.
    """
    from safetensors import SafetensorError, safe_open

    with open(path, "rb") as file:
        try:
            # The library checks the header against the file's length. It does not read the data
            # for us, because its pages would be resident twice: mapped, and as arrays.
            with safe_open(os.fspath(path), framework="np"):
                header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            metadata = header.pop(_METADATA, None) or {}
            if METADATA_KEY not in metadata and '"format":"congeal' in "".join(metadata.values()):
                raise ValueError("its description is under the wrong key")
            start, spans = file.tell(), {name: x["data_offsets"] for name, x in header.items()}
            arrays = map_on_threads(
                lambda name: _read_array(file, start, name, header[name]),
                {name: (high - low) / BYTES_PER_SECOND for name, (low, high) in spans.items()},
            )
        except (SafetensorError, ValueError) as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a safetensors file: {error}"
            ) from None
    return arrays, metadata.get(METADATA_KEY)


def _read_at(file: Any, position: int, target: Any) -> int:
    """Read some bytes, whatever other threads do with the file meanwhile."""
    if hasattr(os, "preadv"):
        return os.preadv(file.fileno(), [target], position)
    with _seeking:
        file.seek(position)
        return int(file.readinto(target))


def _read_array(file: BinaryIO, start: int, name: str, entry: dict[str, Any]) -> np.ndarray:
    if entry["dtype"] not in _DTYPES:
        raise ValueError(f"{name!r} has the dtype {entry['dtype']}, which congeal does not have")
    array = mapped_empty(entry["shape"], dtypes.as_dtype(_DTYPES[entry["dtype"]]))
    raw = array.reshape(-1).view(np.uint8)
    done = 0
    while done < raw.size:
        if not (count := _read_at(file, start + entry["data_offsets"][0] + done, raw[done:])):
            raise ValueError(f"the data of {name!r} is cut off")
        done += count
    if array.dtype == dtypes.bool_ and raw.max(initial=0) > 1:
        raise ValueError(f"{name!r} holds a bool that is neither 0 nor 1")
    return array
