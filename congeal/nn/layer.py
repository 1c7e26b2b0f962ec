"""`Layer`, the base class of every model."""

from __future__ import annotations

import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from congeal.nn.hooks import Hook, HookHandle, call_with_hooks
from congeal.nn.members import Members
from congeal.nn.naming import snake_case, unique_name
from congeal.nn.parameter import convert, create_parameter
from congeal.nn.scopes import layer_scope
from congeal.nn.watching import WatchedDict, callee, declaring
from congeal.runtime import dtypes, views
from congeal.runtime.creation import to_tensor
from congeal.runtime.modes import at_once
from congeal.runtime.places import as_place
from congeal.runtime.state import grad_mode, state
from congeal.runtime.tensor import Tensor


class Layer(Members):
    """A function with state. Make parameters and sublayers in `__init__`, and define `forward`."""

    def __init__(self, name_scope: str | None = None, dtype: Any = "float32") -> None:
        super().__init__()
        self.training = True
        self._full_name = unique_name(name_scope or snake_case(type(self).__name__))
        self._dtype = dtype
        self._forward_pre_hooks = WatchedDict()
        self._forward_post_hooks = WatchedDict()
        self._state_dict_hooks = WatchedDict()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "__init__" in vars(cls):
            cls.__init__ = declaring(cls.__init__)  # type: ignore[method-assign]

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        if state.tracer is not None:
            self._watch()
            with layer_scope(state.tracer, self):
                return call_with_hooks(self, inputs, kwargs)
        if not (self._forward_pre_hooks or self._forward_post_hooks):
            return self.forward(*inputs, **kwargs)
        return call_with_hooks(self, inputs, kwargs)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        """The computation. Call the layer itself, which also runs the hooks."""
        raise NotImplementedError(f"{type(self).__name__} must define `forward`")

    def full_name(self) -> str:
        """A name that no other layer has, such as `linear_0`."""
        self._watch()
        return self._full_name

    def create_parameter(
        self,
        shape: Sequence[int],
        attr: Any = None,
        dtype: Any = None,
        is_bias: bool = False,
        default_initializer: Callable[..., Any] | None = None,
        device: Any = None,
    ) -> Any:
        """A new parameter named after this layer, or None if `attr` is False."""
        dtype = dtypes.default_float() if dtype is None else dtype
        made = create_parameter(shape, dtype, self._full_name, attr, is_bias, default_initializer)
        if made is not None and device is not None:
            convert(made, made.dtype, as_place(device))
        return made

    def train(self, mode: bool = True) -> Self:
        """Switch this layer and all inside it to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise ValueError(f"the training mode must be a bool, not {mode!r}")
        for layer in self.sublayers(include_self=True):
            if layer.training is not mode:
                callee(setattr)(layer, "training", mode)  # so that a trace sees the write
        return self

    def eval(self) -> Self:
        """Switch dropout off, and make batch normalisation use its running statistics."""
        return self.train(False)

    def apply(self, fn: Callable[[Any], object]) -> Self:
        """Call `fn` on every layer inside this one, inner ones first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        callee(fn)(self)
        return self

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(layer, inputs)` before `forward`; a result replaces the inputs.

        With `with_kwargs` it is `hook(layer, inputs, kwargs)`, and a result replaces both.
        """
        return HookHandle(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_post_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(layer, inputs, outputs)` after `forward`; a result replaces the outputs.

        `with_kwargs` adds the keywords before `outputs`; `always_call` runs it after an error too.
        """
        return HookHandle(self._forward_post_hooks, Hook(hook, with_kwargs, always_call), prepend)

    register_forward_hook = register_forward_post_hook

    def register_state_dict_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(entries)` on what `state_dict` has gathered; a result replaces it."""
        return HookHandle(self._state_dict_hooks, Hook(hook))

    def state_dict(
        self,
        destination: dict[str, Tensor] | None = None,
        include_sublayers: bool = True,
        structured_name_prefix: str = "",
        use_hook: bool = True,
        keep_vars: bool = True,
    ) -> dict[str, Tensor]:
        """The parameters and persistable buffers themselves, not copies, by dotted name."""
        self._watch()
        entries = OrderedDict() if destination is None else destination
        buffers = [item for item in self._buffers.items() if item[0] in self._persistable]
        for name, tensor in [*self._parameters.items(), *buffers]:
            if tensor is not None:
                entries[structured_name_prefix + name] = tensor if keep_vars else tensor.detach()
        for name, layer in self._sub_layers.items() if include_sublayers else ():
            if layer is not None:
                prefix = f"{structured_name_prefix}{name}."
                entries = layer.state_dict(entries, True, prefix, use_hook, keep_vars)
        for hook in self._state_dict_hooks.values() if use_hook else ():
            if (replaced := callee(hook.function)(entries)) is not None:
                entries = replaced
        return entries

    @at_once
    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        """Copy tensors or arrays into the state; return the keys not loaded, and those not used.

        An entry that is absent or has another shape is skipped with a warning, and counts as not
        loaded. Without `use_structured_name` the keys are the parameters' own names.
        """
        own = self.state_dict(use_hook=False)
        if not use_structured_name:
            own = {tensor.name or key: tensor for key, tensor in own.items()}
        loaded, missing = [], []
        for key, tensor in own.items():
            value = to_tensor(state_dict[key], tensor.dtype) if key in state_dict else None
            if value is not None and value.sizes == tensor.sizes:
                loaded.append((tensor, value))
                continue
            problem = "is not there" if value is None else f"has the shape {value.shape}"
            warnings.warn(f"skipped {key} of shape {tensor.shape}: it {problem}", stacklevel=2)
            missing.append(key)
        with grad_mode(False):  # only now, so that a bad entry leaves the layer as it was
            for tensor, value in loaded:
                views.assign(tensor, value)
        return missing, [key for key in state_dict if key not in own]

    set_dict = load_dict = set_state_dict

    def clear_gradients(self, set_to_zero: bool = True) -> None:
        """Clear the gradient of every trainable parameter."""
        for parameter in self.parameters():
            if parameter.trainable:
                parameter.clear_gradient(set_to_zero)

    @at_once
    def to(
        self,
        device: Any = None,
        dtype: Any = None,
        blocking: bool | None = None,
        non_blocking: bool | None = None,
    ) -> Self:
        """Move the layer, and convert its floating-point parameters and buffers, in place."""
        place = None if device is None else as_place(device)
        dtype = None if dtype is None else dtypes.as_dtype(dtype)
        for tensor in (*self.parameters(), *self.buffers()):
            keeps_dtype = dtype is None or tensor.dtype not in dtypes.FLOATS
            convert(tensor, tensor.dtype if keeps_dtype else dtype, place)
        if dtype is not None and state.tracer is None:
            for layer in self.sublayers(include_self=True):
                layer._dtype = dtype.name
        return self

    def astype(self, dtype: Any = None) -> Self:
        """Convert the floating-point parameters and buffers in place."""
        return self.to(dtype=dtypes.as_dtype(dtype))

    def extra_repr(self) -> str:
        """The layer's own settings, for `repr`."""
        return ""

    def __repr__(self) -> str:
        self._watch()
        lines = self.extra_repr().splitlines()
        lines += [f"({name}): {layer!r}" for name, layer in self._sub_layers.items()]
        body = "\n".join(lines)
        if self._sub_layers or len(lines) > 1:
            body = f"\n{textwrap.indent(body, '  ')}\n"
        return f"{type(self).__name__}({body})"
