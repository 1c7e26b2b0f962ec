import math

import pytest

from congeal.optimizer import lr


class Halving(lr.LRScheduler):
    def get_lr(self):
        return self.base_lr if self.last_epoch == 0 else self.last_lr / 2


CASES = [
    (lambda: lr.StepDecay(1.0, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    (lambda: lr.StepDecay(1.0, 2, 0.5, last_epoch=2), [0.5, 0.25, 0.25]),
    (lambda: lr.MultiStepDecay(1.0, [1, 3], 0.5), [1, 0.5, 0.5, 0.25, 0.25]),
    (lambda: lr.ExponentialDecay(2.0, 0.5), [2, 1, 0.5, 0.25]),
    (lambda: lr.PiecewiseDecay([1, 3], [3, 2, 1]), [3, 2, 2, 1, 1]),
    (lambda: lr.PolynomialDecay(5.0, 2, 1.0, 2.0), [5, 2, 1, 1]),
    (lambda: lr.PolynomialDecay(5.0, 2, 1.0, cycle=True), [5, 3, 1, 2, 1]),
    (lambda: lr.CosineAnnealingDecay(5.0, 3, 1.0), [5, 4, 2, 1, 2]),
    (lambda: lr.NoamDecay(4, 4, 2.0), [0, 1 / 8, 2 / 8, 3 / 8, 4 / 8, 1 / math.sqrt(5)]),
    (lambda: lr.LambdaDecay(6.0, lambda epoch: 1 / (1 + epoch)), [6, 3, 2]),
    (lambda: lr.LinearWarmup(3.0, 2, 0.0, 1.0), [0, 0.5, 3, 3]),
    (lambda: lr.LinearWarmup(Halving(1.0), 2, 0.0, 1.0), [0, 0.5, 1, 0.5, 0.25]),
    (lambda: Halving(8.0), [8, 4, 2, 1]),
]


@pytest.mark.parametrize(("make", "rates"), CASES)
def test_rates_also_when_resumed_at_every_step(make, rates):
    running, resumed = make(), make()
    for rate in rates:
        assert running() == resumed() == pytest.approx(rate)
        saved, resumed = resumed.state_dict(), make()
        resumed.set_state_dict(saved)
        running.step()
        resumed.step()


def test_stepping_to_an_epoch_and_verbose(capsys):
    schedule = lr.ExponentialDecay(1.0, 0.5, verbose=True)
    schedule.step(3)
    assert schedule.state_dict() == {"last_epoch": 3, "last_lr": 0.125}
    assert capsys.readouterr().out.endswith(
        "Epoch 3: ExponentialDecay set learning rate to 0.125.\n"
    )


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: lr.StepDecay(0.1, 0), ValueError, "step_size"),
        (lambda: lr.StepDecay(0.1, 1.5), TypeError, "step_size"),
        (lambda: lr.StepDecay("0.1", 1), TypeError, "must be a number"),
        (lambda: lr.ExponentialDecay(0.1, 1.0), ValueError, "gamma"),
        (lambda: lr.MultiStepDecay(0.1, [3, 2]), ValueError, "must increase"),
        (lambda: lr.LinearWarmup(0.1, 2, 0.1, 0.0), ValueError, "end_lr"),
        (lambda: Halving().set_state_dict({"last_lr": 1}), ValueError, "last_epoch"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()
