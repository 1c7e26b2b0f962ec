"""A seeded part of `make fuzz-files`, and faults that chance would rarely find."""

import dataclasses
import gzip
import pickle
import subprocess
import sys

import pytest

import congeal as cg
from congeal.jit.archive import LoadError, decode_error_type
from tests.jit.damage.alterations import refit
from tests.jit.golden.answers import FOLDER

TENSOR, NONE = ["tensor", ["float32", [None]], []], ["constant", None, []]


@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_hundred_damaged_files(pytestconfig):
    command = [sys.executable, "-m", "tests.jit.damage", "--count", "100"]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


def load_with(tmp_path, edit, name="recursion"):
    refit(FOLDER / f"{name}.congeal", tmp_path / "x.congeal", lambda d, _: edit(d["manifest"]))
    return cg.jit.load(tmp_path / "x")


def returning(*nodes):
    table = [TENSOR, *nodes, ["exit", None, [len(nodes)]]]
    return lambda manifest: manifest["methods"][0][1].update(result=table)


def pairs(count, width):
    return [["list", ["list", None], [at] * width] for at in range(count)]


def record(name, fields, keys):
    return ["object", [[__name__, name, fields], {"tuple": keys}], [0] * len(keys)]


BAD_RESULTS = {
    "nesting of a result": pairs(200, 1),
    "size of a result": pairs(60, 2),
    "3 children": [["slice", None, [0]]],
    "integer bounds": [["range", None, [0, 0, 0]]],
    "bad choice": [["choice", None, []]],
    "only at its root": [["exit", None, [0]]],
    "lacks a value": [["unbound", None, []], ["list", ["list", None], [0, 1]]],
    "one key for each child": [["dict", ["dict", {"tuple": []}], [0]]],
    "cannot be hashed": [["dict", ["dict", {"tuple": [{"list": []}]}], [0]]],
    "columns do not fit": [["run", [NONE], [0]]],
    "each hole": [["text", {"tuple": ["a"]}, [0]]],
    "digits": [["text", {"tuple": [{"tuple": ["", "99999999"]}]}, [0]]],
    "not a plain name": [record("R", ["x"], ["__class__"])],
    "cannot be made": [record("R", ["class"], ["x"])],
    "cannot be a 'function'": [["function", None, [0]]],
    "without arguments": [["exception", {"module": "", "name": "E", "base": "OSError"}, [0] * 3]],
}


@pytest.mark.parametrize("message", BAD_RESULTS)
def test_a_result_that_cannot_be_built(tmp_path, message):
    with pytest.raises(LoadError, match=message):
        load_with(tmp_path, returning(*BAD_RESULTS[message]))


@pytest.mark.parametrize(
    "key",
    ["inner", "inner.bias", "__deepcopy__", "a..b", "forward", "a.training", "a." * 200 + "b"],
)
def test_a_weight_with_a_bad_key(tmp_path, key):
    with pytest.raises(LoadError):
        load_with(tmp_path, lambda m: m["weights"].append([key, "calls", "buffer"]), "layer")


@pytest.mark.parametrize("key", ["_keys.w", "_parameters.w", "eval.w"])
def test_a_weight_hides_no_attribute(tmp_path, key):
    loaded = load_with(
        tmp_path, lambda m: m["weights"].insert(0, [key, "calls", "buffer"]), "layer"
    )
    assert loaded(cg.ones([1, 3]))[1] == loaded.state_dict()[key] == 1


@dataclasses.dataclass
class Plain:
    x: object


@dataclasses.dataclass
class Finalised:
    x: object

    def __del__(self):
        pytest.fail("the file chose this code")


class Eventful(ValueError):
    def __new__(cls, *args):
        pytest.fail("the file chose this code")


def test_a_class_is_used_only_if_none_of_its_code_would_run(tmp_path):
    for cls in (Plain, Finalised):
        loaded = load_with(tmp_path, returning(record(cls.__name__, ["x"], ["x"])))
        result = loaded(cg.to_tensor([3.0]), cg.to_tensor(2))
        assert result.x.tolist() == [9] and isinstance(result, cls) == (cls is Plain)
    error = decode_error_type({"module": __name__, "name": "Eventful", "base": "ValueError"})
    assert isinstance(error("text"), ValueError) and error is not Eventful


def test_the_path_of_an_argument_reaches_no_attribute(tmp_path):
    def edit(manifest):
        manifest["methods"][0][1]["inputs"][0][2] = {"list": ["T"]}

    with pytest.raises(ValueError, match="missing"):
        load_with(tmp_path, edit)(cg.to_tensor([3.0]), n=cg.to_tensor(2))


def test_small_files_do_not_grow_without_bound(tmp_path, monkeypatch):
    shared = []
    for _ in range(80):
        shared = [shared, shared]
    (tmp_path / "shared").write_bytes(pickle.dumps(shared, 4))
    first, second = cg.load(tmp_path / "shared")
    assert first is second
    for body in (
        b"})" + b"\x85" * 10**6 + b"Ns",
        b"})" + b"2\x86" * 60 + b"Ns",
        b"Nr\xff\xff\xff\x7f",
    ):
        (tmp_path / "bomb").write_bytes(b"\x80\x04" + body + b".")
        with pytest.raises(ValueError, match="too large|gaps"):
            cg.load(tmp_path / "bomb")
    monkeypatch.setattr("congeal.dataset.mnist._MOST_UNPACKED_BYTES", 1000)
    for name in ("images-idx3", "labels-idx1"):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(bytes(2000)))
    with pytest.raises(ValueError, match="more than 1000 bytes"):
        cg.dataset.mnist.train(tmp_path)
