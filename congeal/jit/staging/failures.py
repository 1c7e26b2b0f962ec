"""Which errors the user's handlers see: those of their own operations, and none of congeal's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from congeal.jit.staging.faults import internal_failure
from congeal.runtime import prims
from congeal.runtime.errors import StagingError
from congeal.runtime.ir import Op
from congeal.runtime.numbers import require
from congeal.runtime.preconditions import INDEXED, can_fail, emit_checks, index_and_size
from congeal.runtime.state import active_tracer
from congeal.runtime.tensor import wrap

# Not `slice`: the code that makes one has already required it to be in range.
FALLIBLE = {
    **dict.fromkeys(INDEXED, IndexError),
    **dict.fromkeys([prims.assume, prims.broadcast, prims.reshape], ValueError),
    **dict.fromkeys([prims.reduce_max, prims.reduce_min, prims.argmax, prims.argmin], ValueError),
}


def check_ahead(op: Op) -> None:
    """Raise through `require`, which a handler can catch, what `op` itself would raise."""
    op.primitive.infer(*op.inputs, **op.attrs)  # what is wrong on every run comes first
    if not can_fail(op):
        return
    if op.primitive not in INDEXED:
        return emit_checks(op)
    index, size = index_and_size(op)
    length, positions = active_tracer().number_of(size), wrap(index)
    inside = (positions >= -length) & (positions < length)
    holds = prims.reduce_all(inside, axes=tuple(range(index.ndim)))
    require(holds, IndexError, "an index is out of range for a size of {}", length)


@contextmanager
def bookkeeping() -> Iterator[None]:
    """Around work that runs none of the user's code, and whose errors are therefore not theirs."""
    session = active_tracer()
    handlers, session.handlers = session.handlers, []  # type: ignore[attr-defined]
    try:
        yield
    except (StagingError, RecursionError, MemoryError):
        raise
    except Exception as error:
        raise internal_failure(error) from error
    finally:
        session.handlers = handlers  # type: ignore[attr-defined]
