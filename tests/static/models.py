"""A small classifier with all that differs between training and test."""

from types import SimpleNamespace

import numpy as np

import congeal.nn.functional as F
from congeal import nn, static

_random = np.random.default_rng(0)
FEED = {
    "image": _random.normal(size=(6, 1, 5, 5)).astype("float32"),
    "label": _random.integers(0, 3, (6, 1)),
}


def classifier(channels=2):
    return nn.Sequential(
        nn.Conv2D(1, channels, 3),
        nn.BatchNorm2D(channels),
        nn.Tanh(),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(channels * 9, 3),
    )


def build(optimizer=None, channels=2):
    """Add the classifier to the default programs; `optimizer` makes one, without parameters."""
    image = static.data("image", [None, 1, 5, 5])
    label = static.data("label", [None, 1], "int64")
    net = classifier(channels)
    logits = net(image)
    loss = F.cross_entropy(logits, label)
    if optimizer is not None:
        optimizer().minimize(loss)
    main, startup = static.default_main_program(), static.default_startup_program()
    return SimpleNamespace(**locals())


def weight(name):
    return np.array(static.global_scope().find_var(name).get_tensor())


def weights(program):
    return {x.name: weight(x.name) for x in program.list_vars() if x.persistable}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)
