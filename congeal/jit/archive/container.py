"""The file around the programs: its version, its checksums and its tensors."""

from __future__ import annotations

import hashlib
import json
import os
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from congeal.io.files import Path, read_tensors, write_tensors
from congeal.jit.archive.reader import decode_program
from congeal.jit.archive.validation import MAX_TEXT_BYTES, entries, expect, look_up, within
from congeal.jit.archive.writer import Constants, encode_program, raw_bytes
from congeal.kernels.threads import BYTES_PER_SECOND, map_on_threads
from congeal.runtime.dtypes import as_dtype
from congeal.runtime.ir import Program
from congeal.runtime.verifier import verify

FORMAT_VERSION = 1

_FORMAT = "congeal.program"
_CONSTANT_PREFIX = "$constant."
_BLANK_CHECKSUM = "0" * 64


class LoadError(ValueError):
    """A saved file is damaged, foreign, or too new."""


@dataclass(eq=False)
class Archive:
    """What a saved file holds. The manifest is JSON; the keys of its objects come back sorted."""

    programs: dict[str, Program]
    tensors: dict[str, np.ndarray]
    manifest: dict[str, Any]


def write_archive(path: Path, archive: Archive) -> None:
    """Write the file, or raise and leave whatever was at `path` as it was."""
    constants = Constants()
    for program in archive.programs.values():
        verify(program)
    programs = [[name, encode_program(p, constants)] for name, p in archive.programs.items()]
    if any(name.startswith(_CONSTANT_PREFIX) for name in archive.tensors):
        raise ValueError(f"the file format reserves names that begin with {_CONSTANT_PREFIX!r}")
    named = {f"{_CONSTANT_PREFIX}{i}": array for i, array in enumerate(constants.arrays)}
    arrays = {n: np.asarray(x, as_dtype(x.dtype)) for n, x in (archive.tensors | named).items()}
    document = {
        "checksum": _BLANK_CHECKSUM,
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "manifest": archive.manifest,
        "programs": programs,
        "tensors": list(_descriptions(arrays).values()),
    }
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)
    text = text.replace(_BLANK_CHECKSUM, _checksum(text), 1)
    try:
        _decode(_parse(text), arrays)  # never write what could not be read
    except ValueError as error:
        raise ValueError(f"cannot save {os.fspath(path)}: {error}") from None
    write_tensors(path, arrays, text)


def read_archive(path: Path) -> Archive:
    """Read and check a file. Nothing that it names is imported or called."""
    try:
        arrays, text = read_tensors(path)
    except IsADirectoryError:
        raise LoadError(f"cannot load {os.fspath(path)}: it is a folder") from None
    except ValueError as error:
        raise LoadError(str(error)) from None
    try:
        document = _parse(text)
        listed, descriptions = expect(document["tensors"], list), _descriptions(arrays)
        for entry in listed:
            name = entries(entry, "name", "dtype", "shape", "crc32")[0]
            if entry != look_up(descriptions, name, "tensor"):
                raise ValueError(f"the tensor {name!r} is damaged: it fails its checksum")
        ordered = {entry["name"]: arrays[entry["name"]] for entry in listed}
        if not len(listed) == len(ordered) == len(arrays):
            raise ValueError("its tensors are not the ones that it lists")
        return _decode(document, ordered)
    except ValueError as error:
        raise LoadError(f"cannot load {os.fspath(path)}: {error}") from None
    except RecursionError:
        raise LoadError(f"cannot load {os.fspath(path)}: it is nested too deeply") from None


def _descriptions(arrays: Mapping[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    seconds = {name: array.nbytes / BYTES_PER_SECOND for name, array in arrays.items()}
    sums = map_on_threads(lambda name: zlib.crc32(raw_bytes(arrays[name])), seconds)
    return {
        name: {"name": name, "dtype": x.dtype.name, "shape": list(x.shape), "crc32": sums[name]}
        for name, x in arrays.items()
    }


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _parse(text: str | None) -> dict[str, Any]:
    within(len(text or ""), MAX_TEXT_BYTES, "the length of the description")
    try:
        document = json.loads(text or "null", parse_constant=_refuse)
    except ValueError as error:
        raise ValueError(f"its description is damaged: {error}") from None
    if text is None or type(document) is not dict or document.get("format") != _FORMAT:
        raise ValueError("it holds tensors but no program; `congeal.load` reads such a file")
    version = expect(document.get("version"), int)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"it needs format version {version}, and this congeal reads version {FORMAT_VERSION}"
            + "; upgrade congeal" * (version > FORMAT_VERSION)
        )
    keys = "checksum", "format", "version", "manifest", "programs", "tensors"
    checksum = expect(entries(document, *keys)[0], str)
    if checksum != _checksum(text.replace(checksum, _BLANK_CHECKSUM, 1)):
        raise ValueError("its description is damaged: it fails its checksum")
    return document


def _decode(document: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Archive:
    tensors = {name: x for name, x in arrays.items() if not name.startswith(_CONSTANT_PREFIX)}
    constants = [x for name, x in arrays.items() if name not in tensors]
    programs = {}
    for entry in expect(document["programs"], list):
        name, program = expect(entry, list)
        programs[expect(name, str)] = decode_program(program, constants)
    return Archive(programs, tensors, expect(document["manifest"], dict))
