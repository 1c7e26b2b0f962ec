"""A builtin that tests a few guards, runs a program and wraps its result, with no Python frame.

Its `self` is a tuple: the words of its instructions, and then every object that they name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from congeal.kernels.cpu import linker
from congeal.kernels.cpu.builder import Function, Module, Source, Value
from congeal.kernels.cpu.entry import ITEMS, TYPE
from congeal.kernels.cpu.machine import current_machine
from congeal.kernels.cpu.records import Words
from congeal.kernels.cpu.support import METH_FASTCALL, METH_KEYWORDS, MethodDefinition, new_builtin
from congeal.kernels.threads import compile_lock
from congeal.runtime.tensor import Tensor

MAX_REGISTERS = 128
_BYTES = bytes.__basicsize__ - 1  # where the contents of a `bytes` start


class Action(IntEnum):
    """What an instruction does with two registers. The first two fill the next free one."""

    ATTRIBUTE = auto()
    ITEM = auto()
    IS = auto()
    HAS_TYPE = auto()


class Instruction(NamedTuple):
    """The registers hold the constants, then the arguments, and then what has been fetched."""

    action: Action
    subject: int
    operand: int


class _Item(Words):
    WORDS = auto()
    FALLBACK = auto()
    RUN = auto()
    RESULT_TYPE = auto()
    RESULT_FIELD = auto()
    RETRIED_ERROR = auto()
    CONSTANTS = auto()


class _Word(Words):
    """The instructions follow, and then the register of each of the program's inputs."""

    CONSTANT_COUNT = auto()
    ARGUMENT_COUNT = auto()
    INSTRUCTION_COUNT = auto()
    INPUT_COUNT = auto()
    INSTRUCTIONS = auto()


def _perform(f: Function, instruction: Value, registers: Value, fetched: Value) -> Value:
    """Whether it succeeded. What it fetched, or else null, goes to `fetched`."""
    action = instruction.load()
    subject, operand = (registers.load("ptr", instruction.load("i64", word)) for word in (1, 2))
    fetched.store(f.constant("ptr", 0))
    for kind, name in ((Action.ATTRIBUTE, "PyObject_GetAttr"), (Action.ITEM, "PyObject_GetItem")):
        with f.when(action.eq(kind)):
            fetched.store(f.call("ptr", name, subject, operand))
    tested = action.eq(Action.IS).select(subject, subject.load("ptr", TYPE))
    return (action >= Action.IS).select(tested.eq(operand), fetched.load("ptr").ne(0))


def _write(f: Function) -> None:
    (owner, args, count, keywords), null = f.params, f.constant("ptr", 0)
    items, declined, finished = owner.at(ITEMS), f.label(), f.label()
    words, registers = items.load("ptr").at(_BYTES, "i8"), f.stack("ptr", MAX_REGISTERS + 1)
    constants, wanted, steps, inputs = (words.load("i64", word) for word in range(len(_Word) - 1))
    borrowed, results = constants + wanted, f.cell(null)
    used, instruction = f.cell(borrowed), f.cell(words.at(_Word.INSTRUCTIONS))
    f.leave_unless(keywords.eq(0) & count.eq(wanted), declined)
    f.call("ptr", "memcpy", registers, items.at(_Item.CONSTANTS), constants * 8)
    with f.loop(0, count) as position:
        registers.store(args.load("ptr", position), constants + position)
    with f.loop(0, steps):
        fetched = registers.at(used.value)
        f.leave_unless(_perform(f, instruction.value, registers, fetched), finished)
        used.value += fetched.load("ptr").ne(0).convert("zext", "i64")
        instruction.value = instruction.value.at(len(Instruction._fields))
    arrays = f.stack("ptr", MAX_REGISTERS)
    with f.loop(0, inputs) as position:
        arrays.store(registers.load("ptr", instruction.value.load("i64", position)), position)
    run = items.load("ptr", _Item.RUN)
    results.value = f.call("ptr", "PyObject_Vectorcall", run, arrays, inputs, null)
    f.place(finished)
    with f.loop(borrowed, used.value) as position:
        f.call("void", "Py_DecRef", registers.load("ptr", position))
    with f.when(results.value.ne(0)):
        f.ret(_wrapped(f, items, results.value))
    with f.when(f.call("ptr", "PyErr_Occurred").ne(0)):
        with f.when(
            f.call("i32", "PyErr_ExceptionMatches", items.load("ptr", _Item.RETRIED_ERROR)).eq(0)
        ):
            f.ret(0)
        f.call("void", "PyErr_Clear")
    f.place(declined)
    fallback = items.load("ptr", _Item.FALLBACK)
    f.ret(f.call("ptr", "PyObject_Vectorcall", fallback, args, count, keywords))


def _wrapped(f: Function, items: Value, results: Value) -> Value:
    """A new object that holds the first of the results, which it releases; null on failure."""
    result = f.cell(f.call("ptr", "PyObject_CallNoArgs", items.load("ptr", _Item.RESULT_TYPE)))
    with f.when(result.value.ne(0)):
        field, array = items.load("ptr", _Item.RESULT_FIELD), results.load("ptr", ITEMS)
        with f.when(f.call("i32", "PyObject_SetAttr", result.value, field, array) < 0):
            f.call("void", "Py_DecRef", result.value)
            result.value = 0
    f.call("void", "Py_DecRef", results)
    return result.value


@functools.cache
def _definition() -> MethodDefinition:
    module = Module()
    _write(module.function("shortcut", "ptr", "ptr", "ptr", "i64", "ptr"))
    (address,) = linker.load(Source(str(module), 1), ["shortcut"], current_machine())
    definition = MethodDefinition(b"shortcut", address, METH_FASTCALL | METH_KEYWORDS)
    linker.keep_for_good(definition)
    return definition


def make_shortcut(
    constants: Sequence[Any],
    argument_count: int,
    instructions: Sequence[Instruction],
    inputs: Sequence[int],
    run: Callable[..., Any],
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """If an instruction or `run` fails, `fallback` takes the call; so neither may have effects."""
    counts = len(constants), argument_count, len(instructions), len(inputs)
    words = np.array(
        [*counts, *(word for step in instructions for word in step), *inputs], np.int64
    )
    with compile_lock:
        definition = _definition()
    items = words.tobytes(), fallback, run, Tensor, "_data", Exception, *constants
    return new_builtin(definition, items)
