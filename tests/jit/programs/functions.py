"""Built-in functions, and those of the standard library, on staged values."""

import bisect
import copy
import functools
import heapq
import itertools
import math
import operator
import statistics

import numpy as np

import congeal as cg


def round_to_digits(s):
    return round(s.item() / 3, 2), round(float(s), 1), round(float(s) * 10, -1), round(int(s), 1)


def round_ties_to_even(s):
    return round(s.item()), round(-s.item())


def divmod_of_negative_numbers(s, n):
    return divmod(-int(n), 4), divmod(s.item(), -2), int(n) % -3


def division_by_a_staged_zero(n):
    return 6 / int(n)


def power_with_a_staged_exponent(n):
    return 2 ** int(n), 0.5 ** int(n), (-1) ** int(n)


def negative_power_of_an_int(n):
    return 2 ** -int(n), 10 ** (int(n) - 2)


def modular_power(n):
    return pow(3, int(n), 7), pow(int(n), 5, 11)


def methods_of_numbers(s, n):
    k = int(n)
    return k.bit_length(), k.bit_count(), s.item().is_integer()


def whole_number_math(n):
    k = int(n)
    return math.gcd(k, 4), math.lcm(k, 4), math.isqrt(k * 5), math.factorial(k), math.comb(k, 2)


def more_float_math(s):
    v = s.item()
    return math.modf(v), math.ldexp(v, 3), math.exp2(v), math.cbrt(v), math.log(math.erfc(v))


def gamma_functions(s):
    return math.lgamma(s), math.gamma(s), math.lgamma(s * 21), math.gamma(1 + abs(int(s)))


def sums_in_math(x, y):
    return math.fsum(x.tolist()), math.prod(x.tolist()), math.dist(x.tolist(), y.tolist())


def domain_error(s):
    return math.sqrt(s), math.log(s, 2)


def pole_of_a_power(s):
    return math.pow(max(float(s), 0.0), -1)


def numpy_functions_of_a_size(m):
    return m / np.sqrt(m.shape[0]), m * float(np.log(len(m) + 1)), int(np.prod(m.shape))


def numpy_ceiling_of_a_size(x):
    return cg.zeros([int(np.ceil(len(x) / 4))])


def max_with_a_key(m):
    return max(m, key=lambda row: row.sum()), min(range(len(m)), key=lambda i: m[i, 0])


def max_of_a_dict_by_value(x):
    scores = {"sum": x.sum(), "first": x[0], "last": x[-1] * 2}
    return max(scores, key=scores.get), min(scores.items(), key=lambda pair: pair[1])


def max_of_pairs(x):
    return max((value, i) for i, value in enumerate(x))


def max_of_nothing(x):
    return max(v for v in x if v > 0), min((v for v in x if v > 2), default=0)


def max_of_int_and_float(s):
    return max(1, s.item()), min(int(s), 0.5)


def sorted_tensor_items(x):
    return sorted(x), sorted(x.tolist(), reverse=True)[:2]


def sorted_indices_by_key(x):
    return sorted(range(len(x)), key=lambda i: -x[i].abs())


def sorted_names_by_score(x):
    scores = {"a": x.sum(), "b": x[0] + 0.1, "c": x[-1] * 2}
    return sorted(scores, key=scores.get), sorted(scores.items(), key=operator.itemgetter(1))


def sorted_pairs_with_a_payload(x):
    pairs = [(x[0], "first"), (x.mean() + 0.1, "mean"), (x[-1] * 2, "last")]
    return sorted(pairs)[0]


def sorted_is_stable(ids):
    pairs = list(enumerate(ids.tolist()))
    return sorted(pairs, key=lambda p: p[1]), sorted(pairs, key=lambda p: p[1], reverse=True)


def sorted_large_integers(ids):
    return sorted([2**60 + i for i in ids.tolist()])


def sort_in_place_with_a_tuple_key(x, ids):
    records = [(int(i), v) for i, v in zip(ids, x)]
    records.sort(key=lambda record: (-record[0], record[1]))
    return records


def map_and_filter(x, y):
    products = map(operator.mul, x, y)
    return list(filter(lambda v: v > 0, products)), list(map(float, x)), list(map(abs, y))


def any_and_all(x):
    return any(v > 4 for v in x), all(x > -2), any([x[0] < 0, False]), all(())


def sum_of_lists(x):
    return sum([[v, -v] for v in x], [])


