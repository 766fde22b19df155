from tests.runtime.engine.models.harness import FamilyTests
from tests.runtime.engine.models.hybrids import QWEN3_5_MOE


class TestQwen35Moe(FamilyTests):
    checkpoint = QWEN3_5_MOE
