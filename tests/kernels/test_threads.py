"""Work that Python hands out to threads."""

import threading

import pytest

from congeal.kernels import threads


@pytest.fixture(autouse=True)
def _three_threads():
    before = threads.get_num_threads()
    threads.set_num_threads(3)
    yield
    threads.set_num_threads(before)
    assert not [thread for thread in threading.enumerate() if thread.name == "congeal"]


def test_helpers_begin_before_the_last_item_is_made():
    begun = threading.Event()

    def items():
        yield 1, 1.0
        assert begun.wait(30)
        yield from ((n, float(n)) for n in (2, 3))

    results = threads.map_on_threads(lambda n: begun.set() or n * n, items())
    assert list(results.items()) == [(1, 1), (2, 4), (3, 9)]


def test_the_error_is_that_of_the_first_item_that_fails():
    with pytest.raises(KeyError, match="b"):
        threads.map_on_threads({"a": 1}.__getitem__, {"a": 1.0, "b": 2.0, "c": 3.0, "d": 4.0})


def test_an_error_in_making_the_items_stops_the_helpers():
    def items():
        yield from [(1, 1.0), (2, 1.0)]
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        threads.map_on_threads(abs, items())
