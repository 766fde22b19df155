"""What cannot be applied is refused at load, by name."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.runtime.engine.lora.adapters import base_model, load_with, write_adapter
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.engine.runner import ScheduledTokens

QUERY = "base_model.model.model.layers.0.self_attn.q_proj"
HEAD = "base_model.model.lm_head.base_layer.weight"
WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


@pytest.fixture(scope="module")
def original(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    return write_adapter(folder, base_model(tiny("qwen2")), target_modules=["q_proj", "lm_head"])


@pytest.fixture
def adapter(original, tmp_path):
    return shutil.copytree(original, tmp_path / "adapter")


def refusal(folder, adapter):
    with pytest.raises(FatalError) as caught:
        load_with(folder, {"legal": adapter})
    assert caught.value.failure.reason == "UnsupportedModel"
    assert caught.value.failure.message.startswith("The adapter legal ")
    return caught.value.failure.message


def config(**fields):
    def edit(folder):
        (folder / CONFIG).write_text(json.dumps(json.loads((folder / CONFIG).read_text()) | fields))

    return edit


def tensors(change):
    def edit(folder):
        changed = change(load_file(folder / WEIGHTS))
        save_file({k: v.clone() for k, v in changed.items() if v is not None}, folder / WEIGHTS)

    return edit


def put(name, tensor):
    return tensors(lambda old: old | {name: tensor})


def with_one_row_trained(old):
    return old | {HEAD: old[HEAD].index_add(0, torch.tensor([7]), torch.full((1, 64), 0.01))}


DAMAGE = {
    "another method": (config(peft_type="IA3", feedforward_modules=["x"]), 'peft_type: "IA3"'),
    "DoRA": (config(use_dora=True), "use_dora: true"),
    "whole modules": (config(modules_to_save=["lm_head"]), "modules_to_save"),
    "trained biases": (config(bias="all"), 'bias: "all"'),
    "a start that changes the base": (config(init_lora_weights="pissa"), "pissa"),
    "a variant yet to come": (config(use_new_idea={"x": 1}), "use_new_idea"),
    "another rank": (config(r=4), "a rank of 4"),
    "a rank that is none": (config(r="many"), "r: Input should be"),
    "a broken pattern": (config(alpha_pattern={"(": 1}), "alpha_pattern"),
    "no config": (lambda folder: (folder / CONFIG).unlink(), CONFIG),
    "a config that is a list": (lambda folder: (folder / CONFIG).write_text("[]"), "not an object"),
    "no weights": (lambda folder: (folder / WEIGHTS).unlink(), f"no {WEIGHTS}"),
    "a cut file": (lambda folder: (folder / WEIGHTS).write_bytes(b"x" * 9), "damaged"),
    "no tensors": (tensors(lambda old: {}), "no LoRA tensors"),
    "half a pair": (put(f"{QUERY}.lora_B.weight", None), "lacks lora_B"),
    "another base": (put(f"{QUERY}.lora_A.weight", torch.ones(8, 65)), "(8, 65)"),
    "a layer that is not there": (
        tensors(lambda old: {k.replace("layers.1", "layers.2"): v for k, v in old.items()}),
        "model.layers.2.self_attn.q_proj",
    ),
    "a stray tensor": (put(f"{QUERY}.lora_magnitude_vector", torch.ones(64)), "magnitude_vector"),
    "integers": (put(f"{QUERY}.lora_A.weight", torch.ones(8, 64).int()), "I32"),
    "NaN": (put(f"{QUERY}.lora_A.weight", torch.full((8, 64), torch.nan)), "not finite"),
    "more tokens": (put(HEAD, torch.ones(300, 64)), "resized"),
    "a trained head": (tensors(with_one_row_trained), "other weights"),
}


@pytest.mark.parametrize(("damage", "words"), DAMAGE.values(), ids=list(DAMAGE))
def test_a_faulty_adapter(tiny, adapter, damage, words):
    damage(adapter)
    assert words in refusal(tiny("qwen2"), adapter)


def test_a_pickle_is_never_run(tiny, adapter, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (adapter / WEIGHTS).unlink()
    torch.save({"x": Marker()}, adapter / "adapter_model.bin")
    assert "damaged adapter_model.bin" in refusal(tiny("qwen2"), adapter)
    assert not (tmp_path / "ran").exists()


def test_a_name_is_used_once(tiny, adapter):
    runner = load_with(tiny("qwen2"), {"legal": adapter})
    with pytest.raises(FatalError, match="listed twice"):
        runner.add_adapter("legal", adapter)


@pytest.mark.slow
def test_a_layer_whose_weights_the_model_reads_without_calling_it(tiny, tmp_path):
    write_adapter(tmp_path, base_model(tiny("mamba")), target_modules=["dt_proj", "x_proj"])
    assert "dt_proj, which this model does not run" in refusal(tiny("mamba"), tmp_path)


def test_files_as_other_tools_write_them(tiny, original, adapter):
    """An old release's few fields, 16-bit tensors, and the adapter's name left in the keys."""
    fields = {"peft_type": "LORA", "r": 8, "lora_alpha": 8, "enable_lora": None, "bias": "none"}
    (adapter / CONFIG).write_text(json.dumps(fields))
    tensors(
        lambda old: {
            k.replace("A.weight", "A.default.weight"): v.bfloat16() for k, v in old.items()
        }
    )(adapter)
    runner = load_with(tiny("qwen2"), {"new": original, "old": adapter})
    spans = [
        ScheduledTokens(0, [5, 6], 0, [[n]], 1, adapter=x)
        for n, x in enumerate(["new", "old", None])
    ]
    new, old, base = runner.forward(spans)
    assert np.std(old - new) < 0.02 * np.std(base - new)
