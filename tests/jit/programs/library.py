"""Programs that hand staged values to the standard library."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import operator
import statistics

import numpy as np


def sorted_by_a_comparing_function(s):
    key = functools.cmp_to_key(lambda a, b: abs(a) - abs(b))
    return sorted([s.item(), -2.0, 1.5], key=key)


def operator_functions(ids):
    labels = ids.tolist()
    return operator.contains(labels, 2), operator.countOf(labels, 1), [*labels, 2].index(2, 1)


def runs_of_equal_labels(ids):
    return [(label, len(list(run))) for label, run in itertools.groupby(ids.tolist())]


def pairs_in_each_order(n):
    items = [int(n), 1, 2]
    first, second = itertools.tee(items)
    repeating = itertools.combinations_with_replacement(items[:2], 2)
    return list(itertools.permutations(items, 2)), list(repeating), next(first), next(second)


def least_recently_used_goes(n):
    cache = collections.OrderedDict.fromkeys([int(n), 1], 0)
    cache.move_to_end(int(n))
    return cache.popitem(last=False), len(cache)


def relations_of_sets(n):
    members = {int(n)}
    return (
        members.issubset([0, 1]),
        members.issuperset([3]),
        members.isdisjoint([6]),
        len(members.symmetric_difference([1])),
        len({int(n): 0}.keys() & {1, 3}),
    )


def counts_are_taken_back(n):
    counts = collections.Counter([int(n), 3])
    counts.subtract([3])
    return counts.total(), list(counts.elements())


def commonest_number(n):
    return statistics.mode([1, int(n), 3])


def queue_is_turned(x):
    queue = collections.deque(x.tolist())
    queue.rotate(2)
    queue.extendleft([1.0, 2.0])
    queue.reverse()
    return list(queue), queue.count(1.0)


def functions_of_one_number(s, n):
    return math.perm(int(n), 2), s.item().real, float(np.abs(s.item())), bool(np.isnan(s.item()))


def called_until_a_sentinel(n):
    left = int(n)

    def step():
        nonlocal left
        left -= 1
        return left

    return list(iter(step, -1))


@functools.total_ordering
class _Score:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __lt__(self, other):
        return self.value < other.value


def derived_ordering(x):
    return max(_Score(x[0]), _Score(x[-1])).value


@dataclasses.dataclass(frozen=True)
class _State:
    place: int


def records_as_members_of_a_set(n):
    return len({_State(int(n)), _State(3)})


def chain_map_is_read_on_two_paths(x):
    options = collections.ChainMap({"gain": 2}, {"bias": 1})
    return x * options["gain"] if x.sum() > 0 else x + options["bias"]


@contextlib.contextmanager
def _forgiving():
    try:
        yield
    except ValueError:
        print("forgiven")
    finally:
        print("left")


def context_manager_sees_each_ending(x):
    with _forgiving():
        if x.sum() < 0:
            raise ValueError("negative")
        if len(x) == 1:
            raise KeyError("short")
        if len(x) > 4:
            return x * 3
        x = x * 2
    return x + 1
