"""The tensor functions, each a plain function of the primitives, and Tensor's methods."""

from congeal.ops import (
    arithmetic,
    creation,
    diagonals,
    einstein,
    gathering,
    in_place,
    joining,
    logic,
    methods,  # noqa: F401
    products,
    random,
    rearranging,
    reductions,
    scattering,
    shapes,
    sorting,
    types,
    unary,
)
from congeal.ops.arithmetic import *  # noqa: F403
from congeal.ops.creation import *  # noqa: F403
from congeal.ops.diagonals import *  # noqa: F403
from congeal.ops.einstein import *  # noqa: F403
from congeal.ops.elimination import inverse
from congeal.ops.gathering import *  # noqa: F403
from congeal.ops.joining import *  # noqa: F403
from congeal.ops.logic import *  # noqa: F403
from congeal.ops.norms import norm
from congeal.ops.products import *  # noqa: F403
from congeal.ops.random import *  # noqa: F403
from congeal.ops.rearranging import *  # noqa: F403
from congeal.ops.reductions import *  # noqa: F403
from congeal.ops.scattering import *  # noqa: F403
from congeal.ops.shapes import *  # noqa: F403
from congeal.ops.sorting import *  # noqa: F403
from congeal.ops.types import *  # noqa: F403
from congeal.ops.unary import *  # noqa: F403

in_place.add_in_place_forms()

__all__ = ["inverse", "norm"]
__all__ += arithmetic.__all__
__all__ += creation.__all__
__all__ += diagonals.__all__
__all__ += einstein.__all__
__all__ += gathering.__all__
__all__ += joining.__all__
__all__ += logic.__all__
__all__ += products.__all__
__all__ += random.__all__
__all__ += rearranging.__all__
__all__ += reductions.__all__
__all__ += scattering.__all__
__all__ += shapes.__all__
__all__ += sorting.__all__
__all__ += types.__all__
__all__ += unary.__all__
