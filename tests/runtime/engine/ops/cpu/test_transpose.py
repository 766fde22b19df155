import numpy as np
import pytest

from tests.runtime.engine.ops.cpu.helpers import normal
from wakeful_runtime.engine.ops.cpu.kernels.matrix import convert
from wakeful_runtime.engine.ops.cpu.kernels.transpose import copy_transposed


@pytest.mark.parametrize("format_", ["float32", "bfloat16"])
def test_any_shape_is_copied_exactly(pool, format_):
    for shape in [(16, 16), (75, 133), (128, 17), (5, 40)]:
        stored = convert(normal(*shape), format_).T
        out = np.zeros(stored.shape, stored.dtype)
        copy_transposed(stored, out, pool)
        np.testing.assert_array_equal(out, stored)
