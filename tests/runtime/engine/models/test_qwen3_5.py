from tests.runtime.engine.models.harness import Checkpoint, FamilyTests, LogitsTests
from tests.runtime.engine.models.hybrids import QWEN3_5, QWEN3_5_TEXT, keep_long_memories


class TestQwen35(FamilyTests):
    checkpoint = QWEN3_5


class TestTextOnlyWithAKeyHeadForEachValueHead(LogitsTests):
    checkpoint = Checkpoint(
        "qwen3_5_text",
        QWEN3_5_TEXT | {"linear_num_value_heads": 4, "num_hidden_layers": 2, "layer_types": None},
        edit=keep_long_memories,
        is_resaved=True,
    )
