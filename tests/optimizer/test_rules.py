"""Each optimizer against its textbook formula in NumPy, and the options that they share."""

import numpy as np
import pytest

import congeal as cg
from congeal.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp, lr
from congeal.regularizer import L1Decay, L2Decay

RATE = 0.1


def sgd(x, grads, weight_decay=0.0):
    for grad in grads:
        x = x - RATE * (grad + weight_decay * x)
    return x


def momentum(x, grads, momentum=0.9, use_nesterov=False, rescale_grad=1.0, weight_decay=0.0):
    velocity = 0
    for grad in grads:
        grad = grad * rescale_grad + weight_decay * x
        velocity = momentum * velocity + grad
        x = x - RATE * (grad + momentum * velocity if use_nesterov else velocity)
    return x


def adam(x, grads, beta1=0.9, beta2=0.999, epsilon=1e-8, amsgrad=False, weight_decay=0, shrink=0):
    mean = square = largest = 0
    for count, grad in enumerate(grads, 1):
        grad = grad + weight_decay * x
        mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
        largest = np.maximum(largest, square) if amsgrad else square
        step = mean / (1 - beta1**count) / (np.sqrt(largest / (1 - beta2**count)) + epsilon)
        x = x - RATE * (step + shrink * x)
    return x


def adamw(x, grads, weight_decay=0.01, **options):
    return adam(x, grads, shrink=weight_decay, **options)


def rmsprop(x, grads, rho=0.95, epsilon=1e-6, momentum=0.0, centered=False):
    mean = square = velocity = 0
    for grad in grads:
        mean, square = rho * mean + (1 - rho) * grad, rho * square + (1 - rho) * grad**2
        velocity = momentum * velocity + RATE * grad / np.sqrt(
            square - centered * mean**2 + epsilon
        )
        x = x - velocity
    return x


def adagrad(x, grads, epsilon=1e-6, initial_accumulator_value=0.0):
    totals = initial_accumulator_value + np.cumsum(grads**2, axis=0)
    return x - RATE * (grads / (np.sqrt(totals) + epsilon)).sum(axis=0)


CASES = [
    (SGD, sgd, {}),
    (SGD, sgd, {"weight_decay": 0.2}),
    (Momentum, momentum, {}),
    (Momentum, momentum, {"use_nesterov": True, "rescale_grad": 0.5, "weight_decay": 0.2}),
    (Adam, adam, {}),
    (Adam, adam, {"beta1": 0.5, "beta2": 0.6, "epsilon": 0.1, "amsgrad": True, "weight_decay": 1}),
    (AdamW, adamw, {}),
    (AdamW, adamw, {"weight_decay": 0.5, "epsilon": 0.1}),
    (RMSProp, rmsprop, {}),
    (RMSProp, rmsprop, {"rho": 0.8, "epsilon": 0.1, "momentum": 0.5, "centered": True}),
    (Adagrad, adagrad, {}),
    (Adagrad, adagrad, {"epsilon": 0.1, "initial_accumulator_value": 0.5}),
]


def leaf(value, name=None, dtype="float64"):
    tensor = cg.to_tensor(value, dtype, stop_gradient=False)
    tensor.name = name
    return tensor


def step(optimizer, *pairs):
    for parameter, grad in pairs:
        (parameter * cg.to_tensor(grad, parameter.dtype)).backward()
    optimizer.step()
    optimizer.clear_grad()


@pytest.mark.parametrize(("kind", "formula", "options"), CASES)
@pytest.mark.parametrize("shape", [(2, 3), (), (0, 2)])
def test_ten_steps_of_which_a_second_parameter_sits_out_half(kind, formula, options, shape):
    start, *grads = np.random.default_rng(0).normal(size=(11, *shape))
    always, sometimes = leaf(start), leaf(start)
    optimizer = kind(RATE, parameters=[always, sometimes], **options)
    for count, grad in enumerate(grads):
        step(optimizer, (always, grad), *[(sometimes, grad)][: count % 2])
    for parameter, seen in ((always, grads), (sometimes, grads[1::2])):
        expected = formula(start, np.array(seen), **options)
        np.testing.assert_allclose(parameter.numpy(), expected, rtol=1e-10, strict=True)


@pytest.mark.parametrize(("kind", "formula", "options"), CASES)
@pytest.mark.parametrize("names", ["ab", "bc", [None, None], "aa"])
def test_resuming_under_the_same_or_other_names(tmp_path, kind, formula, options, names):
    def make(parameters):
        return kind(lr.ExponentialDecay(RATE, 0.5), parameters=parameters, **options)

    grads = np.random.default_rng(0).normal(size=(4, 2, 3))
    first = [leaf(np.ones(3), name) for name in "ab"]
    optimizer = make(first)
    step(optimizer, *zip(first, grads[0], strict=True))
    optimizer._schedule.step()
    cg.save(optimizer.state_dict(), tmp_path / "state")
    second = [leaf(parameter, name) for parameter, name in zip(first, names, strict=True)]
    resumed = make(second)
    resumed.set_state_dict(cg.load(tmp_path / "state"))
    for pair in grads[1:]:
        step(optimizer, *zip(first, pair, strict=True))
        step(resumed, *zip(second, pair, strict=True))
    assert [x.tolist() for x in first] == [x.tolist() for x in second]


