"""Every primitive. The rest of the library is plain functions of these."""

from congeal.runtime.prims.control import *  # noqa: F403
from congeal.runtime.prims.custom import *  # noqa: F403
from congeal.runtime.prims.effects import *  # noqa: F403
from congeal.runtime.prims.elementwise import *  # noqa: F403
from congeal.runtime.prims.layout import *  # noqa: F403
from congeal.runtime.prims.linear import *  # noqa: F403
from congeal.runtime.prims.reductions import *  # noqa: F403
from congeal.runtime.prims.selection import *  # noqa: F403
from congeal.runtime.prims.sources import *  # noqa: F403
