"""The tensor functions, each a plain function of the primitives, and Tensor's methods."""

from congeal.ops import (
    arithmetic,
    creation,
    gathering,
    in_place,
    joining,
    logic,
    methods,  # noqa: F401
    products,
    random,
    reductions,
    shapes,
    sorting,
    types,
    unary,
)
from congeal.ops.arithmetic import *  # noqa: F403
from congeal.ops.creation import *  # noqa: F403
from congeal.ops.gathering import *  # noqa: F403
from congeal.ops.joining import *  # noqa: F403
from congeal.ops.logic import *  # noqa: F403
from congeal.ops.products import *  # noqa: F403
from congeal.ops.random import *  # noqa: F403
from congeal.ops.reductions import *  # noqa: F403
from congeal.ops.shapes import *  # noqa: F403
from congeal.ops.sorting import *  # noqa: F403
from congeal.ops.types import *  # noqa: F403
from congeal.ops.unary import *  # noqa: F403

in_place.add_in_place_forms()

__all__: list[str] = []
__all__ += arithmetic.__all__
__all__ += creation.__all__
__all__ += gathering.__all__
__all__ += joining.__all__
__all__ += logic.__all__
__all__ += products.__all__
__all__ += random.__all__
__all__ += reductions.__all__
__all__ += shapes.__all__
__all__ += sorting.__all__
__all__ += types.__all__
__all__ += unary.__all__
