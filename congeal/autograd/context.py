"""What the two halves of a PyLayer share, and the checks on what they return."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from congeal.runtime import prims, tape
from congeal.runtime.creation import cast
from congeal.runtime.dtypes import FLOATS
from congeal.runtime.ir import TensorType
from congeal.runtime.tensor import Tensor


class PyLayerContext:
    """Carries state from `forward` to `backward`. It takes any attribute."""

    _saved: tuple[Any, ...] = ()
    _versions: tuple[int | None, ...] = ()
    _constants: tuple[Tensor, ...] = ()
    _materializes = True

    def save_for_backward(self, *tensors: Any) -> None:
        """Keep tensors for `saved_tensor`. To change one in place before then is an error."""
        self._saved = tensors
        self._versions = tuple(map(version_of, tensors))

    def saved_tensor(self) -> tuple[Any, ...]:
        """The tensors that `save_for_backward` was given."""
        for tensor, version in zip(self._saved, self._versions, strict=False):
            if version_of(tensor) != version:
                raise tape.changed_in_place("a PyLayer", TensorType(tensor.dtype, tensor.sizes))
        return self._saved

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Give these outputs `stop_gradient`. `backward` still has a parameter for each."""
        self._constants = tensors

    def mark_not_inplace(self, *tensors: Tensor) -> None:
        """Say that these inputs are returned unchanged. Outputs are always new tensors anyway."""

    def set_materialize_grads(self, value: bool) -> None:
        """Whether an output without a gradient gives `backward` zeros (the default), or None."""
        self._materializes = bool(value)

    def set_grad_in_dtype_consistent(self, flag: bool) -> None:
        """Gradients are always cast to the dtypes of their inputs, so `flag` must be true."""
        if not flag:
            raise NotImplementedError("a gradient always has the dtype of its tensor")

    def _tracks(self, output: Tensor) -> bool:
        return output.dtype in FLOATS and not any(output is x for x in self._constants)

    def _with_saved(self, replacements: dict[int, Tensor]) -> PyLayerContext:
        """A context with the same attributes, and other tensors for some saved ones, by `id`."""
        saved = [replacements.get(id(tensor), tensor) for tensor in self.saved_tensor()]
        other = PyLayerContext()
        vars(other).update(vars(self))
        other.save_for_backward(*saved)
        return other


def version_of(item: Any) -> int | None:
    """A number that changes when a tensor is written to; None for anything else."""
    return item._local()._root()._version if isinstance(item, Tensor) else None


def mapped(structure: Any, function: Callable[[Any], Any]) -> Any:
    """`structure`, which may nest lists and tuples, with `function` of each other item."""
    if not isinstance(structure, (list, tuple)):
        return function(structure)
    items = [mapped(item, function) for item in structure]
    return structure._make(items) if hasattr(structure, "_make") else type(structure)(items)


def items_in(structure: Any) -> list[Any]:
    """What `mapped` visits, in order."""
    if not isinstance(structure, (list, tuple)):
        return [structure]
    return [inner for item in structure for inner in items_in(item)]


def tensors_in(structure: Any) -> list[Tensor]:
    """The tensors among `items_in(structure)`."""
    return [item for item in items_in(structure) if isinstance(item, Tensor)]


def with_tensors(structure: Any, tensors: Sequence[Any]) -> Any:
    """`structure` with other things in the places of its tensors."""
    remaining = iter(tensors)
    return mapped(structure, lambda item: next(remaining) if isinstance(item, Tensor) else item)


def types_of(tensors: Sequence[Tensor]) -> list[TensorType]:
    """The dtype and sizes of each tensor."""
    return [TensorType(tensor.dtype, tensor.sizes) for tensor in tensors]


def checked_gradients(
    name: str, returned: Any, inputs: Sequence[TensorType], wanted: Sequence[object]
) -> list[Tensor | None]:
    """What a `backward` returned, as a gradient or None for each tensor input."""
    grads = items_in(returned)
    if len(grads) != len(inputs):
        raise ValueError(
            f"{name}.backward must return a gradient or None for each of the {len(inputs)} "
            f"tensor(s) that `forward` took, but it returned {len(grads)}"
        )
    for grad in grads:
        if grad is not None and not isinstance(grad, Tensor):
            raise TypeError(
                f"{name}.backward must return tensors or None, not {type(grad).__name__}"
            )
    return [
        prims.fit(cast(grad, dtype), shape, f"{name}.backward") if grad is not None and on else None
        for grad, (dtype, shape), on in zip(grads, inputs, wanted, strict=True)
    ]
