import numpy as np

import congeal as cg
from examples import resnet

# Every 125th logit of transformers' ResNet (PyTorch), with the same weights, for the images below.
EXPECTED = [
    [-10.13415, -9.46716, -8.71528, -8.98897, -9.71166, -10.75102, -4.6987, -8.39338],
    [-8.62469, -8.48469, -9.62872, -8.93193, -8.67122, -9.81031, -5.56618, -6.74248],
]


def test_logits_match_pytorchs(pretrained, reload):
    model = pretrained(resnet)
    image, channel, y, x = np.ogrid[:2, :3, :224, :224]
    waves = np.sin(x * y / (300 + 200 * channel + 900 * image))
    images = cg.to_tensor(waves + np.cos((x + channel * y) / (7 + 5 * image)), "float32")
    with cg.no_grad():
        eager, loaded = model(images), reload(model, resnet.INPUT_SPEC)(images)
    np.testing.assert_allclose(eager.numpy()[:, ::125], EXPECTED, atol=1e-4)
    np.testing.assert_allclose(loaded.numpy(), eager.numpy(), atol=1e-4)
    assert loaded.argmax(axis=1).tolist() == [879, 645]
