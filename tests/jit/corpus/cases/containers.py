"""Lists, dicts, tuples and records that change under tensor control."""

from collections import namedtuple

from tests.jit.corpus.support import case, f32, fw, i64, rand


def append_then_stack(x, n):
    history = [x]
    for _ in range(n):
        x = fw.tanh(x) * 1.5
        history.append(x)
    return fw.stack(history)


case(append_then_stack, f32([2], [0.1, -1], [1, 2], [0.5, 0.3]), i64([], 3, 0, 6), grad=True)


def append_under_an_if(x):
    parts = [x]
    if x.sum() > 0:
        parts.append(x * x)
    if x.max() > 5:
        parts.append(-x)
    return fw.concat(parts), len(parts)


case(append_under_an_if, f32([None], [1, 2], [-1, -2, 0.5], [7]), grad=True)


def pop_until_empty(x):
    pending = [x[0]]
    for i in range(1, x.shape[0]):
        pending.append(x[i] * x[i - 1])
    total = fw.zeros([])
    while pending:
        total = total * 0.5 + pending.pop()
    return total


case(pop_until_empty, f32([None], [1, 2, 3], [4], rand(1, 6)), grad=True)


def list_indexed_by_a_tensor(x, choice):
    options = [x, x * x, fw.exp(x)]
    return options[choice] + options[-1 - choice] * 0.1


case(list_indexed_by_a_tensor, f32([None], [1, 2], [0.5], [-1, 0, 1]), i64([], 0, 1, 2), grad=True)


def dict_carried_through_a_loop(x, n):
    state = {"position": x, "velocity": fw.zeros_like(x), "step": 0}
    while state["step"] < n:
        state["velocity"] = 0.9 * state["velocity"] - 0.1 * state["position"]
        state["position"] = state["position"] + state["velocity"]
        state["step"] += 1
    return state["position"], state["step"]


case(dict_carried_through_a_loop, f32([2], [1, 2], [3, 4], [-1, 0.5]), i64([], 4, 0, 9), grad=True)


Bracket = namedtuple("Bracket", ["low", "high"])


def namedtuple_carry(x):
    bracket = Bracket(low=fw.zeros([]), high=x)
    while bracket.high - bracket.low > 0.1:
        middle = (bracket.low + bracket.high) / 2
        if middle * middle > x:
            bracket = bracket._replace(high=middle)
        else:
            bracket = Bracket(middle, bracket.high)
    return bracket.low, bracket.high


case(namedtuple_carry, f32([], 2, 0.05, 30), grad=True)


def one_list_under_two_names(x, n):
    outputs = [x]
    sink = outputs
    for _ in range(n):
        sink.append(outputs[-1] * 0.5 + 1)
    return fw.stack(outputs), len(sink)


case(one_list_under_two_names, f32([2], [1, 2], [3, 4], [8, -8]), i64([], 2, 0, 5), grad=True)


def comprehension_over_a_dynamic_range(x):
    windows = [x[i : i + 2].mean() for i in range(x.shape[0] - 1)]
    return fw.stack(windows)


case(comprehension_over_a_dynamic_range, f32([None], [1, 2, 4], [3, 5], rand(1, 7)), grad=True)


def starred_unpacking_rotates_a_tuple(x, n):
    registers = (x, x * 2, x * x)
    for _ in range(n):
        head, *rest = registers
        registers = (*rest, head + rest[0])
    first, *_, last = registers
    return first, last


case(
    starred_unpacking_rotates_a_tuple,
    f32([2], [1, 2], [3, 4], [0.5, -1]),
    i64([], 2, 0, 5),
    grad=True,
)


def sliding_window_pops_the_front(x):
    window = []
    best = x[0]
    for value in x:
        window.append(value)
        if len(window) > 3:
            window.pop(0)
        best = fw.maximum(best, fw.stack(window).sum())
    return best


case(
    sliding_window_pops_the_front,
    f32([None], [1, 2, -5, 4, 3, 2], [2, 1], [-1, 5, 1, 1]),
    grad=True,
)


def list_of_pieces_of_different_lengths(x, lengths):
    pieces, start = [], 0
    for length in lengths:
        piece = x[start : start + length]
        pieces.append(piece - piece.mean())
        start = start + length
    return fw.concat(pieces)


case(
    list_of_pieces_of_different_lengths,
    f32([None], rand(1, 6), rand(2, 3), rand(3, 7)),
    i64([None], [2, 4], [3], [1, 2, 3]),
    grad=True,
)


def list_of_pairs(x):
    records = [(0, x[0])]
    for i in range(1, len(x)):
        if x[i] > records[-1][1]:
            records.append((i, x[i]))
    weighted = fw.zeros([])
    for position, value in records:
        weighted = weighted + value * (position + 1)
    return weighted, len(records)


case(list_of_pairs, f32([None], [1, 3, 2, 5], [9, 1], [1, 2, 3]), grad=True)


def list_chosen_by_a_tensor(x):
    gains, losses = [fw.zeros([])], [fw.zeros([])]
    for value in x:
        side = gains if value > 0 else losses
        side.append(value * 2)
    return fw.stack(gains), fw.stack(losses)


case(list_chosen_by_a_tensor, f32([None], [1, -2, 3], [-1, -4], [5]), grad=True)


def extend_slice_and_reverse(x, n):
    items = [x]
    for _ in range(n):
        items.extend([items[-1] + 1, items[0] * items[-1]])
    recent = items[-3:]
    return fw.stack(recent[::-1])


case(extend_slice_and_reverse, f32([2], [1, 2], [3, 4], [0.5, -1]), i64([], 2, 0, 4), grad=True)
