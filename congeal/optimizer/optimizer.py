"""What all optimizers do in a step, around the rule that each one has for a single parameter.

Everything that a step changes is a tensor, so a compiled step is one program that is built once.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from congeal.optimizer import checkpoint
from congeal.optimizer.checkpoint import MASTER
from congeal.optimizer.groups import Group, Member, Options, Parameters, State, make_groups
from congeal.optimizer.scheduler import LRScheduler
from congeal.regularizer import WeightDecayRegularizer
from congeal.runtime import dtypes, gradients, prims, views
from congeal.runtime.creation import cast, scalar
from congeal.runtime.modes import at_once, in_static_mode, refuse_in_trace
from congeal.runtime.numbers import number_from
from congeal.runtime.state import (
    Watched,
    active_tracer,
    grad_mode,
    state,
    structure_changed,
    untraced,
)
from congeal.runtime.tensor import Tensor, wrap

Rate: TypeAlias = float | LRScheduler
Decay: TypeAlias = float | WeightDecayRegularizer | None

_SCHEDULE_KEY = "LR_Scheduler"


class Optimizer(Watched):
    """The base of all optimizers.

    Args:
        learning_rate: a number, or a schedule from `optimizer.lr`.
        parameters: tensors, or groups: dicts of `params` and options that replace the optimizer's.
            A group's `learning_rate` is a factor on the optimizer's, as a parameter's own is.
            In static mode, None stands for those that `minimize` finds.
        weight_decay: a regularizer, or a number for `L2Decay`, for parameters that have none.
        grad_clip: applied to the gradients of each group, before weight decay.
    """

    def __init__(
        self,
        learning_rate: Rate,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Any = None,
        name: str | None = None,
        *,
        multi_precision: bool = False,
        **options: Any,
    ) -> None:
        if not in_static_mode():
            refuse_in_trace("making an optimizer")
        self._takes_any_parameter = parameters is None and in_static_mode()
        options |= {"weight_decay": weight_decay, "grad_clip": grad_clip}
        self._groups = make_groups([] if self._takes_any_parameter else parameters, options)
        self._multi_precision = multi_precision
        self._fixed_rate = wrap(np.zeros((), dtypes.float64))
        self._schedule = learning_rate if isinstance(learning_rate, LRScheduler) else None
        if self._schedule is None:
            self.set_lr(learning_rate)  # type: ignore[arg-type]

    def _initial_state(self, zeros: np.ndarray, options: Options) -> dict[str, np.ndarray]:
        """What to remember about a parameter, by name, before its first step."""
        return {}

    def _own_options(self, parameter: Tensor, options: Options) -> Options:
        """The options of one parameter that differ from those of its group."""
        return {}

    def _update(
        self, value: Tensor, grad: Tensor, rate: Tensor, old: State, options: Options
    ) -> tuple[Tensor, State]:
        """The next value of a parameter, and the parts of its state that change."""
        raise NotImplementedError

    @at_once
    def get_lr(self) -> float:
        """The learning rate that the next step will use."""
        self._prepare()
        return self._rate()

    @at_once
    def set_lr(self, value: float) -> None:
        """Change the learning rate of an optimizer that has no schedule."""
        if not isinstance(value, numbers.Real):
            raise TypeError(f"a learning rate is a number or an LRScheduler, not {type(value)}")
        self._prepare()
        if self._schedule is not None:
            raise RuntimeError("`set_lr` would conflict with this optimizer's LRScheduler")
        views.assign(self._fixed_rate, scalar(value, dtypes.float64))

    @at_once
    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"`set_lr_scheduler` takes an LRScheduler, not {type(scheduler)}")
        refuse_in_trace("an optimizer's `set_lr_scheduler`")
        self._schedule = scheduler

    def step(self) -> None:
        """Update each trainable parameter that has a gradient. The others do not even decay."""
        if in_static_mode():
            raise RuntimeError("in static mode, `minimize(loss)` adds the step to the program")
        self._step(lambda parameter: True)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Any = None,
        parameters: Iterable[Tensor | str] | None = None,
        no_grad_set: Iterable[Tensor | str] | None = None,
    ) -> tuple[list[Any], list[tuple[Tensor, Tensor]]]:
        """`step`, after `loss.backward()`, for `parameters` (all by default) but `no_grad_set`.

        In static mode it adds both the backward pass and the step to the program of `loss`.
        Returns an empty list, and the pairs of parameter and gradient that were used.
        """
        if not isinstance(loss, Tensor):
            raise TypeError(f"the loss must be a tensor, not {type(loss).__name__}")
        if in_static_mode():
            builder: Any = state.tracer
            return [], builder.minimize(self, loss, startup_program, parameters, no_grad_set)
        if startup_program is not None:
            raise NotImplementedError("`startup_program` has no meaning in dynamic mode")
        chosen = self._identify(parameters) if parameters else None
        left_out = self._identify(no_grad_set or ())
        return [], self._step(
            lambda p: (chosen is None or id(p) in chosen) and id(p) not in left_out
        )

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Drop the gradients, so that a parameter which gets no new one is skipped by `step`.

        A gradient that shares the storage of a fused parameter's stays, and is filled with zeros.
        """
        self._prepare()
        for parameter, *_ in self._members():
            if not parameter.stop_gradient:
                gradients.set_grad(parameter, None)

    clear_gradients = clear_grad

    @at_once
    def state_dict(self) -> dict[str, Any]:
        """The state of each parameter under keys made from its name, and that of the schedule.

        Parameters have no state before the first step.
        """
        refuse_in_trace("an optimizer's `state_dict`")
        entries = checkpoint.entries(self._members())
        if self._schedule is not None:
            entries[_SCHEDULE_KEY] = self._schedule.state_dict()
        return entries

    @at_once
    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Continue from a `state_dict`. If it does not fit, that is an error and nothing changes.

        Parameters are matched by name or, if the model was built again under new names, by order.
        """
        refuse_in_trace("an optimizer's `set_state_dict`")
        entries = dict(state_dict)
        schedule = entries.pop(_SCHEDULE_KEY, None)
        if self._schedule is not None and schedule is None:
            raise ValueError(f"this optimizer has a schedule, but the state has no {_SCHEDULE_KEY}")
        self._make_state(self._trainable())
        writes = checkpoint.match(entries, self._members(), self._make_state)
        if not entries:  # saved before the first step
            writes = [
                (member.state[slot], value)
                for group in self._groups
                for member in group.members
                if member.state
                for slot, value in self._new_state(member.parameter, group).items()
            ]
        if self._schedule is not None:
            self._schedule.set_state_dict(schedule)
        with grad_mode(False):
            for target, value in writes:
                views.assign(target, value)

    def _members(self) -> list[Member]:
        return [member for group in self._groups for member in group.members]

    def _adopt(self, parameters: Iterable[Tensor]) -> None:
        """Take on parameters of a static program, if the optimizer was made without any."""
        members, options = self._groups[0]
        known = {id(member.parameter) for member in members}
        for parameter in parameters:
            if self._takes_any_parameter and id(parameter) not in known:
                members.append(Member(parameter, {}, self._own_options(parameter, options)))

    def _trainable(self) -> list[Member]:
        return [member for member in self._members() if not member.parameter.stop_gradient]

    def _identify(self, wanted: Iterable[Tensor | str]) -> set[int]:
        found = set()
        for item in wanted:
            matches = {
                id(parameter)
                for parameter, *_ in self._members()
                if parameter is item or (isinstance(item, str) and parameter.name == item)
            }
            if not matches:
                name = item if isinstance(item, str) else item.name
                raise ValueError(f"{name!r} is not a parameter of this optimizer")
            found |= matches
        return found

    def _prepare(self) -> None:
        """Report to a trace, with the state that it will need: made later, it would recompile."""
        if state.tracer is not None:
            self._make_state(self._trainable())
            self._watch()

    def _make_state(self, members: list[Member]) -> None:
        wanted = {id(member.parameter) for member in members if not member.state}
        with untraced():
            for group in self._groups if wanted else ():
                for parameter, remembered, _ in group.members:
                    if id(parameter) in wanted and (new := self._new_state(parameter, group)):
                        remembered.update(new)
                        structure_changed()

    def _new_state(self, parameter: Tensor, group: Group) -> State:
        dtype = dtypes.accumulator(parameter.dtype)
        zeros = np.broadcast_to(np.zeros((), dtype), parameter.shape)
        arrays = self._initial_state(zeros, group.options)
        if self._multi_precision and dtype != parameter.dtype:
            arrays[MASTER] = parameter.numpy()
        made = {name: wrap(np.array(array, dtype, order="C")) for name, array in arrays.items()}
        for tensor in made.values():
            tensor._floats = True  # so that it follows its parameter to any device
        return made

    def _rate(self) -> Any:
        return number_from(self._fixed_rate) if self._schedule is None else self._schedule()

    def _step(self, is_chosen: Callable[[Tensor], bool]) -> list[tuple[Tensor, Tensor]]:
        self._make_state(self._trainable())
        self._watch()
        rate, used = self._rate(), []
        if in_static_mode() and self._schedule is not None:
            rate = active_tracer().host_input(self.get_lr)
        with grad_mode(False):
            for members, options in self._groups:
                pairs = [
                    (parameter, grad)
                    for parameter, *_ in members
                    if not parameter.stop_gradient and is_chosen(parameter)
                    if (grad := gradients.stored_grad(parameter)[0]) is not None
                ]
                used += pairs
                if pairs and options["grad_clip"] is not None:
                    pairs = options["grad_clip"](pairs)
                grads = {id(parameter): grad for parameter, grad in pairs}
                for member in members:
                    if (grad := grads.get(id(member.parameter))) is not None:
                        self._apply(member, grad, rate, options)
        return used

    def _apply(self, member: Member, grad: Tensor, rate: Any, options: Options) -> None:
        parameter, old, own = member
        dtype = dtypes.accumulator(parameter.dtype)
        options = {
            name: cast(prims.reshape(option, shape=()), dtype)
            if isinstance(option, Tensor)
            else option
            for name, option in (options | own).items()
        }
        value = old[MASTER] if MASTER in old else cast(parameter, dtype)
        factor = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        rate = scalar(rate * factor, dtype) * options["learning_rate"]
        grad = cast(grad, dtype)
        if "rescale_grad" in options:
            grad = grad * options["rescale_grad"]
        penalty = getattr(parameter, "regularizer", None) or options["weight_decay"]
        if penalty is not None:
            grad = grad + (
                value * penalty if isinstance(penalty, (float, Tensor)) else penalty(value)
            )
        value, new = self._update(value, grad, rate, old, options)
        writes = [(parameter, cast(value, parameter.dtype))]
        writes += [(old[name], tensor) for name, tensor in new.items()]
        writes += [(old[MASTER], value)] if MASTER in old else []
        present = gradients.stored_grad(parameter)[1]
        for target, tensor in writes:
            views.assign(
                target, tensor if present is None else prims.where(present, tensor, target)
            )
