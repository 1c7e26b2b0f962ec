"""Small programs for the tests of reports and pictures."""

import inspect

import congeal as cg
from congeal import nn
from congeal.jit import InputSpec

HOSTILE = '</script><img src=x onerror="window.hit=1">\\N &lt; \x1b[2J\u202e"];'


class Cell(nn.Layer):
    def __init__(self):
        super().__init__()
        self.mix, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

    def forward(self, x):
        mixed = self.mix(x)
        squashed = cg.tanh(mixed)
        return self.norm(squashed)


class Repeater(nn.Layer):
    def __init__(self):
        super().__init__()
        self.cells = nn.LayerList([Cell(), Cell()])

    def forward(self, x, passes):
        for _ in range(passes):
            for cell in self.cells:
                x = cell(x)
            if x[0, 0] > 0:
                x = cg.sin(x)
        return x


REPEATER_SPEC = [InputSpec([None, 8]), InputSpec([], "int64")]


def hostile_model():
    """A layer and the spec of its input, in which each name that a user chooses is HOSTILE."""
    kind = type(HOSTILE, (nn.Linear,), {})
    return nn.Sequential((HOSTILE, kind(2, 2))), [InputSpec([HOSTILE, 2], name=HOSTILE)]


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = (first + at for at, line in enumerate(lines) if text in line)
    return found
