import os
import stat

import numpy as np
import pytest

from congeal.io.files import read_tensors, replacing, write_tensors
from congeal.runtime import dtypes

LAYOUTS = {
    "dense": lambda a: a,
    "scalar": lambda a: a[1, 1, ...],
    "empty": lambda a: a[:, :0],
    "transposed": lambda a: a.T,
    "strided": lambda a: a[::-1, ::2],
    "broadcast": lambda a: np.broadcast_to(a[0], (2, 4)),
}


@pytest.mark.parametrize("dtype", dtypes.NAMES)
def test_arrays_come_back_as_they_were(tmp_path, dtype):
    source = (np.arange(12).reshape(3, 4) % 5).astype(dtypes.as_dtype(dtype))
    arrays = {name: layout(source) for name, layout in LAYOUTS.items()}
    path = tmp_path / "new" / "folder" / "file"
    write_tensors(path, arrays, "tëxt")
    loaded, text = read_tensors(path)
    assert text == "tëxt" and loaded.keys() == arrays.keys()
    for name, array in loaded.items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert array.flags.owndata and array.flags.writeable


def test_foreign_byte_order_no_text_and_no_arrays(tmp_path):
    write_tensors(tmp_path / "a", {"x": np.array([1, 2], ">i4")})
    arrays, text = read_tensors(tmp_path / "a")
    assert arrays["x"].tolist() == [1, 2] and text is None
    write_tensors(tmp_path / "b", {}, "only text")
    assert read_tensors(tmp_path / "b") == ({}, "only text")


def test_bytes_do_not_depend_on_the_order_of_arrays(tmp_path):
    arrays = {f"w{i}": np.full(i % 3, i, ["int8", "float32"][i % 2]) for i in range(20)}
    write_tensors(tmp_path / "a", arrays, "text")
    write_tensors(tmp_path / "b", dict(reversed(arrays.items())), "text")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "file"
    write_tensors(path, {"x": np.ones(3)})
    before = path.read_bytes()
    with pytest.raises(TypeError, match="not a supported dtype"):
        write_tensors(path, {"x": np.ones(3, complex)})
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        with open(temporary, "wb") as file:
            file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == before and os.listdir(tmp_path) == ["file"]


def test_permissions_are_the_usual_or_the_old_ones(tmp_path):
    (tmp_path / "usual").touch()
    path = tmp_path / "file"
    write_tensors(path, {})
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    write_tensors(path, {})
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_overwriting_does_not_reach_loaded_arrays(tmp_path):
    path = tmp_path / "file"
    write_tensors(path, {"x": np.ones(5000)})
    arrays, _ = read_tensors(path)
    path.write_bytes(b"")
    assert arrays["x"].sum() == 5000


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:5],
        lambda data: data[:30],
        lambda data: data[:-1],
        lambda data: data + b"more",
        lambda data: b"\xff" * 8 + data[8:],
        lambda data: data.replace(b"F32", b"U32"),
        lambda data: data[:-1] + b"\x07",
    ],
)
def test_damage_is_an_error_that_names_the_file(tmp_path, damage):
    path = tmp_path / "weights"
    write_tensors(path, {"x": np.ones(3, "float32"), "y": np.ones(2, bool)}, "text")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match="weights is damaged"):
        read_tensors(path)


def test_bad_paths_and_names(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_tensors(tmp_path / "absent")
    with pytest.raises(IsADirectoryError):
        write_tensors(tmp_path, {})
    with pytest.raises(ValueError, match="reserves"):
        write_tensors(tmp_path / "file", {"__metadata__": np.ones(1)})
