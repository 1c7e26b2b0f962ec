"""Convolution of volumes, against SciPy."""

import numpy as np
import pytest
from scipy.signal import correlate

import congeal as cg
from congeal import kernels
from tests.ops.tracing import trace


@pytest.mark.parametrize("backend", kernels.BACKENDS)
def test_groups_strides_padding_and_dilation(backend):
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2, 4, 7, 5, 6)), rng.normal(size=(6, 2, 2, 3, 2))
    spread = np.zeros((6, 2, 3, 3, 2))
    spread[:, :, ::2] = weight
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0), (2, 2)])
    expected = [
        [correlate(item[o // 3 * 2 :][:2], spread[o], "valid")[0, ::2, :, ::3] for o in range(6)]
        for item in padded
    ]

    def convolve(x, weight):
        return cg.nn.functional.conv3d(x, weight, None, [2, 1, 3], [1, 0, 2], [2, 1, 1], groups=2)

    program = trace(convolve, ("float64", "n 4 d h w"), ("float64", "6 2 2 3 2"))
    (compiled,) = kernels.compile_program(program, backend).run(x, weight)
    np.testing.assert_allclose(compiled, expected, atol=1e-10)
    np.testing.assert_allclose(convolve(*map(cg.to_tensor, (x, weight))), expected, atol=1e-10)


def test_the_layer_with_channels_last():
    layer = cg.nn.Conv3D(2, 5, 3, padding="SAME", data_format="NDHWC")
    assert layer(cg.ones([1, 4, 3, 6, 2])).shape == [1, 4, 3, 6, 5]
