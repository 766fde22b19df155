from dataclasses import replace

import pytest

from wakeful_runtime.engine.ops.cpu.kernels.target import Target, host_target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import ThreadPool

# A target that is "shaped" has another processor's tiles and layouts, in this one's instructions.
TARGETS = {
    "this processor": host_target(),
    "a processor with no extensions": Target.of(host_target().triple, "generic", ()),
    "shaped for Arm": replace(host_target(), lanes=4, registers=32, multiplies_bfloat16=False),
}
if host_target().lanes == 16:
    TARGETS["AVX2"] = Target.of(host_target().triple, "haswell", ("+avx2", "+f16c", "+fma"))
if not host_target().multiplies_bfloat16:
    TARGETS["shaped for AVX-512 BF16"] = replace(
        host_target(), lanes=16, registers=32, multiplies_bfloat16=True
    )


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(target, id=name, marks=[pytest.mark.slow] if index else [])
        for index, (name, target) in enumerate(TARGETS.items())
    ],
)
def pool(request):
    return ThreadPool(request.param, threads=2)
