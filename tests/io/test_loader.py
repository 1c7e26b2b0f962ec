import multiprocessing
import os
import time

import numpy as np
import pytest

import congeal as cg
from congeal import io
from congeal.runtime.random import draw_uniform, seed


class Computed(io.Dataset):
    def __init__(self, sample, length=7):
        self.sample, self.length = sample, length

    def __getitem__(self, index):
        return self.sample(index)

    def __len__(self):
        return self.length


class SharedStream(io.IterableDataset):
    def __iter__(self):
        worker = io.get_worker_info()
        return iter(range(7) if worker is None else range(worker.id, 7, worker.num_workers))


def lists(loader):
    return [batch.tolist() for batch in loader]


def test_fields_are_stacked():
    dataset = Computed(
        lambda i: (np.full(2, i, "float32"), {"label": i, "name": f"n{i}"}, cg.to_tensor(i))
    )
    loader = io.DataLoader(dataset, batch_size=3)
    *_, (images, extra, tensors), last = loader
    assert len(loader) == 3 and last[0].shape == [1, 2]
    assert images.dtype == "float32" and images.tolist() == [[3, 3], [4, 4], [5, 5]]
    assert extra["label"].tolist() == tensors.tolist() == [3, 4, 5]
    assert extra["name"] == ["n3", "n4", "n5"]


def test_batch_options():
    assert lists(io.DataLoader(range(5), batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert list(io.DataLoader(range(3), batch_size=None)) == [0, 1, 2]
    assert lists(io.DataLoader(range(5), batch_sampler=[[4], [0, 2]])) == [[4], [0, 2]]
    assert lists(io.DataLoader(range(4), batch_size=2, collate_fn=np.cumsum)) == [[0, 1], [2, 5]]
    assert lists(io.DataLoader(SharedStream(), batch_size=4)) == [[0, 1, 2, 3], [4, 5, 6]]


def test_tensor_dataset_keeps_rows_together():
    rows = np.arange(10)
    dataset = io.TensorDataset([cg.to_tensor(rows), rows[:, None] * 2.0, list(rows)])
    for columns in (dataset, io.TensorDataset(dataset.tensors[:2])):
        batches = list(io.DataLoader(columns, batch_size=4, shuffle=True))
        assert sorted(sum((batch[0].tolist() for batch in batches), [])) == list(rows)
        assert all(batch[1].tolist() == [[2 * i] for i in batch[0].tolist()] for batch in batches)


def test_seed_decides_the_order_with_any_number_of_workers():
    def two_passes(value, **options):
        seed(value)
        loader = io.DataLoader(range(30), batch_size=4, shuffle=True, **options)
        return lists(loader), lists(loader), draw_uniform([]).item()

    expected = two_passes(1)
    assert expected[0] != expected[1] and two_passes(2) != expected
    assert two_passes(1, num_workers=2) == expected
    assert two_passes(1, num_workers=3, persistent_workers=True, prefetch_factor=1) == expected


def test_workers_draw_different_but_repeatable_numbers():
    def numbers():
        seed(0)
        dataset = Computed(lambda i: np.array([np.random.rand(), draw_uniform([]).item()]), 4)
        loader = io.DataLoader(dataset, num_workers=2)
        return np.ravel(lists(loader) + lists(loader)).tolist()

    assert len(set(numbers())) == 16 and numbers() == numbers()


def test_workers_share_a_stream():
    loader = io.DataLoader(SharedStream(), batch_size=3, num_workers=2, persistent_workers=True)
    assert lists(loader) == lists(loader) == [[0, 2, 4], [1, 3, 5], [6]]


def test_workers_are_initialized_and_end_with_the_loop():
    before, own = set(multiprocessing.active_children()), []
    dataset = Computed(lambda i: own[0], 4)
    loader = io.DataLoader(dataset, num_workers=2, worker_init_fn=own.append)
    assert lists(loader) == [[0], [1], [0], [1]]
    for _ in loader:
        break
    assert set(multiprocessing.active_children()) <= before


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def raise_awkward():
    raise Awkward("cannot ", "travel")


@pytest.mark.parametrize(
    ("fail", "timeout", "error", "message"),
    [
        (lambda: {}["label"], 0, KeyError, "label"),
        (raise_awkward, 0, RuntimeError, "Awkward .*: cannot travel"),
        (lambda: os._exit(1), 0, RuntimeError, "worker 0 died"),
        (lambda: time.sleep(600), 1.5, TimeoutError, "worker 0 made no batch"),
    ],
)
def test_a_workers_failure_arrives_with_its_batch(fail, timeout, error, message):
    dataset = Computed(lambda i: fail() if i == 2 else i)
    batches = iter(io.DataLoader(dataset, num_workers=2, timeout=timeout))
    assert [next(batches).item(), next(batches).item()] == [0, 1]
    with pytest.raises(error, match=message):
        next(batches)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: io.DataLoader([1], batch_size=0), ValueError, "batch_size"),
        (lambda: io.DataLoader([1], batch_sampler=[[0]], shuffle=True), ValueError, "replaces"),
        (lambda: io.DataLoader(SharedStream(), shuffle=True), ValueError, "no positions"),
        (lambda: io.DataLoader(Computed(np.ones), batch_size=2), ValueError, r"\[0\] and \[1\]"),
        (lambda: io.DataLoader([None]), TypeError, "NoneType"),
        (lambda: io.TensorDataset([[1], [1, 2]]), ValueError, "one length"),
        (lambda: io.random_split(range(5), [2, 2]), ValueError, "cannot split"),
        (lambda: io.DistributedBatchSampler(range(5), 1, 2, 2), ValueError, "no rank 2"),
        (lambda: io.WeightedRandomSampler([1, 0], 2, False), ValueError, "too few"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        list(make())


def test_ranks_get_equal_shares_that_cover_the_dataset():
    samplers = [io.DistributedBatchSampler(range(7), 3, 2, rank) for rank in range(2)]
    assert [list(sampler) for sampler in samplers] == [[[0, 1, 2], [6]], [[3, 4, 5], [0]]]
    samplers = [io.DistributedBatchSampler(range(12), 3, 3, rank, True) for rank in range(3)]
    first, second = ([sum(sampler, []) for sampler in samplers] for _ in range(2))
    assert first != second and sorted(sum(first, [])) == sorted(sum(second, [])) == list(range(12))
    samplers[0].set_epoch(0)
    assert sum(samplers[0], []) == first[0] and len(samplers[0]) == 2


def test_splitting_joining_and_weighting():
    seed(0)
    parts = io.random_split(range(11), [0.7, 0.3])
    joined = io.ConcatDataset([parts[0], [], parts[1]])
    assert [len(part) for part in parts] == [8, 3]
    assert sorted(joined) == list(range(11)) and joined[-1] == parts[1][2]
    drawn = np.bincount(list(io.WeightedRandomSampler([1, 0, 3], 4000)))
    np.testing.assert_allclose(drawn / 4000, [0.25, 0, 0.75], atol=0.03)
