"""The kind of each attribute, which is a method of both the writer and the reader of programs."""

from __future__ import annotations

from congeal.jit.archive.validation import look_up
from congeal.runtime import prims
from congeal.runtime.primitive import Primitive

_KINDS = {
    name: kind
    for kind, names in {
        "size": ["size"],
        "sizes": ["shape", "starts", "sizes", "before", "after", "count", "area", "kernel"],
        "integer": ["axis", "groups"],
        "integers": ["axes", "perm", "steps", "stride", "dilation"],
        "flag": ["add", "descending", "flush"],
        "number": ["fill"],
        "string": ["operation"],
        "dtype": ["dtype"],
        "array": ["value"],
        "template": ["text"],
        "failure": ["failure"],
        "function": ["function"],
    }.items()
    for name in names
}


def kind_of(primitive: Primitive, attribute: str) -> str:
    """A name means the same for nearly every primitive. One that no file holds is a ValueError."""
    if primitive is prims.custom_gradient and attribute == "count":
        return "integer"
    return look_up(_KINDS, attribute, "attribute")
