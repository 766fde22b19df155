"""Catches the launches that code makes of Triton's kernels, with no GPU."""

from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple
from unittest.mock import patch

from triton.runtime.jit import JITFunction

from wakeful_runtime.engine.ops import triton as switch
from wakeful_runtime.engine.ops.triton import Card, Simulation

A100, L4, H100 = Card(80, 108), Card(89, 58), Card(90, 132)
CARDS = {"sm_80": A100, "sm_89": L4, "sm_90": H100}


class Launch(NamedTuple):
    kernel: JITFunction
    grid: tuple[int, ...]
    arguments: tuple
    options: dict

    @property
    def name(self) -> str:
        return self.kernel.__name__


@contextmanager
def recorded(*kernels: str, card: Card = H100, run: Callable[[Launch], None] = lambda _: None):
    """Switches these kernels on, or all of them, and yields the list of their launches.

    Nothing runs, so the tensors may be fake or on the meta device.
    """
    launches = []

    def record(kernel, *arguments, grid, warmup, **options):
        launches.append(Launch(kernel, grid, arguments, options))
        run(launches[-1])

    with (
        patch.object(switch, "simulation", Simulation(card, frozenset(kernels or switch.KERNELS))),
        patch.object(JITFunction, "run", record),
    ):
        yield launches
