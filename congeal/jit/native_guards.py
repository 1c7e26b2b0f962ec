"""Translates the guards of a small program for the native shortcut, which halves a call's cost.

Each becomes a stricter test that only fetches attributes and items and compares identities. A call
that fails one goes on to the guards in Python, which have the last word.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable, Sequence
from typing import Any

from congeal.kernels.cpu.shortcut import MAX_REGISTERS, Action, Instruction, make_shortcut

_MOST_FETCHES = 32  # beyond this, Python's specialised look-ups are the quicker


class _Untranslatable(Exception):
    pass


class _Translation:
    def __init__(self, namespace: dict[str, Any], count: int) -> None:
        self.namespace, self.count = namespace, count
        self.constants: list[Any] = []
        self.instructions: list[Instruction] = []
        # Constants have negative numbers until it is known how many there are.
        self._names = {f"a{at}": at for at in range(count)}
        self._fetched: dict[Instruction, int] = {}

    def constant(self, value: Any) -> int:
        if not any(known is value for known in self.constants):
            self.constants.append(value)
        return ~next(at for at, known in enumerate(self.constants) if known is value)

    def value(self, node: ast.expr) -> int:
        match node:
            case ast.Constant(value):
                return self.constant(sys.intern(value) if type(value) is str else value)
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Name(name) if name in self.namespace:
                return self.constant(self.namespace[name])
            case ast.Attribute(ast.Name("state") as owner, name) if name != "__dict__":
                # Finding this thread's attributes is slow, so it is done once.
                return self._fetch(
                    Action.ITEM, ast.Attribute(owner, "__dict__"), ast.Constant(name)
                )
            case ast.Attribute(owner, name):
                return self._fetch(Action.ATTRIBUTE, owner, ast.Constant(name))
            case ast.Subscript(owner, key):
                return self._fetch(Action.ITEM, owner, key)
        raise _Untranslatable

    def _fetch(self, action: Action, owner: ast.expr, key: ast.expr) -> int:
        instruction = Instruction(action, self.value(owner), self.value(key))
        if instruction not in self._fetched:
            self._fetched[instruction] = self.count + len(self._fetched)
            self.instructions.append(instruction)
        if len(self._fetched) > _MOST_FETCHES:
            raise _Untranslatable
        return self._fetched[instruction]

    def require(self, node: ast.expr) -> None:
        match node:
            case ast.BoolOp(ast.And(), parts):
                for part in parts:
                    self.require(part)
            case ast.BoolOp(ast.Or(), [usual, *_]):
                self.require(usual)
            case ast.Compare(ast.Call(ast.Name("type"), [subject]), [ast.Is()], [kind]):
                self._test(Action.HAS_TYPE, subject, kind)
            case ast.Compare(subject, [ast.Is()], [other]):
                self._test(Action.IS, subject, other)
            case ast.Compare(subject, [ast.Eq()], [other]) if self._equals_itself(other):
                self._test(Action.IS, subject, other)
            case ast.UnaryOp(ast.Not(), subject):
                self._test(Action.IS, subject, ast.Constant(False))
            case _:
                self._test(Action.IS, node, ast.Constant(True))

    def _equals_itself(self, node: ast.expr) -> bool:
        at = self.value(node)
        return at < 0 and type(x := self.constants[~at]) in (int, float, str) and x == x

    def _test(self, action: Action, subject: ast.expr, operand: ast.expr) -> None:
        self.instructions.append(Instruction(action, self.value(subject), self.value(operand)))

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign([ast.Name(name)], value):
                self._names[name] = self.value(value)
            case ast.If(ast.Compare(subject, [ast.IsNot()], [other]), _, []):
                self._test(Action.IS, subject, other)  # so that there is nothing to do
            case ast.Expr(condition):
                self.require(condition)
            case _:
                raise _Untranslatable


def with_native_guards(
    fallback: Callable[..., Any],
    count: int,
    guards: Sequence[str],
    arrays: Sequence[str],
    namespace: dict[str, Any],
) -> Callable[..., Any]:
    """A function that gives the tensor `run(*arrays)[0]`; or `fallback`, if the guards need Python.

    Args:
        count: of the arguments, which are named `a0`, `a1` and so on.
        guards: conditions, and the statements that lead up to them.
        namespace: has `run`, and the other names, whose values must not change.
    """
    translation = _Translation(namespace, count)
    try:
        for node in ast.parse("\n".join(guards)).body:
            translation.statement(node)
        inputs = [translation.value(ast.parse(text, mode="eval").body) for text in arrays]
    except _Untranslatable:
        return fallback
    constants = translation.constants
    if max(len(constants) + count + _MOST_FETCHES, len(inputs)) > MAX_REGISTERS:
        return fallback

    def placed(register: int) -> int:
        return ~register if register < 0 else len(constants) + register

    steps = [
        Instruction(x.action, placed(x.subject), placed(x.operand))
        for x in translation.instructions
    ]
    return make_shortcut(
        constants, count, steps, list(map(placed, inputs)), namespace["run"], fallback
    )
