"""The arithmetic of a step, written in Python and compiled for the processor at hand.

A kernel is a Python function that runs once, to emit its LLVM IR (`dsl`). `jit` compiles and
caches it, and `thread_pool` runs a list of kernel calls on several threads without the GIL. A row
is one token's activations, and a column is one output feature.

This uses llvmlite, which is Numba's code generator, without Numba's front end: importing that and
loading one cached function takes 1.4 s at every start, against 0.1 s.
"""
