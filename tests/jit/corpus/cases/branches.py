"""Conditionals whose test depends on tensor values."""

from tests.jit.corpus.support import case, f32, fw, i64


def if_else_on_sum(x):
    if x.sum() > 0:
        y = fw.tanh(x) * 2
    else:
        y = x * x - 1
    return y + x


case(if_else_on_sum, f32([None], [1, 2, -0.5], [-3, 1], [0.25]), grad=True)


def elif_ladder(x, step):
    if step < 10:
        y = x * 0.1
    elif step < 100:
        y = x * x
    elif step < 1000:
        y = fw.exp(-x)
    else:
        y = fw.zeros_like(x)
    return y


case(
    elif_ladder,
    f32([None], [1, 2], [3, -1, 2], [0.5], [4, 5]),
    i64([], 3, 50, 999, 1000),
    grad=True,
)


def and_guards_an_index(x, i):
    if i < x.shape[0] and x[i] > 0:
        x = x * x[i]
    return x


case(and_guards_an_index, f32([None], [1, 2, 3], [1, -2], [4, 5]), i64([], 1, 1, 7), grad=True)


def not_and_or_mixed(x, y):
    if not (x.sum() > 0 and y.sum() > 0) or x.max() > 10:
        out = x - y
    else:
        out = x * y
    return out


case(
    not_and_or_mixed,
    f32([2], [1, 2], [-1, -2], [11, 0], [1, 3]),
    f32([2], [3, 4], [1, 1], [2, 2], [-4, 1]),
    grad=True,
)


def chained_comparison(x, low, high):
    if low < x.mean() <= high < 100:
        return_code, y = 1, x / high
    else:
        return_code, y = 0, x - low
    return y, return_code


case(
    chained_comparison,
    f32([None], [1, 2], [-4, 1, 0], [9], [3, 4]),
    f32([], 0, 0, 0, 1),
    f32([], 5, 5, 5, 200),
    grad=True,
)


def temporary_of_one_branch(x):
    norm = fw.sqrt((x * x).sum())
    if norm > 2:
        shrink = 2 / norm
        clipped = x * shrink
        x = clipped
    return x, norm


case(
    temporary_of_one_branch,
    f32([None, 2], [[3, 4], [1, 0]], [[0.1, 0.2]], [[-2, 2], [1, 1], [0, 5]]),
    grad=True,
)


def branches_differ_in_length(x):
    if x[0] > 0:
        y = fw.concat([x, x * 2])
    else:
        y = x[1:]
    return y * y


case(branches_differ_in_length, f32([4], [1, 2, 3, 4], [-1, 2, 3, 4], [0.5, -2, 0, 1]), grad=True)


def or_returns_an_operand(x, width):
    count = width or 4
    bonus = x.sum() > 0 and count
    return x * float(count), bonus + 1


case(or_returns_an_operand, f32([None], [1, 2], [3, 4, 5], [-1]), i64([], 2, 0, 3))


def bound_and_used_under_the_same_test(x):
    large = fw.abs(x).max() > 5
    if large:
        shift = x.max()
        x = x - shift
    y = fw.log(fw.exp(x).sum())
    if large:
        y = y + shift
    return y


case(
    bound_and_used_under_the_same_test, f32([None], [1, 2, 0], [30, 29], [-8, -9, -7.5]), grad=True
)


def python_int_or_python_float(x, epoch):
    rate = 1
    if epoch >= 5:
        rate = 0.5
    if epoch >= 8:
        rate /= 5
    return x * rate


case(python_int_or_python_float, f32([None], [1, 2], [3, 4, 5], [6]), i64([], 0, 5, 9), grad=True)


def string_chosen_by_a_tensor(x):
    mode = "peak" if x.max() - x.min() > 4 else "average"
    if mode == "peak":
        pooled = x.max()
    else:
        pooled = x.mean()
    return pooled


case(string_chosen_by_a_tensor, f32([None], [1, 9, 2], [1, 2], [-7, 0, 3, 1]), grad=True)


def membership_then_swap(a, b, code):
    if code in (2, 3, 5):
        a, b = b, a
    elif code not in [0, 1]:
        a = a * b
    return a - 2 * b


case(
    membership_then_swap,
    f32([2], [1, 2], [3, 4], [5, 6]),
    f32([2], [7, 1], [0.5, 2], [2, 3]),
    i64([], 3, 1, 9),
    grad=True,
)
