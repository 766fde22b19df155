"""A wrapper serves text without its towers, and any other model is refused for its true cause."""

import json
import re
from dataclasses import replace

import pytest

from tests.runtime.engine.checkpoints import edit_config
from tests.runtime.engine.models.engines import Served, allocated
from tests.runtime.engine.models.harness import PROMPTS
from tests.runtime.engine.models.published import TINY, Checkpoint
from tests.runtime.engine.runners.transformers.families import DEEPSEEK_V3, TOWER
from tests.runtime.engine.runners.transformers.serving import check, load_batched
from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import Task
from wakeful_runtime.engine.runners.transformers.architecture import find_architecture

_QWEN_TOWER = {"depth": 1, "hidden_size": 32, "num_heads": 2, "intermediate_size": 32}
_MROPE = {"rope_scaling": {"type": "default", "mrope_section": [2, 3, 3]}}
WRAPPERS = {
    "a language model with no class of its own": Checkpoint(
        "glm4v",
        {"text_config": TINY | _MROPE, "vision_config": _QWEN_TOWER | {"out_hidden_size": 64}},
    ),
    "a native family with a value that it lacks": Checkpoint(
        "qwen2_5_vl",
        {"text_config": TINY | _MROPE | {"hidden_act": "gelu"}, "vision_config": _QWEN_TOWER},
    ),
    "older tensor names": Checkpoint(
        "aya_vision",
        {"text_config": TINY | {"sliding_window": 20}, "vision_config": TOWER},
        tensor_names=["language_model.model.norm.weight"],
    ),
}


def drop_towers(tensors):
    for name in [name for name in tensors if "vis" in name or "multi_modal" in name]:
        del tensors[name]


@pytest.mark.slow
@pytest.mark.parametrize("checkpoint", WRAPPERS.values(), ids=list(WRAPPERS))
def test_a_wrapper_serves_text_without_its_towers(write, checkpoint):
    whole, text_only = write(checkpoint), write(replace(checkpoint, edit=drop_towers))
    runner = allocated(load_batched(text_only.folder))
    check(whole.model, Served(runner).complete(PROMPTS[1:], 3))
    weight_bytes = load_batched(whole.folder).info.weight_bytes
    assert weight_bytes == runner.info.weight_bytes < 4 * whole.model.num_parameters()


@pytest.mark.slow
def test_kimi_k2_runs_as_deepseek_v3(write, tmp_path):
    kimi = DEEPSEEK_V3.write(tmp_path)
    edit_config(tmp_path, model_type="kimi_k2", auto_map={"AutoModelForCausalLM": "absent.Model"})
    runner = allocated(load_batched(kimi.folder, trust_remote_code=True))
    check(write(DEEPSEEK_V3).model, Served(runner).complete(PROMPTS[1:2], 2))


def renamed(pattern, replacement):
    def edit(tensors):
        for name in list(tensors):
            tensors[re.sub(pattern, replacement, name)] = tensors.pop(name)

    return edit


@pytest.mark.slow
def test_an_omni_model_is_its_thinker(write, tmp_path):
    audio = {"d_model": 32, "encoder_layers": 1, "encoder_attention_heads": 2}
    fields = {"text_config": TINY | _MROPE, "vision_config": _QWEN_TOWER, "audio_config": audio}
    thinker = Checkpoint("qwen2_5_omni_thinker", fields)
    replace(thinker, edit=renamed(r"^(thinker\.)?", "thinker.")).write(tmp_path)
    edit_config(tmp_path, without=fields, model_type="qwen2_5_omni", thinker_config=fields)
    runner = allocated(load_batched(tmp_path))
    assert runner.info.context_length == TINY["max_position_embeddings"]
    check(write(thinker).model, Served(runner).complete(PROMPTS[1:2], 2))


@pytest.mark.slow
def test_gemma3n_needs_no_library_for_its_towers(write, tmp_path):
    fields = TINY | {"num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 20}
    fields |= {"layer_types": ["sliding_attention", "full_attention"] * 2, "head_dim": 16}
    fields |= {"vocab_size_per_layer_input": TINY["vocab_size"], "hidden_size_per_layer_input": 16}
    text = Checkpoint("gemma3n_text", fields)
    edit = renamed(r"^model\.(language_model\.)?", "model.language_model.")
    replace(text, edit=edit).write(tmp_path)
    edit_config(tmp_path, without=fields, model_type="gemma3n", text_config=fields)
    check(write(text).model, Served(allocated(load_batched(tmp_path))).complete(PROMPTS[2:3], 2))


def test_infinity_in_a_config_as_transformers_writes_it():
    stored = '{"model_type": "mamba2", "time_step_limit": [0.0, {"__float__": "Infinity"}]}'
    config = find_architecture(json.loads(stored), Task.GENERATE).config
    assert list(config.time_step_limit) == [0.0, float("inf")]


REFUSED = {
    "an unknown type": ("novel", Task.GENERATE, "'novel' is unknown to transformers"),
    "speech to text": ("whisper", Task.GENERATE, "whisper model is for audio"),
    "an encoder of speech": ("wav2vec2", Task.EMBED, "wav2vec2 model is for audio"),
    "text to speech": ("musicgen_melody", Task.GENERATE, "is for audio"),
    "an encoder with a head for generating": ("bert", Task.GENERATE, "is an encoder"),
    "an encoder with none": ("distilbert", Task.GENERATE, "is an encoder"),
    "an encoder of images": ("vit", Task.GENERATE, "does not generate text"),
    "a captioner": ("blip-2", Task.GENERATE, "generates text only from pixel_values"),
    "a reader of documents": ("pix2struct", Task.GENERATE, "generates text, but"),
    "a state of its own": ("rwkv", Task.GENERATE, "keeps its state outside"),
    "a state in its layers": ("recurrent_gemma", Task.GENERATE, "keeps its state outside"),
}


@pytest.mark.parametrize(("model_type", "task", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_refusals(model_type, task, cause):
    with pytest.raises(FatalError, match=f"UnsupportedModel: .*{cause}"):
        find_architecture({"model_type": model_type}, task)
