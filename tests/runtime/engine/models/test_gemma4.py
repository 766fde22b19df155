"""Gemma 4, in the shape of each published size."""

import numpy as np
import pytest
import torch

from tests.runtime.engine.checkpoints import schedule
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import (
    LONG_PROMPT,
    PROMPTS,
    TINY,
    Checkpoint,
    FamilyTests,
    LogitsTests,
    load_native,
)
from tests.runtime.engine.models.steps import check_image_span
from tests.tiny_models import VOCAB_SIZE
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.weights import NotNative
from wakeful_runtime.engine.models.registry import resolve_native

FULL, SLIDING = "full_attention", "sliding_attention"
TEXT = TINY | {
    "head_dim": 16,
    "global_head_dim": 32,
    "sliding_window": 20,
    "final_logit_softcapping": 3.0,
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "rope_parameters": {
        FULL: {"partial_rotary_factor": 0.25, "rope_theta": 900.0, "rope_type": "proportional"},
        SLIDING: {"rope_theta": 50.0, "rope_type": "default"},
    },
}
SMALL = TEXT | {
    "num_hidden_layers": 5,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "num_global_key_value_heads": None,
    "hidden_size_per_layer_input": 24,
    "vocab_size_per_layer_input": VOCAB_SIZE,
}
LARGE = TEXT | {
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "use_bidirectional_attention": "vision",
}
DENSE = LARGE | {"hidden_size_per_layer_input": 0}
EXPERTS = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2}
EXPERTS |= {"moe_intermediate_size": 48}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
VISION |= {"num_attention_heads": 2, "num_key_value_heads": 2, "patch_size": 4}
VISION |= {"position_embedding_size": 16}
WRAPPER = {"vision_config": VISION, "audio_config": None}
PLACEHOLDERS = {"image_token_id": 258, "video_token_id": 257, "audio_token_id": 256}


def add_unused_projections(tensors):
    for name in ("k_proj", "v_proj", "k_norm"):
        own = tensors[f"model.language_model.layers.0.self_attn.{name}.weight"]
        tensors[f"model.language_model.layers.3.self_attn.{name}.weight"] = own.clone()


class TestE2B(FamilyTests):
    checkpoint = Checkpoint(
        "gemma4",
        WRAPPER | {"text_config": SMALL | {"model_type": "gemma4_text"}},
        tensor_names=[
            "model.language_model.embed_tokens_per_layer.weight",
            "model.language_model.layers.0.layer_scalar",
            "model.embed_vision.embedding_projection.weight",
        ],
        edit=add_unused_projections,
    )
    # Its scores are not divided by the root of the head size, so it rounds worse than others.
    tolerance, int8_error, bfloat16_error = 5e-4, 0.15, 0.15

    def test_shared_layers_take_no_cache_and_windows_give_back_theirs(self, written, kernels):
        runner = allocated(load_native(written.folder))
        groups = {group.layers: group.sliding_window for group in runner.info.cache_groups}
        assert groups == {(0, 1): 20, (2,): None}
        assert runner.info.block_bytes == 16 * 2 * 2 * 32 * 4
        # Both groups would need 19 blocks to keep every token.
        self.check(written.model, Served(runner, cache_tokens=192).complete([LONG_PROMPT], 4))

    def test_hidden_states_and_logits_of_different_rows(self, written, kernels):
        runner, text = allocated(load_native(written.folder)), PROMPTS[2]
        pooled = schedule(runner, 0, text, 0, [1, 2], 0, num_hidden_states=5)
        logits = np.array(runner.forward([pooled, schedule(runner, 1, text[:9], 0, [3], 2)]))
        with torch.inference_mode():
            expected = written.model(torch.tensor([text]), output_hidden_states=True)
        np.testing.assert_allclose(logits, expected.logits[0, 7:9], atol=self.tolerance)
        hidden = expected.hidden_states[-1][0, -5:]
        np.testing.assert_allclose(runner.hidden_states(), hidden, atol=self.tolerance)


class Test26BWithExperts(FamilyTests):
    checkpoint = Checkpoint(
        "gemma4",
        WRAPPER | {"text_config": DENSE | EXPERTS},
        tensor_names=[
            "model.language_model.layers.0.experts.gate_up_proj",
            "model.language_model.layers.0.router.per_expert_scale",
        ],
    )
    tolerance, int8_error, bfloat16_error = 5e-4, 0.15, 0.15


class Test31BAsTransformersSavesIt(LogitsTests):
    checkpoint = Checkpoint("gemma4_text", DENSE, is_resaved=True)
    tolerance = 5e-4


class Test12BUnified(LogitsTests):
    vision = {"patch_size": 4, "mm_embed_dim": 16, "mm_posemb_size": 16, "output_proj_dims": 16}
    checkpoint = Checkpoint(
        "gemma4_unified", WRAPPER | {"text_config": LARGE, "vision_config": vision}
    )
    tolerance = 5e-4


class TestSharedLayersWithImages(LogitsTests):
    text = SMALL | {"use_bidirectional_attention": "vision", "attention_k_eq_v": True}
    checkpoint = Checkpoint("gemma4", WRAPPER | PLACEHOLDERS | {"text_config": text})
    tolerance = 5e-4

    def test_an_image_longer_than_a_run_and_the_window(self, written, kernels, monkeypatch):
        check_image_span(written, monkeypatch, bidirectional=[SLIDING], tolerance=1e-3)


NOT_NATIVE = {
    "an encoder": ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention: 'all'"),
    "another field by layer": ({"per_layer_config": {"0": {"hidden_size": 8}}}, "per_layer_config"),
    "nothing to share": ({"num_kv_shared_layers": 30}, "that layer 0 shares"),
    "tokens with no embedding": ({"vocab_size_per_layer_input": 5}, "no per-layer embedding"),
    "experts with no sizes": ({"enable_moe_block": True}, "the experts' sizes"),
}


@pytest.mark.parametrize(("fields", "reason"), NOT_NATIVE.values(), ids=list(NOT_NATIVE))
def test_what_is_not_native_says_why(fields, reason):
    with pytest.raises(NotNative, match=reason):
        resolve_native({"model_type": "gemma4_text"} | fields, RuntimeSettings(model="m"))
