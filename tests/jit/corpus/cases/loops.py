"""Loops whose trip count depends on tensor values or on a dynamic dimension."""

from tests.jit.corpus.support import case, f32, fw, i64, rand


def halve_until_small(x):
    halvings = 0
    while fw.abs(x).max() > 1:
        x = x / 2
        halvings += 1
    return x, halvings


case(halve_until_small, f32([None], [3, -9], [0.2, 0.5, 0.1], [100]), grad=True)


def range_of_a_tensor(x, n):
    for _ in range(n):
        x = fw.tanh(x) + 0.5 * x
    return x


case(
    range_of_a_tensor,
    f32([None, 2], rand(1, 3, 2), rand(2, 1, 2), rand(3, 2, 2)),
    i64([], 3, 0, 6),
    grad=True,
)


def rows_of_a_dynamic_tensor(xs, w):
    h = fw.zeros([3])
    for row in xs:
        h = fw.tanh(h @ w + row)
    return h


case(
    rows_of_a_dynamic_tensor,
    f32([None, 3], rand(1, 4, 3), rand(2, 1, 3), rand(3, 0, 3)),
    f32([3, 3], *[rand(4, 3, 3)] * 3),
    grad=True,
)


def index_used_as_a_number(x, n):
    term = fw.ones([2])
    total = term
    for k in range(1, n + 1):
        term = term * x / k
        total = total + term
    return total


case(index_used_as_a_number, f32([2], [0.5, -1], [2, 3], [1, 0.1]), i64([], 4, 0, 9), grad=True)


def zip_stops_at_the_shorter(a, b):
    total = fw.zeros([])
    for left, right in zip(a, b):
        total = total + left * right
    return total


case(
    zip_stops_at_the_shorter,
    f32([None], [1, 2, 3], [1, 2], [4, 5, 6, 7]),
    f32([None], [4, 5, 6], [3, 1, 9, 9], [2]),
    grad=True,
)


def reversed_range(rewards, discount):
    value = fw.zeros([])
    for t in reversed(range(len(rewards))):
        value = rewards[t] + discount * value
    return value


case(
    reversed_range,
    f32([None], [1, 0, 2], [5], [1, -1, 1, -1, 3]),
    f32([], 0.9, 0.5, 0.8),
    grad=True,
)


def while_else(x, budget):
    while budget > 0:
        x = x * 0.5
        if x.sum() < 1:
            break
        budget = budget - 1
    else:
        x = -x
    return x


case(while_else, f32([None], [3, 2], [50, 60, 70], [9]), i64([], 8, 2, 0), grad=True)


def triangular_nest(x):
    total = fw.zeros([])
    for i in range(x.shape[0]):
        for j in range(i):
            total = total + (x[i] - x[j]) ** 2
    return total


case(triangular_nest, f32([None], [1, 4, 2], [3], rand(1, 5)), grad=True)


def carry_grows_each_trip(x, n):
    for _ in range(n):
        x = fw.concat([x, x[-1:] + x[-2:-1]])
    return x


case(carry_grows_each_trip, f32([2], [1, 1], [2, 5], [0.5, -1]), i64([], 4, 0, 1), grad=True)


def python_zero_becomes_a_vector(xs):
    total = 0
    for row in xs:
        total = total + row * row
    return total


case(
    python_zero_becomes_a_vector,
    f32([None, 3], rand(1, 2, 3), rand(2, 5, 3), rand(3, 1, 3)),
    grad=True,
)


def first_bound_inside_the_loop(x, n):
    for i in range(n):
        last = x * 2 + 1
        x = fw.tanh(last)
    return last, i


case(
    first_bound_inside_the_loop,
    f32([None], [0.1, -0.6], [1], [-1, 0, 2]),
    i64([], 3, 1, 5),
    grad=True,
)


def previous_starts_as_none(xs):
    previous = None
    travelled = fw.zeros([])
    for point in xs:
        if previous is not None:
            travelled = travelled + fw.sqrt(((point - previous) ** 2).sum())
        previous = point
    return travelled


case(
    previous_starts_as_none, f32([None, 2], rand(1, 4, 2), rand(2, 1, 2), rand(3, 2, 2)), grad=True
)


def python_counter_meets_a_tensor_test(n):
    steps, peak = 0, n
    while n != 1 and steps < 50:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        if n > peak:
            peak = n
        steps += 1
    return steps, peak


case(python_counter_meets_a_tensor_test, i64([], 6, 1, 27, 16))


def static_loop_around_a_dynamic_one(x):
    for gain, ceiling in [(2.0, 3.0), (1.5, 10.0), (3.0, 4.0)]:
        while x.sum() < ceiling:
            x = x * gain
        x = x - 0.25
    return x


case(static_loop_around_a_dynamic_one, f32([2], [0.3, 0.4], [20, 30], [4, 1]), grad=True)
