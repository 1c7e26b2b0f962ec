"""Programs in which it matters which objects are one."""

import collections
import dataclasses

import numpy as np

import congeal as cg


def table_with_rows_of_a_fixed_length(ids):
    table = [[0, 0, 0] for _ in range(len(ids) + 1)]
    for i, label in enumerate(ids.tolist(), 1):
        for k in range(3):
            table[i][k] = table[i - 1][k] + (label == k)
    return table


def groups_under_staged_keys(x, ids):
    groups = collections.defaultdict(list)
    for value, label in zip(x, ids.tolist()):
        groups[label].append(value)
    return {label: cg.stack(values).mean() for label, values in groups.items()}


def groups_through_setdefault(ids):
    places = {}
    for i, label in enumerate(ids.tolist()):
        places.setdefault(label, []).append(i)
    return places


@dataclasses.dataclass
class _Track:
    position: float
    hits: int = 1


def tracks_are_updated_or_started(x):
    tracks = []
    for value in x.tolist():
        for track in tracks:
            if abs(track.position - value) < 1.2:
                track.hits += 1
                break
        else:
            tracks.append(_Track(value))
    return tracks


def object_is_made_and_then_kept_on_one_path(x):
    kept, best = [], None
    for value in x:
        track = _Track(value * 2)
        if value > 0:
            kept.append(track)
        if best is None or track.position > best.position:
            best = track
    return kept, best


def keys_are_deleted_and_added_again(ids):
    recent = {}
    for i, label in enumerate(ids.tolist()):
        recent.pop(label, None)
        recent[label] = i
    return recent, list(recent)[-1]


def copy_of_a_table_is_its_own(ids):
    counts = collections.Counter(ids.tolist())
    plain = dict(counts)
    other = plain.copy()
    other[2] = 9
    return plain, other, plain == other, counts.most_common(1), counts[7]


def order_of_keys_follows_the_path(x):
    found = {}
    for value in x:
        if value > 1:
            found["big"] = value
        else:
            found["small"] = value
    return found


def keys_are_read_without_their_order(x, n):
    metrics = {}
    for step in range(n + 1):
        metrics["loss"] = x * step
        metrics["step"] = step
    return metrics["loss"], metrics["step"], len(metrics)


def set_algebra(ids):
    seen = set(ids.tolist())
    missing = {0, 1, 2} - seen
    seen.discard(1)
    return sorted(missing), len(seen | {5}), seen <= {0, 2}, seen == {0}, sum(seen & {2, 3})


def set_under_two_names(ids):
    seen = other = set()
    for label in ids.tolist():
        seen |= {label}
    return len(other), bool(other)


def queue_is_rotated_by_hand(x, n):
    queue = collections.deque(x)
    for _ in range(n):
        queue.append(queue.popleft())
    return list(queue), len(queue), queue[-1]


def numpy_table_indexed_by_a_staged_number(ids):
    weights = np.array([0.5, 1.5, 4.0])
    return [float(weights[i]) for i in ids.tolist()]


def array_is_chosen_by_a_tensor(x):
    weights = np.ones(1, "float32") if x.sum() > 0 else np.zeros(1, "float32")
    return x * cg.to_tensor(weights)


def tensors_as_keys(x):
    y = x * 2
    names = {x: "x", y: "y"}
    return names[x if x.sum() > 0 else y]


def default_of_get_is_one_object(x):
    fallback, table = [], {}
    if x.sum() > 0:
        table["items"] = [1]
    table.get("items", fallback).append(2)
    return fallback, table


def in_place_repetition(n):
    items = alias = [1, 2]
    items *= int(n)
    return alias


def table_with_rows_of_a_staged_length(ids):
    labels = ids.tolist()
    table = [[0] * (len(labels) + 1) for _ in range(len(labels) + 1)]
    for i, a in enumerate(labels):
        for j, b in enumerate(labels):
            table[i + 1][j + 1] = table[i][j] + (a == b)
    return table


def _merge_sort(items):
    if len(items) < 2:
        return items
    left, right = _merge_sort(items[: len(items) // 2]), _merge_sort(items[len(items) // 2 :])
    merged = []
    while left and right:
        merged.append(left.pop(0) if left[0] <= right[0] else right.pop(0))
    return merged + left + right


def recursion_changes_the_lists_that_it_returned(x):
    return _merge_sort(x.tolist())


def _doubled_and_raised(x, count):
    if count <= 0:
        return x
    result = _doubled_and_raised(x * 2, count - 1)
    result[0] += 1
    return result


def recursion_changes_the_tensor_that_it_returned(x, n):
    return _doubled_and_raised(x * 1, int(n))
