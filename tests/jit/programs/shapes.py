"""Sizes that depend on data."""

import congeal as cg


def loop_over_nonzero(x):
    total = 0.0
    for (i,) in cg.nonzero(x > 1):
        total = total + x[i] * i
    return total


def shrink_by_a_mask(x):
    rounds = 0
    while len(x) > 1:
        x = x[x > x.mean()]
        rounds += 1
    return x, rounds


def prefix_by_a_count(x):
    k = (x > 0).sum()
    return x[:k], x[k:], x[-k:], x[: k - 3]


def top_k_of_a_staged_count(x, n):
    return cg.topk(x, min(int(n) + 1, len(x)))


def empty_selection_is_tested(x):
    big = x[x > 2]
    return big.mean() if big.size else x.sum() * 0, big.numel() == 0, big.shape == [0]


def pad_to_a_power_of_two(x):
    size = 1
    while size < len(x):
        size *= 2
    return cg.concat([x, cg.zeros([size - len(x)])])


def pairwise_reduction(x):
    while x.shape[0] > 1:
        if x.shape[0] % 2:
            x = cg.concat([x, cg.zeros([1])])
        x = x[0::2] + 2 * x[1::2]
    return x


def loop_over_unique_values(x, ids):
    return [x[ids == label].mean() for label in cg.unique(ids)]


def unbind_a_dynamic_axis(m):
    return [row.sum() for row in cg.unbind(m)], len(m.unbind(0)), cg.unstack(m, axis=1)


def split_by_staged_sizes(x):
    head, tail = cg.split(x, [1, len(x) - 1])
    return head, tail


def split_into_a_staged_number(m):
    return cg.split(m, len(m))


def concat_of_ragged_rows(m):
    return cg.concat([m[: i + 1] for i in range(len(m))], axis=0)


def stack_on_the_last_axis(m):
    rows = [row * i for i, row in enumerate(m)]
    return cg.stack(rows, axis=-1), cg.concat(rows, axis=-1), cg.add_n(rows)


def index_by_a_growing_list(x):
    kept = [i for i in range(len(x)) if x[i] > -1]
    y = x * 1
    y[kept] = 0.0
    return x[kept], y


def grid_from_sizes(x, n):
    return cg.eye(len(x)) * x, cg.tile(x, [n + 1]), cg.linspace(0, 1, len(x) + 1), x.expand([n, -1])


def masked_rows_are_updated(m):
    out = m * 1
    active = cg.ones([len(m)], "bool")
    while active.any():
        out[active] = out[active] * 0.5
        active = out.abs().max(axis=1) > 0.4
    return out


def size_of_one_broadcasts(x):
    return x[x > 2.9][:1] * cg.ones([1]), x[:1] + x


def windows_with_a_remainder(x):
    return [x[start : start + 4] for start in range(0, len(x), 4)]


def shape_as_a_tensor(m):
    rows = cg.shape(m)[0]
    return m.reshape([rows * 3]), cg.zeros([rows, 2]), cg.arange(rows)


def gradient_inside_a_loop(x, n):
    point = x.detach()
    for _ in range(n):
        point = point.detach()
        point.stop_gradient = False
        (slope,) = cg.grad((point**2).sum(), point)
        point = (point - 0.1 * slope).detach()
    return point
