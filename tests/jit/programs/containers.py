"""Lists, dicts, sets and queues whose contents depend on tensors."""

import collections
import types

import congeal as cg


def list_times_a_staged_count(x, n):
    return [x] * int(n), [0] * len(x), len(x) * (1.5,)


def list_times_a_tensor(x, n):
    return [x.sum()] * n


def preallocated_list(x):
    out = [None] * len(x)
    for i in range(len(x)):
        out[len(x) - 1 - i] = x[i] * i
    return cg.stack(out)


def histogram_in_a_list(ids):
    counts = [0, 0, 0]
    for i in ids:
        counts[i] += 1
    return counts, counts.index(max(counts)), counts.count(0)


def buckets_of_lists(x, ids):
    buckets = [[] for _ in range(3)]
    for value, i in zip(x, ids):
        buckets[i].append(value)
    return [sum(bucket) for bucket in buckets]


def dict_of_lists(x):
    groups = {"up": [], "down": []}
    for value in x:
        groups["up" if value > 0 else "down"].append(value)
    return groups


def default_dict_of_lists(x):
    groups = collections.defaultdict(list)
    for value in x:
        groups["all"].append(value)
        if value > 2:
            groups["big"].append(value)
    return len(groups["all"]), groups["big"]


def counts_by_a_staged_key(ids):
    counts = {}
    for i in ids.tolist():
        counts[i] = counts.get(i, 0) + 1
    return counts, len(counts), 2 in counts, sorted(counts.values())


def counts_under_known_keys(ids):
    counts = {0: 0, 1: 0, 2: 0}
    for i in ids:
        counts[int(i)] += 1
    return counts


def counter_of_tokens(ids):
    counts = collections.Counter()
    for i in ids.tolist():
        counts[i] += 1
    return counts[2], max(counts.values())


def set_of_seen_tokens(ids):
    seen, firsts = set(), []
    for i in ids.tolist():
        if i not in seen:
            seen.add(i)
            firsts.append(i)
    return firsts, len(seen)


def number_of_distinct_tokens(ids):
    return len(set(ids.tolist())), sorted({int(i) * 2 for i in ids})


def set_of_names_on_some_paths(x):
    flags = set()
    if x.sum() > 0:
        flags.add("positive")
    if len(x) > 2:
        flags.add("long")
    return "long" in flags, len(flags)


def keys_set_on_some_paths(x):
    losses = {"main": x.sum()}
    if x.max() > 2:
        losses["peak"] = x.max()
    if x.min() < 0:
        losses["dip"] = -x.min()
    return sum(losses.values()), list(losses), losses


def keys_in_different_orders(x):
    if x.sum() > 0:
        out = {"a": x, "b": -x}
    else:
        out = {"b": x, "a": x * 2}
    return out, out["a"]


def pop_and_update_on_some_paths(x):
    options = {"scale": 2.0, "shift": 1.0}
    if x.sum() > 0:
        options.pop("scale")
    else:
        options.update(shift=x.mean())
    return x * options.pop("scale", 1.0) + options["shift"], {**options, "n": len(options)}


def optional_key_is_copied(x):
    extra = {}
    if x.sum() > 0:
        extra["bonus"] = x
    return "bonus" in dict(extra), len(extra.copy()), len({"a": 1} | extra), extra == {}


def optional_key_is_printed(x):
    extra = {"a": 1}
    if x.sum() > 0:
        extra["b"] = 2
    print(extra)
    return [key for key in extra], list(reversed(extra))


def missing_key_on_one_path(x):
    table = {}
    if x.sum() > 0:
        table["value"] = x
    return table["value"]


def view_of_a_dict_sees_later_writes(x):
    table = {"a": x}
    values = table.values()
    if x.sum() > 0:
        table["a"] = x * 2
    return list(values)


def queue_of_work(s):
    queue, done = collections.deque([s.abs()]), []
    while queue:
        value = queue.popleft()
        if value > 2:
            queue.append(value / 2)
            queue.appendleft(value / 3)
        else:
            done.append(value)
    return done


def window_with_a_maximum_length(x):
    window, means = collections.deque(maxlen=2), []
    for value in x:
        window.append(value)
        means.append(sum(window) / len(window))
    return cg.stack(means), window[0], list(window)


