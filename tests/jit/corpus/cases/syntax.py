"""The rest of the grammar: walrus, match, try, with, augmented and slice assignment, del."""

from tests.jit.corpus.support import case, f32, fw, i64, rand


def walrus_in_a_while_test(x):
    while (size := (x * x).sum()) > 1:
        x = x / (1 + size * 0.1) * 0.8
    return x, size


case(walrus_in_a_while_test, f32([None], [2, 3], [0.1, 0.2, 0.3], [-1.5]), grad=True)


def match_on_a_tensor(x, opcode):
    match opcode:
        case 0:
            y = x + 1
        case 1 | 2:
            y = x * x
        case _ if x.sum() > 0:
            y = fw.tanh(x)
        case _:
            y = -x
    return y


case(
    match_on_a_tensor, f32([2], [1, 2], [3, 4], [0.5, 1], [-1, -2]), i64([], 0, 2, 7, 7), grad=True
)


def finally_runs_on_break_and_continue(x):
    total, visited = fw.zeros([]), 0
    for value in x:
        try:
            if value < 0:
                continue
            if value > 10:
                break
            total = total + value * value
        finally:
            visited += 1
    return total, visited


case(finally_runs_on_break_and_continue, f32([None], [1, -2, 30, 4], [2, 3], [11]), grad=True)


def except_catches_a_conditional_raise(x):
    try:
        if x.min() <= 0:
            raise ValueError("not positive")
        y = fw.log(x)
    except ValueError:
        y = x * x
    else:
        y = y + 1
    return y


case(except_catches_a_conditional_raise, f32([None], [1, 2], [-1, 3, 2], [0.5]), grad=True)


class _Boosted:
    def __init__(self, settings):
        self.settings = settings

    def __enter__(self):
        self.settings["gain"] *= 4

    def __exit__(self, *exception):
        self.settings["gain"] /= 4


def with_block_around_a_branch(x):
    settings = {"gain": 0.5}
    with _Boosted(settings):
        if x.sum() > 0:
            x = x * settings["gain"]
        else:
            x = x - settings["gain"]
    return x * settings["gain"]


case(with_block_around_a_branch, f32([None], [1, 2], [-3, 1, 1], [0.5]), grad=True)


def slice_assignment_in_a_loop(x, n):
    out = fw.zeros([4, 2])
    for i in range(n):
        out[i] = x
        out[i:, 1] += x[0]
        x = x * 0.5
    return out


case(slice_assignment_in_a_loop, f32([2], [1, 2], [3, 4], [-1, 8]), i64([], 2, 0, 4), grad=True)


def augmented_slice_seen_through_an_alias(x, n):
    total = fw.zeros_like(x)
    alias = total
    for _ in range(n):
        total[:] += x
    return alias


case(augmented_slice_seen_through_an_alias, f32([2], [1, 2], [3, 4], [-1, 8]), i64([], 2, 0, 5))


def del_inside_tensor_control(x, n):
    cache = {"scratch": x * 2, "kept": x}
    for _ in range(n):
        update = cache["scratch"] * 0.1
        cache["kept"] = cache["kept"] - update
        del update
    del cache["scratch"]
    return cache["kept"], len(cache)


case(del_inside_tensor_control, f32([2], [1, 2], [3, 4], [-1, 8]), i64([], 2, 0, 5), grad=True)


def every_augmented_operator(n):
    code: int = 1
    mirror = 0
    while n > 0:
        mirror <<= 1
        mirror |= n & 1
        code *= 7
        code ^= mirror
        code %= 101
        n = n >> 1
    return mirror, code


case(every_augmented_operator, i64([], 11, 0, 200))


def write_through_a_row_view(x, row):
    grid = x * 1
    line = grid[0]
    if row > 0:
        line[1] = -1.0
    grid[row, 0] = line.sum()
    return grid


case(
    write_through_a_row_view,
    f32([None, 2], [[1, 2], [3, 4]], [[5, 6]], rand(1, 3, 2)),
    i64([], 1, 0, 2),
)
