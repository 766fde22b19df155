import numpy as np
import pytest

from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.lora import (
    LoRAMapping,
    PackedLoRA,
    apply_lora,
    scratch_width,
)
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program

IN_FEATURES, OUT_FEATURES = 77, (1100, 9, 70)
# For each layer, the rank of each adapter.
RANKS = ((1, 0, 19), (0, 0, 0), (8, 5, 0))


@pytest.mark.parametrize("rows", [1, 7, MAX_ROWS])
def test_each_row_gets_its_own_adapter(pool, rows):
    random = np.random.default_rng(rows)

    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    pairs = [
        [(normal(rank, IN_FEATURES), normal(columns, rank)) for rank in ranks]
        for ranks, columns in zip(RANKS, OUT_FEATURES, strict=True)
    ]
    layers = [[PackedLoRA.of(a, b, pool.target) if len(a) else None for a, b in x] for x in pairs]
    source, out, mapping = buffer(IN_FEATURES), buffer(sum(OUT_FEATURES)), LoRAMapping()
    source[:], out[:] = normal(*source.shape), normal(*out.shape)
    adapters, scales = np.append(0, random.integers(-1, 3, rows - 1)), normal(rows)
    expected = out.copy()
    for row in np.flatnonzero(adapters >= 0):
        chosen = [layer[adapters[row]] for layer in pairs]
        expected[row] += scales[row] * np.concatenate([b @ (a @ source[row]) for a, b in chosen])

    inputs = LinearInput.for_weights("float32", IN_FEATURES, pool.target)
    calls = apply_lora(mapping, inputs, layers, OUT_FEATURES, buffer(scratch_width(layers)), out)
    mapping.update(adapters, scales)
    pool.run(Program([inputs.copy(source), *calls]), rows)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=2e-4)