def reversed_enumeration(x):
    return [i * v for i, v in reversed(list(enumerate(x, start=1)))]


def transposing_zip(x):
    squares, cubes = zip(*[(v * v, v**3) for v in x])
    return cg.stack(squares), cg.stack(list(cubes))


def dict_from_zip(x):
    table = dict(zip("ab", (x.min(), x.max())), c=x)
    return table, dict((key, value * 2) for key, value in table.items())


def first_match_with_next(x):
    return next((i for i, v in enumerate(x) if v < 0), None)


def list_of_a_dynamic_range(n):
    steps = range(1, n * 2, 2)
    return list(steps), len(steps), 3 in steps, tuple(reversed(steps)), list(steps[1:])


def tolist_of_a_dynamic_matrix(m):
    return m.tolist()


def types_of_staged_values(x):
    kinds = type(len(x)), type(x.sum().item()), type(bool(x[0] > 0))
    return kinds == (int, float, bool), callable(len(x)), type(x) is cg.Tensor


def callable_of_a_choice(x):
    scale = cg.tanh if x.sum() > 0 else 2.0
    return scale(x) if callable(scale) else x * scale


def accumulate_and_pairwise(x):
    sums = list(itertools.accumulate(x))
    peaks = list(itertools.accumulate(x, max, initial=x.mean()))
    return sums, peaks, [b - a for a, b in itertools.pairwise(x)]


def islice_and_takewhile(x):
    head = list(itertools.islice(x, 1, 3))
    positive = list(itertools.takewhile(lambda v: v > 0, x))
    return head, positive, list(itertools.dropwhile(lambda v: v > 0, x))


def starmap_repeat_and_chain(x, n):
    copies = itertools.starmap(operator.mul, zip(itertools.repeat(x, n), itertools.count()))
    return list(copies), list(itertools.chain.from_iterable([x, x * 2]))


def combinations_of_items(x):
    return sum(a * b for a, b in itertools.combinations(x, 2))


def zip_longest_pads(x):
    return [a + b for a, b in itertools.zip_longest(x, x[2:], fillvalue=0.0)]


def heap_of_staged_numbers(x):
    heap = []
    for i, value in enumerate(x):
        heapq.heappush(heap, (value.item(), i))
        if len(heap) > 3:
            heapq.heappop(heap)
    return heap


def largest_two(x):
    return heapq.nlargest(2, x.tolist()), heapq.nsmallest(1, x, key=abs)


def bisect_boundaries(s):
    return [1.0, 0.1, 0.01][bisect.bisect([0.0, 3.0], s.item())]


def insort_keeps_order(x):
    ordered = []
    for value in x.tolist():
        bisect.insort(ordered, value)
    return ordered


def mean_and_median(x):
    return statistics.fmean(x.tolist()), statistics.median(x.tolist())


def operator_functions(x, n):
    pick = operator.attrgetter("shape")
    total = functools.reduce(operator.add, x, 0.0)
    return pick(x)[0], total, operator.methodcaller("sum")(x), operator.lt(n, 2)


def copies_of_a_growing_list(x, n):
    items = [x.detach()]
    for _ in range(n):
        items.append(items[-1] * 2)
    shallow, deep = copy.copy(items), copy.deepcopy(items)
    items.append(x)
    return shallow, deep, items.copy()


def print_on_the_path_taken(x, n):
    for i in range(n):
        if i % 2:
            print("odd", i, f"{x.sum().item() * i:8.2f}", sep="|")
        else:
            print("even %d of %s" % (i, int(n)), "{:>4}".format(len(x)), end=";")
    return x


def print_containers(x):
    print([len(x), x.max().item()], {"shape": x.shape}, (len(x) > 2,))
    print(f"{len(x)=} {x.max().item()!r} {x.max():.1%}")


def message_with_values(x):
    if x.sum() < 0:
        raise ValueError(f"the sum {x.sum().item():.2f} of {len(x)} items is negative", len(x))
    assert len(x) > 1, f"too short: {x.shape}"
    return x


def truth_of_a_vector_is_an_error(x):
    return 1 if x[3:] else 0


def number_conversions(s):
    return int(s), float(int(s)), bool(int(s)), int(s > 0), abs(int(s)), str(int(s)), -int(s) // 2


def tensor_from_staged_numbers(x, n):
    return cg.to_tensor([len(x), int(n)]), cg.to_tensor([i / 2 for i in range(n)]), cg.full([n], 2)
