import pytest
import transformers

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.models.registry import resolve_native
from wakeful_runtime.engine.multimodal.families import FAMILIES


@pytest.mark.parametrize("family", ["idefics3", "llava", "llava_next", "smolvlm"])
def test_what_a_config_leaves_out_is_as_transformers_assumes(family):
    stored = {"model_type": family, "text_config": {}}
    whole = transformers.AutoConfig.for_model(family, text_config={})
    native = resolve_native(stored, RuntimeSettings(model="m")).config
    for name in ("hidden_size", "vocab_size", "max_position_embeddings", "rms_norm_eps"):
        assert getattr(native, name) == getattr(whole.text_config, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_default_token_ids_are_transformers(family):
    whole, ours = transformers.AutoConfig.for_model(family), FAMILIES[family].default_ids
    assert ours == {name: getattr(whole, f"{name}_token_id") for name in ours}
