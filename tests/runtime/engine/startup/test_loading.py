"""From settings to a replica that answers, and what it says of itself."""

import json
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from huggingface_hub import constants

from tests.hub import Hub
from tests.runtime.engine.checkpoints import edit_config
from tests.runtime.replicas import greedy, running
from tests.tiny_models import BOS_ID, CHAT_TEMPLATE, write_tiny_model
from tests.tiny_quantized import write_quantized
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.model_store.cache import ModelCache

PROMPT = list(range(10, 50))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def hub(monkeypatch):
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield hub


def greedy_in_transformers(model, count=6):
    tokens = list(PROMPT)
    with torch.inference_mode():
        for _ in range(count):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    return tokens[len(PROMPT) :]


async def info_of(model, **settings):
    async with running(model, **settings) as replica:
        return await replica.info()


async def test_info(llama, tmp_path):
    packed, _ = write_quantized(llama, tmp_path, "awq")
    info = await info_of(packed, speculate=2, defaults={"top_k": 3})
    assert (info.bos_id, info.chat_template, info.sampling.top_k) == (BOS_ID, CHAT_TEMPLATE, 3)
    assert (info.speculates, info.takes_images, info.model.task) == (True, False, "generate")
    model = info.model
    assert (model.checkpoint_quantization, model.quantization, model.expanded) == (
        "awq",
        "int4",
        False,
    )


async def test_the_fingerprint_follows_what_decides_the_tokens(llama, tmp_path):
    copy, tuned = (
        shutil.copytree(llama, tmp_path / "copy"),
        write_tiny_model(tmp_path / "t", seed=1),
    )
    same = [
        await info_of(llama),
        await info_of(copy, speculate=3, dtype="float32", max_context=99, tuning={"capacity": 2}),
    ]
    assert len({each.fingerprint for each in same}) == 1
    changes = {
        "dtype": "bfloat16",
        "quantize": "int8",
        "rope_scaling": {"type": "linear", "factor": 2},
        "chat_template": "{{ messages[0].content }}",
        "prompt": [{"role": "user", "content": "Say {word}"}],
        "defaults": {"temperature": 0},
    }
    others = [await info_of(llama, **{name: value}) for name, value in changes.items()]
    others += [await info_of(tuned), same[0]]
    assert len({each.fingerprint for each in others}) == len(others)


async def test_a_replica_with_an_fp8_cache_cannot_resume_another_s_stream(llama, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", "torch")
    plain, small = [await info_of(llama, kv_cache_dtype=each) for each in ("auto", "fp8")]
    assert plain.fingerprint != small.fingerprint
    # Both have room for a full batch of full contexts, and the model is in float32.
    assert plain.model.cache_bytes == 4 * small.model.cache_bytes


@pytest.mark.slow
async def test_an_adapter_from_the_hub_is_pinned_and_wakes_without_it(llama, tmp_path, hub):
    import peft

    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=32)
    tuned = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(llama), config)
    tuned.save_pretrained(tmp_path / "lora")
    commit = hub.publish("acme/lora", tmp_path / "lora")
    settings = {"adapters": [{"name": "law", "model": "acme/lora"}], "cache": ModelCache(tmp_path)}
    info = await info_of(llama, **settings)
    assert (info.adapters, info.pins) == (["law"], {"acme/lora@main": commit})
    assert info.fingerprint == (await info_of(llama)).fingerprint
    hub.requests.clear()
    async with running(llama, pins=info.pins, **settings) as replica:
        answer = await greedy(replica, PROMPT, adapter="law")
        assert answer == greedy_in_transformers(tuned) != await greedy(replica, PROMPT)
    assert hub.requests == []


PATHS = {
    "native": ("llama", {}, None, "runs natively."),
    "transformers": (
        "llama",
        {"hidden_act": "gelu"},
        "The native model does not implement hidden_act: 'gelu'.",
        "runs on transformers' layers, because the native model does not implement hidden_act",
    ),
    "unbatched": ("t5", {}, "It is an encoder-decoder.", "runs unbatched, because it is an"),
}


@pytest.mark.parametrize("path", PATHS)
async def test_info_and_the_log_say_which_path_runs_and_why(tiny, caplog, path):
    family, fields, reason, logged = PATHS[path]
    caplog.set_level(logging.INFO)
    info = await info_of(tiny(family, **fields))
    assert (info.model.execution_path, info.model.execution_path_reason) == (path, reason)
    assert info.is_batched == (path != "unbatched")
    assert logged in caplog.text


REFUSED = {
    "an unknown type": ({"model_type": "novel"}, {}, "UnsupportedModel: .*'novel' is unknown"),
    "Whisper": ({"model_type": "whisper"}, {}, "UnsupportedModel: .*is for audio"),
    "speculation": (
        {"model_type": "t5", "is_encoder_decoder": True},
        {"speculate": 3},
        "InvalidSpec: speculate .*because it is an encoder-decoder",
    ),
}


