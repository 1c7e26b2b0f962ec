"""Datasets and their loading in batches, and files of tensors."""

from typing import TYPE_CHECKING

from congeal.lazy import on_first_use

if TYPE_CHECKING:
    from congeal.io.collation import default_collate_fn
    from congeal.io.datasets import (
        ConcatDataset,
        Dataset,
        IterableDataset,
        Subset,
        TensorDataset,
        random_split,
    )
    from congeal.io.loader import DataLoader
    from congeal.io.samplers import (
        BatchSampler,
        DistributedBatchSampler,
        RandomSampler,
        Sampler,
        SequenceSampler,
        WeightedRandomSampler,
    )
    from congeal.io.workers import get_worker_info

__all__ = [
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate_fn",
    "get_worker_info",
    "random_split",
]

__getattr__, __dir__ = on_first_use(
    __name__, ".datasets", ".samplers", ".collation", ".workers", ".loader"
)
