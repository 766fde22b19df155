"""Code for processors that are not at hand cannot be run, but it can be compiled and read."""

import re
from functools import partial

import pytest
from llvmlite import ir

from tests.runtime.engine.ops.cpu.helpers import PROCESSORS
from wakeful_runtime.engine.ops.cpu.kernels import (
    attention,
    inputs,
    jit,
    linear,
    lora,
    moe,
    paged_cache,
    quantize,
    recurrent,
    routing,
    thread_pool,
)
from wakeful_runtime.engine.ops.cpu.kernels.dsl import I64, VOID, Pointer, Value
from wakeful_runtime.engine.ops.cpu.kernels.kernel import SIGNATURE

pytestmark = pytest.mark.slow

INSTRUCTIONS = {
    "x86-64": {"mulps", "pause"},
    "Zen 4": {"vdpbf16ps", "vpdpbusd", "vpshufb", "vcvtph2ps", "pause"},
    "AMX": {"vpdpwssd", "vpdpbusd"},
    "Graviton": {"fmla", "smull", "tbl", "fcvtl", "isb"},
    "Alder Lake": {"vpdpbusd", "vpshufb"},
    "Graviton 3": {"sdot", "tbl"},
}


def assembly(target, signature, write):
    return jit.machine(target).emit_assembly(jit.optimized_module(target, signature, write))


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_kernels_use_the_processors_instructions_and_no_library_but_cs(name):
    target = PROCESSORS[name][0]
    cached = target.cache_format("bfloat16")
    variants = [
        *((linear._matmul, (format_,)) for format_ in ("bfloat16", "float16", "int8", "int5")),
        (linear._matmul, ("packed e2m1 16 e4m3 symmetric int16",)),
        (inputs._prepare, ("rms_norm", inputs.input_form("bfloat16", target))),
        (inputs._prepare, ("silu", "int16")),
        (inputs._prepare, ("copy", "rotated")),
        (inputs._prepare, ("gelu_pytorch_tanh", "accumulate")),
        (quantize._quantize, ("float16", "int4")),
        (paged_cache._store, (cached, 64, 32, True, True, True, True, False)),
        (recurrent._causal_conv1d, (4, 128, False, False)),
        (recurrent._gated_delta_rule, (128, 128)),
        (routing._choose, ("softmax", True)),
        (moe._activate, ("clamped", "float32")),
        (lora._shrink, ()),
        (lora._expand, ()),
        (attention._attend, (cached, 64, True, True, True)),
    ]
    text = "".join(
        assembly(target, SIGNATURE, partial(kernel.write, target, variant))
        for kernel, variant in variants
    )
    text += assembly(
        target,
        ir.FunctionType(VOID, [I64, I64]),
        lambda state, n: thread_pool._worker_loop(target, Pointer.at(Value(state), I64), Value(n)),
    )
    assert INSTRUCTIONS[name] <= set(re.findall(r"^\t(?:{vex}\s+)?(\w+)", text, re.MULTILINE))
    # LLVM calls a helper for what a processor lacks, and a slim image may not have it.
    assert not re.findall(r"\b__\w+|\b(?:fma|sqrt|rint|round)f\b", text)
