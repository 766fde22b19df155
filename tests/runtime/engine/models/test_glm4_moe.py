from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests, LogitsTests

AIR = {"attention_bias": True, "head_dim": 32, "partial_rotary_factor": 0.5, "rope_theta": 1e6}
AIR |= {"first_k_dense_replace": 1, "n_routed_experts": 12, "num_experts_per_tok": 3}
AIR |= {"moe_intermediate_size": 32, "n_shared_experts": 1, "n_group": 1, "topk_group": 1}
GLM4_MOE = Checkpoint(
    "glm4_moe",
    TINY | AIR | {"num_hidden_layers": 3, "routed_scaling_factor": 2.5, "use_qk_norm": True},
    tensor_names=[
        "model.layers.0.mlp.up_proj.weight",
        "model.layers.1.mlp.gate.e_score_correction_bias",
        "model.layers.1.mlp.shared_experts.down_proj.weight",
        "model.layers.2.mlp.experts.11.gate_proj.weight",
    ],
)


class TestGlm4Moe(FamilyTests):
    checkpoint = GLM4_MOE


class TestGroupsOfExperts(LogitsTests):
    checkpoint = GLM4_MOE.having(
        n_group=4, topk_group=2, n_shared_experts=2, norm_topk_prob=False, use_qk_norm=False
    )
