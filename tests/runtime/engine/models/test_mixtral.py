from tests.runtime.engine.models.harness import TINY, Checkpoint, FamilyTests, LogitsTests

MIXTRAL = Checkpoint(
    "mixtral",
    TINY | {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": None},
    tensor_names=[
        "model.layers.0.block_sparse_moe.gate.weight",
        "model.layers.1.block_sparse_moe.experts.3.w3.weight",
    ],
)


class TestMixtral(FamilyTests):
    checkpoint = MIXTRAL


class TestOddWidthsAndAWindow(LogitsTests):
    checkpoint = MIXTRAL.having(
        hidden_size=76,
        head_dim=16,
        intermediate_size=100,
        num_local_experts=3,
        num_experts_per_tok=1,
        sliding_window=20,
    )
