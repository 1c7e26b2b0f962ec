"""break, continue and early return under tensor control."""

from tests.jit.corpus.support import case, f32, fw, i64


def guard_clauses(x):
    if x.min() > 0:
        return fw.log(x)
    if x.max() < 0:
        return fw.exp(x)
    return x * 0.5


case(guard_clauses, f32([None], [1, 2, 3], [-1, -2], [-1, 4]), grad=True)


def break_out_of_a_static_range(x):
    for _ in range(8):
        if x.sum() > 20:
            break
        x = x * 2
    return x


case(break_out_of_a_static_range, f32([None], [1, 2], [30], [0.001, 0.002, 0.003]), grad=True)


def while_true_with_break(x):
    while True:
        smaller = x * 0.6
        if smaller.sum() < 1:
            break
        x = smaller
    return x, smaller


case(while_true_with_break, f32([None], [4, 3], [0.5], [20, 1, 9]), grad=True)


def return_a_tuple_from_a_loop(x, target):
    for i in range(x.shape[0]):
        if x[i] > target:
            return i, x[i] - target
    return -1, x.sum()


case(
    return_a_tuple_from_a_loop,
    f32([None], [1, 5, 9], [1, 2], [7, 0, 0, 1]),
    f32([], 4, 4, 4),
    grad=True,
)


def break_and_continue_together(x):
    total = fw.zeros([])
    for value in x:
        if value < 0:
            continue
        if total + value > 10:
            break
        total = total + value
    return total


case(
    break_and_continue_together,
    f32([None], [3, -1, 4, 8, 1], [-1, -2], [11, 1], [1, 2, 3]),
    grad=True,
)


def inner_break_leaves_the_outer_running(rows):
    total = fw.zeros([])
    for row in rows:
        for value in row:
            if value < 0:
                break
            total = total + value
        total = total * 0.9
    return total


case(
    inner_break_leaves_the_outer_running,
    f32([None, None], [[1, -1, 5], [2, 3, 4]], [[-1, 2]], [[1], [2], [-3]]),
    grad=True,
)


def return_in_one_arm_of_a_nested_if(x, y):
    if x.sum() > 0:
        if y.sum() > 0:
            return x * y
        y = y * y
    elif y.sum() > 0:
        x = -x
    else:
        return x + y
    return x - y


case(
    return_in_one_arm_of_a_nested_if,
    f32([2], [1, 2], [1, 2], [-1, -2], [-1, -2]),
    f32([2], [3, 4], [-3, -4], [3, 4], [-3, -4]),
    grad=True,
)


def break_twice_through_loop_else(rows):
    clean = 0
    for i in range(rows.shape[0]):
        for j in range(rows.shape[1]):
            if rows[i, j] < 0:
                break
        else:
            clean += 1
            continue
        break
    return clean


case(
    break_twice_through_loop_else,
    i64([None, 2], [[1, 2], [3, -4], [5, 6]], [[-1, 0]], [[1, 1]] * 4),
)


def return_from_a_loop_over_python_objects(x):
    stages = [fw.tanh, fw.exp, lambda v: v * v, fw.exp]
    for depth, stage in enumerate(stages):
        x = stage(x)
        if x.mean() > 2:
            return x, depth
    return -x, len(stages)


case(
    return_from_a_loop_over_python_objects,
    f32([None], [2, 3], [0.5], [-2, -1, -3], [0.1, 0.2]),
    grad=True,
)


def early_returns_differ_in_shape(x, keep):
    if keep <= 0:
        return fw.zeros([1])
    if keep >= x.shape[0]:
        return x * 2
    return x[:keep]


case(
    early_returns_differ_in_shape,
    f32([None], [1, 2, 3, 4], [5, 6], [7, 8, 9]),
    i64([], 2, 0, 5),
    grad=True,
)
