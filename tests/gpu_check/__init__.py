"""Checks a GPU with the device tests and the benchmark: `python -m tests.gpu_check`.

It installs nothing and uses no network. It runs the checks in other processes and itself needs
only the standard library, so it writes its report on time even if a kernel hangs or torch crashes.
"""
