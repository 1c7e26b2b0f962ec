"""Whole algorithms, as they are first written."""

import collections
import heapq
import math

import congeal as cg


def quicksort(x):
    def sort(items):
        if len(items) <= 1:
            return items
        pivot, *rest = items
        return (
            sort([v for v in rest if v < pivot]) + [pivot] + sort([v for v in rest if v >= pivot])
        )

    return cg.stack(sort(list(x)))


def quicksort_in_place(x):
    def sort(a, low, high):
        if low >= high:
            return
        i = low
        for j in range(low, high):
            if a[j] < a[high]:
                a[i], a[j] = a[j].clone(), a[i].clone()
                i += 1
        a[i], a[high] = a[high].clone(), a[i].clone()
        sort(a, low, i - 1)
        sort(a, i + 1, high)

    y = x * 1
    sort(y, 0, len(y) - 1)
    return y


def merge_sort(x):
    def sort(items):
        if len(items) < 2:
            return items
        half = len(items) // 2
        left, right = list(sort(items[:half])), list(sort(items[half:]))
        merged = []
        while left and right:
            merged.append((left if left[0] <= right[0] else right).pop(0))
        return merged + left + right

    return sort(x.tolist())


def breadth_first_search(x):
    edges = (x[:, None] - x[None, :]).abs() < 2
    distance = [-1] * len(x)
    distance[0] = 0
    queue = collections.deque([0])
    while queue:
        node = queue.popleft()
        for other in range(len(x)):
            if edges[node, other] and distance[other] < 0:
                distance[other] = distance[node] + 1
                queue.append(other)
    return distance


def depth_first_search(x):
    edges = (x[:, None] - x[None, :]).abs() < 2
    seen, order = set(), []

    def visit(node):
        seen.add(node)
        order.append(node)
        for other in range(len(x)):
            if edges[node, other] and other not in seen:
                visit(other)

    visit(0)
    return order


def dijkstra(x):
    cost = (x[:, None] - x[None, :]) ** 2
    best = [math.inf] * len(x)
    heap = [(0.0, 0)]
    while heap:
        length, node = heapq.heappop(heap)
        if length >= best[node]:
            continue
        best[node] = length
        for other in range(len(x)):
            if best[other] == math.inf:
                heapq.heappush(heap, (length + cost[node, other].item(), other))
    return best


def union_find(ids):
    parent = list(range(len(ids) + 3))

    def find(i):
        while parent[i] != i:
            parent[i] = parent[parent[i]]
            i = parent[i]
        return i

    for i, label in enumerate(ids.tolist()):
        parent[find(i + 3)] = find(label)
    return [find(i) for i in range(len(parent))]


def ctc_collapse(m):
    tokens, previous = [], None
    for token in m.argmax(axis=1).tolist():
        if token != previous and token != 0:
            tokens.append(token)
        previous = token
    return cg.to_tensor(tokens, "int64")


def run_length_encoding(ids):
    runs = []
    for token in ids.tolist():
        if runs and runs[-1][0] == token:
            runs[-1][1] += 1
        else:
            runs.append([token, 1])
    return runs


def merge_intervals(x):
    merged = []
    for start, end in sorted((v, v + 1.1) for v in x.tolist()):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(merged[-1][1], end))
        else:
            merged.append((start, end))
    return merged


def most_frequent_pair(ids):
    counts = collections.defaultdict(int)
    tokens = ids.tolist()
    for pair in zip(tokens, tokens[1:]):
        counts[pair] += 1
    return max(counts, key=counts.get) if counts else None


def memoised_paths(n):
    memo = {}

    def ways(k):
        if k < 2:
            return 1
        if k not in memo:
            memo[k] = ways(k - 1) + ways(k - 2)
        return memo[k]

    return ways(int(n) * 2)


def sieve(n):
    limit = int(n) * 5 + 2
    is_prime = [True] * limit
    for i in range(2, int(limit**0.5) + 1):
        if is_prime[i]:
            for j in range(i * i, limit, i):
                is_prime[j] = False
    return [i for i in range(2, limit) if is_prime[i]]


def adaptive_step_integration(x):
    t, h, steps = 0.0, 0.5, 0
    while t < 1:
        h = min(h, 1 - t)
        coarse = x - h * x
        fine = (x - h / 2 * x) * (1 - h / 2)
        if (coarse - fine).abs().max() > 0.05:
            h /= 2
            continue
        x, t, steps = fine, t + h, steps + 1
    return x, steps


def nucleus_filter(x):
    probabilities = cg.nn.functional.softmax(x)
    kept, mass = [], 0.0
    for index in cg.argsort(probabilities, descending=True):
        kept.append(index)
        mass += probabilities[index]
        if mass > 0.9:
            break
    return probabilities[cg.stack(kept)] / mass


def gram_schmidt(m):
    basis = []
    for row in m:
        for other in basis:
            row = row - (row * other).sum() * other
        if (length := row.norm()) > 0.1:
            basis.append(row / length)
    return cg.stack(basis)


def dynamic_time_warping(x, y):
    table = cg.full([len(x) + 1, len(y) + 1], float("inf"))
    table[0, 0] = 0
    for i, a in enumerate(x, 1):
        for j, b in enumerate(y, 1):
            table[i, j] = abs(a - b) + min(table[i - 1, j], table[i, j - 1], table[i - 1, j - 1])
    return table[-1, -1]


def early_stopping(x):
    best, patience, history = math.inf, 0, {"loss": [], "improved": []}
    for epoch in range(100):
        loss = ((x - epoch * 0.5) ** 2).mean().item()
        history["loss"].append(loss)
        history["improved"].append(loss < best)
        best, patience = (loss, 0) if loss < best else (best, patience + 1)
        if patience == 2:
            break
    return epoch, history


def convex_hull(x, y):
    hull = []
    for point in sorted(zip(x.tolist(), y.tolist())):
        while len(hull) >= 2:
            (ax, ay), (bx, by) = hull[-2:]
            if (bx - ax) * (point[1] - ay) - (by - ay) * (point[0] - ax) > 0:
                break
            hull.pop()
        hull.append(point)
    return hull
