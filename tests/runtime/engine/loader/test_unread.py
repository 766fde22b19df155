"""A native model runs a checkpoint only if it has read all of its language model."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.runtime.engine.checkpoints import load
from wakeful_runtime.engine.loader.unread import TrackedTensors, tower_prefixes
from wakeful_runtime.engine.loader.weights import NotNative

READ = ["model.layers.1.mlp.up_proj.weight", "model.layers.1.mlp.experts.0.up_proj.weight"]
HARMLESS = {
    "RoPE's frequencies": "model.layers.0.self_attn.rotary_emb.inv_freq",
    "a prediction head": "mtp.layers.0.mlp.up_proj.weight",
    "a prediction head as one more layer": "model.layers.2.eh_proj.weight",
    "another rank's expert": "model.layers.1.mlp.experts.3.up_proj.weight",
    "a scale left from an FP8 original": "model.layers.1.mlp.up_proj.activation_scale",
    "a tower": "model.visual.merger.weight",
    "what the family knows to be unused": "model.layers.1.self_attn.k_proj.weight",
    "a value head from training": "v_head.summary.weight",
}
HARMFUL = {
    "a norm's bias": "model.norm.bias",
    "a norm that the family lacks": "model.layers.1.self_attn.q_norm.weight",
    "an expert's bias": "model.layers.1.mlp.experts.3.up_proj.bias",
    "a part of the head": "lm_head.dense.weight",
}


def check(extra):
    tensors = TrackedTensors(dict.fromkeys([*READ, *extra], 0))
    assert (tensors[READ[0]], tensors.get(READ[1])) == (0, 0)
    assert all(name in tensors for name, _ in tensors.items())
    towers = tower_prefixes([*READ, HARMLESS["a tower"], "model.language_model.norm.weight"])
    assert towers == ("model.visual",)
    tensors.check_all_read(unused=(*towers, "model.layers.1.self_attn.k_proj."), num_layers=2)


@pytest.mark.parametrize("name", HARMFUL.values(), ids=list(HARMFUL))
def test_only_a_tensor_that_matters_is_named(name):
    check(HARMLESS.values())
    with pytest.raises(NotNative, match=f"does not read the tensor {name}$"):
        check([*HARMLESS.values(), name])


@pytest.mark.slow
def test_such_a_checkpoint_goes_to_transformers_layers(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    extra = {f"model.layers.{n}.self_attn.q_norm.weight": torch.ones(16) for n in range(2)}
    save_file(tensors | extra, folder / "model.safetensors")
    reason = load(folder).info.fallback_reason
    assert "the tensor model.layers.0.self_attn.q_norm.weight and 1 more" in reason
