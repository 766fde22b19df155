from dataclasses import replace

import numpy as np
import pytest

from tests.runtime.engine.ops.cpu.helpers import dense, filled, normal
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput, input_form
from wakeful_runtime.engine.ops.cpu.kernels.kernel import MAX_ROWS, buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import linear
from wakeful_runtime.engine.ops.cpu.kernels.matrix import Matrix, convert, to_float32
from wakeful_runtime.engine.ops.cpu.kernels.quantize import Quantizer
from wakeful_runtime.engine.ops.cpu.kernels.rotated import ROTATED_BITS
from wakeful_runtime.engine.ops.cpu.kernels.target import host_target
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program, ThreadPool

FORMATS = ["float32", "float16", "bfloat16", "int8", "int5", "int4"]
SHAPES = {
    "one weight": (1, 1),
    "whole tiles": (96, 128),
    "odd widths": (53, 77),
    "more inputs than one block": (29, 2700),
}


def make(weights, format_, pool):
    if format_ in ROTATED_BITS:
        return Quantizer(pool, release=lambda _: None)(weights, format_)
    return Matrix.of(convert(weights, format_))


def multiply(pool, x, matrices, prepare=LinearInput.copy, out=None, **options):
    inputs = LinearInput.for_weights(matrices[0].format, matrices[0].in_features, pool.target)
    out = buffer(sum(m.out_features for m in matrices)) if out is None else out
    pool.run(
        Program([prepare(inputs, filled(x)), linear(inputs, matrices, out, **options)]), len(x)
    )
    return out[: len(x)]


def assert_product(actual, x, matrix, pool, plus=0):
    """Within what the rounding of the inputs allows."""
    form = input_form(matrix.format, pool.target)
    rotated = 2e-2 if pool.target.multiplies_bytes else 1e-4
    precision = {"bfloat16": 1e-2, "fixed_point": 3e-4, "rotated": rotated}.get(form, 1e-5)
    expected = x.astype(np.float64) @ dense(matrix).T
    np.testing.assert_allclose(actual, expected + plus, atol=precision * abs(expected).max())


@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
@pytest.mark.parametrize("format_", FORMATS)
def test_a_product_equals_numpys_whatever_rows_are_beside_it(pool, format_, shape):
    matrix, x = make(normal(*shape), format_, pool), normal(MAX_ROWS, shape[1], seed=1)
    together = multiply(pool, x, [matrix])
    assert_product(together, x, matrix, pool)
    for rows in (*range(1, 12), 25):
        np.testing.assert_array_equal(multiply(pool, x[-rows:], [matrix]), together[-rows:])


@pytest.mark.slow
@pytest.mark.skipif(not host_target().has("avx512vnni"), reason="needs VNNI")
def test_bytes_are_multiplied_in_the_tiles_of_avx_vnni():
    pool = ThreadPool(replace(host_target(), lanes=8, registers=16), threads=2)
    matrix, x = make(normal(53, 700), "int5", pool), normal(17, 700, seed=1)
    assert_product(multiply(pool, x, [matrix]), x, matrix, pool)


@pytest.mark.parametrize("format_", FORMATS)
def test_matrices_side_by_side_add_to_the_output_with_a_bias(pool, format_):
    left, right = (make(normal(n, 64, seed=n), format_, pool) for n in (37, 10))
    x, bias, before = normal(5, 64), normal(47, seed=2), normal(5, 47, seed=3)
    out = filled(before)
    result = multiply(pool, x, [left, right], out=out, bias=bias, accumulate=True)
    assert_product(result[:, :37], x, left, pool, plus=(before + bias)[:, :37])
    assert_product(result[:, 37:], x, right, pool, plus=(before + bias)[:, 37:])
    assert np.isfinite(out.base).sum() == before.size, "it wrote outside its rows and columns"


