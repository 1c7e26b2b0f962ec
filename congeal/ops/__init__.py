"""The tensor functions."""

__all__: list[str] = []
