"""Datasets, and files of tensors."""
