"""A variant of a compiled program that reads the clock around each of its kernels.

The variant takes one more input, a log. It holds the words of `Log`, then a count and a total
for each launch, and then a (launch, start, end) for each of the first `MAX_EVENTS` that ran.
"""

from __future__ import annotations

import time
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from congeal.kernels import expressions as ex
from congeal.kernels.cpu.frame import KernelFrame
from congeal.kernels.cpu.program import RENDERERS, Compiled, plan_for_cpu
from congeal.kernels.expressions import Buffer, Expr, Variable
from congeal.kernels.loops import Kernel
from congeal.kernels.plan import Assign, Launch, Plan, Step, every_block
from congeal.kernels.summary import launches_in, summarize_plan
from congeal.runtime.dtypes import int64
from congeal.runtime.ir import Program, TensorType

MAX_EVENTS = 200_000
_STARTING = -1  # in place of a launch's number, for the stamp before it


class Log(IntEnum):
    """The first words of the log."""

    LAST_TIME = 0
    NEXT_EVENT = 1  # a position in the log
    LENGTH = 2


@dataclass(frozen=True)
class Stamp(Kernel):
    """Charges the time since the last stamp to a launch."""

    launch: Expr
    log: Buffer

    @property
    def writes(self) -> set[Buffer]:
        return {self.log}


def _render_stamp(kernel: Stamp, frame: KernelFrame) -> None:
    with frame.body(lambda _: [], 0) as site:
        f, launch, log = site.f, site.value(kernel.launch), site.operand(kernel.log)
        clock = f.stack("i64", 2)
        f.call("i32", "clock_gettime", f.constant("i32", time.CLOCK_MONOTONIC), clock)
        start, now = log.load("i64", Log.LAST_TIME), clock.load() * 10**9 + clock.load("i64", 1)
        log.store(now, Log.LAST_TIME)
        with f.when(launch.ne(_STARTING)):
            totals, position = log.at(launch * 2 + len(Log)), log.load("i64", Log.NEXT_EVENT)
            totals.store(totals.load() + 1)
            totals.store(totals.load("i64", 1) + now - start, 1)
            with f.when(position < log.load("i64", Log.LENGTH)):
                for word, value in enumerate((launch, start, now)):
                    log.at(position).store(value, word)
                log.store(position + 3, Log.NEXT_EVENT)


RENDERERS[Stamp] = _render_stamp


def _add_stamps(plan: Plan, length: int) -> None:
    log = Buffer(int64, length, "input", position=len(plan.inputs))
    plan.inputs.append(TensorType(int64, (length,)))
    numbers: dict[Step, int] = {step: number for number, step in enumerate(launches_in(plan))}
    launch = Variable(int64)

    def stamped(step: Step) -> list[Step]:
        if step not in numbers:
            return [step]
        before, after = (
            [Assign(launch, ex.constant(number, int64)), Launch(Stamp(ex.read(launch), log))]
            for number in (_STARTING, numbers[step])
        )
        return [*before, step, *after]

    for block in [*every_block(plan.steps), plan.prepare]:
        block[:] = [new for step in block for new in stamped(step)]


class Timing(NamedTuple):
    """One call, in nanoseconds of the monotonic clock."""

    start: int
    end: int
    totals: np.ndarray  # for each kernel, how often it ran and for how long
    events: np.ndarray  # a (kernel, start, end) for each launch


class TimedProgram:
    """Computes what the plain variant does, from the same kernels."""

    def __init__(self, program: Program) -> None:
        plan = plan_for_cpu(program)
        self.name, self.kernels = program.name, summarize_plan(plan).kernels
        self._first_event = len(Log) + 2 * len(self.kernels)
        self._length = self._first_event + 3 * MAX_EVENTS
        _add_stamps(plan, self._length)
        self._entries = Compiled(lambda _: [plan]).builtins()
        self._spare_logs: list[np.ndarray] = []

    def run(
        self, entry: int, arrays: tuple[np.ndarray, ...], timings: list[Timing]
    ) -> tuple[np.ndarray, ...]:
        """Call `run` (0) or `run_in_place` (1). The timing is added even if the program raises."""
        try:
            log = self._spare_logs.pop()
        except IndexError:
            log = np.empty(self._length, int64)
        log[: self._first_event] = 0
        log[Log.NEXT_EVENT], log[Log.LENGTH] = self._first_event, self._length
        start = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
        try:
            return self._entries[entry](*arrays, log)
        finally:
            end = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
            used = log[: log[Log.NEXT_EVENT]].copy()
            self._spare_logs.append(log)
            totals, events = used[len(Log) : self._first_event], used[self._first_event :]
            timings.append(Timing(start, end, totals.reshape(-1, 2), events.reshape(-1, 3)))
