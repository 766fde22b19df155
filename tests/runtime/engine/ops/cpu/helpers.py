"""What the kernels' tests share: processors to compile for, and arrays to compute on."""

import numpy as np

from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.target import Target

AVX2 = ("+avx2", "+f16c", "+fma")
AVX512 = (*AVX2, "+avx512bw", "+avx512vnni", "+avx512bf16")
DOTPROD = ("+neon", "+dotprod")
X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
PROCESSORS = {
    "x86-64": (Target.of(X86, "generic", ()), 4, "bfloat16", False, False),
    "Haswell": (Target.of(X86, "haswell", AVX2), 8, "float16", False, False),
    "Zen 4": (Target.of(X86, "znver4", AVX512), 16, "float16", True, False),
    "AMX": (Target.of(X86, "sapphirerapids", (*AVX512, "+amx-bf16")), 16, "float16", False, True),
    "Alder Lake": (Target.of(X86, "alderlake", (*AVX2, "+avxvnni")), 8, "float16", False, False),
    "Graviton 3": (
        Target.of(ARM, "neoverse-v1", DOTPROD),
        4,
        "float16",
        False,
        False,
    ),
    "Graviton": (Target.of(ARM, "neoverse-n1", ("+neon",)), 4, "float16", False, False),
}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def dense(matrix):
    return matrix.dequantize_rows(np.arange(matrix.out_features))


def filled(rows):
    """A buffer whose padding and spare rows are poison."""
    memory = buffer(rows.shape[1])
    memory.base[:] = np.nan
    memory[: len(rows)] = rows
    return memory
