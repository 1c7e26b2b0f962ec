"""Primitives with regions. Their type rules take the op's `regions` as a keyword.

The interpreter, the back ends and reverse mode each handle these themselves.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from congeal.runtime.dtypes import bool_
from congeal.runtime.ir import Block, TensorType, Value
from congeal.runtime.primitive import Primitive
from congeal.runtime.sizes import Size, Symbol, fresh_size, substitute, symbols_in

__all__ = ["Function", "call", "if_", "match_params", "recur", "while_"]


def _has_regions(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("control flow has no array implementation")


def _check_flag(name: str, flag: Value) -> None:
    if flag.dtype != bool_ or flag.ndim:
        raise TypeError(f"{name}: the condition must be a bool scalar, not {flag.type}")


def _check_alike(name: str, values: Sequence[Value], others: Sequence[Any]) -> None:
    if [(v.dtype, len(v.shape)) for v in values] != [(v.dtype, len(v.shape)) for v in others]:
        raise TypeError(f"{name}: {list(values)} and {list(others)} differ in dtype or rank")


def _is_inner(size: Size, *blocks: Block) -> bool:
    return any(s.origin is not None and s.origin.block in blocks for s in symbols_in(size))


def _if_type(flag: Value, regions: Sequence[Block]) -> list[TensorType]:
    _check_flag("if", flag)
    first, second = regions
    _check_alike("if", first.results, second.results)
    merged: dict[tuple[Size, Size], Size] = {}

    def merge(a: Size, b: Size) -> Size:
        if a == b and not _is_inner(a, first, second):
            return a
        return merged.setdefault((a, b), fresh_size())

    pairs = zip(first.results, second.results, strict=True)
    return [TensorType(a.dtype, tuple(map(merge, a.shape, b.shape))) for a, b in pairs]


# Runs its first region if the flag is set, and else its second. Neither has parameters.
if_ = Primitive("if", _if_type, _has_regions, kind="control")


def match_params(name: str, params: Sequence[Value], args: Sequence[Value]) -> dict[Symbol, Size]:
    """The size that `args` give to each symbol that `params` define; the rest must be provable."""
    _check_alike(name, params, args)
    pairs = list(zip(params, args, strict=True))
    bound = {s: arg.shape[s.axis] for param, arg in pairs for s in param.defined_symbols()}
    for param, arg in pairs:
        if substitute(param.shape, lambda s: bound.get(s, s.size)) != arg.shape:
            raise ValueError(f"{name}: {arg.type} is not provably a {param.type}")
    return bound


def _while_type(flag: Value, *initial: Value, regions: Sequence[Block]) -> list[TensorType]:
    (body,) = regions
    _check_flag("while", flag)
    _check_flag("while", body.results[0])
    match_params("while", body.params, body.results[1:])
    final = {symbol: fresh_size() for symbol in match_params("while", body.params, initial)}
    return [
        TensorType(p.dtype, substitute(p.shape, lambda s: final.get(s, s.size)))
        for p in body.params
    ]


# Takes (flag, *carried). While the flag is set, its region turns `carried` into the next
# (flag, *carried). A size that changes from pass to pass is a symbol that a parameter defines.
while_ = Primitive("while", _while_type, _has_regions, kind="control")


@dataclass(eq=False)
class Function:
    """What a `call` and the `recur` ops inside it share: the body, and the results' types.

    A size of a result is None where it is not the same, and known outside, for every call.
    """

    body: Block
    results: list[tuple[Any, tuple[Size | None, ...]]]


def _recur_type(*args: Value, function: Function) -> list[TensorType]:
    match_params("call", function.body.params, args)
    return [
        TensorType(dtype, tuple(fresh_size() if size is None else size for size in shape))
        for dtype, shape in function.results
    ]


def _call_type(*args: Value, function: Function, regions: Sequence[Block]) -> list[TensorType]:
    (body,) = regions
    types = _recur_type(*args, function=function)
    _check_alike("call", body.results, types)
    for value, (_, shape) in zip(body.results, function.results, strict=True):
        for got, declared in zip(value.shape, shape, strict=True):
            if declared is not None and (got != declared or _is_inner(got, body)):
                raise ValueError(f"call: {value.type} is not provably of the shape {list(shape)}")
    return types


# Runs its region, which is `function.body`. Inside it, `recur` runs that region again.
call = Primitive("call", _call_type, _has_regions, kind="control")
recur = Primitive("recur", _recur_type, _has_regions, kind="control")
