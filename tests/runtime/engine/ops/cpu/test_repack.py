import numpy as np
import pytest

from tests.runtime.engine.ops.cpu.helpers import dense, filled, normal
from tests.tiny_quantized import quantize
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.quantization import QuantizationConfig
from wakeful_runtime.engine.ops.cpu.kernels.inputs import LinearInput
from wakeful_runtime.engine.ops.cpu.kernels.kernel import buffer
from wakeful_runtime.engine.ops.cpu.kernels.linear import permuted_linear
from wakeful_runtime.engine.ops.cpu.kernels.thread_pool import Program

V2 = {"checkpoint_format": "gptq_v2"}
# The method, its settings and the input size; then the format that holds it.
CASES = {
    "GPTQ": ("gptq", {"group_size": 128, "sym": True}, 256, "uint4 128"),
    "act-order with a short last group": (
        "gptq",
        {"group_size": 128, "desc_act": True},
        160,
        "uint4 64",
    ),
    "one group": ("gptq", {"group_size": -1, **V2}, 384, "uint4 128"),
    "8 bits": ("gptq", {"bits": 8, "group_size": 256, "desc_act": True}, 512, "int8 128"),
    "AWQ": ("awq", {"group_size": 64}, 192, "uint4 64"),
    "groups too small for a kernel": ("awq", {"group_size": 16}, 64, None),
}


def read(method, settings, tensors):
    checkpoint = QuantizationConfig.of(
        {"quantization_config": {"quant_method": method, **settings}}
    )
    return checkpoint.gather({f"a.{name}": x for name, x in tensors.items()})["a.weight"]


@pytest.mark.parametrize(
    ("method", "settings", "in_features", "format_"), CASES.values(), ids=list(CASES)
)
def test_no_weight_is_quantized_again(pool, method, settings, in_features, format_):
    weights, x = normal(40, in_features), normal(7, in_features, seed=1)
    # The least zero point and the greatest.
    weights[0], weights[3] = abs(weights[0]), -abs(weights[3])
    tensors, rounded = quantize(weights, method, **settings)
    packed = read(method, settings, tensors)
    np.testing.assert_array_equal(packed.dense(), rounded)

    options = LoadOptions.of({}, RuntimeSettings(model="m", dtype="float16"))
    factory = CpuWeightFactory(options, pool, release=lambda _: None, source=None)
    (matrix,) = factory.matrices([packed])
    assert matrix.format == (f"packed {format_} float16 zeros int16" if format_ else "float16")
    assert factory.has_dequantized == (format_ is None)
    np.testing.assert_array_equal(
        dense(matrix), rounded.astype(np.float16) if factory.has_dequantized else rounded
    )
    inputs, out = LinearInput.for_weights(matrix.format, in_features, pool.target), buffer(40)
    pool.run(Program([inputs.copy(filled(x)), *permuted_linear(inputs, [matrix], out)]), len(x))
    expected = x @ dense(matrix).T
    np.testing.assert_allclose(out[: len(x)], expected, atol=1e-4 * abs(expected).max())


def test_each_methods_words_read_as_its_authors_wrote_them():
    word, ones = np.int32(0x76543210), np.ones((1, 8), np.float16)
    awq = {"qweight": np.full((1, 1), word), "qzeros": np.zeros((1, 1), np.int32), "scales": ones}
    assert read("awq", {}, awq).dense().ravel().tolist() == [0, 4, 1, 5, 2, 6, 3, 7]
    gptq = {"qweight": np.full((1, 8), word), "qzeros": np.int32([[0x77777777]]), "scales": ones}
    assert read("gptq", {}, gptq).dense()[0].tolist() == list(range(-8, 0))
    assert read("gptq", V2, gptq).dense()[0].tolist() == list(range(-7, 1))
