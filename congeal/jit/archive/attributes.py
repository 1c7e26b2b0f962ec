"""The kind of each attribute, which is a method of both the writer and the reader of programs."""

from __future__ import annotations

import functools
import inspect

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


@functools.cache
def attribute_kinds(primitive: Primitive) -> dict[str, str]:
    """The attributes of a primitive, in sorted order: the arguments of its type rule so named."""
    if primitive is prims.custom_gradient:
        return {"count": "integer"}
    names = inspect.signature(primitive.infer).parameters
    return {name: _KINDS[name] for name in sorted(names) if name in _KINDS}
