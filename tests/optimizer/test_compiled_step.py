"""A whole training step is one program, and gives the numbers of the eager step."""

import copy

import numpy as np
import pytest

import congeal as cg
import congeal.nn.functional as F
from congeal import nn
from congeal.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp, lr
from congeal.regularizer import L2Decay
from congeal.runtime.errors import StagingError

# The rare layer is used on some steps, but not on the first.
SIGNS = [-1, -1, 1, -1, 1, 1, -1, 1]


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.BatchNorm1D(4), nn.Dropout(0.3))
        self.rare, self.unused = nn.Linear(4, 4), nn.Linear(2, 2)

    def forward(self, x):
        hidden = self.body(x)
        if x[0, 0] > 0:
            hidden = self.rare(hidden)
        return hidden


class Run:
    def __init__(self, kind, compiled):
        cg.seed(0)
        self.model = model = Net()
        schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, 8), 2, 0.01, 0.05)
        clip = nn.ClipGradByGlobalNorm(0.5)
        self.optimizer = optimizer = kind(
            schedule, parameters=model.parameters(), weight_decay=0.1, grad_clip=clip
        )

        def step(x):
            loss = F.mse_loss(model(x), x[:, :1].tile([1, 4]))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()
            return loss

        self.step = cg.jit.to_static(step) if compiled else step

    def losses(self, steps):
        return [self.step(batch(count)).item() for count in steps]

    def state(self):
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}


def batch(count):
    x = np.random.default_rng(count).normal(size=(6, 3)).astype("float32")
    x[0, 0] = SIGNS[count]
    return cg.to_tensor(x)


@pytest.mark.parametrize("kind", [SGD, Momentum, Adam, AdamW, RMSProp, Adagrad])
def test_schedule_clipping_dropout_and_a_skipped_layer(kind):
    eager = Run(kind, compiled=False)
    expected = eager.losses(range(8))
    compiled = Run(kind, compiled=True)
    np.testing.assert_allclose(compiled.losses(range(8)), expected, rtol=1e-4)
    assert len(compiled.step.program_cache) == 1
    for part, entries in compiled.state().items():
        for value, wanted in zip(entries.values(), eager.state()[part].values(), strict=True):
            if isinstance(value, dict):
                assert value == wanted
            else:
                np.testing.assert_allclose(value.numpy(), wanted.numpy(), rtol=1e-3, atol=1e-5)


def test_resuming_gives_the_same_losses(tmp_path):
    first = Run(AdamW, compiled=True)
    first.losses(range(4))
    cg.save(first.state() | {"random": cg.get_rng_state()}, tmp_path / "checkpoint")
    expected = first.losses(range(4, 8))
    for run in (first, Run(AdamW, compiled=True)):
        saved = cg.load(tmp_path / "checkpoint")
        run.model.set_state_dict(saved["model"])
        run.optimizer.set_state_dict(saved["optimizer"])
        cg.set_rng_state(saved["random"])
        assert run.losses(range(4, 8)) == expected
        assert len(run.step.program_cache) == 1


def descend(weight, optimizer):
    weight.sum().backward()
    optimizer.step()
    optimizer.clear_grad()


def schedule_first(weight, optimizer, schedule, x):
    schedule.step()
    descend(weight, optimizer)
    return optimizer.get_lr(), schedule.last_epoch


def two_steps(weight, optimizer, schedule, x):
    for _ in range(2):
        descend(weight, optimizer)
        schedule.step()
    return schedule(), schedule.last_lr, schedule.get_lr()


def step_on_one_path(weight, optimizer, schedule, x):
    weight.sum().backward()
    if x > 0:
        optimizer.step()
        optimizer.clear_grad()


def steps_counted_by_data(weight, optimizer, schedule, x):
    while x > 0:
        descend(weight, optimizer)
        x = x - 1


def rate_from_data(weight, optimizer, schedule, x):
    if x > 0:
        optimizer.set_lr(optimizer.get_lr() / (1 + x.item()))
    descend(weight, optimizer)
    return optimizer.get_lr()


@pytest.mark.parametrize(
    "function", [schedule_first, two_steps, step_on_one_path, steps_counted_by_data, rate_from_data]
)
def test_steps_and_rates_anywhere_in_the_function(function):
    def observe(step):
        weight, schedule = nn.Parameter([1.0, 2.0]), lr.ExponentialDecay(0.5, 0.5)
        optimizer = Momentum(0.5 if function is rate_from_data else schedule, 0.5, [weight])
        arguments = weight, optimizer, schedule
        return [(step(*arguments, cg.to_tensor(x)), weight.tolist()) for x in (1, 0, 3, 0, 0, 1)]

    assert observe(cg.jit.to_static(function)) == observe(function)


