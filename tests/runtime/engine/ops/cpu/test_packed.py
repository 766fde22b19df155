"""The inner loops for quantized checkpoints, over every code."""

import numpy as np
import pytest

from tests.runtime.engine.ops.cpu.helpers import filled, normal
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import linear
from wakeful_runtime.engine.ops.cpu.kernels.matrix import convert
from wakeful_runtime.engine.ops.cpu.kernels.packed_matrix import format_for
from wakeful_runtime.engine.ops.cpu.kernels.repack import repack
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program
from wakeful_runtime.engine.ops.packed import E4M3, E8M0, VALUES, Codes, PackedWeight

SHAPE = OUTPUTS, INPUTS = 70, 224
# The elements, their bits, the inputs in a group, and the type of the scales.
FORMATS = {
    "FP8": ("e4m3", 8, 128, "float32"),
    "MXFP4": ("e2m1", 4, 32, E8M0),
    "NVFP4": ("e2m1", 4, 16, E4M3),
    "W4A16": ("uint4", 4, 32, "bfloat16"),
    "W8A8": ("int8", 8, INPUTS, "bfloat16"),
}


def random_matrix(element, bits, group, scale_type):
    random, grid = np.random.default_rng(0), (OUTPUTS, -(-INPUTS // group))
    if isinstance(scale_type, str):
        scales = convert(normal(*grid), scale_type)
    else:
        scales = random.integers(120 if scale_type == E8M0 else 0, 127, grid, np.uint8)
        scales = scales.view(scale_type)
    codes = Codes(random.integers(0, 256, (OUTPUTS, INPUTS * bits // 8), np.uint8), bits)
    factor = normal(OUTPUTS) if scales.dtype == E4M3 else 1.0
    return PackedWeight(element, codes, scales, (1, group), *map(range, SHAPE), factor=factor)


@pytest.mark.parametrize("case", FORMATS.values(), ids=list(FORMATS))
def test_a_row_meets_the_exact_weights_alone_or_among_many(pool, case):
    packed = random_matrix(*case)
    matrix = repack(
        packed, format_for(packed, pool.target), pool, lambda size: np.empty(size, np.uint8)
    )
    inputs, out = LinearInput.for_weights(matrix.format, INPUTS, pool.target), buffer(OUTPUTS)

    def product(x):
        pool.run(Program([inputs.copy(filled(x)), linear(inputs, [matrix], out)]), len(x))
        return out[: len(x)].copy()

    weights, x = packed.dense(), normal(19, INPUTS, seed=1)
    met = product(np.eye(INPUTS)).T
    if inputs.form == "fp8":
        # With VNNI, the codes below 1/4 are rounded to multiples of 1/32.
        is_small, scales = (
            abs(VALUES["e4m3"][packed.codes.words]) < 1 / 4,
            packed.scales[:, packed.groups()],
        )
        assert (abs(met - weights) <= abs(scales) / 63.9)[is_small].all()
        met[is_small] = weights[is_small]
    np.testing.assert_allclose(met, weights, rtol=1e-6)
    together, expected = product(x), x @ weights.T
    np.testing.assert_allclose(together, expected, atol=3e-4 * abs(expected).max())
    for count in (1, 2, 4, 5):
        np.testing.assert_array_equal(product(x[-count:]), together[-count:])