@pytest.mark.parametrize("format_", ["float32", "bfloat16", "int4"])
def test_norm_and_activation_come_before_the_product(pool, format_):
    matrix, x, weight = make(normal(20, 77), format_, pool), normal(6, 154, seed=1), normal(77)
    x[0, :3] = -200, 200, 0
    gate, up = x[:, :77].astype(np.float64), x[:, 77:]

    normed = multiply(pool, up, [matrix], lambda inputs, rows: inputs.rms_norm(rows, weight, 0.1))
    assert_product(
        normed, up / np.sqrt((up**2).mean(1, keepdims=True) + 0.1) * weight, matrix, pool
    )
    gated = multiply(pool, x, [matrix], lambda inputs, rows: inputs.gated(rows, "silu"))
    assert_product(gated, gate / (1 + np.exp(-gate)) * up, matrix, pool)
    gated = multiply(
        pool, x, [matrix], lambda inputs, rows: inputs.gated(rows, "gelu_pytorch_tanh")
    )
    gelu = gate * (1 + np.tanh(np.sqrt(2 / np.pi) * (gate + 0.044715 * gate**3))) / 2
    assert_product(gated, gelu * up, matrix, pool)


@pytest.mark.parametrize("format_", ["int8", "int4"])
def test_the_largest_integers_do_not_overflow(pool, format_):
    # The rotation turns one input of a group into 64 of the largest size.
    weights = np.zeros((3, 4096), np.float32)
    weights[:, ::64] = [[1], [-1], [1]]
    matrix, x = make(weights, format_, pool), weights * np.float32([[1e6], [1], [0]])
    np.testing.assert_allclose(multiply(pool, x, [matrix]), x @ weights.T, rtol=0.01)


EXTREMES = {
    "equal numbers, which make the largest sums": lambda x: np.full_like(x, 255),
    "outliers": lambda x: x * np.where(np.arange(x.shape[1]) % 1000, 1, 3000),
    "huge numbers": lambda x: x * 1e15,
    "tiny numbers": lambda x: x * 1e-12,
    "zeros": np.zeros_like,
}


@pytest.mark.parametrize("extreme", EXTREMES.values(), ids=list(EXTREMES))
def test_bfloat16_weights_keep_their_precision(pool, extreme):
    matrix, x = make(extreme(normal(50, 5120)), "bfloat16", pool), extreme(normal(7, 5120, seed=1))
    assert_product(multiply(pool, x, [matrix]), x, matrix, pool)


@pytest.mark.parametrize("format_", ["bfloat16", "int4"])
def test_an_input_that_is_no_number_spoils_its_row_alone(pool, format_):
    x = normal(3, 128)
    x[1, 70] = np.nan
    result = multiply(pool, x, [make(normal(5, 128), format_, pool)])
    assert np.isfinite(result).sum(axis=1).tolist() == [5, 0, 5]


@pytest.mark.parametrize("stored", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("format_", "error"), [("int8", 0.0065), ("int5", 0.042), ("int4", 0.084)])
def test_quantized_weights_are_near_and_small(pool, stored, format_, error):
    weights = convert(normal(64, 512) * 0.02, stored)
    weights[7] = 0
    matrix = make(weights, format_, pool)
    assert np.std(dense(matrix) - to_float32(weights)) < error * 0.02
    assert not dense(matrix)[7].any()
    assert matrix.data.nbytes * 8 == weights.size * (ROTATED_BITS[format_] + 0.25)


def test_a_large_matrix_is_released_slice_by_slice(pool):
    weights, released = normal(3000, 1024), []
    matrix = Quantizer(pool, released.append)(weights, "int8")
    assert len(released) > 2
    np.testing.assert_array_equal(np.concatenate(released), weights)
    np.testing.assert_allclose(dense(matrix), weights, atol=0.05)


def test_parts_that_do_not_fit_are_refused(pool):
    inputs = LinearInput.for_weights("float32", 64, pool.target)
    with pytest.raises(ValueError, match="do not fit"):
        linear(inputs, [Matrix.of(normal(8, 32))], buffer(8))
