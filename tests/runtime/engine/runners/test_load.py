import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.runtime.engine.checkpoints import edit_config, load, schedule
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.loader.cpu_weights import CpuWeightFactory
from wakeful_runtime.engine.loader.options import LoadOptions
from wakeful_runtime.engine.runners.load import check_runnable

CONFIG = {"model_type": "llama", "max_position_embeddings": 512}
REMOTE = {"auto_map": {"AutoModelForCausalLM": "modeling.Model"}}
REFUSED = {
    "int8 for bitsandbytes on a GPU": (
        {"quantization_config": {"load_in_8bit": True}},
        {"quantize": "int8", "gpus": 1},
        "UnsupportedQuantization: .*runs as it is",
    ),
    "too long a context": ({}, {"max_context": 513}, "InvalidSpec: maxContext is 513.* 512"),
    "remote code": (REMOTE | {"model_type": "novel"}, {}, "UnsupportedModel: .*trustRemoteCode"),
    "code from elsewhere": (
        {"auto_map": {"AutoModel": "acme/other--modeling.Model"}},
        {"trust_remote_code": True},
        "UnsupportedModel: .*second repository",
    ),
    "no model type": ({"model_type": None}, {}, "UnsupportedModel: .*model_type"),
}


@pytest.mark.parametrize(("config", "settings", "message"), REFUSED.values(), ids=list(REFUSED))
def test_refused_from_the_config_alone(config, settings, message):
    with pytest.raises(FatalError, match=message):
        check_runnable(CONFIG | config, RuntimeSettings(model="m", **settings))


def test_remote_code_is_ignored_where_transformers_has_the_model(tiny, tmp_path):
    folder = shutil.copytree(tiny("phi3"), tmp_path / "model")
    (folder / "modeling.py").write_text("raise SystemExit('remote code ran')")
    edit_config(folder, **REMOTE)
    assert load(folder).info.is_batched


@pytest.mark.parametrize(
    ("kernel", "names"),
    [
        ("int8", ["int8", "bitsandbytes", "eetq", "fp8"]),
        ("int4", ["int4", "bitsandbytes-nf4", "bitsandbytes-fp4"]),
    ],
)
def test_modes_map_to_the_nearest_kernel(kernel, names):
    settings = [RuntimeSettings(model="m", quantize=name) for name in names]
    assert {LoadOptions.of(CONFIG, each).quantization for each in settings} == {kernel}


@pytest.mark.parametrize(
    ("family", "asked", "length"),
    [("llama", None, 512), ("gpt2", 100, 100), ("bloom", None, 2048), ("bloom", 9000, 9000)],
)
def test_context_length(tiny, family, asked, length):
    assert load(tiny(family), max_context=asked).info.context_length == length


@pytest.mark.parametrize("factor", [1, -1], ids=["a copy", "other weights"])
def test_a_tied_head_that_is_stored_is_held_only_if_it_differs(tiny, tmp_path, factor):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    tensors = {name: x.clone() for name, x in load_file(folder / "model.safetensors").items()}
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"] * factor
    save_file(tensors, folder / "model.safetensors")
    tied, stored = load(tiny("llama")), load(folder)
    expected, logits = (x.forward([schedule(x, 0, [5, 6], 0, [0], 1)]) for x in (tied, stored))
    np.testing.assert_array_equal(logits, expected * factor)
    assert (stored.info.weight_bytes == tied.info.weight_bytes) == (factor == 1)


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


def drop_a_tensor(weights):
    tensors = {
        name: x.clone() for name, x in load_file(weights).items() if "1.mlp.down" not in name
    }
    save_file(tensors, weights)


DAMAGE = {
    "no weights": (lambda weights: weights.unlink(), "damaged or incomplete"),
    "an empty file": (lambda weights: weights.write_bytes(b""), "damaged"),
    "a Git LFS pointer": (lambda weights: weights.write_text("version 1\noid sha256:0"), "damaged"),
    "a cut file": (lambda weights: rewrite(weights, lambda old: old[:-100]), "damaged"),
    "a missing tensor": (drop_a_tensor, r"no .*tensor model\.layers\.1\.mlp\.down_proj"),
    "another shape": (lambda weights: edit_config(weights.parent, intermediate_size=8), "damaged"),
    "no config": (lambda weights: weights.with_name("config.json").unlink(), "config.json"),
    "an unknown type": (lambda weights: edit_config(weights.parent, model_type="novel"), "novel"),
    "not for text": (
        lambda weights: edit_config(weights.parent, model_type="vit"),
        "generate text",
    ),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=list(DAMAGE))
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_a_bad_checkpoint_is_named(tiny, tmp_path, family, damage, message):
    folder = shutil.copytree(tiny(family), tmp_path / "model")
    damage(folder / "model.safetensors")
    with pytest.raises(FatalError, match=f"UnsupportedModel: .*{message}"):
        load(folder)


def test_no_gpu(tiny, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(FatalError, match=r"GPUUnavailable: .*gpus: 0"):
        load(tiny("llama"), gpus=1)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_no_memory(tiny, monkeypatch, family):
    monkeypatch.setattr(CpuWeightFactory, "matrices", lambda *_, **__: bytearray(2**60))
    with pytest.raises(FatalError, match=r"OutOfMemory: .*quantize"):
        load(tiny(family))


def test_a_misspelt_choice_of_kernels(monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", "fast")
    with pytest.raises(FatalError, match=r"InvalidSpec: WAKEFUL_KERNELS .*native"):
        check_runnable(CONFIG, RuntimeSettings(model="m"))


FIRST_TOKEN = """
import sys
from pathlib import Path
from wakeful_runtime.engine.runners.load import RuntimeSettings, load_runner
from wakeful_runtime.engine.runner import ScheduledTokens

runner = load_runner(Path(sys.argv[1]), RuntimeSettings(model="m", quantize="int8"), threads=2)
runner.allocate(1)
logits = runner.forward([ScheduledTokens(0, [5], 0, [[0]], 1)])
print(logits.shape, {"torch", "transformers"} & set(sys.modules))
"""


@pytest.mark.slow
def test_a_native_model_answers_without_torch_or_transformers(tiny):
    output = subprocess.check_output([sys.executable, "-c", FIRST_TOKEN, tiny("llama")], text=True)
    assert output == "(1, 259) set()\n"
