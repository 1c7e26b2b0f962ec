"""Readers of well-known data sets. Nothing is downloaded."""

from congeal.dataset import mnist

__all__ = ["mnist"]
