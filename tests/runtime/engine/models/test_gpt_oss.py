from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests

YARN = {"rope_type": "yarn", "factor": 4.0, "beta_fast": 32.0, "beta_slow": 1.0}
YARN |= {"original_max_position_embeddings": 128, "truncate": False}
# As in the real models, an expert's down projection is square.
FIELDS = {"head_dim": 32, "intermediate_size": 64, "num_local_experts": 8, "swiglu_limit": 1.5}
FIELDS |= {"num_experts_per_tok": 4, "rope_theta": 150_000, "rope_scaling": YARN}
FIELDS |= {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}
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


class TestGptOss(FamilyTests):
    checkpoint = GPT_OSS
