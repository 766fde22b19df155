"""Mistral's families, alone and inside the `mistral3` wrapper."""

import torch

from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests, LogitsTests

PIXTRAL = {"model_type": "pixtral", "hidden_size": 16, "intermediate_size": 16, "head_dim": 8}
PIXTRAL |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
WRAPPER = {"vision_config": PIXTRAL, "image_token_index": 258, "spatial_merge_size": 2}
YARN = {
    "type": "yarn",
    "rope_type": "yarn",
    "rope_theta": 900.0,
    "factor": 16.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 32.0,
    "beta_slow": 1.0,
    "mscale": 1.0,
    "mscale_all_dim": 0.5,
    "llama_4_scaling_beta": 0.3,
}


def add_own_head(tensors):
    embedding = tensors["language_model.model.embed_tokens.weight"]
    tensors["language_model.lm_head.weight"] = torch.flipud(embedding)


class TestMinistral3(FamilyTests):
    text = TINY | {"model_type": "ministral3", "head_dim": 32, "rope_parameters": YARN}
    checkpoint = Checkpoint(
        "mistral3",
        WRAPPER | {"text_config": text},
        tensor_names=[
            "language_model.model.layers.0.self_attn.q_proj.weight",
            "multi_modal_projector.patch_merger.merging_layer.weight",
            "vision_tower.patch_conv.weight",
        ],
    )


class TestMistralSmall3(LogitsTests):
    """It stores a head of its own, although the wrapper's default is to tie it."""

    text = TINY | {"model_type": "mistral", "rope_theta": 1e9, "sliding_window": None}
    checkpoint = Checkpoint("mistral3", WRAPPER | {"text_config": text}, edit=add_own_head)


class TestMinistral8B(LogitsTests):
    layer_types = ("full_attention", "sliding_attention")
    checkpoint = Checkpoint(
        "ministral", TINY | {"head_dim": 16, "sliding_window": 20, "layer_types": layer_types}
    )
