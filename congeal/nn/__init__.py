"""Layers, their parameters, and the functions that they compute."""

from typing import TYPE_CHECKING

from congeal.lazy import on_first_use
from congeal.nn.layer import Layer
from congeal.nn.parameter import Parameter

if TYPE_CHECKING:
    from congeal.nn import functional, initializer, utils
    from congeal.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
    from congeal.nn.layers import loss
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
    from congeal.nn.layers.attention import MultiHeadAttention
    from congeal.nn.layers.cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
    from congeal.nn.layers.common import Dropout, Embedding, Flatten, Identity, Linear, Pad2D
    from congeal.nn.layers.containers import LayerDict, LayerList, ParameterList, Sequential
    from congeal.nn.layers.convolution import Conv1D, Conv2D, Conv2DTranspose, Conv3D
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
    from congeal.nn.layers.pooling import AdaptiveAvgPool2D, AvgPool2D, MaxPool2D, Upsample
    from congeal.nn.layers.recurrent import GRU, LSTM, RNN, BiRNN
    from congeal.nn.layers.transformer import (
        Transformer,
        TransformerDecoder,
        TransformerDecoderLayer,
        TransformerEncoder,
        TransformerEncoderLayer,
    )

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "AdaptiveAvgPool2D",
    "AvgPool2D",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BiRNN",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "GRUCell",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LSTMCell",
    "Layer",
    "LayerDict",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2D",
    "MultiHeadAttention",
    "NLLLoss",
    "Pad2D",
    "Parameter",
    "ParameterList",
    "RNNCellBase",
    "ReLU",
    "ReLU6",
    "Sequential",
    "Sigmoid",
    "Silu",
    "SimpleRNNCell",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Swish",
    "Tanh",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Upsample",
    "functional",
    "initializer",
    "loss",
    "utils",
]

__getattr__, __dir__ = on_first_use(
    __name__,
    ".clip",
    ".layers.activation",
    ".layers.common",
    ".layers.containers",
    ".layers.convolution",
    ".layers.normalization",
    ".layers.pooling",
    ".layers.loss",
    ".layers",
    ".layers.attention",
    ".layers.cells",
    ".layers.recurrent",
    ".layers.transformer",
    functional=".functional",
    initializer=".initializer",
    utils=".utils",
)
