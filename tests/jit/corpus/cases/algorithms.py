"""Whole algorithms, written the way they are first written."""

import math

from tests.jit.corpus.support import case, f32, fw, i64, rand


def greedy_decoding(embedding, projection, token):
    state = fw.zeros([3])
    tokens = []
    for _ in range(8):
        state = fw.tanh(state * 0.5 + embedding[token])
        token = fw.argmax(state @ projection)
        tokens.append(token)
        if token == 0:
            break
    return fw.stack(tokens), state


case(
    greedy_decoding,
    f32([5, 3], rand(19, 5, 3), rand(1, 5, 3), rand(5, 5, 3)),
    f32([3, 5], rand(20, 3, 5), rand(2, 3, 5), rand(6, 3, 5)),
    i64([], 3, 1, 1),
    grad=True,
)


def beam_search(transitions, max_length):
    vocabulary = transitions.shape[0]
    beams = fw.ones([1, 1], dtype="int64")
    scores = fw.zeros([1])
    while beams.shape[1] < max_length:
        candidates = (scores[:, None] + transitions[beams[:, -1]]).reshape([-1])
        best = fw.argsort(candidates, descending=True)[:2]
        tokens = best % vocabulary
        beams = fw.concat([beams[best // vocabulary], tokens[:, None]], axis=1)
        scores = candidates[best]
        if tokens[0] == 0:
            break
    return beams, scores


case(
    beam_search,
    f32([4, 4], rand(1, 4, 4), rand(2, 4, 4), rand(7, 4, 4), rand(12, 4, 4)),
    i64([], 4, 1, 5, 3),
    grad=True,
)


def conjugate_gradient(b, a):
    x = fw.zeros_like(b)
    residual = direction = b
    size = (residual * residual).sum()
    for _ in range(len(b)):
        if size < 1e-8:
            break
        image = a @ direction
        step = size / (direction * image).sum()
        x = x + step * direction
        residual = residual - step * image
        size, previous = (residual * residual).sum(), size
        direction = residual + size / previous * direction
    return x


case(
    conjugate_gradient,
    f32([None], [1, 2, 3], [1, -1], [2, 1, 4]),
    f32(
        [None, None],
        [[4, 1, 0], [1, 3, 1], [0, 1, 5]],
        [[3, 1], [1, 2]],
        [[2, 0, 0], [0, 2, 0], [0, 0, 2]],
    ),
    grad=True,
)


def newton_cube_root(target):
    x = fw.zeros_like(target) + 1
    for iteration in range(40):
        error = x**3 - target
        if fw.abs(error).max() < 1e-2:
            return x, iteration
        x = x - error / (3 * x**2)
    return x, -1


case(newton_cube_root, f32([None], [8, 2], [1.001], [100, 0.5, 27]), grad=True)


def k_means(points, centres):
    rounds = 0
    while True:
        distances = fw.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=2)
        labels = fw.argmin(distances, axis=1)
        updated = []
        for k in range(2):
            members = points[labels == k]
            updated.append(members.mean(axis=0) if len(members) > 0 else centres[k])
        moved = fw.abs(fw.stack(updated) - centres).max()
        centres = fw.stack(updated)
        rounds += 1
        if moved < 1e-4:
            return centres, labels, rounds


case(
    k_means,
    f32([None, 2], rand(1, 8, 2), rand(2, 3, 2), rand(5, 12, 2)),
    f32([2, 2], rand(3, 2, 2), [[0, 0], [9, 9]], [[1, 1], [0.9, 0.7]]),
    grad=True,
)


def viterbi(emissions, transitions):
    score = emissions[0]
    pointers = []
    for emission in emissions[1:]:
        paths = score[:, None] + transitions
        pointers.append(fw.argmax(paths, axis=0))
        score = fw.max(paths, axis=0) + emission
    path = [fw.argmax(score)]
    for pointer in reversed(pointers):
        path.append(pointer[path[-1]])
    path.reverse()
    return fw.stack(path), score.max()


case(
    viterbi,
    f32([None, 3], rand(1, 4, 3), rand(2, 1, 3), rand(3, 7, 3)),
    f32([3, 3], *[rand(4, 3, 3)] * 3),
    grad=True,
)


def edit_distance(a, b):
    table = fw.zeros([len(a) + 1, len(b) + 1], dtype="int64")
    table[:, 0] = fw.arange(len(a) + 1)
    table[0, :] = fw.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


case(
    edit_distance, i64([None], [1, 2, 3, 4], [5], [7, 7]), i64([None], [1, 3, 4], [5], [1, 7, 2, 3])
)


def binary_search(keys, wanted):
    low, high = 0, len(keys) - 1
    while low <= high:
        middle = (low + high) // 2
        if keys[middle] == wanted:
            return middle
        if keys[middle] < wanted:
            low = middle + 1
        else:
            high = middle - 1
    return -low - 1


case(binary_search, i64([None], [1, 3, 5, 7, 9, 11], [2, 4], [], [1, 2, 3]), i64([], 11, 3, 1, 2))


def top_1_expert_routing(x, router, experts):
    gates = fw.exp(x @ router)
    gates = gates / fw.sum(gates, axis=1, keepdim=True)
    choice = fw.argmax(gates, axis=1)
    out = fw.zeros_like(x)
    for e in range(3):
        tokens = fw.arange(len(x))[choice == e]
        if len(tokens) == 0:
            continue
        out[tokens] = fw.tanh(x[tokens] @ experts[e]) * gates[tokens][:, e : e + 1]
    return out


case(
    top_1_expert_routing,
    f32([None, 2], rand(1, 5, 2), rand(2, 1, 2), rand(3, 9, 2)),
    f32([2, 3], *[[[2, -1, -1], [0, 2, -2]]] * 3),
    f32([3, 2, 2], *[rand(5, 3, 2, 2)] * 3),
    grad=True,
)


def sinkhorn(cost):
    plan = fw.exp(-2 * cost)
    error, sweeps = float("inf"), 0
    while error > 1e-2 and sweeps < 50:
        plan = plan / fw.sum(plan, axis=1, keepdim=True)
        plan = plan / fw.sum(plan, axis=0, keepdim=True)
        error = fw.abs(fw.sum(plan, axis=1) - 1).max()
        sweeps += 1
    return plan, sweeps


case(sinkhorn, f32([None, None], rand(1, 3, 3), [[0, 1], [1, 0]], rand(3, 4, 4)), grad=True)


def adaptive_computation_time(x, w):
    state, output = x, fw.zeros_like(x)
    remaining = 1.0
    for step in range(1, 11):
        state = fw.tanh(state @ w + x)
        halt = 1 / (1 + fw.exp(1 - state.sum()))
        if halt >= remaining or step == 10:
            output = output + remaining * state
            break
        output = output + halt * state
        remaining = remaining - halt
    return output, step + remaining


case(
    adaptive_computation_time,
    f32([3], [0.2, 0.1, 0.3], [2, 3, 2], [-2, -3, -1]),
    f32([3, 3], *[rand(1, 3, 3) * 0.5] * 3),
    grad=True,
)


def stack_machine(constants, program):
    stack, loaded = [], 0
    for opcode in program:
        if opcode == 0:
            stack.append(constants[loaded])
            loaded += 1
        elif opcode == 1:
            stack.append(stack.pop() + stack.pop())
        elif opcode == 2:
            right, left = stack.pop(), stack.pop()
            stack.append(left / right)
        else:
            stack.append(stack[-1])
    return stack[-1], len(stack)


case(
    stack_machine,
    f32([None], [2, 3, 4], [7], [1, 5]),
    i64([None], [0, 0, 1, 0, 2], [0], [0, 0, 3, 1, 2, 3]),
    grad=True,
)


def descent_with_line_search(x, steps):
    curvature = fw.to_tensor([1.0, 7.0])

    def loss(point):
        return (curvature * point * point).sum() / 2

    for _ in range(steps):
        slope = curvature * x
        rate = 0.9
        while loss(x - rate * slope) > loss(x) - 0.3 * rate * (slope * slope).sum():
            rate *= 0.5
        x = x - rate * slope
    return x, loss(x)


case(descent_with_line_search, f32([2], [3, 1], [1, 1], [5, 0.2]), i64([], 3, 0, 2), grad=True)


def attention_with_a_growing_cache(x, w, steps):
    keys = values = x.reshape([1, -1])
    for _ in range(steps):
        scores = fw.exp(keys @ x / math.sqrt(x.shape[0]))
        x = fw.tanh((scores / scores.sum()) @ values @ w + x)
        keys = fw.concat([keys, (x @ w)[None]])
        values = fw.concat([values, x[None]])
    return values


case(
    attention_with_a_growing_cache,
    f32([3], rand(1, 3), rand(2, 3), rand(3, 3)),
    f32([3, 3], *[rand(4, 3, 3)] * 3),
    i64([], 3, 0, 5),
    grad=True,
)


def gaussian_elimination(b, a):
    n = len(b)
    m = fw.concat([a, b[:, None]], axis=1)
    for column in range(n):
        pivot = column + fw.argmax(fw.abs(m[column:, column]))
        if pivot != column:
            upper = fw.clone(m[column])
            m[column] = m[pivot]
            m[pivot] = upper
        m[column] = m[column] / m[column, column]
        for row in range(n):
            if row != column:
                m[row] = m[row] - m[row, column] * m[column]
    return m[:, n]


case(
    gaussian_elimination,
    f32([None], [1, 2, 3], [4], [1, -1]),
    f32([None, None], [[0, 2, 1], [3, 1, 0], [1, 0, 4]], [[2]], [[5, 1], [2, 3]]),
)


def recurrence_over_padded_sequences(xs, lengths, w):
    state = fw.zeros([xs.shape[0], 2])
    outputs = []
    for t in range(lengths.max()):
        alive = fw.cast(lengths > t, "float32")[:, None]
        state = alive * fw.tanh(xs[:, t] + state @ w) + (1 - alive) * state
        outputs.append(state * alive)
    return fw.stack(outputs, axis=1), state


case(
    recurrence_over_padded_sequences,
    f32([None, None, 2], rand(1, 2, 4, 2), rand(2, 1, 3, 2), rand(3, 3, 5, 2)),
    i64([None], [3, 2], [1], [2, 5, 4]),
    f32([2, 2], *[rand(4, 2, 2)] * 3),
    grad=True,
)


def advantage_estimation(rewards, values, finished):
    advantages, running = [], 0.0
    for t in range(len(rewards) - 1, -1, -1):
        if finished[t]:
            running = rewards[t] - values[t]
        else:
            running = rewards[t] + 0.9 * values[t + 1] - values[t] + 0.8 * running
        advantages.insert(0, running)
    return fw.stack(advantages)


case(
    advantage_estimation,
    f32([None], rand(1, 4), [1], rand(2, 6)),
    f32([None], rand(3, 5), [0.5, 2], rand(4, 7)),
    i64([None], [0, 1, 0, 0], [1], [0, 0, 0, 0, 0, 1]),
    grad=True,
)


def decision_tree_walk(x, thresholds, nodes):
    predictions = []
    for sample in x:
        node = 0
        while nodes[node, 0] >= 0:
            feature, left, right = nodes[node]
            node = left if sample[feature] < thresholds[node] else right
        predictions.append(thresholds[node])
    return fw.stack(predictions)


case(
    decision_tree_walk,
    f32([None, 2], [[-1, 0], [1, 0], [1, 2]], [[-3, 9]], [[2, 5], [4, -1]]),
    f32([5], *[[0, 10, 1, 20, 30]] * 3),
    i64([5, 3], *[[[0, 1, 2], [-1, 0, 0], [1, 3, 4], [-1, 0, 0], [-1, 0, 0]]] * 3),
)
