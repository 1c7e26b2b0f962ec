"""Each case damages one file and reads it. It says what happened, or raises if that was wrong."""

import collections
import contextlib
import gzip
import io
import json
import pickle
import signal
import struct

import numpy as np

import congeal as cg
from congeal import kernels
from congeal.io import nested
from congeal.io.files import read_tensors, write_tensors
from congeal.jit.archive import LoadError
from congeal.jit.manifest import Argument
from tests.jit.damage import alterations as alter
from tests.jit.golden import answers

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)
STATE = {"w": WEIGHT, "inner": {"flags": WEIGHT > 2, "rate": 0.125, 3: ("text", [None, 17])}}
RUN_SECONDS = 3


class TooSlow(BaseException):
    """An altered program may loop for ever; a signal must still stop it."""


def within_time(function, *arguments):
    def stop(*_):
        raise TooSlow

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, RUN_SECONDS)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return function(*arguments)
    except (Exception, TooSlow) as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def in_bytes(rng, data):
    return rng.choice([alter.cut, alter.flip, alter.flip, alter.reshuffle_header])(rng, data)


def golden(rng):
    name = rng.choice(answers.NAMES)
    return answers.FOLDER / f"{name}.congeal", answers.calls_of(name)


def program_bytes(rng, folder):
    source, calls = golden(rng)
    (folder / "x.congeal").write_bytes(in_bytes(rng, source.read_bytes()))
    try:
        loaded = cg.jit.load(folder / "x")
    except LoadError:
        return "refused"
    for method, arguments, expected in calls:
        assert answers.is_close(answers.outcome(getattr(loaded, method), arguments), expected)
    return "right"


def program_structure(rng, folder):
    part = rng.choice(["manifest", "manifest", "programs"])
    source, calls = golden(rng)
    alter.refit(
        source, folder / "x.congeal", lambda document, _: alter.reshuffle(rng, document[part])
    )
    try:
        loaded = cg.jit.load(folder / "x")
    except LoadError:
        return "refused"
    for method, arguments, _ in calls:
        error = within_time(getattr(loaded, method, abs), *map(answers.tensor, arguments))
        # A well-formed manifest leaves nothing for these to be about.
        assert not isinstance(error, (AttributeError, RecursionError, StopIteration)), repr(error)
    return "ran"


def valid_program(rng, folder):
    """The interpreter checks every access, so native code must fail wherever it does."""
    while True:
        source, calls = golden(rng)
        alter.refit(source, folder / "x.congeal", lambda *both: alter.nudge_program(rng, *both))
        with contextlib.suppress(LoadError):
            loaded = cg.jit.load(folder / "x")
            break
    name, arguments, _ = rng.choice(calls)
    method, given = getattr(loaded, name).method, map(answers.tensor, arguments)
    inputs = [next(given) if isinstance(x, Argument) else loaded._weight(x) for x in method.inputs]
    arrays = [x.numpy() for x in inputs]
    native = within_time(kernels.compile_program(method.program).run, *arrays)
    reference = within_time(kernels.compile_program(method.program, "reference").run, *arrays)
    if any(isinstance(x, (TooSlow, MemoryError, RecursionError)) for x in (native, reference)):
        return "exhausted"
    assert isinstance(native, Exception) == isinstance(reference, Exception), (native, reference)
    if isinstance(native, Exception):
        return "raised"
    for got, want in zip(native, reference, strict=True):
        np.testing.assert_allclose(got.astype("float64"), want.astype("float64"), 1e-2, 1e-4)
    return "ran"


def loaded_state(path):
    try:
        return cg.load(path, return_numpy=True)
    except ValueError as error:
        assert str(path) in str(error)
        return error


def state_bytes(rng, folder):
    cg.save(STATE, path := folder / "x")
    path.write_bytes(in_bytes(rng, path.read_bytes()))
    if isinstance(state := loaded_state(path), ValueError):
        return "refused"
    if read_tensors(path)[1] is None:
        return "read as plain safetensors"
    np.testing.assert_equal(state, STATE)
    return "right"


def state_structure(rng, folder):
    cg.save(STATE, path := folder / "x")
    arrays, text = read_tensors(path)
    header = json.loads(text)
    alter.reshuffle(rng, header)
    header["checksum"] = nested._outline_checksum(header.get("outline"), arrays)
    write_tensors(path, arrays, json.dumps(header))
    return "refused" if isinstance(loaded_state(path), ValueError) else "read"


def paddle_state(rng, folder):
    """A pickle has no checksum, so damage to the data cannot be noticed."""
    data = pickle.dumps(collections.OrderedDict(STATE), rng.choice([2, 4]))
    damage = rng.choice([alter.cut, alter.flip, alter.reshuffle_pickle])
    (path := folder / "x.pdparams").write_bytes(damage(rng, data))
    return "refused" if isinstance(loaded_state(path), ValueError) else "read"


def idx(rng, folder):
    """Only the gzip form has a checksum."""
    images = struct.pack(">4I", 0x803, 3, 2, 2) + bytes(range(12))
    labels = struct.pack(">2I", 0x801, 3) + bytes([7, 8, 9])
    is_packed = rng.random() < 0.5
    files = [gzip.compress(data, mtime=0) if is_packed else data for data in (images, labels)]
    at = rng.randrange(2)
    files[at] = rng.choice([alter.cut, alter.flip])(rng, files[at])
    for name, data in zip(["images-idx3", "labels-idx1"], files, strict=True):
        (folder / f"train-{name}-ubyte").write_bytes(data)
    try:
        samples = list(cg.dataset.mnist.train(folder)())
    except ValueError as error:
        assert str(folder) in str(error)
        return "refused"
    if is_packed:
        pixels, digits = zip(*samples, strict=True)
        assert digits == (7, 8, 9) and np.allclose(np.ravel(pixels), np.arange(12) / 127.5 - 1)
    return "right" if is_packed else "read"


MIX = [program_bytes] * 5 + [program_structure] * 6 + [valid_program] * 2
MIX += [state_bytes] * 2 + [state_structure] + [paddle_state] * 3 + [idx]
