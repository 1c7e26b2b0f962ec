"""Lines of Python that build a call's values from `out`, the outputs of its program."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from congeal.jit.staging.forms import DIFFERS, Form
from congeal.jit.staging.signals import RETURNED
from congeal.jit.staging.values import KEYS, UNBOUND


def is_literal(form: Form) -> bool:
    """Whether a value has only tensors, numbers, plain containers and objects that it holds."""
    return all(map(_is_literal_node, form.nodes()))


def returns_literal(exit: Form) -> bool:
    """Whether a function ends by returning, and what it returns is literal."""
    return exit.meta is RETURNED and is_literal(exit.children[0])


def _is_literal_node(form: Form) -> bool:
    if form.same is not DIFFERS or form.kind in ("tensor", "number"):
        return form.same is not UNBOUND
    if form.kind == "choice":
        return all(child.same is not DIFFERS for child in form.children)
    is_ordinary = form.kind in ("list", "tuple", "dict") and KEYS not in (form.keys or ())
    return is_ordinary and form.meta in (list, tuple, (dict, None))


class ResultSource:
    """Collects the `lines` for literal parts of `whole`, whose leaves come first in `out`.

    Args:
        name_of: gives the expression for an object that a form holds.
        from_arrays: whether `out` has arrays, and not tensors.
    """

    def __init__(self, whole: Form, name_of: Callable[[Any], str], from_arrays: bool) -> None:
        self.lines: list[str] = []
        self._name_of, self._from_arrays = name_of, from_arrays
        self._outputs = {leaf: f"out[{at}]" for at, leaf in enumerate(whole.leaves())}
        self._names: dict[Form, str] = {}

    def build(self, form: Form) -> str:
        """An expression for the value, once the lines have run."""
        if form.same is not DIFFERS:
            return self._name_of(form.same)
        if form not in self._names:
            name = self._names[form] = f"r{len(self._names)}"
            self.lines.append(f"{name} = {self._value(form, name)}")
        return self._names[form]

    def is_first_array(self, form: Form) -> bool:
        """Whether the value is just a tensor over `out[0]`."""
        is_new_tensor = form.same is DIFFERS and form.kind == "tensor" and self._from_arrays
        return is_new_tensor and self._outputs[form] == "out[0]"

    def _value(self, form: Form, name: str) -> str:
        if form.kind == "tensor":
            output = self._outputs[form]
            return f"new(Tensor); {name}._data = {output}" if self._from_arrays else output
        if form.kind == "number":
            return f"{self._outputs[form]}{'' if self._from_arrays else '._data'}.item()"
        items = list(map(self.build, form.children))
        if form.tag is not None:
            return f"({', '.join(items)},)[{self.build(form.tag)}]"
        if form.keys is not None:
            pairs = zip(map(self._name_of, form.keys), items, strict=True)
            return "{" + ", ".join(map(": ".join, pairs)) + "}"
        return ("[{}]" if form.meta is list else "({})").format("".join(f"{x}, " for x in items))
