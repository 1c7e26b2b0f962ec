"""Ten steps of each optimizer, with each of its options, on the same small network."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import paddle

import congeal
from conformance.comparison import Outcome, compare, copy_state, judge

STEPS = 10

# Each is a function of the library, since options such as `grad_clip` are objects of its own.
SHARED = {
    "plain": lambda fw: {},
    "weight decay": lambda fw: {"weight_decay": 0.1},
    "L1 decay": lambda fw: {"weight_decay": fw.regularizer.L1Decay(0.01)},
    "clip by value": lambda fw: {"grad_clip": fw.nn.ClipGradByValue(0.02)},
    "clip by norm": lambda fw: {"grad_clip": fw.nn.ClipGradByNorm(0.1)},
    "clip by global norm": lambda fw: {"grad_clip": fw.nn.ClipGradByGlobalNorm(0.1)},
    "schedule": lambda fw: {"learning_rate": fw.optimizer.lr.StepDecay(0.05, 3, 0.5)},
}
OWN: dict[str, list[dict[str, Any]]] = {
    "SGD": [],
    # Not `rescale_grad`, nor AdamW's `lr_ratio`: Paddle applies neither on the CPU.
    "Momentum": [{"use_nesterov": True}, {"momentum": 0.5}],
    "Adam": [{"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3}, {"amsgrad": True, "beta2": 0.5}],
    "AdamW": [{"amsgrad": True}, {"apply_decay_param_fun": lambda name: ".w_" in name}],
    "RMSProp": [{"centered": True}, {"momentum": 0.9, "rho": 0.8, "epsilon": 1e-3}],
    "Adagrad": [{"initial_accumulator_value": 0.1, "epsilon": 1e-3}],
}


def check(only: str) -> Iterator[Outcome]:
    """An outcome for each optimizer with each set of options."""
    for optimizer, own in OWN.items():
        settings = SHARED | {", ".join(options): lambda fw, o=options: o for options in own}
        for label, options in settings.items():
            name = f"{optimizer} ({label})"
            if only in name and name != "AdamW (L1 decay)":  # its decay is only ever a number
                yield judge(name, partial(_compare, optimizer, options))


def _network(fw: Any) -> Any:
    special = fw.ParamAttr(learning_rate=0.5, regularizer=fw.regularizer.L2Decay(0.05))
    return fw.nn.Sequential(fw.nn.Linear(5, 8, special), fw.nn.Tanh(), fw.nn.Linear(8, 3))


def _train(fw: Any, network: Any, name: str, options: dict[str, Any]) -> list[float]:
    options = {"learning_rate": 0.05} | options
    optimizer = getattr(fw.optimizer, name)(parameters=network.parameters(), **options)
    losses = []
    for batch in np.random.default_rng(0).normal(size=(STEPS, 16, 8)).astype("float32"):
        loss = fw.nn.functional.mse_loss(
            network(fw.to_tensor(batch[:, :5])), fw.to_tensor(batch[:, 5:])
        )
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        if not isinstance(options["learning_rate"], float):
            options["learning_rate"].step()
        losses.append(float(loss))
    return losses


def _compare(name: str, options: Any) -> None:
    paddle.seed(0)
    theirs, ours = _network(paddle), _network(congeal)
    copy_state(theirs, ours)
    losses = _train(paddle, theirs, name, options(paddle))
    compare(losses, _train(congeal, ours, name, options(congeal)), "the losses", 1e-5)
    compare(theirs, ours, "the weights", 1e-4)
