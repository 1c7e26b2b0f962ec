import collections
import json
import os
import pickle

import numpy as np
import pytest

import congeal as cg
from congeal.io.files import read_tensors, write_tensors
from congeal.runtime import dtypes

WEIGHT = np.arange(6, dtype="float32").reshape(2, 3)


def test_nested_state_comes_back(tmp_path):
    plain = {"step": 2**70, 3: (None, True, "é", [float("inf"), 0.1]), (1, 2): {}, "tensor": "x"}
    weight = cg.to_tensor(WEIGHT)
    tensors = {"a.b": weight, "a": {"b": weight[:, 1]}, "tied": weight, "array": WEIGHT.T}
    cg.save({"plain": plain, "loss": np.float32(0.5)} | tensors, tmp_path / "state")
    state = cg.load(tmp_path / "state")
    assert list(state) == ["plain", "loss", *tensors]
    assert state["plain"] == plain and state["loss"] == 0.5
    assert state["a.b"].tolist() == WEIGHT.tolist() and state["tied"] is state["a.b"]
    assert state["a"]["b"].tolist() == [1, 4]
    assert isinstance(state["array"], cg.Tensor) and state["array"].tolist() == WEIGHT.T.tolist()


def test_one_tensor_and_return_numpy(tmp_path):
    cg.save(cg.to_tensor(1.5, "bfloat16"), tmp_path / "one")
    loaded = cg.load(tmp_path / "one", return_numpy=True)
    np.testing.assert_array_equal(loaded, np.array(1.5, dtypes.bfloat16), strict=True)


def test_plain_safetensors_both_ways(tmp_path):
    cg.save({"fc.weight": WEIGHT}, tmp_path / "ours")
    assert list(read_tensors(tmp_path / "ours")[0]) == ["fc.weight"]
    for padding in range(1, 300, 8):  # some of these headers start with the byte of a pickle
        write_tensors(tmp_path / "plain", {"w" * padding: WEIGHT})
        assert cg.load(tmp_path / "plain")["w" * padding].tolist() == WEIGHT.tolist()


def test_what_cannot_be_saved_is_named_and_the_old_file_stays(tmp_path):
    cg.save([1], tmp_path / "state")
    optimizer = cg.optimizer.SGD(parameters=[])
    with pytest.raises(TypeError, match=r"SGD at 'parts.0'; save its `state_dict\(\)`"):
        cg.save({"parts": [optimizer]}, tmp_path / "state")
    assert cg.load(tmp_path / "state") == [1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "newer congeal"),
        ({"format": "other"}, "jit.load"),
        ({"outline": {"tensor": "absent"}}, "outline is damaged"),
        ({"outline": {"set": []}}, "outline is damaged"),
        ({"checksums": {"w": 0}}, "data of 'w' is damaged"),
    ],
)
def test_bad_files(tmp_path, change, message):
    path = tmp_path / "state"
    cg.save({"w": WEIGHT}, path)
    arrays, text = read_tensors(path)
    write_tensors(path, arrays, json.dumps(json.loads(text) | change))
    with pytest.raises(ValueError, match=f"cannot load .*state: .*{message}"):
        cg.load(path)


def test_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        cg.load(tmp_path / "absent")


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_paddles_pickles(tmp_path, protocol):
    stored = collections.OrderedDict(
        weight=np.asfortranarray(WEIGHT),
        named=[Call(tuple, ("linear_0.w_0", WEIGHT)), np.float64(0.5)],
        bare=Call(eval, "data", {"data": WEIGHT.astype(">f8")}),
        half=WEIGHT.astype(dtypes.bfloat16).view("uint16"),
        empty=np.zeros((0, 2), bool),
    )
    stored["StructuredToParameterName@@"] = {"weight": "linear_0.w_0"}
    stored["UnpackBigParamInfor@@"] = {"big": {"OriginShape": (2, 3), "slices": ["a", "b"]}}
    stored["a"], stored["b"] = WEIGHT
    (tmp_path / "model.pdparams").write_bytes(pickle.dumps(stored, protocol))
    state = cg.load(tmp_path / "model.pdparams")
    assert list(state) == ["weight", "named", "bare", "half", "empty", "big"]
    for tensor in (state["weight"], state["named"][0], state["bare"], state["half"], state["big"]):
        assert tensor.tolist() == WEIGHT.tolist()
    assert state["half"].dtype == dtypes.bfloat16 and state["named"][1] == 0.5
    assert state["empty"].shape == [0, 2]


def test_a_pickle_runs_nothing(tmp_path):
    marker, path = str(tmp_path / "made"), tmp_path / "model.pdparams"
    contents = [
        pickle.dumps(Call(os.mkdir, marker), 4),
        pickle.dumps(Call(eval, f"__import__('os').mkdir({marker!r})", {}), 4),
        pickle.dumps(np.array([{}], object), 4),
        pickle.dumps({"w": WEIGHT}, 4)[:-20],
    ]
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cannot load .*model.pdparams"):
            cg.load(path)
    assert not os.path.exists(marker)
