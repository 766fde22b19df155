from tests.runtime.engine.models.harness import Checkpoint, FamilyTests, LogitsTests
from tests.runtime.engine.models.hybrids import LFM2

VISION = {"model_type": "siglip2_vision_model", "hidden_size": 32, "intermediate_size": 32}
VISION |= {"num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4, "num_patches": 16}


class TestLfm2(FamilyTests):
    checkpoint = LFM2


class TestBiasesALongerKernelAndAnUntiedHead(LogitsTests):
    checkpoint = LFM2.having(
        conv_bias=True, conv_L_cache=5, block_auto_adjust_ff_dim=False, tie_embedding=False
    )


class TestTheTextOfLfm2Vl(LogitsTests):
    checkpoint = Checkpoint(
        "lfm2_vl",
        {
            "text_config": LFM2.fields | {"layer_types": ["conv", "conv", "full_attention"]},
            "vision_config": VISION,
            "projector_hidden_size": 32,
        },
        tensor_names=["model.language_model.layers.1.conv.in_proj.weight"],
    )
