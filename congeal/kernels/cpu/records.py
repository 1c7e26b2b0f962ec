"""The arrays of 8-byte words through which Python, the entry and a plan talk to each other."""

from __future__ import annotations

from enum import IntEnum, auto


class Words(IntEnum):
    """The positions of a record's words, counted from 0."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Table(Words):
    """What Python knows about a compiled program. Lists are given by their addresses."""

    MAIN = auto()  # `i1 main(ptr call)`, which is false if it failed
    HOST = auto()  # the Python callable that takes (event, address of its words)
    KERNELS = auto()
    CONSTANTS = auto()
    INPUT_COUNT = auto()
    INPUT_TYPES = auto()  # each a list: dtype object, rank, then the sizes, -1 where dynamic
    OUTPUT_COUNT = auto()
    OUTPUT_TYPES = auto()  # each a list: dtype object, rank, item size, input it goes over or -1
    OUTPUT_WORDS = auto()
    WATCHED_COUNT = auto()
    WATCHED = auto()  # the positions of the inputs that derived buffers are made from
    DERIVED_COUNT = auto()
    KEEPS_LOCK = auto()  # whether the program is too small to be worth releasing the GIL
    SPARE_CACHES = auto()  # the first Cache that no call is using
    DIVERSIONS = auto()  # for each entry, the Python callable that it calls during a profile


class Call(Words):
    """The state of one call."""

    TABLE = auto()
    INPUTS = auto()  # for each, the address of its data and that of its sizes
    OUTPUTS = auto()  # for each, a slot and then its sizes
    IN_PLACE = auto()  # whether outputs may go over inputs
    CACHE = auto()
    ARENA = auto()
    SPARES = auto()  # the call's own lists of free blocks, if it loops
    THREAD = auto()  # Python's thread state, while the GIL is released
    TICKS = auto()  # work done since the last look at the clock
    LAST_POLL = auto()
    STACK_FLOOR = auto()


class Cache(Words):
    """The derived buffers, which one call at a time uses; their keys follow their slots."""

    NEXT = auto()
    IS_VALID = auto()
    SLOTS = auto()


class Event(IntEnum):
    """Why machine code calls Python; from 0 up, an event is the number of a step."""

    ODD_ARGUMENTS = -1
    UNEXPLAINED = -2  # the call has failed, and Python could not say why