@pytest.mark.parametrize(("config", "settings", "message"), REFUSED.values(), ids=list(REFUSED))
async def test_a_model_that_cannot_run_costs_no_download(
    llama, tmp_path, hub, config, settings, message
):
    folder = shutil.copytree(llama, tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(config))
    hub.publish("acme/other", folder)
    with pytest.raises(FatalError, match=message):
        await info_of("acme/other", cache=ModelCache(tmp_path), **settings)
    assert hub.downloads == ["config.json"]


async def test_a_quantization_that_cannot_run_costs_no_download(llama, tmp_path, hub):
    folder = shutil.copytree(llama, tmp_path / "model")
    (folder / "quantize_config.json").write_text('{"bits": 2}')
    hub.publish("acme/small", folder)
    with pytest.raises(FatalError, match=r"UnsupportedQuantization: .*2 bits.*GGUF"):
        await info_of("acme/small", cache=ModelCache(tmp_path))
    assert sorted(hub.downloads) == ["config.json", "quantize_config.json"]


async def test_gpt_neox_from_pickled_weights(tmp_path):
    folder = write_tiny_model(tmp_path, "gpt_neox", use_parallel_residual=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    (folder / "model.safetensors").unlink()
    # Old checkpoints also hold what are now constants.
    old = {"gpt_neox.layers.0.attention.bias": torch.ones(1, 1, 8, 8, dtype=torch.bool)}
    torch.save(model.state_dict() | old, folder / "pytorch_model.bin")
    async with running(folder) as replica:
        assert await greedy(replica, PROMPT) == greedy_in_transformers(model)


def memory_of(field):
    rows = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(rows[field].split()[0]) * 1024


async def test_tuning(llama, tmp_path, caplog):
    folder, locked = shutil.copytree(llama, tmp_path / "model"), memory_of("VmLck")
    tuning = {"capacity": 3, "prefill_tokens": 7, "kv_cache_tokens": 90, "gpu_memory_share": 0.5}
    async with running(
        folder, tuning=tuning | {"locks_weights": True, "maps_weights": False}
    ) as replica:
        info, engine = await replica.info(), replica._engine._engine
        assert (info.capacity, info.model.context_length) == (3, 96)
        assert memory_of("VmLck") > locked or "ulimit -l" in caplog.text
        assert str(folder) not in Path("/proc/self/maps").read_text()
        runner, sizes = engine._runner, []
        forward = runner.forward
        runner.forward = lambda batch: sizes.append(len(batch[0].token_ids)) or forward(batch)
        await greedy(replica, PROMPT)
    assert max(sizes) == 7
    assert "The share of GPU memory has no effect" in caplog.text


CODE = {
    "shape.py": """
from transformers import LlamaConfig

class ContraryConfig(LlamaConfig):
    model_type = "contrary"
""",
    "contrary.py": """
from transformers import LlamaForCausalLM
from .shape import ContraryConfig

class Contrary(LlamaForCausalLM):
    config_class = ContraryConfig

    def __init__(self, config):
        super().__init__(config)
        self.lm_head.register_forward_hook(lambda module, inputs, logits: -logits)
""",
}
ANSWER = f"""
import asyncio, pathlib, sys
from tests.runtime.replicas import ModelCache, greedy, running

async def main():
    cache = ModelCache(pathlib.Path(sys.argv[1]))
    async with running("acme/contrary", cache=cache, trust_remote_code=True) as replica:
        print(await greedy(replica, {PROMPT}, 1))

asyncio.run(main())
"""


@pytest.mark.slow
async def test_a_repositorys_code_runs_only_if_trusted_and_needs_no_home(llama, tmp_path, hub):
    folder = shutil.copytree(llama, tmp_path / "model")
    classes = {"AutoConfig": "shape.ContraryConfig", "AutoModelForCausalLM": "contrary.Contrary"}
    edit_config(folder, model_type="contrary", architectures=["Contrary"], auto_map=classes)
    for name, source in CODE.items():
        (folder / name).write_text(source)
    hub.publish("acme/contrary", folder)
    with pytest.raises(FatalError, match=r"UnsupportedModel: .*trustRemoteCode"):
        await info_of("acme/contrary", cache=ModelCache(tmp_path / "cache"))
    assert hub.downloads == ["config.json"]

    # Not even root can make a folder behind a link that leads nowhere.
    (home := tmp_path / "home").symlink_to("nowhere")
    no_home = dict.fromkeys(("HOME", "HF_HOME", "XDG_CACHE_HOME"), str(home))
    environment = {name: value for name, value in os.environ.items() if name != "HF_MODULES_CACHE"}
    output = subprocess.check_output(
        [sys.executable, "-c", ANSWER, tmp_path / "cache"],
        env=environment | no_home | {"TMPDIR": str(tmp_path)},
    )
    original = transformers.AutoModelForCausalLM.from_pretrained(llama)
    assert json.loads(output) == [original(torch.tensor([PROMPT])).logits[0, -1].argmin()]


async def test_a_vision_model_with_no_image_processor_serves_text(vision_model, tmp_path):
    ignore = shutil.ignore_patterns("*processor_config.json")
    folder = shutil.copytree(vision_model(), tmp_path / "model", ignore=ignore)
    assert not (await info_of(folder)).takes_images
