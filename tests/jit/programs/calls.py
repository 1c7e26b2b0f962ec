"""Closures, objects, generators and recursion."""

import abc
import contextlib
import dataclasses
import functools
import typing

import congeal as cg


class _Vector:
    def __init__(self, data):
        self.data = data

    def __add__(self, other):
        return _Vector(self.data + other.data if other.data.sum() > 0 else self.data)

    def __rmul__(self, factor):
        return _Vector(self.data * factor if self.data.max() < 4 else self.data)

    def __neg__(self):
        return _Vector(-self.data) if self.data.sum() > 0 else self

    def __abs__(self):
        return self.data.sum() if self.data.sum() > 0 else -self.data.sum()

    def __lt__(self, other):
        return bool(self.data.sum() < other.data.sum())

    def __len__(self):
        return len(self.data)

    def __getitem__(self, index):
        return self.data[index]


def operators_that_branch(x, y):
    total = -(2 * _Vector(x) + _Vector(y))
    total += _Vector(x)
    return total.data, abs(total)


def objects_compare_by_a_tensor(x, y):
    a, b = _Vector(x), _Vector(y)
    return a > b, max(a, b).data, [v.data for v in sorted([a, b, _Vector(x * y)])]


def object_with_length_and_items(x):
    vector = _Vector(x)
    return [vector[i] for i in range(len(vector))], bool(vector), list(reversed(vector))


@dataclasses.dataclass
class _Stats:
    total: typing.Any
    count: int = 0
    history: list = dataclasses.field(default_factory=list)

    def __post_init__(self):
        if self.total < 0:
            self.total = -self.total


def dataclass_with_post_init(x):
    stats = _Stats(x.sum())
    for value in x:
        if value > 0:
            stats.count += 1
            stats.history.append(value)
    return stats


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class _Point:
    score: typing.Any
    step: int = 0


def frozen_dataclass_is_replaced(x):
    best = _Point(x[0])
    for i, value in enumerate(x):
        if value > best.score:
            best = dataclasses.replace(best, score=value, step=i)
    return best.score, best.step


def dataclasses_compare_by_fields(x):
    a, b = _Point(x[0].item(), 1), _Point(x[-1].item(), 1)
    return a == b, a < b, max(a, b).score, dataclasses.asdict(a), dataclasses.astuple(b)


class _Pair(typing.NamedTuple):
    low: typing.Any
    high: typing.Any

    def width(self):
        return self.high - self.low if self.high > self.low else self.low * 0


def named_tuple_with_a_method(x):
    pair = _Pair(x[0], x[-1])
    return pair.width(), pair._asdict(), _Pair._make([len(x), 2])


class _Clamped:
    __slots__ = ("_value",)

    @property
    def value(self):
        return self._value

    @value.setter
    def value(self, new):
        self._value = new if new < 2 else new * 0 + 2

    @classmethod
    def of(cls, value):
        made = cls()
        made.value = value
        return made

    @staticmethod
    def halve(value):
        return value / 2 if value > 0 else value


def property_setter_branches(x):
    box = _Clamped.of(x[0])
    for value in x:
        box.value += _Clamped.halve(value)
    return box.value


class _Base(abc.ABC):
    def __init__(self, x):
        self.__seed = x

    @abc.abstractmethod
    def step(self, x): ...

    def run(self, n):
        x = self.__seed
        for _ in range(n):
            x = self.step(x)
        return x


class _Halver(_Base):
    def step(self, x):
        return x / 2


class _Squasher(_Base):
    def step(self, x):
        return cg.tanh(x)


def object_of_a_class_chosen_by_a_tensor(x, n):
    worker = _Halver(x) if x.sum() > 3 else _Squasher(x)
    return worker.run(n), isinstance(worker, _Halver), type(worker).__name__


def class_defined_inside(x):
    class Gate:
        limit = 2

        def __call__(self, value):
            return value if value.sum() > self.limit else -value

    return Gate()(x)


def attribute_set_on_one_path(x):
    box = _Vector(x)
    if x.sum() > 0:
        box.extra = x * 2
    return getattr(box, "extra", x), hasattr(box, "extra")


def counter_factory(x):
    def make():
        count = 0

        def bump():
            nonlocal count
            count += 1
            return count

        return bump

    positive, negative = make(), make()
    for value in x:
        (positive if value > 0 else negative)()
    return positive(), negative()


def partial_holds_a_loop_value(x, n):
    def scaled(v, factor):
        return v * factor

    function = functools.partial(scaled, factor=1.0)
    for i in range(n):
        function = functools.partial(scaled, factor=i + 0.5)
    return function(x)


