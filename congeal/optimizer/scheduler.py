"""The base of learning-rate schedules, which run in Python beside a compiled step.

A program takes the rate as an input that is read before each run, and the schedule's steps are
taken after the run. So a schedule may be any Python, and never causes a recompile.
"""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from congeal.runtime.errors import StagingError
from congeal.runtime.modes import at_once, refuse_in_trace
from congeal.runtime.numbers import convert, is_staged
from congeal.runtime.state import state, untraced
from congeal.runtime.tensor import Tensor
from congeal.runtime.tracer import Tracer

Change = Callable[["LRScheduler"], object]

# For each trace, the changes to schedules that it has put off until after the run.
_postponed: WeakKeyDictionary[Tracer, list[tuple[LRScheduler, Change]]] = WeakKeyDictionary()


class LRScheduler:
    """A learning rate that depends on `last_epoch`, the number of calls of `step`.

    A subclass overrides `get_lr`, and sets its own attributes before it calls `__init__` here.
    """

    base_lr: float
    verbose: bool

    @at_once
    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        if not isinstance(learning_rate, numbers.Real):
            raise TypeError(f"the learning rate must be a number, not {type(learning_rate)}")
        if learning_rate < 0:
            raise ValueError(f"the learning rate must not be negative, but is {learning_rate}")
        refuse_in_trace("making a schedule")
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self._advance(None)

    @property
    def last_lr(self) -> float:
        """The current learning rate."""
        return self._read(lambda schedule: schedule._last_lr)

    @last_lr.setter
    def last_lr(self, rate: float) -> None:
        self._change(lambda schedule: setattr(schedule, "_last_lr", rate), rate)

    @property
    def last_epoch(self) -> int:
        """The number of steps so far."""
        epoch = self._read(lambda schedule: schedule._last_epoch)
        return convert(epoch, int) if is_staged(epoch) else epoch

    @last_epoch.setter
    def last_epoch(self, epoch: int) -> None:
        self._change(lambda schedule: setattr(schedule, "_last_epoch", epoch), epoch)

    def __call__(self) -> float:
        return self.last_lr

    def get_lr(self) -> float:
        """Work out the learning rate for `last_epoch`."""
        return self._read(lambda schedule: schedule._rate_at(schedule.last_epoch))

    def step(self, epoch: int | None = None) -> None:
        """Move on by one, or to `epoch`."""
        self._change(lambda schedule: schedule._advance(epoch), epoch)

    def state_keys(self) -> None:
        """Set `keys` to the names of the attributes that `state_dict` holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """What is needed to continue the schedule."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`."""
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise ValueError(f"the state of this {type(self).__name__} lacks {missing}")
        for key in self.keys:
            setattr(self, key, state_dict[key])

    def _rate_at(self, epoch: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define `get_lr`")

    def _advance(self, epoch: int | None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        self._announce()

    def _announce(self) -> None:
        if self.verbose:
            name = type(self).__name__
            print(f"Epoch {self.last_epoch}: {name} set learning rate to {self.last_lr}.")

    @at_once
    def _change(self, change: Change, argument: Any) -> None:
        tracer = state.tracer
        if tracer is None:
            change(self)
            return
        if is_staged(argument) or isinstance(argument, Tensor) or len(tracer.blocks) > 1:
            raise StagingError(
                "a schedule runs in Python, so its steps cannot depend on the program's values",
                "step the schedule outside the compiled function, or outside the branch or loop",
            )
        tracer.defer(lambda: change(self))
        _postponed.setdefault(tracer, []).append((self, change))

    @at_once
    def _read(self, get: Callable[[Any], Any]) -> Any:
        tracer = state.tracer
        if tracer is None:
            return get(self)
        postponed = list(_postponed.get(tracer, ()))

        def read() -> float:
            with untraced():
                return float(get(self._after(postponed) if postponed else self))

        return tracer.host_input(read)

    def _after(self, changes: list[tuple[LRScheduler, Change]]) -> LRScheduler:
        """A copy that has had the changes which, in the user's code, come before a read."""
        copies: dict[int, LRScheduler] = {}
        for schedule, change in changes:
            change(schedule._silent_copy(copies))
        return self._silent_copy(copies)

    def _silent_copy(self, copies: dict[int, LRScheduler]) -> LRScheduler:
        if id(self) not in copies:
            twin = copies[id(self)] = copy.copy(self)
            for name, value in vars(self).items():
                if isinstance(value, LRScheduler):
                    vars(twin)[name] = value._silent_copy(copies)
                elif isinstance(value, (list, dict, set)):
                    vars(twin)[name] = copy.copy(value)
            twin.verbose = False
        return copies[id(self)]
