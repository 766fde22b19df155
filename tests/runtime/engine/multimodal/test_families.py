import pytest
import transformers

from wakeful_runtime.engine.models.layout import read_layout
from wakeful_runtime.engine.multimodal.families import FAMILIES, language_config, placeholder_id


@pytest.mark.parametrize("family", FAMILIES)
def test_what_a_config_leaves_out_is_as_transformers_assumes(family):
    stored = {"model_type": family, "text_config": {}}
    whole = transformers.AutoConfig.for_model(family, text_config={})
    language = language_config(stored)
    assert language == {name: getattr(whole.text_config, name) for name in language}
    assert read_layout(language).hidden == whole.text_config.hidden_size
    assert placeholder_id(stored) == whole.image_token_id