def table_of_lists(x):
    size = len(x)
    table = [[0.0] * size for _ in range(size)]
    for i in range(size):
        for j in range(i + 1):
            table[i][j] = x[j].item() + (table[i - 1][j] if i else 0.0)
    return table[-1]


def ragged_lists_grow(x):
    runs = [[x[0]]]
    for value in x[1:]:
        if value > runs[-1][-1]:
            runs[-1].append(value)
        else:
            runs.append([value])
    return [len(run) for run in runs], runs[-1]


def list_of_dicts(x):
    records = []
    for i, value in enumerate(x):
        if value > -1:
            records.append({"at": i, "value": value, "kind": "big" if value > 2 else "small"})
    return records, [r["value"] for r in records if r["kind"] == "big"]


def records_are_changed_in_a_second_loop(x):
    records = [types.SimpleNamespace(value=value) for value in x]
    for record in records:
        record.value = record.value * 2
    return [record.value for record in records]


def swap_inside_a_list(x):
    items = list(x)
    for i in range(len(items)):
        for j in range(len(items) - 1 - i):
            if items[j] > items[j + 1]:
                items[j], items[j + 1] = items[j + 1], items[j]
    return cg.stack(items)


def remove_delete_and_clear(ids):
    items = ids.tolist()
    if 2 in items:
        items.remove(2)
    del items[:1]
    kept = items[:]
    if len(items) > 2:
        items.clear()
    return kept, items


def lists_compare(ids):
    items = ids.tolist()
    return items == items[::-1], items < [1, 2], items[-2:] == [1, 2], tuple(items) != (0,)


def lists_of_tensors_compare_by_identity_first(x):
    return [x] == [x], x in [x], [x * 2, x][1:].index(x)


def list_index_out_of_range(x):
    return [v for v in x if v > 0][1]


def unpacking_a_list_of_staged_length(x):
    first, second, *rest = [v for v in x]
    return first * second, rest


def tuple_grows(x):
    past = ()
    for value in x:
        past += (value * 2,)
    return past


def hypotheses_are_extended_by_copy(ids):
    beams = [([], 0.0)]
    for i in ids.tolist():
        longer = [(path + [k], score + abs(k - i) + k / 8) for path, score in beams for k in (0, 2)]
        beams = sorted(longer, key=lambda beam: beam[1])[:2]
    return beams


def list_with_none_and_tensors(x):
    items = [value if value > 0 else None for value in x]
    return items, sum(item is None for item in items), items.count(None)


def appended_tensor_is_written_afterwards(x):
    state, history = x * 1, []
    for _ in range(3):
        state[0] += 1
        if state.sum() > 0:
            history.append(state.clone())
    return history


def fixed_list_of_states(x, n):
    states = [x, x * 2]
    for _ in range(n):
        for layer in range(2):
            states[layer] = cg.tanh(states[layer] + states[layer - 1])
    return states


def caches_that_start_as_none(x, n):
    caches = [None, None]
    for _ in range(n):
        for i, cache in enumerate(caches):
            caches[i] = x if cache is None else cg.concat([cache, x * i])
    return caches


def slice_assignment_to_a_list(x):
    items = list(x)
    items[1:2] = [x.sum(), x.mean()]
    items += [x.max()]
    return items[::2], items + items[:1]


def shape_is_edited_as_a_list(m):
    shape = list(m.shape)
    shape.insert(0, 1)
    shape[-1] *= 1
    return m.reshape(shape), m.reshape((*m.shape[:-1], 3, 1)), m.shape[::-1], tuple(m.shape)


def nested_dict_in_a_loop(x):
    state = {"stats": {"high": x[0], "count": 0}, "log": []}
    stats = state["stats"]
    for value in x:
        if value >= stats["high"]:
            stats.update(high=value, count=stats["count"] + 1)
            state["log"] += [stats["count"]]
    return state


def loop_over_a_picked_dict(x):
    table = {1: x[0], 0: x[-1]} if x.sum() > 0 else {5: x[0] * 2}
    pairs = table.items() if x[0] > 0 else {7: x[0]}.items()
    return [key for key in table], [key * value for key, value in pairs]
