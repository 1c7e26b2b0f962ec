"""Layers, their parameters, and the functions that they compute."""

from congeal.nn import functional, initializer
from congeal.nn.layer import Layer
from congeal.nn.layers.activation import (
    ELU,
    GELU,
    Hardsigmoid,
    Hardswish,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    ReLU6,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    Swish,
    Tanh,
)
from congeal.nn.layers.common import Dropout, Embedding, Flatten, Identity, Linear, Pad2D
from congeal.nn.layers.containers import LayerDict, LayerList, ParameterList, Sequential
from congeal.nn.layers.convolution import Conv1D, Conv2D, Conv2DTranspose
from congeal.nn.layers.loss import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from congeal.nn.layers.normalization import (
    BatchNorm,
    BatchNorm1D,
    BatchNorm2D,
    GroupNorm,
    LayerNorm,
)
from congeal.nn.layers.pooling import AdaptiveAvgPool2D, AvgPool2D, MaxPool2D
from congeal.nn.parameter import Parameter

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool2D",
    "AvgPool2D",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "Layer",
    "LayerDict",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2D",
    "NLLLoss",
    "Pad2D",
    "Parameter",
    "ParameterList",
    "ReLU",
    "ReLU6",
    "Sequential",
    "Sigmoid",
    "Silu",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Swish",
    "Tanh",
    "functional",
    "initializer",
]
