"""The CPU back end: renders a plan and its kernels as LLVM IR, and links the machine code."""
