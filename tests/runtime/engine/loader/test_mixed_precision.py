import pytest

from tests.runtime.engine.checkpoints import load
from wakeful_runtime.engine.layers.linear import Linear
from wakeful_runtime.engine.loader.mixed_precision import MixedPrecision

CASES = {
    "most of a large model": ("model.layers.0.mlp.up_proj", 4096, None, "int4"),
    "a down projection": ("model.layers.4.mlp.down_proj", 4096, None, "int5"),
    "an early one": ("model.layers.3.mlp.down_proj", 4096, None, "int8"),
    "the last one": ("model.layers.31.feed_forward.w2", 4096, None, "int8"),
    "its value projection": ("model.layers.0.self_attn.v_proj", 4096, None, "int8"),
    "values in a fused projection": ("model.layers.0.self_attn.qkv_proj", 4096, None, "int5"),
    "linear attention's values": ("model.layers.0.linear_attn.in_proj_qkv", 4096, None, "int5"),
    "its output gate": ("model.layers.0.linear_attn.in_proj_z", 4096, None, "int4"),
    "its experts": ("", 2048, None, "int4"),
    "its vocabulary": ("", 4096, 0.13, "int5"),
    "most of a small model": ("model.layers.0.mlp.up_proj", 960, None, "int5"),
    "a small model's vocabulary": ("", 960, 0.13, "int8"),
    "a vocabulary that is most of the model": ("", 640, 0.63, "int5"),
}


@pytest.mark.parametrize(
    ("name", "hidden_size", "vocab_fraction", "expected"), CASES.values(), ids=list(CASES)
)
def test_sensitive_matrices_get_more_bits(name, hidden_size, vocab_fraction, expected):
    precision = MixedPrecision.of({"hidden_size": hidden_size, "num_hidden_layers": 32})
    assert precision.format(name, vocab_fraction) == expected


def test_one_layer_holds_matrices_of_several_formats(tiny):
    runner = load(tiny("llama"), quantize="int4")
    layers = {tuple(each.format for each in x.weight) for x in runner._model.modules(Linear)}
    assert ("int5", "int5", "int8") in layers
    assert runner.info.quantization == "int4"
