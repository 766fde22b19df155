from dataclasses import replace

from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests, LogitsTests

EXPERTS = {"head_dim": 32, "moe_intermediate_size": 48, "num_experts": 20}
EXPERTS |= {"num_experts_per_tok": 4, "norm_topk_prob": True, "mlp_only_layers": []}
QWEN3_MOE = Checkpoint(
    "qwen3_moe",
    TINY | EXPERTS | {"rope_theta": 1e6, "sliding_window": None, "use_sliding_window": False},
    tensor_names=["model.layers.0.mlp.gate.weight", "model.layers.1.mlp.experts.19.up_proj.weight"],
)
MROPE = {"mrope_interleaved": True, "mrope_section": [6, 5, 5], "rope_type": "default"}
TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
TOWER |= {"out_hidden_size": 64, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]}


def as_published(tensors):
    """The repositories' stacks are shaped (experts, inputs, outputs)."""
    for name, tensor in tensors.items():
        if ".experts." in name and tensor.shape[1:] in ((96, 64), (64, 48)):
            tensors[name] = tensor.mT


class TestQwen3Moe(FamilyTests):
    checkpoint = QWEN3_MOE


class TestDenseLayersAndNoRenormalizing(LogitsTests):
    checkpoint = replace(QWEN3_MOE, is_resaved=True).having(
        num_hidden_layers=4,
        decoder_sparse_step=2,
        mlp_only_layers=[3],
        norm_topk_prob=False,
        use_sliding_window=True,
        sliding_window=20,
    )


class TestQwen3VLMoe(LogitsTests):
    checkpoint = Checkpoint(
        "qwen3_vl_moe",
        {
            "text_config": TINY | EXPERTS | {"rope_theta": 5e6, "rope_scaling": MROPE},
            "vision_config": TOWER,
            "tie_word_embeddings": False,
        },
        tensor_names=["model.language_model.layers.1.mlp.experts.gate_up_proj"],
        edit=as_published,
    )
