import copy
import hashlib
import json
import os
import random
import sys

import numpy as np
import pytest

from congeal.io.files import read_tensors, write_tensors
from congeal.jit.archive import (
    Archive,
    LoadError,
    decode_constant,
    decode_error_type,
    encode_constant,
    encode_error_type,
    read_archive,
    write_archive,
)
from congeal.runtime import dtypes, prims
from congeal.runtime.creation import to_tensor
from congeal.runtime.errors import StagingError
from congeal.runtime.interpreter import interpret
from congeal.runtime.ir import Block
from congeal.runtime.messages import Failure, Field
from congeal.runtime.numbers import require
from congeal.runtime.primitive import PRIMITIVES
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import wrap
from tests.runtime.programs import names, observe, random_arrays, random_program, trace


class TooBig(KeyError):
    pass


@pytest.fixture
def path(tmp_path):
    return tmp_path / "модель 1.0.congeal"


def small_archive():
    def function(x):
        require(x.shape[0] < 3, TooBig, "{} rows", x.shape[0])
        return x + to_tensor([1.0, 2.0])

    weights = {"w": np.arange(6, dtype=np.float32)}
    return Archive({"forward": trace(function, "float32[n, 2]")}, weights, {"note": [1, "é"]})


def reloaded(path, program):
    write_archive(path, Archive({"f": program}, {}, {}))
    return read_archive(path).programs["f"]


def rewrite(path, edit):
    """Change the description, and make its checksum fit, as docs/format.md specifies it."""
    arrays, text = read_tensors(path)
    document = json.loads(text) | {"checksum": "0" * 64}
    edit(document)
    text = json.dumps(document)
    write_tensors(
        path, arrays, text.replace("0" * 64, hashlib.sha256(text.encode()).hexdigest(), 1)
    )


@pytest.mark.parametrize("seed", range(300, 312))
def test_random_programs_come_back(path, seed):
    program = random_program(seed)
    program.steady = frozenset({2})
    loaded = reloaded(path, program)
    assert (str(loaded), loaded.steady) == (str(program), {2})
    assert observe(loaded, random_arrays(seed)) == observe(program, random_arrays(seed))


def test_every_primitive_comes_back(path):
    def function(x, k, key):
        tracer, sliding = active_tracer(), {"stride": (1, 1), "dilation": (1, 1)}
        with tracer.inside(Block()) as block:
            block.results = [block.add_param(x._data.type) for _ in range(2)][:1]
        custom = tracer.emit(prims.custom_gradient, x._data, x._data, regions=[block], count=1)
        windows = prims.windows(x, kernel=(2, 2), count=(1, 1), **sliding)
        results = [
            wrap(*custom),
            prims.fold(windows, area=(2, 2), **sliding),
            prims.conv2d(x, x, groups=1, count=(1, 1), **sliding),
            prims.pad(x, before=(0, 0, 0, 1), after=(0, 0, 0, 0), fill=-np.inf),
            prims.random(key, shape=(3,), dtype=dtypes.float64),
            prims.scatter(key, prims.iota(size=2), key, axis=0, add=True),
            prims.wrap_index(k, size=5),
            prims.assume(key, shape=(2,), operation="test"),
        ]
        attributes = [{}, {"axis": 0}, {"axes": (0,)}, {"axis": 0, "descending": True}]
        skipped = prims.cast, prims.constant, prims.iota, prims.size_value, prims.wrap_index
        for primitive in (p for p in PRIMITIVES.values() if p not in skipped):
            for inputs in ([x], [x, x], [key], [key, key], [key > 0]):
                for attrs in attributes * (primitive.kind != "control" and not primitive.effect):
                    try:
                        results.append(primitive(*inputs, **attrs))
                    except (TypeError, ValueError):
                        continue
        return results

    program = trace(function, "float32[1, 1, 2, 2]", "int64[]", "int64[2]")
    loaded = reloaded(path, program)
    arrays = np.full((1, 1, 2, 2), 0.5, np.float32), np.array(-1), np.array([1, 0])
    assert observe(loaded, arrays) == observe(program, arrays)
    assert isinstance(observe(loaded, arrays)[1], list)
    elsewhere = {name for seed in range(300, 312) for name in names(random_program(seed))}
    assert PRIMITIVES.keys() - {*names(loaded), *elsewhere} == {"constant", "host_call"}


def test_tensors_of_every_dtype_and_shape_come_back_in_order(path):
    tensors = {
        f"{name}{shape}": np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
        for name, dtype in ((name, dtypes.as_dtype(name)) for name in reversed(dtypes.NAMES))
        for shape in [(), (0, 3), (2, 3)]
    }
    write_archive(path, Archive({}, tensors, {}))
    loaded = read_archive(path).tensors
    path.write_bytes(b"")  # nothing may be left mapped
    assert list(loaded) == list(tensors)
    for name, array in tensors.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_the_same_model_gives_the_same_bytes_and_no_paths(path):
    write_archive(path, small_archive())
    first = path.read_bytes()
    for archive in (small_archive(), read_archive(path)):
        write_archive(path, archive)
        assert path.read_bytes() == first
    assert b"test_archive.py" in first
    assert os.path.dirname(__file__).encode() not in first


