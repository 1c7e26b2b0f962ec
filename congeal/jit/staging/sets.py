"""Sets whose members depend on tensors. Such a set holds one `Members`, with a list of them."""

from __future__ import annotations

from typing import Any

from congeal.jit.staging import lists
from congeal.jit.staging.session import current
from congeal.jit.staging.standard import mappings
from congeal.jit.staging.values import is_staged_key, is_staged_set, make_set, members_of


def in_any_order(items: Any) -> Any:
    """`items`, for a use to which the order of a set does not matter."""
    return members_of(items) if is_staged_set(items) else items


def _listed(items: Any) -> list[Any]:
    session = current()
    listed = session.callee(list)(in_any_order(items))
    for item in listed if type(listed) is list else ():
        session.guards.use_as_key(item)
    return listed


def _is_plain(*groups: Any) -> bool:
    return all(type(group) is list and not any(map(is_staged_key, group)) for group in groups)


def combine(name: str, left: Any, right: Any) -> Any:
    """The set for `|`, `&`, `-` or `^`, by the operator's name; `right` may be any iterable."""
    session, mine, theirs = current(), members_of(left), _listed(right)
    if _is_plain(mine, theirs):
        return getattr(set(left), f"__{name}__")(set(theirs))
    session.needs_python_loop()
    if name == "or":
        return make_set(session.callee(mappings.distinct)(mine, theirs))
    if name == "xor":
        return combine("sub", combine("or", left, theirs), combine("and", left, theirs))
    return make_set(session.callee(mappings.kept)(mine, theirs, name == "and"))


def change(name: str, target: set[Any], other: Any) -> None:
    """As `combine`, in place."""
    listed = _listed(other)
    if _is_plain(members_of(target), listed):  # Python's own, which keeps the set's order
        lists.touch_contents(target)
        target.update(listed) if name == "or" else getattr(target, f"__i{name}__")(set(listed))
        return
    result = combine(name, target, listed)
    lists.touch_contents(target)
    target.clear()
    target.update(result)


def collect(items: Any = (), /) -> set[Any]:
    """`set(items)`."""
    change("or", made := set[Any](), items)
    return made


def compare(left: Any, name: str, right: Any) -> Any:
    """An ordering of two sets, by the operator's name."""
    left_only, right_only = (
        current().callee(len)(combine("sub", *pair)) > 0 for pair in ((left, right), (right, left))
    )
    outcomes = {
        "le": left_only ^ True,
        "ge": right_only ^ True,
        "lt": (left_only ^ True) & right_only,
        "gt": (right_only ^ True) & left_only,
        "ne": left_only | right_only,
        "eq": (left_only | right_only) ^ True,
    }
    return outcomes[name]
