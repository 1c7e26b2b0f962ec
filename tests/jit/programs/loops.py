"""Loops, their jumps, and what they carry."""

import itertools

import congeal as cg


def best_so_far_starts_as_none(x):
    best, where = None, -1
    for i, value in enumerate(x):
        if best is None or value > best:
            best, where = value, i
    return best, where


def best_so_far_starts_at_infinity(x):
    best = float("inf")
    for value in x:
        best = min(best, value * value)
    return best


def int_becomes_float(n):
    total = 0
    for i in range(n):
        total += i / 2
    return total


def int_tensor_becomes_float(x, n):
    total = cg.zeros([], "int64")
    for _ in range(n):
        total = total + x.sum()
    return total


def loop_variable_after_no_pass(n):
    for i in range(n):
        pass
    return i


def changing_the_index_does_not_skip(n):
    total = 0
    for i in range(n):
        total += i
        i += 2
    return total


def bound_is_read_once(n):
    limit, passes = int(n), 0
    for _ in range(limit):
        limit += 1
        passes += 1
    return passes, limit


def else_of_an_inner_loop_continues_the_outer(m):
    kept = cg.zeros([3])
    for row in m:
        for value in row:
            if value < -1.5:
                break
        else:
            kept = kept + row
            continue
        kept = kept * 0.5
    return kept


def return_from_three_loops(m, s):
    for i in range(len(m)):
        for j in range(3):
            k = 1
            while k < 4:
                if m[i, j] * k > s + 2:
                    return i, j, k
                k += 1
    return None


def while_else_with_a_return(x):
    tries = 0
    while tries < 3:
        tries += 1
        x = x * 0.5
        if x.abs().max() < 0.5:
            break
    else:
        return -x, "gave up"
    return x, "done"


def staged_negative_step(x, n):
    total = 0.0
    for i in range(len(x) - 1, -1, -(n + 1)):
        total = total * 2 + x[i]
    return total


def state_machine_of_strings(ids):
    mode, switches = "idle", 0
    for token in ids:
        if mode == "idle" and token == 2:
            mode = "open"
        elif mode == "open" and token != 2:
            mode, switches = "closed", switches + 1
        elif mode == "closed":
            mode = "idle"
    return mode, switches


def functions_take_turns(x, n):
    first, second = cg.tanh, cg.sin
    for _ in range(n):
        x = first(x) + 0.5
        first, second = second, first
    return x


def buffers_take_turns(x, n):
    front, back = x.clone(), cg.zeros_like(x)
    for _ in range(n):
        back[:] = front * 0.5 + 1
        front, back = back, front
    return front, back


def rank_falls_each_pass(m):
    while m.ndim > 0 and m.max() > 1:
        m = m.mean(axis=0)
    return m


def zip_of_a_tensor_and_a_list(x):
    total = 0
    for value, weight in zip(x, [0.5, 2.0, 3.0]):
        total = total + value * weight
    return total


def zip_of_neighbours(x):
    return sum((b - a) ** 2 for a, b in zip(x, x[1:]))


def zip_strict_mismatch(x):
    return sum(a * b for a, b in zip(x, range(4), strict=True))


def pairs_from_one_iterator(x):
    items = iter(x)
    return [a * b for a, b in zip(items, items)]


def first_item_is_taken_with_next(x):
    items = iter(x)
    total = next(items)
    for value in items:
        total = total * 0.5 + value
    return total


def next_inside_a_while(x):
    items, total = iter(x), 0.0
    while (value := next(items, None)) is not None:
        total = total + value * value
    return total


def iterator_resumes_after_break(x):
    items = iter(x)
    for value in items:
        if value < 0:
            break
    return list(items)


def count_until_small(x):
    for step in itertools.count(1):
        x = x * 0.6
        if x.abs().max() < 0.5:
            break
    return x, step


def cycle_until_large(s):
    value = s.abs() + 1
    for factor in itertools.cycle([1.5, 2.0]):
        value = value * factor
        if value > 20:
            break
    return value


def product_of_dynamic_ranges(m):
    total = 0.0
    for i, j in itertools.product(range(len(m)), range(3)):
        total = total + m[i, j] * (i - j)
    return total


def dict_items_with_a_break(x):
    for name, limit in {"low": 1.0, "mid": 3.5, "high": 5.0}.items():
        if x.max() < limit:
            break
    return name, x / limit


def long_loop_indexes_a_python_list(x):
    weights = [0.1 * i for i in range(40)]
    for i in range(40):
        x = cg.tanh(x + weights[i])
    return x


def long_loop_names_its_keys(x):
    table = {}
    for i in range(20):
        x = x * 0.9
        table[f"step{i}"] = x
    return table["step7"], len(table)


def long_loop_collects_python_numbers(x):
    steps = []
    for i in range(30):
        x = cg.sin(x)
        if i % 7 == 0:
            steps.append(i)
    return x, steps, "-".join(map(str, steps))


def long_loop_makes_closures(x):
    parts = []
    for i in range(20):
        x = x * 0.9
        parts.append(lambda v, i=i: v + i)
    return parts[3](x) + parts[19](x)


def rows_are_written_while_iterating(m):
    grid = m * 1
    for row in grid:
        row[0] = row[1] + row[2]
    return grid


def later_items_are_written_while_iterating(x):
    y, total = x * 1, 0.0
    for value in y:
        total = total + value * 1
        y[-1] = total
    return total


def list_grows_while_it_is_iterated(s):
    queue = [s.abs()]
    for value in queue:
        if value > 1:
            queue.append(value / 2)
    return cg.stack(queue)


def previous_item_is_carried(x):
    previous, rises = None, 0
    for value in x:
        if previous is not None and value > previous:
            rises += 1
        previous = value
    return rises


def fibonacci_pair(n):
    a, b = 0, 1
    for _ in range(n * 5):
        a, b = b, a + b
    return a, b % 7


def string_grows_in_a_python_loop(x):
    signs = ""
    for i in range(3):
        signs += "+" if x.sum() > i * 2 else "-"
    return signs


def triangular_loops(x):
    total = cg.zeros([])
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            if x[i] * x[j] < 0:
                continue
            total += x[i] * x[j]
    return total


def python_flag_ends_a_while(x):
    done, passes = False, 0
    while not done:
        x = x * 0.5
        passes += 1
        done = bool(x.abs().max() < 0.3) or passes >= 4
    return x, passes
