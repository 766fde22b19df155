"""Tiny checkpoints of the families with recurrent layers, with the fields of the published ones."""

import re

import torch

from tests.runtime.engine.models.published import TINY, Checkpoint

_LINEAR_ATTENTION = TINY | {
    "num_hidden_layers": 3,
    "head_dim": 32,
    "hidden_act": "silu",
    "full_attention_interval": 2,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "mlp_only_layers": [],
    "rms_norm_eps": 1e-3,
}
QWEN3_5_TEXT = _LINEAR_ATTENTION | {
    "attn_output_gate": True,
    "output_gate_type": "swish",
    "mamba_ssm_dtype": "float32",
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [2, 1, 1],
        "rope_type": "default",
        "rope_theta": 500,
        "partial_rotary_factor": 0.25,
    },
}
_QWEN_EXPERTS = {
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 48,
    "num_experts": 6,
    "num_experts_per_tok": 2,
}
# Rounding may send a row to another expert, and the state carries that into all later rows.
_EXPERT_NOISE = 0.07
_QWEN_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
_QWEN_VISION |= {"patch_size": 4, "out_hidden_size": 64, "num_position_embeddings": 16}


def keep_long_memories(tensors):
    """As initialised, a head forgets within a few tokens, which would hide a wrong state."""
    for name, tensor in tensors.items():
        if name.endswith("A_log"):
            tensor.copy_(torch.linspace(-6, 2, len(tensor)))


def _stack_experts(tensors):
    keep_long_memories(tensors)
    for prefix in {match[1] for name in tensors if (match := re.match(r"(.*experts)\.0\.", name))}:
        gate, up, down = (
            torch.stack([tensors.pop(f"{prefix}.{n}.{part}_proj.weight") for n in range(6)])
            for part in ("gate", "up", "down")
        )
        tensors[f"{prefix}.gate_up_proj"] = torch.cat([gate, up], dim=1)
        tensors[f"{prefix}.down_proj"] = down


QWEN3_5 = Checkpoint(
    "qwen3_5",
    {
        "text_config": QWEN3_5_TEXT | {"model_type": "qwen3_5_text", "tie_word_embeddings": True},
        "vision_config": _QWEN_VISION,
        "tie_word_embeddings": True,
    },
    tensor_names=[
        "model.language_model.layers.0.linear_attn.in_proj_qkv.weight",
        "model.language_model.layers.0.linear_attn.in_proj_a.weight",
        "model.language_model.layers.2.linear_attn.A_log",
        "model.language_model.layers.1.self_attn.q_norm.weight",
        "model.visual.merger.norm.weight",
    ],
    edit=keep_long_memories,
)
QWEN3_5_MOE = Checkpoint(
    "qwen3_5_moe",
    {
        "text_config": QWEN3_5_TEXT | _QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text"},
        "vision_config": _QWEN_VISION,
        "tie_word_embeddings": False,
    },
    tensor_names=[
        "model.language_model.layers.0.mlp.experts.gate_up_proj",
        "model.language_model.layers.0.mlp.shared_expert_gate.weight",
        "lm_head.weight",
    ],
    edit=_stack_experts,
    noise=_EXPERT_NOISE,
)
QWEN3_NEXT = Checkpoint(
    "qwen3_next",
    _LINEAR_ATTENTION
    | _QWEN_EXPERTS
    | {"partial_rotary_factor": 0.25, "rope_scaling": None, "rope_theta": 500}
    | {"decoder_sparse_step": 1, "norm_topk_prob": True},
    tensor_names=[
        "model.layers.0.linear_attn.in_proj_qkvz.weight",
        "model.layers.0.linear_attn.in_proj_ba.weight",
        "model.layers.1.mlp.experts.5.up_proj.weight",
    ],
    edit=keep_long_memories,
    noise=_EXPERT_NOISE,
)

_SHORT_CONV = TINY | {"num_hidden_layers": 3, "conv_L_cache": 3, "conv_bias": False}
_SHORT_CONV |= {"norm_eps": 1e-3, "rope_theta": 500.0}
LFM2 = Checkpoint(
    "lfm2",
    _SHORT_CONV
    | {"block_ff_dim": 130, "block_auto_adjust_ff_dim": True, "block_ffn_dim_multiplier": 1.2}
    | {"block_multiple_of": 32, "full_attn_idxs": [1]},
    tensor_names=[
        "model.embedding_norm.weight",
        "model.layers.0.conv.conv.weight",
        "model.layers.1.self_attn.q_layernorm.weight",
        "model.layers.2.feed_forward.w3.weight",
    ],
)
LFM2_MOE = Checkpoint(
    "lfm2_moe",
    _SHORT_CONV
    | {"layer_types": ["conv", "full_attention", "conv"], "num_dense_layers": 1}
    | {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"use_expert_bias": True, "norm_topk_prob": True, "routed_scaling_factor": 1.5},
    tensor_names=[
        "model.layers.0.feed_forward.w1.weight",
        "model.layers.1.feed_forward.expert_bias",
        "model.layers.2.feed_forward.experts.5.w2.weight",
    ],
)
