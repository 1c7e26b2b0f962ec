import gzip

import numpy as np
import pytest

import congeal as cg

IMAGES = bytes([0, 0, 8, 3, 0, 0, 0, 3, 0, 0, 0, 1, 0, 0, 0, 2, 0, 255, 51, 204, 255, 0])
LABELS = bytes([0, 0, 8, 1, 0, 0, 0, 3, 7, 0, 9])


def test_plain_and_compressed_files_in_the_default_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (folder := tmp_path / ".cache" / "congeal" / "mnist").mkdir(parents=True)
    (folder / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(IMAGES))
    (folder / "t10k-labels-idx1-ubyte").write_bytes(LABELS)
    reader = cg.dataset.mnist.test()
    for _ in range(2):
        images, labels = zip(*reader(), strict=True)
        np.testing.assert_array_equal(images, np.float32([[-1, 1], [-0.6, 0.6], [1, -1]]))
        assert labels == (7, 0, 9)
    with pytest.raises(FileNotFoundError, match="has no train-images-idx3-ubyte"):
        cg.dataset.mnist.train()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[:-1], "is cut off: it has 5 bytes of data, not 6"),
        (IMAGES[:9], "is cut off inside its header"),
        (b"", "is cut off inside its header"),
        (gzip.compress(IMAGES, mtime=0)[:-9], "is cut off or damaged"),
        (IMAGES + b"0", "is too long"),
        (LABELS, "is not an IDX file of bytes on 3 axes"),
        (IMAGES[:7] + b"\2" + IMAGES[8:-2], "has 2 images, but .*labels.* has 3"),
    ],
)
def test_a_bad_file_is_named(tmp_path, images, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(LABELS)
    with pytest.raises(ValueError, match=f"train-images-idx3-ubyte {message}"):
        cg.dataset.mnist.train(tmp_path)


def test_batches():
    assert list(cg.batch(lambda: range(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(cg.batch(lambda: range(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    with pytest.raises(ValueError, match="positive"):
        cg.batch(list, 0)
