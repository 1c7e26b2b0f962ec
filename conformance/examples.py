"""The examples in Paddle's docstrings, run a statement at a time in both libraries.

After each statement, all variables and whatever it printed or evaluated must be the same. The
libraries' random numbers differ, so congeal takes over the values that Paddle drew.
"""

import ast
import contextlib
import inspect
import io
import random
import re
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import paddle

import congeal
from conformance.comparison import Outcome, Verdict, array_of, compare, copy_state, judge, summary
from conformance.names import counterparts
from conformance.swapping import namespace, swapped_import

_FILE = "<example>"
_UNPREDICTABLE = ("rand", "randn", "randint", "uniform", "normal", "empty", "empty_like")
_OUT_OF_SCOPE = {
    "it is for static mode": r"enable_static",
    "it shows an unstable sort, whose order is not specified": r"stable=False",
    "it would use the network": r"download|pretrained=True|://|\.datasets|distributed|fleet",
}


def check(only: str) -> Iterator[Outcome]:
    """An outcome for each example of a listed name, and of the public methods that both have."""
    seen = set()
    for name, theirs, ours in counterparts():
        for label, docstring in _docstrings(name, theirs, ours):
            for number, source in enumerate(_examples(docstring), 1):
                if only in label and source not in seen:
                    seen.add(source)
                    yield _run(f"{label} #{number}", source)


def _docstrings(name: str, theirs: Any, ours: Any) -> Iterator[tuple[str, str]]:
    yield name, theirs.__doc__ or ""
    for member in dir(theirs) if inspect.isclass(theirs) else ():
        if not member.startswith("_") and hasattr(ours, member):
            yield f"{name}.{member}", getattr(theirs, member).__doc__ or ""


def _examples(docstring: str) -> Iterator[str]:
    for block in re.split(r"\.\. code-block::", docstring):
        kept, is_code = [], False
        for line in block.splitlines():  # after output, a line of dots is more output
            text = line.strip()
            is_code = text.startswith(">>>") or (is_code and text.startswith("..."))
            kept += [text[4:]] * is_code
        if kept:
            yield "\n".join(kept)


class _Session:
    """One library's run of an example."""

    def __init__(self, **builtins: Any) -> None:
        self.shown: list[Any] = []
        self.variables = namespace("__main__", print=self._show, **builtins)

    def _show(self, *values: Any, **_: Any) -> None:
        self.shown.extend(values)

    def run(self, statement: ast.stmt) -> None:
        self.shown.clear()
        np.random.seed(statement.lineno)
        random.seed(statement.lineno)
        if isinstance(statement, ast.Expr):
            self._show(
                eval(compile(ast.Expression(statement.value), _FILE, "eval"), self.variables)
            )
        else:
            exec(compile(ast.Module([statement], []), _FILE, "exec"), self.variables)


class _PaddleFailed(BaseException):
    pass


def _run(name: str, source: str) -> Outcome:
    for reason, pattern in _OUT_OF_SCOPE.items():
        if re.search(pattern, source):
            return Outcome(name, Verdict.SKIPPED, reason)
    with contextlib.ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(2)]
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(paddle.utils.unique_name.guard())  # examples reuse parameter names
        _share_draws(stack)
        for library in paddle, congeal:
            stack.callback(library.set_default_dtype, "float32")
            stack.callback(library.set_grad_enabled, True)
        try:
            return judge(name, partial(_in_step, source, folders))
        except _PaddleFailed as failure:
            return Outcome(name, Verdict.SKIPPED, f"in Paddle, {failure}")


def _share_draws(stack: contextlib.ExitStack) -> None:
    """Have each random tensor that the example itself makes hold Paddle's values in congeal too."""
    drawn: deque[np.ndarray] = deque()

    def record(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if sys._getframe(1).f_code.co_filename == _FILE:
            drawn.append(array_of(result))
        return result

    def replay(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        before = congeal.get_rng_state()
        result = function(*args, **kwargs)
        if drawn and sys._getframe(1).f_code.co_filename == _FILE:
            compare(drawn[0], result.numpy(), function.__name__, tolerance=None)
            result.set_value(drawn.popleft())
            congeal.set_rng_state(before)
        return result

    for name in _UNPREDICTABLE:
        for library, wrapper in (paddle, record), (congeal, replay):
            patched = partial(wrapper, getattr(library, name))
            stack.enter_context(mock.patch.object(library, name, patched))


def _draw_count() -> int:
    return int(congeal.get_rng_state()[0][1])


def _in_step(source: str, folders: list[str]) -> None:
    theirs, ours = _Session(), _Session(__import__=swapped_import)
    theirs.variables["paddle"], ours.variables["paddle"] = paddle, congeal
    for statement in ast.parse(source).body:
        try:
            with contextlib.chdir(folders[0]):
                theirs.run(statement)
        except Exception as error:
            raise _PaddleFailed(summary(error)) from error
        draws = _draw_count()
        with contextlib.chdir(folders[1]):
            ours.run(statement)
        drew = _draw_count() > draws
        where = f"after `{ast.unparse(statement).splitlines()[0][:50]}`"
        for name, value in theirs.variables.items():
            if not name.startswith("__"):
                if drew:
                    _adopt(value, ours.variables[name], name)
                compare(value, ours.variables[name], f"{where}, {name}", None if drew else 1e-4)
        if any(value is not None for value in theirs.shown):
            compare(theirs.shown, ours.shown, f"{where}, output", None if drew else 1e-4)


def _adopt(theirs: Any, ours: Any, name: str) -> None:
    """Take over values that depend on a draw inside the library, such as initial weights."""
    if isinstance(theirs, paddle.nn.Layer):
        copy_state(theirs, ours)
    elif isinstance(theirs, paddle.Tensor):
        compare(theirs, ours, name, tolerance=None)
        if not np.array_equal(array_of(theirs), ours.numpy()):
            ours.set_value(array_of(theirs))
    elif isinstance(theirs, dict):
        _adopt(list(theirs.values()), list(ours.values()), name)
    elif isinstance(theirs, (list, tuple)):
        for pair in zip(theirs, ours, strict=False):
            _adopt(*pair, name)
