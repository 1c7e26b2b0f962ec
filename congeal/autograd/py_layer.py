"""PyLayer: an operation whose gradient the user writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from congeal.autograd.context import (
    PyLayerContext,
    checked_gradients,
    tensors_in,
    types_of,
    version_of,
    with_tensors,
)
from congeal.autograd.staging import apply_traced
from congeal.runtime import prims, tape, views
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor


class PyLayer:
    """Subclass it with static methods `forward` and `backward`, and call `apply`.

    ```python
    class Square(PyLayer):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensor()
            return 2 * x * grad
    ```

    In compiled code both methods become part of the program, and are saved with it. If either
    calls `numpy()`, both run in Python each time that the program does: such a program cannot be
    saved, what `ctx` holds must be picklable, and compiling calls them on made-up numbers to
    learn the types of their results.
    """

    @staticmethod
    def forward(ctx: PyLayerContext, *args: Any, **kwargs: Any) -> Any:
        """Compute a tensor, or a tuple or list with tensors. Nothing in here is recorded."""
        raise NotImplementedError("a PyLayer must define `forward`")

    @staticmethod
    def backward(ctx: PyLayerContext, *args: Any) -> Any:
        """From a gradient for each tensor output, to a gradient or None for each tensor input."""
        raise NotImplementedError("a PyLayer must define `backward`")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Run `forward`, so that gradients go back through `backward`."""
        inputs = tensors_in([args, list(kwargs.values())])
        wanting = [x for x in inputs if state.grad_enabled and not x.stop_gradient]
        versions = list(map(version_of, wanting))
        if state.tracer is None:
            result = _apply_eagerly(cls, args, kwargs, inputs if wanting else ())
        else:
            result = apply_traced(state.tracer, cls, args, kwargs)
        if versions != list(map(version_of, wanting)):
            raise NotImplementedError(
                f"{cls.__name__}.forward changes in place an argument that requires a gradient; "
                "change a `clone()` of it, and return that"
            )
        return result


def _apply_eagerly(
    layer: type[PyLayer], args: Sequence[Any], kwargs: dict[str, Any], recorded: Sequence[Tensor]
) -> Any:
    """`recorded` holds the tensor inputs, or nothing if none of them wants a gradient."""
    ctx = PyLayerContext()
    with grad_mode(False):
        result = layer.forward(ctx, *args, **kwargs)
        computed = tensors_in(result)
        # New tensors: `ctx` may hold the computed ones, and the node holds `ctx`.
        outputs = list(map(views.clone, computed))
    if recorded:
        node = _LayerNode(layer, ctx, recorded, computed)
        for index, (original, output) in enumerate(zip(computed, outputs, strict=True)):
            if ctx._tracks(original):
                node.attach(output, index)
    return with_tensors(result, outputs)


class _LayerNode(tape.Node):
    def __init__(
        self,
        layer: type[PyLayer],
        ctx: PyLayerContext,
        inputs: Sequence[Tensor],
        computed: Sequence[Tensor],
    ) -> None:
        super().__init__(inputs, len(computed))
        self.layer, self.input_types, self.output_types = (
            layer,
            types_of(inputs),
            types_of(computed),
        )
        self.ctx: PyLayerContext | None = ctx
        self.saved_outputs = {
            index: y
            for index, y in enumerate(computed)
            if ctx._tracks(y)
            and any(y is x for x in ctx._saved)
            and all(y is not x for x in inputs)
        }

    def backward(self, grads: tape.Gradients, wanted: Sequence[tape.Edge | None]) -> tape.Gradients:
        if (ctx := self.ctx) is None:
            raise RuntimeError(tape.USED_UP)
        if state.grad_enabled and self.saved_outputs:
            saved = self.saved_outputs.items()
            ctx = ctx._with_saved({id(y): tape.reattached(y._read(), (self, i)) for i, y in saved})
        given = [
            views.clone(grad) if grad is not None else
            prims.zeros(shape, dtype) if ctx._materializes else None
            for grad, (dtype, shape) in zip(grads, self.output_types, strict=True)
        ]  # fmt: skip
        returned = self.layer.backward(ctx, *given)
        passed = checked_gradients(self.layer.__name__, returned, self.input_types, wanted)
        return [grad if grad is None else views.clone(grad) for grad in passed]

    def release(self) -> None:
        self.ctx, self.saved_outputs = None, {}