def test_state_has_paddles_keys_and_a_misfit_changes_nothing():
    weight = leaf([1.0, 2.0], "w")
    optimizer = Adam(parameters=[weight])
    step(optimizer, (weight, [1.0, 1.0]))
    before = {key: value.tolist() for key, value in optimizer.state_dict().items()}
    assert list(before) == ["w_moment1_0", "w_moment2_0", "w_beta1_pow_acc_0", "w_beta2_pow_acc_0"]
    misfits = {
        "shape": before | {"w_moment1_0": [5.0, 5.0], "w_moment2_0": [1.0]},
        "not part": {"w_velocity_0": [1.0, 1.0]},
        "has": {"w_moment1_0": [5.0, 5.0]},
        "2 parameters": {"x_moment1_0": 1, "y_moment1_0": 1},
    }
    for message, state in misfits.items():
        with pytest.raises(ValueError, match=message):
            optimizer.set_state_dict(state)
    assert {key: value.tolist() for key, value in optimizer.state_dict().items()} == before


def test_a_state_from_before_the_first_step_starts_afresh():
    weight = leaf([1.0, 2.0], "w")
    optimizer = Adam(parameters=[weight])
    fresh = optimizer.state_dict()
    assert fresh == {}
    step(optimizer, (weight, [1.0, 1.0]))
    optimizer.set_state_dict(fresh)
    restored = [value.tolist() for value in optimizer.state_dict().values()]
    assert restored == [[0, 0], [0, 0], [pytest.approx(0.9)], [pytest.approx(0.999)]]


def test_groups_and_the_settings_of_a_parameter():
    plain, grouped, own, frozen = (leaf(-2.0) for _ in range(4))
    own.regularizer, own.optimize_attr = L1Decay(4.0), {"learning_rate": 0.5}
    groups = [
        {"params": [plain, plain, frozen]},
        {"params": [grouped, own], "learning_rate": 0.5, "weight_decay": L2Decay(2.0)},
    ]
    optimizer = SGD(1.0, groups, weight_decay=1.0)
    frozen.grad, frozen.stop_gradient = cg.to_tensor(1.0, "float64"), True
    step(optimizer, (plain, 1.0), (grouped, 1.0), (own, 1.0))
    assert [x.item() for x in (plain, grouped, own, frozen)] == [-1, -0.5, -1.25, -2]


def test_adamw_asks_which_parameters_decay_and_how_fast():
    weight, bias = leaf(1.0, "weight"), leaf(1.0, "bias")
    optimizer = AdamW(
        0.5,
        beta1=cg.to_tensor([0.9]),
        parameters=[weight, bias],
        weight_decay=1.0,
        apply_decay_param_fun=lambda name: name == "weight",
        lr_ratio=lambda parameter: 0.5,
    )
    step(optimizer, (weight, 1.0), (bias, 1.0))
    assert [weight.item(), bias.item()] == pytest.approx([0.5, 0.75])


@pytest.mark.parametrize(("multi_precision", "expected"), [(False, 1.0), (True, 0.96875)])
def test_a_master_copy_keeps_steps_too_small_for_half_precision(multi_precision, expected):
    weight = leaf(1.0, "w", "bfloat16")
    optimizer = SGD(2.0**-10, [weight], multi_precision=multi_precision)
    for _ in range(32):
        step(optimizer, (weight, 1.0))
        optimizer.set_state_dict(optimizer.state_dict())
    assert weight.dtype == "bfloat16" and weight.item() == expected


def test_minimize_and_set_lr():
    a, b, c = (leaf(1.0, name) for name in "abc")
    optimizer = SGD(0.1, [a, b, c])
    optimizer.set_lr(0.25)
    loss = a * b * c
    loss.backward()
    _, used = optimizer.minimize(loss, parameters=[a, "b"], no_grad_set={"b"})
    assert [x.item() for x in (a, b, c)] == [0.75, 1, 1] and [p.name for p, _ in used] == ["a"]
    assert optimizer.get_lr() == 0.25
    optimizer.set_lr_scheduler(lr.StepDecay(0.5, 1))
    assert optimizer.get_lr() == 0.5
    with pytest.raises(RuntimeError, match="conflict"):
        optimizer.set_lr(0.1)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: SGD(0.1), TypeError, "needs `parameters`"),
        (lambda x: SGD(0.1, {x}), TypeError, "order"),
        (lambda x: SGD(0.1, [("w", x)]), TypeError, "not tuple"),
        (lambda x: SGD([x], [x]), TypeError, "learning rate"),
        (lambda x: SGD(0.1, [x], grad_clip=1.0), TypeError, "grad_clip"),
        (lambda x: SGD(0.1, [{"params": [x], "lr": 1}]), ValueError, r"unknown options \['lr'\]"),
        (lambda x: SGD(0.1, [{"params": x}, {"params": x}]), ValueError, "more than one"),
        (lambda x: Adam(beta2=1.0, parameters=[x]), ValueError, "beta2"),
        (lambda x: Adam(parameters=[x], lazy_mode=True), NotImplementedError, "lazy_mode"),
        (lambda x: AdamW(parameters=[x], weight_decay=L2Decay()), TypeError, "a number"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make(leaf(1.0))


def test_a_tensor_beta_enters_the_correction_from_the_second_step():
    weight = leaf(1.0, "w")
    optimizer = Adam(0.1, beta1=cg.to_tensor([0.5]), parameters=[weight])
    step(optimizer, (weight, 1.0))
    assert weight.item() == pytest.approx(1 - 0.1 * (1 - 0.5) / (1 - 0.9))
    assert optimizer.state_dict()["w_beta1_pow_acc_0"].item() == pytest.approx(0.9 * 0.5)
