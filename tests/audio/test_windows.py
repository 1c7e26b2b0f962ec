import numpy as np
import pytest
import scipy.signal

import congeal as cg

WINDOWS = [
    "hann",
    "hamming",
    "blackman",
    "taylor",
    ("taylor", 6, 80),
    ("taylor", 1, 20),
    ("taylor", 3, 25, False),
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("fftbins", [True, False])
def test_windows_equal_scipys(window, fftbins):
    for length in (1, 2, 7, 64):
        result = cg.audio.functional.get_window(window, length, fftbins).numpy()
        expected = scipy.signal.get_window(window, length, fftbins)
        np.testing.assert_allclose(result, expected, atol=1e-13, strict=True)


def test_dtype_and_empty_window():
    assert cg.audio.functional.get_window("hann", 4, dtype="float32").dtype == "float32"
    assert cg.audio.functional.get_window("taylor", 0).shape == [0]


@pytest.mark.parametrize(
    ("window", "length", "message"),
    [
        ("square", 4, "unknown window"),
        (("hann", 2), 4, "too many"),
        ("hann", -1, "negative"),
        (("taylor", 0, 30), 4, "nbar"),
    ],
)
def test_bad_arguments(window, length, message):
    with pytest.raises(ValueError, match=message):
        cg.audio.functional.get_window(window, length)