def test_errors_keep_their_class_text_and_line(path):
    write_archive(path, small_archive())
    with pytest.raises(TooBig, match="3 rows") as caught:
        interpret(read_archive(path).programs["forward"], np.zeros((3, 2), np.float32))
    assert "at test_archive.py:" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("module", "name"), [("this", "Zen"), ("os", "system"), ("builtins", "SystemExit")]
)
def test_a_named_class_is_never_imported_and_must_be_an_exception(module, name):
    imported = set(sys.modules)
    described = {"module": module, "name": name, "base": "KeyError"}
    stand_in = decode_error_type(described)
    assert (stand_in.__name__, stand_in.__bases__) == (name, (KeyError,))
    assert encode_error_type(stand_in) == described
    assert set(sys.modules) == imported


def test_constants_keep_their_types():
    value = {2: (1, 1.0, True, None), "a": [b"\0", -np.inf, np.nan, -0.0], (): {}}
    text = json.dumps(encode_constant(value), allow_nan=False, sort_keys=True)
    assert repr(decode_constant(json.loads(text))) == repr(value)


def host_call(x):
    active_tracer().emit(prims.host_call, function=print, label="`log`", results=())
    return x


def raises_object(x):
    failure = Failure(ValueError, (Field(0), object()))
    active_tracer().require(x > 0, failure, [x])
    return x


@pytest.mark.parametrize("function", [host_call, raises_object])
def test_a_refused_save_names_the_line_and_leaves_the_old_file(path, function):
    write_archive(path, small_archive())
    before = path.read_bytes()
    with pytest.raises(StagingError, match="cannot be saved") as caught:
        reloaded(path, trace(function, "float32[]"))
    assert caught.value.location.function == function.__name__
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]


def test_missing_foreign_and_newer_files(path):
    with pytest.raises(FileNotFoundError):
        read_archive(path)
    with pytest.raises(LoadError, match="folder"):
        read_archive(path.parent)
    write_tensors(path, {"w": np.zeros(2)})
    with pytest.raises(LoadError, match="no program"):
        read_archive(path)
    write_archive(path, small_archive())
    rewrite(path, lambda document: document.update(version=7))
    with pytest.raises(LoadError, match=f"{path.name}: it needs format version 7"):
        read_archive(path)


def test_cut_and_flipped_files_are_refused(path):
    write_archive(path, small_archive())
    whole, rng = path.read_bytes(), random.Random(0)
    for position in [*rng.sample(range(len(whole)), 150), *range(len(whole) - 8, len(whole))]:
        flipped = bytearray(whole)
        flipped[position] ^= 1 << rng.randrange(8)
        for damaged in (whole[:position], flipped):
            path.write_bytes(damaged)
            with pytest.raises(LoadError, match=path.name):
                read_archive(path)


def slots(item):
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        yield item, key
        yield from slots(item[key])


ODD = [None, True, -1, 0, 1, 2, 2**62, 2**64, 0.5, "", "add", "call", "bool", [], [[1, 0]], {}]


@pytest.mark.parametrize("seed", [301, 305])
def test_an_altered_description_is_refused_or_well_formed(path, seed):
    rng, refused = random.Random(seed), 0

    def alter(document):
        places = list(slots(document["programs"]))
        (container, key), (other, other_key) = rng.sample(places, 2)
        container[key] = copy.deepcopy(rng.choice([other[other_key], rng.choice(ODD)]))
        if rng.random() < 0.1:
            del container[key]

    reloaded(path, random_program(seed))
    whole = path.read_bytes()
    for _ in range(60):
        path.write_bytes(whole)
        rewrite(path, alter)
        try:
            assert all(str(program) for program in read_archive(path).programs.values())
        except LoadError:
            refused += 1
    assert refused > 30


def test_an_input_cannot_stand_in_for_an_attribute(path):
    def edit(document):
        document["programs"][0][1]["body"]["ops"][0].update(inputs=[0, 0], attrs={})

    reloaded(path, trace(lambda k: prims.wrap_index(k, size=3), "int64[]"))
    rewrite(path, edit)
    with pytest.raises(LoadError, match="size"):
        read_archive(path)


def nest(document):
    body = document["programs"][0][1]["body"]
    for _ in range(200):
        op = {"op": "if", "inputs": [], "attrs": {}, "regions": [body], "outputs": [], "at": None}
        body = {"params": [], "names": [], "ops": [op], "results": []}
    document["programs"][0][1]["body"] = body


def reshape_input(shape):
    return lambda document: document["programs"][0][1]["body"].update(params=[["float32", shape]])


@pytest.mark.parametrize(
    "edit", [nest, *map(reshape_input, [[1] * 33, [2**40, 2**40], [[[1] + [0] * 33]]])]
)
def test_limits(path, edit):
    write_archive(path, small_archive())
    rewrite(path, edit)
    with pytest.raises(LoadError, match="the limit is"):
        read_archive(path)


def test_the_documented_example_loads_and_every_primitive_is_documented(path, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "format.md").read_text(encoding="utf-8")
    example = json.loads(page.split("```json")[1].split("```")[0])
    write_archive(path, Archive({}, {}, {}))
    rewrite(path, lambda document: document.update(programs=[["f", example]]))
    (result,) = interpret(read_archive(path).programs["f"], np.ones((2, 3), np.float32))
    assert result.tolist() == [[2, 2, 2]] * 2
    assert [name for name in PRIMITIVES if f"`{name}`" not in page] == []
