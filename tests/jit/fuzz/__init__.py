"""Random programs, run by NumPy, eagerly, compiled, and saved then loaded. See `__main__`."""
