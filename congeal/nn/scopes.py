"""Names the layers that a trace is inside, so that a picture can show them as boxes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from congeal.nn.members import Members
from congeal.runtime.tracer import Tracer

_THE_MODEL = "self", "forward"  # what a trace calls the layer that is compiled or saved


@contextmanager
def layer_scope(tracer: Tracer, layer: Members) -> Iterator[None]:
    """Give the ops recorded meanwhile one more layer, such as `blocks.0.attention: Attention`."""
    paths = tracer.layer_paths
    if id(layer) not in paths:
        for label, root in [*tracer.labelled_objects(), (f"layer_{len(paths)}", layer)]:
            if isinstance(root, Members):
                _note_paths(root, "" if label in _THE_MODEL else label, paths)
    path, kind, outer = paths[id(layer)][0], type(layer).__name__, tracer.layers
    if path:  # the model itself needs no box
        tracer.layers = (*outer, kind if path == kind else f"{path}: {kind}")
    try:
        yield
    finally:
        tracer.layers = outer


def _note_paths(layer: Members, path: str, paths: dict[int, tuple[str, Any]]) -> None:
    """Reads the registry itself: a name is no part of what the guards protect."""
    if id(layer) not in paths:
        paths[id(layer)] = path, layer
        for name, inner in vars(layer).get("_sub_layers", {}).items():
            if isinstance(inner, Members):
                _note_paths(inner, f"{path}.{name}" if path else name, paths)
