"""Compiles the launches that a launcher makes, as a GPU would, and checks what they use."""

import os
import re
import subprocess
from collections.abc import Callable
from tempfile import NamedTemporaryFile
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from tests.runtime.engine.ops.triton.launches import Launch, recorded
from wakeful_runtime.engine.ops.triton import Card

# By compute capability, the most bytes that one program may have.
_SHARED_MEMORY = {80: 163 << 10, 89: 99 << 10, 90: 227 << 10}


class Compiled(NamedTuple):
    name: str
    registers: int
    spilled_bytes: int
    shared_memory: int
    asm: dict
    """By stage: `ttgir`, `ptx` and so on."""


class _Pointer(SimpleNamespace):
    """Triton specializes on a tensor's type and alignment, which one without data has too."""

    def data_ptr(self):
        return self.offset


def _specialize(launch: Launch, card: Card):
    """Follows `JITFunction.run`. Returns the kernel's source with its types, and its options."""

    def stand_in(x):
        if not torch.is_tensor(x):
            return x
        return _Pointer(dtype=x.dtype, offset=x.storage_offset() * x.itemsize)

    kernel, backend = launch.kernel, make_backend(GPUTarget("cuda", card.capability, 32))
    named = {name: stand_in(x) for name, x in launch.options.items()}
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound = bind(*map(stand_in, launch.arguments), **named)
    options, *types = kernel._pack_args(backend, named, *bound)
    return ASTSource(kernel, *types), options


def variants(launches: list[Launch], card: Card) -> dict[str, Launch]:
    """One launch of each binary that these launches need. It compiles nothing."""
    specialized = ((_specialize(each, card), each) for each in launches)
    return {source.hash() + options.hash(): each for (source, options), each in specialized}


def compile_launch(launch: Launch, card: Card) -> Compiled:
    source, options = _specialize(launch, card)
    # Line numbers take a sixth of the time, and only a debugger reads them.
    with patch.dict(os.environ, TRITON_DISABLE_LINE_INFO="1"):
        binary = triton.compile(source, GPUTarget("cuda", card.capability, 32), options.__dict__)
    with NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    return Compiled(launch.name, registers, stack, binary.metadata.shared, binary.asm)


def assert_compiles(work: Callable[[], object], card: Card) -> list[Compiled]:
    """Each kernel that `work` launches must fit the card's registers and shared memory."""
    with recorded(card=card) as launches:
        work()
    assert launches, "nothing was launched"
    compiled = [compile_launch(each, card) for each in variants(launches, card).values()]
    for each in compiled:
        assert not each.spilled_bytes, f"{each.name} spills {each.spilled_bytes} bytes"
        most = _SHARED_MEMORY[card.capability]
        assert each.shared_memory <= most, f"{each.name} needs {each.shared_memory}"
    return compiled
