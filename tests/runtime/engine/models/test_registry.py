"""A native config reads config.json as transformers does, or says why it cannot."""

import pytest
import transformers

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.loader.weights import NotNative
from wakeful_runtime.engine.models.registry import MODELS, resolve_native, text_config

SETTINGS = RuntimeSettings(model="m")
# transformers' defaults for this family give an odd number of rotated elements.
NEEDED = {"glm4_moe": {"head_dim": 128}}


@pytest.mark.parametrize("model_type", MODELS)
def test_the_defaults_are_those_of_transformers(model_type):
    needed = NEEDED.get(model_type, {})
    ours = resolve_native({"model_type": model_type} | needed, SETTINGS).config
    theirs = transformers.AutoConfig.for_model(model_type, **needed)
    # Gemma 4 has other sizes in some layers.
    theirs.allow_global_per_layer_attribute_access = True
    numbers = {
        x: value for x, value in ours if isinstance(value, int | float) and hasattr(theirs, x)
    }
    numbers.pop("sliding_window", None)
    assert numbers == {x: getattr(theirs, x) for x in numbers}
    assert ours.tie_word_embeddings == getattr(theirs, "tie_word_embeddings", False)
    window = getattr(theirs, "sliding_window", None)
    types = getattr(theirs, "layer_types", None) or ["sliding_attention"] * theirs.num_hidden_layers
    for layer, layer_type in enumerate(types):
        spec = ours.attention_spec(layer)
        assert spec.num_kv_heads == theirs.num_key_value_heads
        assert spec.sliding_window == (window if layer_type == "sliding_attention" else None)
        if spec.rope and theirs.rope_parameters.get("rope_type") != "yarn":
            rope = theirs.rope_parameters.get(layer_type, theirs.rope_parameters)
            is_partial = rope["rope_type"] != "proportional"
            size = spec.head_dim * (rope.get("partial_rotary_factor", 1) if is_partial else 1)
            assert spec.rope.inv_freq[1] == pytest.approx(rope["rope_theta"] ** (-2 / size))


def test_a_context_length_left_at_its_default_is_found():
    config = {"model_type": "gemma3", "text_config": {"hidden_size": 2560}}
    assert LoadOptions.of(text_config(config), SETTINGS).context_length == 131072


def test_the_original_context_length_may_be_a_top_level_field():
    yarn, length = {"type": "yarn", "factor": 4}, {"original_max_position_embeddings": 512}
    top_level, nested = (
        resolve_native({"model_type": "llama"} | fields, SETTINGS).config.rope.inv_freq
        for fields in ({"rope_scaling": yarn} | length, {"rope_scaling": yarn | length})
    )
    assert (top_level == nested).all()


NOT_NATIVE = {
    "another gate on linear attention": (
        {"model_type": "qwen3_5_text", "output_gate_type": "sigmoid"},
        "does not implement output_gate_type: 'sigmoid'",
    ),
    "value heads that share no key head evenly": (
        {"model_type": "qwen3_next", "linear_num_value_heads": 24},
        "the key heads of linear attention do not divide its value heads",
    ),
    "a hybrid with no attention": ({"model_type": "lfm2", "full_attn_idxs": []}, "none of its"),
    "another family": ({"model_type": "gpt2"}, "there is no native gpt2 model"),
    "another activation": ({"hidden_act": "relu"}, "does not implement hidden_act: 'relu'"),
    "another RoPE": ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic RoPE scaling"),
    "RoPE with a field missing": ({"rope_scaling": {"type": "llama3"}}, "cannot use config.json"),
    "heads that do not group": ({"num_key_value_heads": 5}, "do not divide"),
    "a size that is no number": ({"hidden_size": [1]}, r"hidden_size: \[1\]"),
    "too few layer types": ({"model_type": "qwen2", "layer_types": ["x"]}, "cannot use config"),
}


@pytest.mark.parametrize(("fields", "reason"), NOT_NATIVE.values(), ids=list(NOT_NATIVE))
def test_what_is_not_native_says_why(fields, reason):
    with pytest.raises(NotNative, match=reason):
        resolve_native({"model_type": "llama"} | fields, SETTINGS)