CHANGES = {
    "set_lr": lambda weight, optimizer: optimizer.set_lr(0.125),
    "scheduler": lambda weight, optimizer: optimizer.set_lr_scheduler(lr.StepDecay(2.0, 1)),
    "frozen": lambda weight, optimizer: setattr(weight, "trainable", False),
    "regularizer": lambda weight, optimizer: setattr(weight, "regularizer", L2Decay(2.0)),
    "coefficient": lambda weight, optimizer: setattr(weight.regularizer, "coeff", 2.0),
    "own rate": lambda weight, optimizer: weight.optimize_attr.update(learning_rate=0.5),
    "need_clip": lambda weight, optimizer: setattr(weight, "need_clip", False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_calls_is_seen(change):
    def observe(wrap):
        weight, other = nn.Parameter([1.0, 2.0]), nn.Parameter(1.0)
        weight.regularizer = L2Decay(0.5)
        optimizer = SGD(0.5, [weight, other], grad_clip=nn.ClipGradByValue(0.5))
        step = wrap(lambda: descend(weight + other, optimizer))
        step()
        CHANGES[change](weight, optimizer)
        step()
        return weight.tolist(), other.item()

    assert observe(cg.jit.to_static) == observe(lambda step: step)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_on_a_fused_parameter_updates_its_parts(compiled):
    def train(model, parameters, wrap):
        optimizer = Momentum(0.1, parameters=parameters)
        step = wrap(lambda x: descend(model(x) ** 2, optimizer))
        for count in range(3):
            step(batch(count))
        return model.weight.numpy()

    plain = nn.Linear(3, 2)
    parts = copy.deepcopy(plain)
    fused = nn.utils.flatten_dense_tensors(parts.parameters())
    result = train(parts, [fused], cg.jit.to_static if compiled else lambda step: step)
    np.testing.assert_allclose(result, train(plain, plain.parameters(), lambda f: f), atol=1e-5)


def test_what_a_program_cannot_do_is_refused():
    schedule = lr.StepDecay(0.1, 1)
    optimizer = SGD(schedule, [nn.Parameter(1.0)])

    def on_one_path(x):
        if x > 0:
            schedule.step()

    loader = cg.io.DataLoader(range(3))
    others = lambda x: optimizer.state_dict(), lambda x: SGD(0.1, [x]), lambda x: sum(loader)
    for function in (on_one_path, *others):
        with pytest.raises(StagingError, match="outside"):
            cg.jit.to_static(function)(cg.to_tensor(1.0))
    assert schedule.last_epoch == 0


class Countdown(lr.LRScheduler):
    def __init__(self):
        self.rates = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6]
        super().__init__()

    def get_lr(self):
        return self.rates.pop()


SETUPS = {
    "groups": lambda a, b: Adam(0.1, parameters=[{"params": a}, {"params": b, "beta1": 0.5}]),
    "tensor beta": lambda a, b: AdamW(0.1, cg.to_tensor([0.5]), parameters=[a, b], amsgrad=True),
    "master copy": lambda a, b: Momentum(0.01, parameters=[a, b], multi_precision=True),
    "own schedule": lambda a, b: RMSProp(Countdown(), centered=True, parameters=[a, b]),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_gradients_accumulated_by_one_program_and_applied_by_another(setup):
    def observe(wrap):
        a, b = nn.Parameter([1.0, 2.0]), nn.Parameter(cg.to_tensor([3.0, 4.0], "bfloat16"))
        optimizer = SETUPS[setup](a, b)

        @wrap
        def accumulate(x):
            loss = (a * x + b.astype("float32") * x).sum()
            loss.backward()
            return loss

        @wrap
        def update(loss):
            optimizer.minimize(loss)
            optimizer.clear_grad()
            if optimizer._schedule is not None:
                optimizer._schedule.step()

        for count in range(1, 7):
            loss = accumulate(cg.to_tensor([count, -1.0]))
            if count % 2 == 0:
                update(loss)
        return a.tolist() + b.tolist()

    np.testing.assert_allclose(observe(cg.jit.to_static), observe(lambda f: f), rtol=1e-5)
