"""Programs that read, compute and change dynamic shapes."""

from tests.jit.corpus.support import case, f32, fw, i64, rand


def branch_on_a_dynamic_dimension(x):
    if x.shape[0] > 3:
        x = x[:3]
    elif x.shape[0] < 3:
        x = fw.concat([x, fw.zeros([3 - x.shape[0], 2])])
    return x * x


case(
    branch_on_a_dynamic_dimension,
    f32([None, 2], rand(1, 5, 2), rand(2, 2, 2), rand(3, 3, 2)),
    grad=True,
)


def boolean_mask_selects(x):
    positive = x[x > 0]
    return positive * positive, positive.shape[0]


case(boolean_mask_selects, f32([None], [1, -2, 3], [-1, -1], [4, 5, 6, 7]), grad=True)


def mask_from_a_dynamic_length(scores):
    positions = fw.arange(scores.shape[0])
    visible = positions[:, None] >= positions[None, :]
    e = fw.where(visible, fw.exp(scores), fw.zeros_like(scores))
    return e / fw.sum(e, axis=1, keepdim=True)


case(
    mask_from_a_dynamic_length,
    f32([None, None], rand(1, 3, 3), rand(2, 2, 2), rand(3, 5, 5)),
    grad=True,
)


def start_from_an_empty_tensor(rows):
    kept = fw.zeros([0, 2])
    for row in rows:
        if row[0] > row[1]:
            kept = fw.concat([kept, row.reshape([1, 2])])
    return kept


case(start_from_an_empty_tensor, f32([None, 2], [[2, 1], [0, 3], [5, 4]], [[0, 1]], [[1, 0]] * 4))


def pad_to_a_multiple(x, block):
    spare = x.shape[0] % block
    if spare:
        x = fw.concat([x, fw.zeros([block - spare])])
    return fw.sum(x.reshape([-1, block]), axis=1)


case(
    pad_to_a_multiple, f32([None], rand(1, 5), rand(2, 6), rand(3, 2)), i64([], 2, 3, 4), grad=True
)


def assignment_through_a_mask(x, limit):
    y = x * 2
    y[y > limit] = 0.0
    return y


case(
    assignment_through_a_mask,
    f32([None, 2], [[1, 5], [3, 0.2]], [[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]], [[9, 9]] * 4),
    f32([], 4, 4, 1),
    grad=True,
)


def compare_whole_shapes(a, b):
    if a.shape == b.shape:
        return a * b
    return a * b.mean()


case(
    compare_whole_shapes,
    f32([None, 2], rand(1, 2, 2), rand(2, 3, 2), rand(3, 4, 2)),
    f32([None, 2], rand(4, 2, 2), rand(5, 2, 2), rand(6, 1, 2)),
    grad=True,
)


def branches_differ_in_rank(x):
    y = fw.tanh(x)
    if x.shape[0] == 1:
        y = y[0]
    return y


case(
    branches_differ_in_rank, f32([None, 3], rand(1, 2, 3), rand(2, 1, 3), rand(3, 4, 3)), grad=True
)
