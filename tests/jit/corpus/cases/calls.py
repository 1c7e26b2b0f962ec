"""Functions, closures, objects, recursion and generators around tensor control flow."""

import functools

from tests.jit.corpus.support import case, f32, fw, i64


def _cap(x, limit):
    if x.max() > limit:
        return x * (limit / x.max())
    return x


def helper_with_a_branch(x):
    return _cap(x, 2.0) + _cap(x * x, 20.0)


case(helper_with_a_branch, f32([None], [1, 3], [0.5, 1, -1], [9, 2]), grad=True)


def closure_rebinds_a_nonlocal(x, n):
    total = fw.zeros_like(x)

    def accumulate(value):
        nonlocal total
        total = total * 0.5 + value

    for _ in range(n):
        accumulate(x)
        x = fw.tanh(x)
    return total


case(closure_rebinds_a_nonlocal, f32([2], [1, 2], [3, 4], [-1, 0.5]), i64([], 3, 0, 5), grad=True)


def _blend(first, *others, weight=0.5, **extras):
    for other in others:
        if other.sum() > first.sum():
            first = weight * first + (1 - weight) * other
    return first + extras.get("bias", 0.0)


def star_args_and_keywords(x, y):
    settings = {"weight": 0.25, "bias": y.mean()}
    return _blend(x, y), _blend(x, *[y, x * y], **settings)


case(
    star_args_and_keywords,
    f32([2], [1, 2], [5, 6], [-1, -2]),
    f32([2], [3, 4], [0.1, 0.2], [1, 0.5]),
    grad=True,
)


def _unit_length(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        y = fn(*args, **kwargs)
        length = fw.sqrt((y * y).sum())
        return y / length if length > 1 else y

    return wrapper


@_unit_length
def _signed_square(x):
    if x.sum() < 0:
        return -x * x
    return x * x


def decorated_helper(x):
    return _signed_square(x) + 1


case(decorated_helper, f32([None], [1, 2], [-0.5, 0.1], [-3, -1, 1]), grad=True)


class _Gate:
    def __init__(self, threshold):
        self.threshold = threshold

    def __call__(self, x):
        if x.mean() > self.threshold:
            return self.open(x)
        return x * 0.1

    def open(self, x):
        return x


class _SquashingGate(_Gate):
    def open(self, x):
        if x.max() > 4:
            return fw.tanh(super().open(x) / 4)
        return super().open(x) * 2


def methods_and_super(x):
    return _SquashingGate(1.0)(x)


case(methods_and_super, f32([None], [2, 3], [0.5, -1, 1], [6, 1]), grad=True)


class _Meter:
    def __init__(self):
        self.total = fw.zeros([])
        self.count = 0

    def update(self, value):
        self.total = self.total + value
        self.count += 1

    @property
    def average(self):
        return self.total / self.count if self.count > 0 else self.total


def method_mutates_its_object(x):
    meter = _Meter()
    for value in x:
        if value > 0:
            meter.update(value)
    return meter.average


case(method_mutates_its_object, f32([None], [1, -2, 4], [-1, -3], [5]), grad=True)


def _refine(x, depth):
    if depth == 0:
        return x
    if x.sum() > 4:
        return _refine(x / 3, depth - 1)
    return _refine(x + 1, depth - 1) * 2


def recursion_to_a_static_depth(x):
    return _refine(x, 3)


case(recursion_to_a_static_depth, f32([2], [1, 0.5], [90, 40], [-5, -3]), grad=True)


def _power(x, n):
    if n == 0:
        return x * 0 + 1
    half = _power(x, n // 2)
    return half * half * x if n % 2 == 1 else half * half


def recursion_bounded_by_a_tensor(x, n):
    return _power(x, n)


case(
    recursion_bounded_by_a_tensor,
    f32([2], [1.1, -0.9], [2, 3], [1.2, 0.7]),
    i64([], 5, 0, 12),
    grad=True,
)


def _chunks(x, size):
    for start in range(0, x.shape[0], size):
        yield x[start : start + size]


def generator_of_chunks(x):
    total = fw.zeros([])
    for chunk in _chunks(x, 2):
        total = total + chunk.max()
    return total


case(generator_of_chunks, f32([None], [1, 5, 2, 0], [3], [4, 1, 2, 6, 7]), grad=True)


def _scaled_copies(x):
    yield x
    for factor in (0.5, 3.0):
        yield x * factor if x.sum() > 0 else x - factor


def generator_of_fixed_length(x):
    first, *others = _scaled_copies(x)
    return first + sum(y * y for y in others)


case(generator_of_fixed_length, f32([None], [1, 2], [-3, 1, 0.5], [0.25]), grad=True)


def function_chosen_by_a_tensor(x):
    def soften(v):
        return fw.tanh(v)

    def sharpen(v):
        return v * v * v

    activation = soften if fw.abs(x).max() > 1 else sharpen
    return activation(x) + activation(x / 2)


case(function_chosen_by_a_tensor, f32([None], [2, -1], [0.5, 0.2, -0.9], [-3]), grad=True)


def closure_sees_the_latest_binding(x, n):
    scale = fw.ones([])

    def scaled():
        return x * scale

    total = scaled()
    for _ in range(n):
        scale = scale * 0.5
        total = total + scaled()
    return total


case(
    closure_sees_the_latest_binding, f32([2], [1, 2], [3, 4], [-1, 8]), i64([], 2, 0, 5), grad=True
)


def reduce_and_map(x):
    squares = map(lambda v: v * v, x)
    return functools.reduce(lambda a, b: a + b if b > 1 else a * b, squares, fw.ones([]))


case(reduce_and_map, f32([None], [2, 0.5, 3], [0.1], [4, 5]), grad=True)


def _shrink(x, n):
    return x if n <= 0 else _grow(x * 0.5, n - 1)


def _grow(x, n):
    return x if n <= 0 else _shrink(x * x + 1, n - 1)


def mutual_recursion(x, n):
    return _shrink(x, n)


case(mutual_recursion, f32([2], [1, 2], [3, 4], [0.5, -1]), i64([], 3, 0, 6), grad=True)
