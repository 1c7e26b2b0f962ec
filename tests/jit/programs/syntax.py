"""`match`, `try`, `with`, comprehensions and the rest of the grammar."""

import contextlib
import dataclasses

import congeal as cg


@dataclasses.dataclass
class _Move:
    kind: str
    amount: object


def match_on_a_shape(m):
    match m.shape:
        case [1, _]:
            return m[0]
        case [rows, columns] if rows > columns:
            return m.T
        case [*_, last]:
            return m * last


def match_on_a_tuple_of_flags(x):
    match bool(x[0] > 1), bool(x[-1] > 1):
        case True, True:
            return x
        case (True, False) | (False, True):
            return x * 2
        case _:
            return -x


def match_on_a_class(x):
    move = _Move("scale", x.max()) if x.sum() > 3 else _Move("shift", 2) if x[0] > 0 else None
    match move:
        case _Move("scale", amount):
            return x * amount
        case _Move(kind="shift", amount=int(k)):
            return x + k
        case None:
            return x


def match_on_a_growing_list(x):
    match [v for v in x if v > 0]:
        case []:
            return 0
        case [only]:
            return only
        case [first, *middle, last]:
            return first + last + len(middle)


def match_on_a_mapping(x):
    message = {"op": "neg"} if x.sum() > 3 else {"op": "add", "value": 2.0, "note": 1}
    match message:
        case {"op": "add", "value": value, **rest}:
            return x + value + len(rest)
        case {"op": op}:
            return -x * len(op)


def walrus_in_a_comprehension(x):
    total = 0.0
    sums = [total := total + v for v in x if (square := v * v) > 0.3]
    return sums, total, square


def nested_comprehension(m):
    return [[v * 2 for v in row if v > 0] for row in m], [v for row in m for v in row if v > 1]


def comprehension_variable_does_not_leak(x):
    v = 10
    return [v for v in x], v


def dict_comprehension_with_a_test(x):
    named = {"sum": x.sum(), "first": x[0], "last": x[-1]}
    return {name: value for name, value in named.items() if value > 0}


def index_error_is_caught(x, n):
    try:
        value = x[n]
    except IndexError:
        value = x.sum()
    return value


def gather_error_is_caught(x, ids):
    try:
        return x[ids * 2]
    except IndexError:
        return x


def shape_error_is_caught(x):
    try:
        return x.reshape([2, 2]).sum(axis=0)
    except ValueError:
        return x


def broadcast_error_is_caught(x):
    try:
        return x + cg.ones([4])
    except ValueError:
        return x


def zero_division_is_caught(n):
    try:
        return 12 // int(n)
    except ZeroDivisionError as error:
        return str(error)


class _TooLarge(ValueError):
    def __init__(self, value, limit):
        super().__init__(f"over {limit}")
        self.value = value


def exception_carries_a_tensor(x):
    try:
        for value in x:
            if value > 4:
                raise _TooLarge(value * 2, 4)
    except _TooLarge as error:
        return error.value, str(error)
    return x.sum(), ""


def handlers_by_type(s):
    try:
        if s > 5:
            raise KeyError("k")
        if s > 2:
            raise TypeError("t")
        assert s > 0, "a"
    except (KeyError, AssertionError) as error:
        return type(error).__name__, error.args
    except Exception:
        return "other", ()
    else:
        return "none", ()


def reraised_after_a_print(s):
    try:
        if s < 0:
            raise ValueError("negative")
    except ValueError:
        print("seen")
        raise
    finally:
        print("left")
    return s


def raised_from_another(s):
    try:
        if s < 0:
            raise KeyError("inner")
    except KeyError as error:
        raise RuntimeError("outer") from error
    return s


def raise_of_a_class(s):
    if s < 0:
        raise NotImplementedError
    return s


def finally_overrides_a_return(s):
    try:
        if s > 1:
            return s
        raise ValueError("small")
    finally:
        if s < 0 or s > 5:
            return -s


def retry_until_it_works(s):
    attempts = 0
    while True:
        try:
            attempts += 1
            if s > 1:
                raise OverflowError
            return s, attempts
        except OverflowError:
            s = s / 2


def suppressed_exception(x):
    y = x
    with contextlib.suppress(ValueError), contextlib.nullcontext(2) as factor:
        if x.sum() < 0:
            raise ValueError
        y = x * factor
    return y


def exit_stack_runs_callbacks(x):
    log = []
    with contextlib.ExitStack() as stack:
        stack.callback(log.append, 1)
        if x.sum() > 0:
            log.append(2)
    return log


def nested_unpacking(m):
    (a, b, c), *rest = m
    [first, (second, third)] = a, (b, c)
    return first * second - third, len(rest)


def chained_assignment(x):
    a = b = x * 1
    if x.sum() > 0:
        a[0] = b[-1] = 7.0
    return a, b


def deleted_on_one_path(x):
    y = x * 2
    if x.sum() < 0:
        del y
    try:
        return y
    except NameError:
        return x


def import_inside_a_branch(x):
    if x.sum() > 0:
        import math
        from math import tau

        return x * math.pi + tau
    return x


def function_defined_in_each_branch(x):
    if x.sum() > 0:

        def act(v, k=x.max()):
            return v * k

    else:

        def act(v):
            return -v

    return act(x)


def format_spec_is_nested(s):
    digits = 3
    return f"{s.item():+.{digits}e}|{int(s):03d}|{'hi' if s > 1 else 'lo':>4}|{bool(s > 0)}"


def deep_nesting(x):
    total = 0.0
    for a in x:
        if a > -3:
            for b in x:
                if b > -3:
                    for k in range(2):
                        if a + b > k:
                            try:
                                with contextlib.nullcontext():
                                    while a > 2:
                                        if b > 0:
                                            if k:
                                                total = total + b
                                        a = a / 2
                            finally:
                                total = total + a
    return total


def staged_number_of_arguments(x):
    def scaled(first, gain=10.0, *rest):
        return first * gain + len(rest)

    def all_four(a, b, c, d):
        return a - d

    try:
        return scaled(*x), all_four(*x)
    except TypeError:
        return scaled(*x), max(*x.tolist(), 0.0)


def list_of_staged_length_as_text(ids):
    labels = ids.tolist()
    text = f"got {labels}"
    labels.append(9)
    print(*labels, sep="-")
    print(text, tuple(labels[1:]))
    if len(ids) < 2:
        raise ValueError(text)
    return text


def type_errors_name_the_eager_types(x):
    size, messages = len(x), []
    for misuse in (len, iter, lambda n: n[0], lambda n: n(), lambda n: 1 in n, lambda n: None + n):
        try:
            misuse(size)
        except TypeError as error:
            messages.append(str(error))
    return messages