def closures_bind_late(x):
    late = [lambda: x * i for i in range(3)]
    early = [lambda i=i: x * i for i in range(3)]
    return [f() for f in late + early]


def list_of_functions_indexed_by_a_tensor(x, ids):
    steps = [cg.tanh, lambda v: v * 2, functools.partial(cg.clip, min=0.0)]
    for i in ids:
        x = steps[i](x)
    return x


@functools.singledispatch
def _doubled(value):
    return value * 2 if value.sum() > 0 else value


@_doubled.register
def _(value: int):
    return value + value


def single_dispatch(x):
    return _doubled(x), _doubled(len(x))


@functools.cache
def _triangle(k):
    return k and k + _triangle(k - 1)


@functools.cache
def _fibonacci(k):
    return k if k < 2 else _fibonacci(k - 1) + _fibonacci(k - 2)


def cached_helpers(x, n):
    return x * _triangle(4), _triangle(int(n)), _fibonacci(60)


@contextlib.contextmanager
def _logged(log, name):
    log.append(name)
    try:
        yield len(log)
    finally:
        log.append(-name)


def context_manager_from_a_generator(x):
    log = []
    for value in x:
        with _logged(log, 1) as depth:
            if value < 0:
                continue
            if value > 4:
                break
            log.append(depth)
    return log


def _positive(x):
    for value in x:
        if value > 0:
            yield value


def _halvings(value):
    while value > 1:
        value = value / 2
        yield value


def generators_in_a_pipeline(x):
    def flattened():
        for value in _positive(x):
            yield from _halvings(value)

    return [i * v for i, v in enumerate(flattened())]


def break_out_of_a_generator(x):
    for value in _positive(x):
        if value > 2:
            return value
    return x.sum()


def next_of_a_generator_function(x):
    return next(_positive(x), -1.0)


def two_generators_in_step(x, y):
    return [a * b for a, b in zip(_positive(x), list(_positive(y)))]


def generator_is_unpacked(x):
    low, high = (f(x) for f in (cg.min, cg.max))
    return cg.stack([*_positive(x), low, high])


def endless_generator(s):
    def powers():
        value = s.abs() + 1.5
        while True:
            yield value
            value = value * value

    for value in powers():
        if value > 30:
            return value


def generator_that_is_sent_values(x):
    def averager():
        total, count = 0.0, 0
        while True:
            total += yield total / max(count, 1)
            count += 1

    running = averager()
    next(running)
    return [running.send(x * k) for k in (1, 2, 3)]


class _Countdown:
    def __init__(self, start):
        self.left = start

    def __iter__(self):
        return self

    def __next__(self):
        if self.left <= 0:
            raise StopIteration
        self.left = self.left - 1
        return self.left


def iterator_class(x, n):
    return sum((x * k for k in _Countdown(n)), x)


def _tree_sum(x):
    if len(x) == 1:
        return x[0]
    half = len(x) // 2
    return cg.tanh(_tree_sum(x[:half])) + _tree_sum(x[half:])


def recursion_on_halves(x):
    return _tree_sum(x)


def recursion_appends_to_a_list(x, n):
    visited = []

    def visit(depth):
        if depth < n:
            visited.append(x * depth)
            visit(depth + 2)
            visit(depth + 3)

    visit(0)
    return visited


def _collect(out, value):
    if value > 1:
        out.append(value)
        _collect(out, value / 2)


def recursion_fills_an_argument(s):
    out = []
    _collect(out, s)
    return out


def _digits(k):
    return [] if k == 0 else _digits(k // 3) + [k % 3]


def recursion_returns_a_list(n):
    return _digits(int(n) * 7)


def _descend(k):
    if k == 4:
        raise KeyError("four")
    return 0 if k <= 0 else 1 + _descend(k - 1)


def recursion_raises_to_a_handler(n):
    try:
        return _descend(int(n))
    except KeyError:
        return -1


def recursion_inside_a_loop(x, ids):
    def power(v, k):
        return v * 0 + 1 if k == 0 else v * power(v, k - 1)

    return cg.stack([power(v, k) for v, k in zip(x, ids)])


def recursive_generator(x):
    def flatten(tree):
        for item in tree:
            if isinstance(item, list):
                yield from flatten(item)
            elif item.sum() > 0:
                yield item.sum()

    return list(flatten([x, [-x, [x * x]], x + 1]))


def ackermann(n):
    def a(i, j):
        if i == 0:
            return j + 1
        return a(i - 1, 1) if j == 0 else a(i - 1, a(i, j - 1))

    return a(int(n) % 3, 2)


def generator_is_dropped_inside_its_loop(x):
    def once(value):
        yield from [value]

    if x.sum() < 0:
        return x
    return [next((item for item in once(x.sum()) if True), x)]
