"""A PyLayer that computes in NumPy, as two host calls.

The context goes from the first to the second as pickled bytes in a tensor. So each call, and each
pass of a loop, has its own, and it is freed with the program's other values.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from congeal.autograd.context import (
    PyLayerContext,
    checked_gradients,
    items_in,
    mapped,
    tensors_in,
    types_of,
    with_tensors,
)
from congeal.runtime import dtypes, prims
from congeal.runtime.errors import StagingError, user_location
from congeal.runtime.ir import TensorType
from congeal.runtime.numbers import is_staged
from congeal.runtime.random import generator_key
from congeal.runtime.sizes import substitute, symbols_in
from congeal.runtime.state import active_tracer, grad_mode, untraced
from congeal.runtime.tensor import Tensor, from_program, wrap
from congeal.runtime.tracer import Tracer

_SAMPLE_SIZES = 6, 12  # for dynamic sizes: a result's size that differs between them is dynamic


class _Slot:
    """The place of a tensor, or of a staged number, among the arguments."""

    def __init__(self, item: Any) -> None:
        self.is_number = is_staged(item)
        self.stop_gradient = self.is_number or item.stop_gradient

    def filled(self, array: np.ndarray) -> Any:
        tensor = from_program(array)
        tensor._stop_gradient = self.stop_gradient
        return array.item() if self.is_number else tensor


class HostedLayer:
    """One use of a PyLayer in a trace. `wanted` says which tensor inputs need gradients."""

    def __init__(
        self, layer: Any, args: Sequence[Any], kwargs: dict[str, Any], wanted: Sequence[bool]
    ) -> None:
        self.layer, self.keywords, self.wanted = layer, list(kwargs), list(wanted)
        self.location, arguments = user_location(), [list(args), list(kwargs.values())]
        staged = [x for x in items_in(arguments) if isinstance(x, Tensor) or is_staged(x)]
        self.values = [active_tracer().value_of(x.tensor if is_staged(x) else x) for x in staged]
        self.input_types = types_of(tensors_in(arguments))
        self.arguments = mapped(
            arguments, lambda x: _Slot(x) if isinstance(x, Tensor) or is_staged(x) else x
        )

    def forward(self, tracer: Tracer) -> tuple[Any, list[bool]]:
        """Record the forward call. Returns its result, and which of its tensors are tracked."""
        is_dynamic = any(symbols_in(tuple(value.shape for value in self.values)))
        samples = [self._sample(size) for size in _SAMPLE_SIZES[: 1 + is_dynamic]]
        (result, tracked, types), (*_, other_types) = samples[0], samples[-1]
        results = [
            (a.dtype, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True)))
            for a, b in zip(types, other_types, strict=True)
        ]
        *outputs, self.state = tracer.emit(
            prims.host_call,
            *self.values,
            function=self._host_forward,
            label=f"the PyLayer {self.layer.__name__} (which computes in NumPy)",
            results=(*results, (dtypes.uint8, (None,))),
        )
        return with_tensors(result, list(map(wrap, outputs))), tracked

    def backward(self, tracer: Tracer, grads: Sequence[Tensor]) -> list[Tensor | None]:
        """Record the backward call."""
        given = [type for type, on in zip(self.input_types, self.gives, strict=True) if on]
        outputs = tracer.emit(
            prims.host_call,
            self.state,
            *map(tracer.value_of, grads),
            function=self._host_backward,
            label=f"the backward of the PyLayer {self.layer.__name__} (which computes in NumPy)",
            results=tuple(map(tuple, given)),
        )
        remaining = map(wrap, outputs)
        return [next(remaining) if on else None for on in self.gives]

    def _sample(self, size: int) -> tuple[Any, list[bool], list[TensorType]]:
        """Learn the types of the results, and which inputs get gradients, from made-up inputs."""
        generator, key = np.random.default_rng(0), generator_key._data
        shapes = [substitute(value.shape, lambda _: size) for value in self.values]
        arrays = [
            np.asarray(generator.uniform(0.1, 0.9, shape)).astype(value.dtype)
            for value, shape in zip(self.values, shapes, strict=True)
        ]
        try:
            with untraced(), grad_mode(False):
                result, ctx, types = self._run_forward(arrays)
                outputs = tensors_in(result)
                if any(self.wanted):
                    grads = self._run_backward(ctx, types, [y.numpy() for y in outputs])
                    self.gives = [grad is not None for grad in grads]
                return result, list(map(ctx._tracks, outputs)), types_of(outputs)
        except StagingError:
            raise
        except Exception as error:
            raise self._refusal(
                f"it failed on made-up inputs of the same types ({error})"
            ) from error
        finally:
            generator_key._data = key

    def _run_forward(self, arrays: Sequence[np.ndarray]) -> tuple[Any, PyLayerContext, Any]:
        remaining, ctx = iter(arrays), PyLayerContext()
        args, values = mapped(
            self.arguments, lambda x: x.filled(next(remaining)) if type(x) is _Slot else x
        )
        inputs, key_version = tensors_in([args, values]), generator_key._version
        result = self.layer.forward(ctx, *args, **dict(zip(self.keywords, values, strict=True)))
        if any(x._version for x in inputs):
            raise self._refusal("it changes an argument in place")
        if generator_key._version != key_version:
            raise self._refusal("it draws from congeal's random numbers")
        if any(item is not None and not isinstance(item, Tensor) for item in items_in(result)):
            raise self._refusal("it returns something other than tensors")
        if not ctx._materializes and len(tensors_in(result)) > 1:
            raise self._refusal("it calls `set_materialize_grads(False)`")
        return result, ctx, types_of(inputs)

    def _run_backward(
        self, ctx: PyLayerContext, types: Sequence[TensorType], grads: Sequence[np.ndarray]
    ) -> list[Tensor | None]:
        returned = self.layer.backward(ctx, *map(from_program, grads))
        return checked_gradients(self.layer.__name__, returned, types, self.wanted)

    def _host_forward(self, *arrays: np.ndarray) -> list[np.ndarray]:
        with untraced(), grad_mode(False):
            result, ctx, types = self._run_forward(arrays)
            ctx.saved_tensor()
            ctx._versions = ()  # a pickled tensor starts its versions again
            try:
                state = pickle.dumps((ctx, types) if any(self.wanted) else None)
            except (pickle.PicklingError, TypeError, AttributeError) as error:
                raise self._refusal(f"its context cannot be pickled ({error})") from error
            return [*(y.numpy() for y in tensors_in(result)), np.frombuffer(state, np.uint8)]

    def _host_backward(self, state: np.ndarray, *grads: np.ndarray) -> list[np.ndarray]:
        with untraced(), grad_mode(False):
            ctx, types = pickle.loads(state.tobytes())  # made by `_host_forward`, in this process
            passed = self._run_backward(ctx, types, grads)
            if [grad is not None for grad in passed] != self.gives:
                raise self._refusal("its backward returns None for an input only at times")
            return [grad.numpy() for grad in passed if grad is not None]

    def _refusal(self, reason: str) -> StagingError:
        return StagingError(
            f"the PyLayer {self.layer.__name__} computes in NumPy, so it has to run in Python "
            f"apart from the program, but {reason}",
            "write it with tensor operations, or apply it outside the compiled function",
            at=self.location,
        )
