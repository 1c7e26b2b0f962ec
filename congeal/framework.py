"""The second home that Paddle gives to a few top-level names."""

from congeal.nn.parameter import ParamAttr
from congeal.ops.types import get_default_dtype, set_default_dtype
from congeal.runtime.places import CPUPlace, in_dynamic_mode

__all__ = ["CPUPlace", "ParamAttr", "get_default_dtype", "in_dynamic_mode", "set_default_dtype"]
