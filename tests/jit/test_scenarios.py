"""Each public function in `scenarios` yields the same with `to_static` as without it."""

import pytest

from tests.jit.observing import functions_in, plain, static

SCENARIOS = functions_in("scenarios")


@pytest.mark.parametrize("scenario", SCENARIOS.values(), ids=SCENARIOS)
def test_compiled_matches_eager(scenario):
    expected = list(map(plain, scenario(lambda function, **_: function)))
    assert len(expected) > 1
    assert list(map(plain, scenario(static))) == expected
