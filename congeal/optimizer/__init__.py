"""Optimizers. A step works eagerly, and inside `to_static` as part of one program."""

from congeal.optimizer import lr
from congeal.optimizer.adam import Adam, AdamW
from congeal.optimizer.adaptive import Adagrad, RMSProp
from congeal.optimizer.optimizer import Optimizer
from congeal.optimizer.sgd import SGD, Momentum

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
