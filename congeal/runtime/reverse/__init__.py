"""Reverse mode on the IR: the gradient of traced ops, as more ops in the same trace.

`sweep` walks back over straight code with the primitives' own rules, and hands control flow to
`branches`, `loops` and `calls`, which recompute a region and sweep over the copy. `traced` is
`backward()` inside a trace, and `compiled` is `backward()` from outside through a whole program.
"""
