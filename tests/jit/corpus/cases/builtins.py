"""Python's builtins and `math` applied to tensors; assert and raise under a tensor condition."""

import math

from tests.jit.corpus.support import case, f32, fw, i64, rand


def len_of_a_dynamic_tensor(x):
    return x.sum() / len(x), len(x) - 1


case(
    len_of_a_dynamic_tensor, f32([None, 2], rand(1, 3, 2), rand(2, 1, 2), rand(3, 5, 2)), grad=True
)


def int_truncates_toward_zero(x):
    whole = int(x.sum())
    return whole, x * whole


case(int_truncates_toward_zero, f32([None], [1.2, 1.5], [-1.25, -0.5, -1], [0.4]))


def min_max_abs_clamp(x, limit):
    gain = max(0.5, min(abs(x.sum()), limit))
    return x * gain


case(min_max_abs_clamp, f32([None], [1, -3], [0.1, 0.1, 0.1], [9]), f32([], 4, 4, 4), grad=True)


def sum_of_a_generator_expression(x):
    return sum(value * value for value in x), sum(1 for value in x if value > 0)


case(sum_of_a_generator_expression, f32([None], [1, -2, 3], [-4], rand(1, 6)), grad=True)


def _as_tensor(value):
    if isinstance(value, (list, tuple)):
        return fw.stack([_as_tensor(item) for item in value]).sum()
    return value if isinstance(value, fw.Tensor) else fw.to_tensor(value)


def isinstance_dispatch(x):
    if x.sum() > 0:
        return x * _as_tensor([x.max(), 2.0, (x.min(), 0.5)])
    return x * _as_tensor(3.0)


case(isinstance_dispatch, f32([None], [1, 2], [-1, -2, 1], [4, -1, 0.5]), grad=True)


def math_on_tensor_scalars(x):
    energy = (x * x).sum()
    if math.sqrt(energy) > 2:
        return x * math.exp(-energy / 10), math.floor(energy)
    return x * math.log(energy + 1), math.ceil(energy)


case(math_on_tensor_scalars, f32([None], [1.5, 2], [0.5, 0.5, 0.5], [-3.5]))


def assert_on_values(p):
    assert p.min() > 0, "probabilities must be positive"
    return -(p * fw.log(p)).sum()


case(assert_on_values, f32([None], [0.25, 0.75], [0.5, -0.1, 0.6], [0.2, 0.3, 0.5]))


def raise_under_a_tensor_test(x, temperature):
    if temperature <= 0:
        raise ValueError("temperature must be positive")
    e = fw.exp(x / temperature)
    return e / e.sum()


case(raise_under_a_tensor_test, f32([None], [1, 2], [1, 2], [0, 1, -1]), f32([], 2, -1, 0.5))


def divmod_round_and_pow(x, n):
    pages, spare = divmod(n, 4)
    return pages, spare, pow(n, 2), round(float(x.sum()))


case(divmod_round_and_pow, f32([None], [1.3, 1.4], [-2.2], [0.1, 0.1, 0.1]), i64([], 11, -7, 0))


def item_and_isnan(x):
    ratio = (x[0] / x[1]).item()
    if math.isnan(ratio) or math.isinf(ratio):
        ratio = 0.0
    return x + ratio


case(item_and_isnan, f32([2], [3, 2], [0, 0], [1, 0]))
