"""Ways to damage a file: in its bytes, or in its structure with the checksums made to fit."""

import copy
import hashlib
import json
import pickletools
import struct
import zlib

import numpy as np

from congeal.io.files import read_tensors, write_tensors

NUMBERS = [-1, 0, 1, 2, 3, 5, 64, -7, 2**31, 2**32 + 1, 2**61, 2**63 - 1, -(2**63)]
ODD = [*NUMBERS, 2**64, 0.5, None, True, "", "__class__", "forward", "a.b", "<random>", [], {}]
ODD += [[[]], [[1, 0]], {"tuple": []}, {"list": [{"list": []}]}, "\ud800", "\0", "class", "_keys"]


def cut(rng, data):
    at = rng.randrange(len(data))
    return data[:at] + rng.choice([b"", b"", data[at + rng.randint(1, 9) :], rng.randbytes(9)])


def flip(rng, data):
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        changed[rng.randrange(rng.choice([len(data), min(len(data), 64)]))] ^= 1 << rng.randrange(8)
    return bytes(changed)


def places(item):
    """Every (container, key) inside a piece of JSON."""
    for key in item if isinstance(item, dict) else range(len(item)):
        yield item, key
        if isinstance(item[key], (list, dict)):
            yield from places(item[key])


def reshuffle(rng, item):
    """Replace, remove, repeat or bury one part of a piece of JSON."""
    everywhere = list(places(item))
    (container, key), (other, other_key) = rng.choice(everywhere), rng.choice(everywhere)
    alike = [c[k] for c, k in everywhere if type(c[k]) is type(container[key])]
    choices = [other[other_key], rng.choice(ODD), rng.choice(alike), rng.choice(alike)]
    action = rng.random()
    if action < 0.1:
        del container[key]
    elif action < 0.2 and isinstance(container, list):
        container[key:key] = [container[key]] * rng.choice([1, 1, 40])
    elif action < 0.23:
        for _ in range(200):
            container[key] = [container[key]]
    else:
        container[key] = copy.deepcopy(rng.choice(choices))


def reshuffle_header(rng, data):
    """Alter the table of tensors of a safetensors file."""
    (length,) = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    reshuffle(rng, header)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data[8 + length :]


def reshuffle_pickle(rng, data):
    """Move, drop or repeat whole opcodes."""
    starts = [position for *_, position in pickletools.genops(data)]
    parts = [data[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    at = rng.randrange(1, len(parts))
    foreign = [
        b"\x85" * 300_000,
        b"2\x86" * 60,
        b"r\xff\xff\xff\x7f",
        b"\x96" + b"\xff" * 5 + bytes(3),
    ]
    parts[at : at + rng.randint(0, 1)] = [rng.choice([b"", rng.choice(parts), rng.choice(foreign)])]
    return b"".join(parts)


def nudge_program(rng, document, arrays):
    """A change that often keeps the types right: to an attribute, an operand or a constant."""
    ops = [c[k] for c, k in places(document["programs"]) if isinstance(c[k], dict) and "op" in c[k]]
    op, action = rng.choice(ops), rng.random()
    numbers = [(c, k) for c, k in places(op["attrs"]) if type(c[k]) is int]
    if action < 0.5 and numbers:
        container, key = rng.choice(numbers)
        container[key] = rng.choice([container[key] + rng.choice([-1, 1]), rng.choice(NUMBERS)])
    elif action < 0.7 and op["inputs"]:
        at = rng.randrange(len(op["inputs"]))
        op["inputs"][at] = rng.randint(0, op["inputs"][at])
    elif action < 0.8:
        op["op"] = rng.choice(ops)["op"]
    elif integers := [array for array in arrays.values() if array.dtype == "int64"]:
        rng.choice(integers)[...] = rng.choice(NUMBERS)


def refit(source, target, alter):
    """Copy a `.congeal` file through `alter(document, arrays)`, and mend its checksums."""
    arrays, text = read_tensors(source)
    document = json.loads(text)
    listed = document["tensors"]
    alter(document, arrays)
    for entry in listed:
        entry["crc32"] = zlib.crc32(np.ascontiguousarray(arrays[entry["name"]]).tobytes())
    text = json.dumps(document | {"checksum": "0" * 64})
    write_tensors(target, arrays, text.replace("0" * 64, hashlib.sha256(text.encode()).hexdigest()))
