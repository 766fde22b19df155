"""The language models of Qwen2-VL, Qwen2.5-VL and Qwen3-VL."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.engine.checkpoints import schedule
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
from tests.runtime.engine.models.steps import with_inputs

TOKENS = {"image_token_id": 258, "video_token_id": 257}
TOKENS |= {"vision_start_token_id": 256, "vision_end_token_id": 255}
VISION = {"depth": 1, "num_heads": 2, "patch_size": 4, "spatial_merge_size": 2}
VISION_2_5 = VISION | {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 64}
VISION_3 = VISION_2_5 | {"num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
FLAT = TINY | TOKENS | {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
FLAT |= {"rope_theta": 300.0, "sliding_window": 32768, "use_sliding_window": False}
INTERLEAVED = {"mrope_interleaved": True, "mrope_section": [8, 4, 4], "rope_type": "default"}


class MultimodalPositions:
    @pytest.mark.parametrize("backend", ["native", "graphs"])
    def test_each_frequency_follows_its_own_axis(self, written, request, monkeypatch, backend):
        if backend == "graphs":
            request.getfixturevalue("simulated")
        runner, text = allocated(load_native(written.folder)), PROMPTS[2]
        positions = np.random.default_rng(0).integers(0, 40, (3, len(text)))
        with_inputs(monkeypatch, lambda batch: {"mrope_positions": positions[:, batch.positions]})
        logits = [
            np.array(runner.forward([schedule(runner, 0, text[i:j], i, [1, 2], j - i)]))
            for i, j in [(0, 29), (29, 30), (30, 31)]
        ]
        with torch.inference_mode():
            position_ids = torch.tensor(positions[:, None])
            expected = written.model(torch.tensor([text]), position_ids=position_ids).logits[0]
        np.testing.assert_allclose(np.concatenate(logits), expected, atol=2e-4)
        assert backend == "native" or len(runner._graphs._graphs) == 1


class TestQwen3VL(FamilyTests, MultimodalPositions):
    text = TINY | {"model_type": "qwen3_vl_text", "head_dim": 32, "rope_scaling": INTERLEAVED}
    text |= {"rope_theta": 300, "tie_word_embeddings": True}
    checkpoint = Checkpoint(
        "qwen3_vl",
        TOKENS | {"text_config": text, "vision_config": VISION_3, "tie_word_embeddings": True},
        tensor_names=[
            "model.language_model.layers.0.self_attn.q_norm.weight",
            "model.visual.deepstack_merger_list.0.linear_fc1.weight",
        ],
    )


class TestQwen25VL(FamilyTests, MultimodalPositions):
    checkpoint = Checkpoint(
        "qwen2_5_vl",
        FLAT | {"vision_config": VISION_2_5},
        tensor_names=[
            "model.layers.0.self_attn.q_proj.bias",
            "visual.merger.ln_q.weight",
            "lm_head.weight",
        ],
    )


@pytest.mark.slow
def test_rope_scaling_extends_a_config_whose_scaling_is_mrope(tmp_path):
    plain = TestQwen25VL.checkpoint.having(max_position_embeddings=128)
    yarn = {"type": "yarn", "factor": 4.0}
    scaling = FLAT["rope_scaling"] | yarn | {"original_max_position_embeddings": 128}
    scaled = TestQwen25VL.checkpoint.having(rope_scaling=scaling).write(tmp_path / "scaled")
    runner = load_native(plain.write(tmp_path / "plain").folder, rope_scaling=yarn)
    assert median_error(scaled.model, Served(allocated(runner)).complete(PROMPTS[3:], 4)) < 1e-4


class TestQwen25VLWithANestedConfig(LogitsTests):
    checkpoint = replace(TestQwen25VL.checkpoint, is_resaved=True)


class TestQwen2VL(LogitsTests):
    vision = VISION | {"embed_dim": 16, "hidden_size": 64}
    checkpoint = Checkpoint(
        "qwen2_vl", FLAT | {"vision_config": vision, "tie_word_embeddings": True}
    )
