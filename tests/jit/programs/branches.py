"""Tests on tensors, and the values that their paths leave behind."""

import enum

import congeal as cg


def chained_comparison_of_three(x, s):
    return x * 2 if -1 < s <= x.max() < 5 else x - 1


def or_picks_a_default(x, n):
    return x * (n or 7), (n > 1) and x.sum()


def rank_is_used_after_the_merge(m):
    y = m[0] if m.shape[0] == 1 else m
    return y.sum(axis=-1), y.ndim, len(y.shape), y.shape[-1]


def dtype_differs_between_paths(x):
    y = x.astype("int64") if x.sum() > 3 else x
    return y + 1, str(y.dtype)


def number_or_tensor(x):
    scale = 1
    if x.sum() > 0:
        scale = x.max()
    return x * scale, scale, isinstance(scale, int)


def int_or_float(s):
    value = 2 if s > 1 else 0.5
    return value, value * 3, value // 2, type(value).__name__, type(value) is int


def string_methods_on_a_choice(x):
    label = "positive" if x.sum() > 0 else "neg"
    return label.upper(), len(label), label[0], "pos" in label, label + "!", label * 2


def string_choice_indexes_a_dict(x):
    mode = "max" if x[0] > 1 else "min" if x[0] < 0 else "mean"
    return {"max": cg.max, "min": cg.min, "mean": cg.mean}[mode](x), getattr(x, mode)()


def string_choice_as_a_new_key(x):
    kind = "big" if x.sum() > 3 else "small"
    return {kind: x * 2}


def string_choice_in_a_set(x):
    kind = "a" if x[0] > 1 else "b" if x[0] < 0 else "c"
    return kind in {"a", "b"}, kind not in ("c",), kind in "abd", kind < "b"


class _Phase(enum.Enum):
    WARM = 1
    HOT = 2


def enum_chosen_by_a_tensor(x):
    phase = _Phase.HOT if x.max() > 3.5 else _Phase.WARM
    if phase is _Phase.HOT:
        x = x / 2
    return x * phase.value, phase.name, phase == _Phase.WARM


def enum_from_a_staged_value(x, n):
    return x * 2 if _Phase(int(n) % 2 + 1) is _Phase.HOT else x


def optional_result(x):
    if x.sum() > 0:
        return x * 2
    return None


def results_of_different_structure(x):
    if x[0] > 2:
        return {"value": x}
    if x[0] > 1:
        return x, x * x
    return [] if x[0] < 0 else "tiny"


def set_on_one_path_and_read_on_it(x):
    if x.sum() > 0:
        peak = x.max()
    x = x + 1
    if x.sum() - len(x) > 0:
        x = x * peak
    return x


def set_on_one_path_and_read_anyway(x):
    if x.sum() > 0:
        peak = x.max()
    return peak


def flag_from_two_tests(x):
    found = False
    if x.max() > 4:
        found = True
    elif x.min() < -2:
        found = True
    return found, not found, found is True, found + 1, x * found


def swap_under_a_test(x, y):
    if x.sum() < y.sum():
        x, y = y, x
    return x - 2 * y


def identity_after_a_merge(x, y):
    z = x if x.sum() > 0 else y
    return z is x, z is not y


def write_through_a_chosen_tensor(x):
    a, b = x * 1, x * 2
    target = a if x.sum() > 0 else b
    target[0] = 9.0
    return a, b


def write_to_the_source_after_a_merge(x):
    a = x * 1
    chosen = a if x.sum() > 0 else a * 2
    a[0] = 9.0
    return chosen


def axis_chosen_by_a_tensor(m):
    axis = 0 if m.sum() > 0 else 1
    return m.sum(axis=axis), cg.concat([m, m], axis), m.shape[axis]


def keepdim_chosen_by_a_tensor(m):
    return m.sum(axis=1, keepdim=bool(m.sum() > 0))


def dtype_name_chosen_by_a_tensor(x):
    return x.astype("float64" if x.sum() > 0 else "int32")


def slice_chosen_by_a_tensor(x):
    part = slice(None, 1) if x[0] > 1 else slice(1, None)
    return x[part]


def step_chosen_by_a_tensor(x):
    return x[:: 1 if x[0] > 1 else -1]


def tuple_of_different_lengths(x):
    parts = (x,) if x.sum() > 3 else (x, x * 2)
    return len(parts), parts[-1], cg.stack(parts)


def star_arguments_of_different_lengths(x):
    def total(*values):
        return sum(values) / len(values)

    return total(*((x,) if x.sum() > 3 else (x, x * x)))


def keywords_chosen_by_a_tensor(x):
    options = {"min": 0.0} if x.sum() > 0 else {"max": -1.0}
    return cg.clip(x, **options)


def class_chosen_by_a_tensor(s):
    convert = int if s > 1 else float
    return convert(s)


def staged_number_is_not_none(x, n):
    count = int(n)
    return count is None, count == None, count != "3", x == None  # noqa: E711


def staged_number_meets_a_string(n):
    stars = "*" * 3 if int(n) in (1, 3) else ""
    return stars, int(n) in [0, None, "x"]


def in_place_method_in_one_branch(x):
    y = x.clone()
    if y.sum() > 0:
        y.add_(y * y)
    else:
        y.scale_(3.0)
    return y


def detach_in_one_branch(x):
    y = x * 2
    if x.sum() > 3:
        y = y.detach()
    return y * x


def no_grad_around_a_branch(x):
    with cg.no_grad():
        scale = x.max() if x.sum() > 0 else x.min()
    return x * scale


def return_inside_no_grad(x):
    with cg.no_grad():
        if x.sum() > 3:
            return x * 2
    return x * 3


def short_circuit_protects_an_index(x, n):
    if n < len(x) and x[n] > 0:
        return x[n]
    return -x.sum()


def dead_branch_with_a_shape_error(m):
    if m.shape[0] == 2:
        return m.reshape([6]) * cg.ones([6])
    return m.sum()


def long_elif_ladder(s):
    if s < -1:
        grade = "F"
    elif s < 0:
        grade = "E"
    elif s < 1:
        grade = "D"
    elif s < 2:
        grade = "C"
    elif s < 3:
        grade = "B"
    else:
        grade = "A"
    return grade, ord(grade), "FEDCBA".index(grade)
