"""The arithmetic of a step, written in Python and compiled for the processor at hand.

A kernel is a Python function that runs once, to write its LLVM IR (`staging`). `jit` compiles and
caches it, and `pool` runs a list of kernel calls on several threads without the GIL.

This uses llvmlite, which is Numba's code generator, without Numba's front end: importing that and
loading one cached function takes 1.4 s at every start, against 0.1 s.
"""
