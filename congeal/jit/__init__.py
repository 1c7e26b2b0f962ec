"""Compiling Python functions."""
