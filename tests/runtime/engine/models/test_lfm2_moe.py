from tests.runtime.engine.models.harness import FamilyTests, LogitsTests
from tests.runtime.engine.models.hybrids import LFM2_MOE


class TestLfm2Moe(FamilyTests):
    checkpoint = LFM2_MOE


class TestNoExpertBiasAndNoRenormalizing(LogitsTests):
    checkpoint = LFM2_MOE.having(use_expert_bias=False, norm_topk_prob=False)
