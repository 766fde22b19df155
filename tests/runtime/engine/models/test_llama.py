from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests


class TestLlama(FamilyTests):
    checkpoint = Checkpoint(
        "llama",
        TINY | {"attention_bias": True, "rope_theta": 500.0, "rms_norm_eps": 1e-3},
        tensor_names=["model.layers.1.self_attn.k_proj.bias", "lm_head.weight"],
    )
