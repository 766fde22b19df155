from tests.runtime.engine.loader.starts import Starts
from tests.runtime.engine.models.harness import (
    TINY,
    Checkpoint,
    FamilyTests,
    LogitsTests,
    load_native,
)
from tests.runtime.engine.models.published import IS_OLD_TRANSFORMERS
from tests.runtime.engine.models.quantized import QuantizedCheckpoint
from tests.tiny_scaled import MXFP4_CONFIG, mxfp4_experts

YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 32.0, "beta_slow": 1.0}
YARN |= {"original_max_position_embeddings": 128, "truncate": False}
# As in the real models, an expert's down projection is square.
FIELDS = {"head_dim": 32, "intermediate_size": 64, "num_local_experts": 8, "swiglu_limit": 1.5}
FIELDS |= {"num_experts_per_tok": 4, "rope_theta": 150_000, "rope_scaling": YARN}
FIELDS |= {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
if IS_OLD_TRANSFORMERS:  # It ignores the config's limit.
    FIELDS["swiglu_limit"] = 7.0
GPT_OSS = Checkpoint(
    "gpt_oss",
    TINY | FIELDS,
    tensor_names=[
        "model.layers.0.self_attn.sinks",
        "model.layers.0.mlp.router.bias",
        "model.layers.1.mlp.experts.gate_up_proj",
        "model.layers.1.mlp.experts.down_proj_bias",
    ],
)


class TestGptOssInMxfp4(FamilyTests):
    """As OpenAI publishes it."""

    checkpoint = QuantizedCheckpoint(
        GPT_OSS, MXFP4_CONFIG, {r"experts\.(gate_up|down)_proj$": mxfp4_experts}
    )
    # The integer kernel rounds its inputs to 16 bits.
    tolerance = 5e-3

    def test_the_experts_stay_packed(self, written, kernels):
        info = load_native(written.folder).info
        assert (info.quantization, info.is_expanded) == ("mxfp4", False)
        # torch's layout pads these few inputs to a tile of 128.
        growth = 1.3 if kernels == "torch" else 1.1
        assert info.weight_bytes < growth * (written.folder / "model.safetensors").stat().st_size

    def test_quantize(self, written, kernels):
        info = load_native(written.folder, quantize="int8").info
        assert (info.quantization, info.is_expanded) == ("mxfp4+int8", False)


class TestGptOssInFloats(LogitsTests):
    checkpoint = GPT_OSS
    int8_error, test_quantize = FamilyTests.int8_error, FamilyTests.test_quantize

    def test_the_experts_are_transposed_only_once(self, written, tmp_path, monkeypatch):
        start = Starts(tmp_path, monkeypatch)
        logits, info, has_made = start(written.folder)
        assert has_made
        assert start(written.folder) == (logits, info, False)
