"""Wakeful's GPU kernels, in Triton, and the switch that says which of them may run.

Each module has its kernels, launchers that never read the device, and a `check` that compares them
with the plain torch code in `ops.torch`. That code runs wherever a kernel may not. Importing this
package does not import Triton, so ask `is_usable` before importing one of its modules.
"""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

import torch

from wakeful_runtime.engine.ops.torch import cuda
from wakeful_runtime.engine.ops.triton import checks

_MIN_CAPABILITY = 80

KERNELS: dict[str, str] = {
    "attention": "each sequence's blocks are gathered first, which is slower",
    "activation": "gated activations take several launches, which is slower",
    "matmul": "quantized weights are dequantized at each step, which is slower than 16 bits",
    "experts": "each expert is launched from Python with no CUDA graph, which is slower",
    "delta_net": "linear attention decodes in plain torch, which is slower",
    "sampling": "top-k and top-p sort the vocabulary, which is slower",
}
"""By the name of its module, what happens where a kernel cannot run."""


class Card(NamedTuple):
    """What a launcher may choose its block sizes by."""

    capability: int
    """As in sm_90."""
    multiprocessors: int


class Simulation(NamedTuple):
    """Stands in for a GPU where Triton's launches are interpreted or only recorded."""

    card: Card
    kernels: frozenset[str]


simulation: Simulation | None = None


def is_usable(name: str, device: torch.device, *variant: Hashable) -> bool:
    """Whether a kernel may run. On a GPU, its module's `check(device, *variant)` must pass."""
    if simulation:
        return name in simulation.kernels
    return device.type == "cuda" and _passes_check(name, device, *variant)


def card_of(device: torch.device) -> Card:
    return simulation.card if simulation else _real_card(device)


def _passes_check(name: str, device: torch.device, *variant: Hashable) -> bool:
    if card_of(device).capability < _MIN_CAPABILITY:
        failure: str | None = "it needs an Ampere or newer GPU"
    else:
        check = checks.Check(f"{__name__}.{name}", device, variant)
        failure = checks.start_triton() or checks.failure_of(check)
    if failure:
        cuda.fall_back(device, f"The {name} kernel", failure, KERNELS[name])
    return not failure


@cache
def _real_card(device: torch.device) -> Card:
    card = torch.cuda.get_device_properties(device)
    return Card(10 * card.major + card.minor, card.multi_processor_count)
