"""The parameters that an optimizer is given, sorted into groups that share their options."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from congeal.regularizer import WeightDecayRegularizer
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.tensor import Tensor

Options: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Tensor]
Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None

_BELOW_ONE = ("beta1", "beta2")


class Member(NamedTuple):
    """A parameter in a group."""

    parameter: Tensor
    state: State  # empty until the parameter has been trainable
    options: Options  # those that differ from the group's


class Group(NamedTuple):
    """Parameters with the same options, in which `learning_rate` is a factor on the optimizer's."""

    members: list[Member]
    options: Options


def make_groups(parameters: Parameters, defaults: Options) -> list[Group]:
    """One group from tensors, or one from each dict of `params` and options."""
    if parameters is None or isinstance(parameters, (Tensor, Mapping)):
        raise TypeError(
            "an optimizer needs `parameters`: a list of tensors, such as `model.parameters()`, "
            "or a list of dicts with the key 'params'"
        )
    given: list[Any] = _in_order(parameters)
    if not (given and isinstance(given[0], Mapping)):
        given = [{"params": given}]
    groups = [_make_group(entry, {"learning_rate": 1.0} | defaults) for entry in given]
    identities = [id(member.parameter) for group in groups for member in group.members]
    if len(set(identities)) < len(identities):
        raise ValueError("a parameter appears in more than one parameter group")
    return groups


def _in_order(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, (set, frozenset)):
        raise TypeError("the order of parameters must not change between runs; use a list")
    return [items] if isinstance(items, Tensor) else list(items)


def _make_group(entry: Any, defaults: Options) -> Group:
    if not isinstance(entry, Mapping) or "params" not in entry:
        raise TypeError("each parameter group is a dict with the key 'params'")
    if unknown := entry.keys() - defaults.keys() - {"params", "name"}:
        raise ValueError(
            f"a parameter group has the unknown options {sorted(unknown)}; "
            f"this optimizer takes {sorted(defaults)}"
        )
    # A tied weight may be listed twice, and must still be updated once.
    parameters = {id(parameter): parameter for parameter in _in_order(entry["params"])}.values()
    for parameter in parameters:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"an optimizer updates tensors, not {type(parameter).__name__}")
        if parameter.dtype not in FLOATS and not parameter.stop_gradient:
            raise TypeError(f"an optimizer cannot update a tensor of {parameter.dtype}")
    options = {name: _checked(name, entry.get(name, value)) for name, value in defaults.items()}
    return Group([Member(parameter, {}, {}) for parameter in parameters], options)


def _checked(name: str, value: Any) -> Any:
    if name == "grad_clip":
        if value is not None and not callable(value):
            raise TypeError("`grad_clip` takes an object such as `nn.ClipGradByGlobalNorm(1.0)`")
    elif name == "weight_decay" and (value is None or isinstance(value, WeightDecayRegularizer)):
        pass
    elif isinstance(value, Tensor):
        if value.size != 1:
            raise ValueError(f"`{name}` must be one number, not a tensor of shape {value.shape}")
    elif not isinstance(value, numbers.Real):
        raise TypeError(f"`{name}` must be a number, not {type(value).__name__}")
    elif not float(value) >= 0 or (name in _BELOW_ONE and float(value) >= 1):
        limits = "be in [0, 1)" if name in _BELOW_ONE else "not be negative"
        raise ValueError(f"`{name}` must {limits}, but is {value}")
    elif not isinstance(value, bool):
        return float(value)
    return value
