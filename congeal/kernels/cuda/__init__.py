"""The back end for NVIDIA GPUs: CUDA C for the kernels, and Python for the plan around them."""
