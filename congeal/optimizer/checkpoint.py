"""An optimizer's state under Paddle's keys, such as `linear_0.w_0_moment1_0`, and the way back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from congeal.optimizer.groups import Member
from congeal.runtime.creation import to_tensor
from congeal.runtime.tensor import Tensor

# The float32 copy of a half-precision parameter. These are saved in a dict of their own.
MASTER = "master_weights"


def entries(members: list[Member]) -> dict[str, Any]:
    """The state of the members by key."""
    result: dict[str, Any] = {}
    for name, member in _by_name(members).items():
        for slot, tensor in member.state.items():
            if slot == MASTER:
                result.setdefault(MASTER, {})[name] = tensor
            else:
                result[f"{name}_{slot}_0"] = tensor
    return result


def match(
    saved_entries: Mapping[str, Any],
    members: list[Member],
    make_state: Callable[[list[Member]], None],
) -> list[tuple[Tensor, Tensor]]:
    """Pairs of a state tensor and the saved value that it should take."""
    saved = _by_parameter(saved_entries, {slot for member in members for slot in member.state})
    named = _by_name(members)
    stateful = {name: member for name, member in named.items() if member.state}
    if saved.keys() <= named.keys() or stateful.keys() <= saved.keys():
        pairs = [(name, named[name]) for name in saved if name in named]
    elif len(saved) in (len(stateful), len(named)):
        pairs = list(zip(saved, (stateful if len(saved) < len(named) else named).values()))  # noqa: B905
    else:
        raise ValueError(
            f"the state is for {len(saved)} parameters, such as {next(iter(saved))!r}, but this "
            f"optimizer trains {len(stateful)} with other names"
        )
    make_state([member for _, member in pairs])
    writes = []
    for name, member in pairs:
        if saved[name].keys() != member.state.keys():
            raise ValueError(
                f"the state of {name!r} has {sorted(saved[name])}, not {sorted(member.state)}"
            )
        for slot, target in member.state.items():
            value = to_tensor(saved[name][slot], target.dtype)
            if value.shape != target.shape:
                raise ValueError(
                    f"the {slot} of {name!r} has the shape {value.shape}, not {target.shape}"
                )
            writes.append((target, value))
    return writes


def _by_name(members: list[Member]) -> dict[str, Member]:
    named: dict[str, Member] = {}
    for position, member in enumerate(members):
        name = member.parameter.name or f"tensor_{position}"
        named[f"{name}.{position}" if name in named else name] = member
    return named


def _by_parameter(saved_entries: Mapping[str, Any], slots: set[str]) -> dict[str, dict[str, Any]]:
    saved: dict[str, dict[str, Any]] = {}
    for key, value in saved_entries.items():
        if key == MASTER:
            continue
        slot = next((slot for slot in slots if key.endswith(f"_{slot}_0")), None)
        if slot is None:
            raise ValueError(f"{key!r} is not part of the state of this kind of optimizer")
        saved.setdefault(key.removesuffix(f"_{slot}_0"), {})[slot] = value
    for name, value in saved_entries.get(MASTER, {}).items():
        saved.setdefault(name, {})[MASTER] = value
    return saved
