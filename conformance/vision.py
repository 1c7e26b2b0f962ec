"""The model families of `paddle.vision`, run from Paddle's installed source on congeal."""

import ast
import functools
import importlib
import importlib.util
import inspect
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import paddle

import congeal
from conformance.comparison import Outcome, compare, copy_state, judge
from conformance.swapping import namespace, swapped_import

# A constructor, and the side of its images.
MODELS = {
    "LeNet": 28,
    "alexnet": 224,
    "vgg11": 64,
    "resnet18": 64,
    "resnet50": 64,
    "resnext50_32x4d": 64,
    "mobilenet_v1": 64,
    "mobilenet_v2": 64,
    "mobilenet_v3_small": 64,
    "shufflenet_v2_x0_5": 64,
    "shufflenet_v2_swish": 64,
    "squeezenet1_0": 96,
    "squeezenet1_1": 96,
}


def check(only: str) -> Iterator[Outcome]:
    """An outcome for each model in each precision."""
    for name, side in MODELS.items():
        for dtype in ("float32", "float64") if only in name else ():
            yield judge(f"{name} in {dtype}", functools.partial(_compare, name, side, dtype))


def _no_download(*_: Any) -> NoReturn:
    raise NotImplementedError("the comparison uses no pretrained weights")


def _import(name: str, globals: Any, locals: Any, fromlist: Any, level: int) -> Any:
    name = importlib.util.resolve_name("." * level + name, globals["__package__"])
    if name == "paddle.utils.download":
        return SimpleNamespace(get_weights_path_from_url=_no_download)
    if name == "paddle.base.param_attr":  # the private home of `paddle.ParamAttr`
        return congeal
    if name == "paddle.vision.ops":  # the rest of it calls Paddle's C++ operators
        return _load(name, ("annotations", "Sequential", *fromlist))
    if name.startswith("paddle.vision."):
        return _load(name)
    return swapped_import(name, None, None, fromlist)


@functools.cache
def _load(name: str, only: tuple[str, ...] = ()) -> SimpleNamespace:
    """A module of Paddle's run on congeal; or just its statements that bind the names `only`."""
    tree = ast.parse(inspect.getsource(importlib.import_module(name)))
    if only:
        tree.body = [
            statement
            for statement in tree.body
            if any(getattr(s, "name", "") in only for s in getattr(statement, "names", [statement]))
        ]
    variables = namespace(name, __import__=_import) | {"__package__": name.rpartition(".")[0]}
    exec(compile(tree, name, "exec"), variables)
    return SimpleNamespace(**variables)


def _compare(name: str, side: int, dtype: str) -> None:
    """The outputs in training and in evaluation; in float64, the statistics and gradients too.

    In float32, rounding flips a few ReLUs of a deep network, and with them its gradients.
    """
    paddle.seed(0)
    build = getattr(paddle.vision.models, name)
    theirs, ours = build(num_classes=10), getattr(_load(build.__module__), name)(num_classes=10)
    copy_state(theirs.to(dtype=dtype), ours.to(dtype=dtype))
    images = np.random.default_rng(0).normal(size=(2, 1 if name == "LeNet" else 3, side, side))
    results = []
    for fw, model in (paddle, theirs), (congeal, ours):
        x = fw.to_tensor(images, dtype)
        for layer in model.sublayers():
            if isinstance(layer, fw.nn.Dropout):  # the libraries' random numbers differ
                layer.eval()
        with fw.no_grad():
            training = model(x)
        model.eval()
        logits = model(x)
        fw.nn.functional.cross_entropy(logits, fw.to_tensor([3, 7])).backward()
        results.append({"training": training, "evaluation": logits})
    compare(*results, "the logits", 1e-3 if dtype == "float32" else 1e-5)
    if dtype == "float64":
        compare(theirs, ours, "the state", 1e-5)
