"""What converted code calls: Python's meaning on plain values, and program regions on tensors."""
