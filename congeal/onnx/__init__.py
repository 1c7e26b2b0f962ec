"""Export to ONNX (docs/onnx.md). The `onnx` package is imported on first use."""

from congeal.onnx.exporting import export

__all__ = ["export"]
