"""Turns any way of calling a function into one value for each parameter, and back."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from congeal.jit.spec import ArgumentError
from congeal.runtime.errors import PACKAGE_FOLDER

Kind = inspect.Parameter


class Binder:
    """`*args` and `**kwargs` each count as one parameter, a tuple and a dict."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        try:
            self.signature = inspect.signature(function)
            if inspect.unwrap(function) is not function and not _passes_on(function):
                self.signature = inspect.signature(function, follow_wrapped=False)
        except ValueError:
            self.signature = inspect.signature(lambda *args, **kwargs: None)
        self.parameters = list(self.signature.parameters.values())
        positional = [p for p in self.parameters if p.kind <= Kind.POSITIONAL_OR_KEYWORD]
        self.positional_count = len(positional)
        # Where all are positional, a call that gives them all needs no binding.
        self.plain_count = len(positional) if len(positional) == len(self.parameters) else -1
        self.defaults = tuple(p.default for p in positional if p.default is not Kind.empty)

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The value of each parameter, with defaults filled in."""
        missing = self.plain_count - len(args)
        if not kwargs and 0 < missing <= len(self.defaults):
            return (*args, *self.defaults[-missing:])
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.name}{self.signature}: {error}") from None
        bound.apply_defaults()
        return tuple(bound.arguments.values())

    def unbind(self, values: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """Arguments and keywords that `bind` would turn into `values`."""
        args, kwargs = list[Any](), dict[str, Any]()
        for parameter, value in zip(self.parameters, values, strict=True):
            if parameter.kind is Kind.VAR_POSITIONAL:
                args += value
            elif parameter.kind is Kind.VAR_KEYWORD:
                kwargs |= value
            elif parameter.kind is Kind.KEYWORD_ONLY:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        return args, kwargs

    def spread_specs(self, input_spec: Sequence[Any]) -> list[Any]:
        """The entries of `input_spec` that go with the first parameters, one each."""
        count, kinds = self.positional_count, [p.kind for p in self.parameters]
        if len(input_spec) <= count:
            return list(input_spec)
        if Kind.VAR_POSITIONAL in kinds:
            return [*input_spec[:count], tuple(input_spec[count:])]
        if len(input_spec) > count + kinds.count(Kind.KEYWORD_ONLY):
            raise ArgumentError(
                f"{len(input_spec)} specs are too many for {self.name}{self.signature}"
            )
        return list(input_spec)

    def bind_specs(
        self, input_spec: Sequence[Any], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[Any, ...]:
        """As `bind`, with `input_spec` for the arguments that are not given."""
        args, kwargs = list(args), dict(kwargs)
        for at, (parameter, spec) in enumerate(
            zip(self.parameters, self.spread_specs(input_spec), strict=False)
        ):
            if at >= len(args) and parameter.name not in kwargs:
                if parameter.kind is Kind.VAR_POSITIONAL:
                    args += spec
                elif at == len(args) and at < self.positional_count:
                    args.append(spec)
                else:
                    kwargs[parameter.name] = spec
        return self.bind(args, kwargs)


def _passes_on(wrapper: Callable[..., Any]) -> bool:
    """Whether a decorator's wrapper is known to take what the function under it takes."""
    code = getattr(getattr(wrapper, "__func__", wrapper), "__code__", None)
    return code is None or code.co_filename.startswith(PACKAGE_FOLDER)
