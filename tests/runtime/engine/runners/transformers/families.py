"""Tiny checkpoints of the families that run on transformers' layers."""

from tests.runtime.engine.models.published import TINY, Checkpoint
from tests.tiny_models import EOS_ID, PAD_ID, VOCAB_SIZE

_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
_LATENT = TINY | {
    "num_key_value_heads": 4,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 8,
    "v_head_dim": 24,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 32,
    "n_routed_experts": 8,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 2,
    "topk_group": 1,
    "rope_theta": 10000.0,
    "rope_scaling": _YARN | {"beta_fast": 32, "beta_slow": 1, "mscale": 1.0, "mscale_all_dim": 1.0},
}
_MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 16, "mamba_expand": 2}
_MAMBA2 |= {"mamba_chunk_size": 32}
_NO_ATTENTION = {"vocab_size": VOCAB_SIZE, "hidden_size": 64, "num_hidden_layers": 2}
_NO_ATTENTION |= {"state_size": 8, "pad_token_id": PAD_ID, "eos_token_id": EOS_ID}
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}

DEEPSEEK_V3 = Checkpoint(
    "deepseek_v3",
    _LATENT | {"routed_scaling_factor": 2.5, "scoring_func": "sigmoid", "topk_method": "noaux_tc"},
    tensor_names=[
        "model.layers.0.self_attn.kv_b_proj.weight",
        "model.layers.1.mlp.experts.7.gate_proj.weight",
        "model.layers.1.mlp.gate.e_score_correction_bias",
    ],
)
LLAMA4 = Checkpoint(
    "llama4",
    {
        "text_config": TINY
        | {
            "model_type": "llama4_text",
            "num_hidden_layers": 4,
            "head_dim": 16,
            "intermediate_size": 32,
            "intermediate_size_mlp": 96,
            "num_local_experts": 4,
            "num_experts_per_tok": 1,
            "interleave_moe_layer_step": 2,
            "attention_chunk_size": 24,
            "no_rope_layers": [],
            "use_qk_norm": True,
            "attn_temperature_tuning": True,
            "floor_scale": 8,
            "attn_scale": 0.5,
        },
        "vision_config": TOWER | {"vision_output_dim": 32},
    },
    tensor_names=["language_model.model.layers.1.feed_forward.experts.gate_up_proj"],
)
NEMOTRON_H = Checkpoint(
    "nemotron_h",
    TINY
    | {
        "num_hidden_layers": 5,
        "hybrid_override_pattern": "ME*M-",
        "head_dim": 16,
        "mamba_num_heads": 8,
        "mamba_head_dim": 16,
        "ssm_state_size": 16,
        "n_groups": 2,
        "conv_kernel": 4,
        "chunk_size": 32,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "moe_shared_expert_intermediate_size": 32,
    },
    tensor_names=[
        "backbone.layers.0.mixer.A_log",
        "backbone.layers.1.mixer.experts.3.up_proj.weight",
    ],
    noise=0.1,
)
GRANITE_HYBRID = Checkpoint(
    "granitemoehybrid",
    TINY
    | _MAMBA2
    | {
        "layer_types": ["mamba", "attention"],
        "position_embedding_type": "nope",
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "intermediate_size": 32,
        "shared_intermediate_size": 32,
        "embedding_multiplier": 2.0,
        "residual_multiplier": 0.5,
        "attention_multiplier": 0.1,
        "tie_word_embeddings": True,
    },
    tensor_names=["model.layers.0.block_sparse_moe.input_linear.weight"],
)
MAMBA = Checkpoint("mamba", _NO_ATTENTION)
# Some of its layers have sinks and a window, and its values are smaller than its keys.
MIMO = Checkpoint(
    "mimo_v2_flash",
    TINY
    | {
        "head_dim": 24,
        "v_head_dim": 16,
        "sliding_window": 20,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
    },
)
KIMI_LINEAR = Checkpoint(
    "kimi_linear",
    {name: value for name, value in _LATENT.items() if not name.startswith(("rope", "n_routed"))}
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_head_dim": 16,
        "linear_num_heads": 4,
        "num_local_experts": 8,
    },
)
# Its second layer attends to the tokens that the first one's indexer chose.
GLM5 = Checkpoint(
    "glm_moe_dsa",
    _LATENT
    | {"rope_scaling": None, "indexer_types": ["full", "shared"]}
    | {"index_topk": 12, "index_n_heads": 16, "index_head_dim": 32},
)
# Its indexer chooses groups of four tokens.
QWEN4 = Checkpoint(
    "qwen4_text",
    TINY
    | {
        "layer_types": ["linear_attention", "indexed_attention"],
        "head_dim": 16,
        "rope_parameters": {"rope_theta": 1e4, "rope_type": "default", "mrope_section": [2, 3, 3]},
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "hc_lowrank": 16,
        "indexer_head_dim": 16,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
    },
)
FAMILIES = {
    "DeepSeek V3": DEEPSEEK_V3,
    "Llama4": LLAMA4,
    "Nemotron-H": NEMOTRON_H,
    "Granite 4 hybrid": GRANITE_HYBRID,
    "Mamba": MAMBA,
    "MiMo": MIMO,
    "Kimi Linear": KIMI_LINEAR,
    "GLM-5": GLM5,
    "Qwen4": QWEN4,
}
"""One for each way of batching."""

RELATIVES = {
    "DeepSeek V2": Checkpoint("deepseek_v2", _LATENT | {"q_lora_rank": None}),
    "GLM-4.7-Flash": Checkpoint("glm4_moe_lite", _LATENT | {"rope_scaling": None}),
    "DeepSeek V3.2": Checkpoint("deepseek_v32", GLM5.fields | _LATENT | {"indexer_types": None}),
    "Granite 4 with no experts": GRANITE_HYBRID.having(num_local_experts=0, num_experts_per_tok=0),
    "Bamba": Checkpoint("bamba", TINY | _MAMBA2 | {"attn_layer_indices": [1]}),
    "Falcon-H1": Checkpoint("falcon_h1", TINY | _MAMBA2 | {"mamba_d_ssm": 128}),
    "Jamba": Checkpoint(
        "jamba", TINY | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4}
    ),
    "Mamba-2": Checkpoint(
        "mamba2", _NO_ATTENTION | {"num_heads": 8, "head_dim": 16, "n_groups": 2, "chunk_size": 32}
    ),
    "OLMo hybrid": Checkpoint("olmo_hybrid", TINY | {"num_hidden_layers": 4}),
}
