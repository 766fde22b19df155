"""Whole quantized models, against transformers on the floats that their weights stand for."""

from dataclasses import replace

from tests.runtime.engine.loader.starts import Starts
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import (
    PROMPTS,
    TINY,
    Checkpoint,
    FamilyTests,
    LogitsTests,
    load_native,
    median_error,
)
from tests.runtime.engine.models.hybrids import QWEN3_5_MOE, QWEN3_NEXT, keep_long_memories
from tests.runtime.engine.models.quantized import QuantizedCheckpoint
from tests.tiny_scaled import Compressed, Fp8, compressed_config

# The CPU kernels round their inputs to 16-bit integers.
TOLERANCE = 5e-3
FP8, NVFP4 = Fp8((32, 32)), Compressed("NVFP4")
MIXED = {
    "q_proj|up_proj|lm_head": Compressed("FP8_DYNAMIC"),
    "v_proj|o_proj|embed_tokens": Compressed("W4A16_ASYM", group_size=32),
    "gate_proj|down_proj": NVFP4,
}


class TestMixedFormats(FamilyTests):
    """The keys stay floats, so the three projections of attention are in three formats."""

    checkpoint = QuantizedCheckpoint(
        Checkpoint("qwen2", TINY | {"tie_word_embeddings": False}),
        compressed_config(*MIXED.values()),
        MIXED,
    )
    tolerance = TOLERANCE

    def test_the_status(self, written, kernels):
        info = load_native(written.folder).info
        assert (info.checkpoint_quantization, info.is_expanded) == ("compressed-tensors", False)
        assert info.quantization == "fp8+int4+nvfp4"
        # Matrices this small grow by being padded to whole panels, or to torch's tiles.
        growth = 1.8 if kernels == "torch" else 1.2
        assert info.weight_bytes < growth * (written.folder / "model.safetensors").stat().st_size

    def test_quantize(self, written, kernels):
        runner = allocated(load_native(written.folder, quantize="int8"))
        assert (runner.info.quantization, runner.info.is_expanded) == ("int4+nvfp4+int8", True)
        completions = Served(runner).complete(PROMPTS[1:3], 4)
        assert 1e-3 < median_error(written.model, completions) < self.int8_error

    def test_it_is_repacked_only_once(self, written, tmp_path, monkeypatch):
        start = Starts(tmp_path, monkeypatch)
        logits, info, has_made = start(written.folder)
        assert has_made
        assert start(written.folder) == (logits, info, False)


class TestQwen35MoeInFp8(LogitsTests):
    checkpoint = QuantizedCheckpoint(
        replace(QWEN3_5_MOE, edit=keep_long_memories, tensor_names=()),
        FP8.config,
        {r"language_model.*(_proj|_qkv|_z)\.weight": FP8},
    )
    tolerance = TOLERANCE


class TestQwen3NextInNvfp4(LogitsTests):
    """Its fused projections are taken apart by rows."""

    checkpoint = QuantizedCheckpoint(QWEN3_NEXT, NVFP4.config, {"_proj": NVFP4})
    tolerance = TOLERANCE
