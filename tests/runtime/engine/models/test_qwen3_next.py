from tests.runtime.engine.models.harness import FamilyTests, LogitsTests
from tests.runtime.engine.models.hybrids import QWEN3_NEXT


class TestQwen3Next(FamilyTests):
    checkpoint = QWEN3_NEXT


class TestSomeDenseLayersAndNoRenormalizing(LogitsTests):
    checkpoint = QWEN3_NEXT.having(
        num_hidden_layers=4, decoder_sparse_step=2, mlp_only_layers=[3], norm_topk_prob=False
    )
