"""What cannot be sharded is refused by name, before its weights are downloaded."""

import json
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub import constants

from tests.hub import Hub
from tests.runtime.engine.lora.adapters import ALL, base_model, write_adapter
from tests.tiny_models import FAMILIES
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.runner import ShardedRunner
from wakeful_runtime.engine.runner import ModelInfo
from wakeful_runtime.engine.startup.loading import load
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore

pytestmark = pytest.mark.slow


def config(family, like=None, **fields):
    return {"model_type": family, **FAMILIES[like or family], **fields}


LLAMA = config("llama")
ADAPTER = {"adapters": [{"name": "a", "model": "acme/adapter"}]}
GPTQ = {"quantization_config": {"quant_method": "gptq", "bits": 4}}
BITSANDBYTES = {"quantization_config": {"load_in_8bit": True}}
CODE = {"auto_map": {"AutoModelForCausalLM": "own.Model"}}
REFUSALS = {
    "no plan": (config("gpt2"), {}, "UnsupportedModel: gpus is 2, but .* no plan .* gpt2 model"),
    "a plan for no layer": (config("gpt_oss", "mixtral"), {}, "no plan for sharding a gpt_oss"),
    "an unknown family": (config("novel", "llama"), {}, "'novel' is unknown to transformers"),
    "an unknown way to split": (
        config("llama4_text", "llama"),
        {},
        r"llama4_text models splits \S+ in a way \(moe_tp_experts\)",
    ),
    "odd heads": (
        config("llama", hidden_size=72, num_attention_heads=9, num_key_value_heads=3),
        {},
        "9 attention heads and 3 key-value heads do not divide by 2. Set it to 1, 3 or 9, or use",
    ),
    "odd key-value heads": (
        config("llama", hidden_size=72, num_attention_heads=6, num_key_value_heads=3),
        {},
        "3 key-value heads do not divide by 2. Set it to 1, 3 or 6",
    ),
    "odd experts on transformers' layers": (
        config("mixtral", num_local_experts=3, hidden_act="gelu"),
        {},
        "3 experts do not divide by 2",
    ),
    "odd heads of linear attention": (
        {"model_type": "qwen3_5_text", "linear_num_key_heads": 3, "linear_num_value_heads": 6},
        {},
        "3 key heads of linear attention do not divide by 2. Set it to 1, or",
    ),
    "an encoder-decoder": (config("t5", is_encoder_decoder=True), {}, "an encoder-decoder"),
    "an encoder": (config("bert", "gpt_neox", architectures=["BertModel"]), {}, "made to embed"),
    "packed weights": (
        config("gemma2") | GPTQ,
        {},
        "UnsupportedQuantization: .* transformers' layers",
    ),
    "bitsandbytes": (LLAMA | BITSANDBYTES, {}, "UnsupportedQuantization: .* a bitsandbytes check"),
    "its own code": (LLAMA | CODE, {"trust_remote_code": True}, "trustRemoteCode"),
    "adapters": (config("gemma2"), ADAPTER, "InvalidSpec: gpus is 2, but adapters cannot"),
    "a draft": (LLAMA, {"speculate": {"model": "acme/d"}}, "InvalidSpec: .* speculate.model"),
    "too few GPUs": (LLAMA, {"gpus": 4}, "GPUUnavailable: gpus is 4, .* sees only 2"),
}
VARIABLES = {
    "a word": ("two", 0, "InvalidSpec: WAKEFUL_CPU_RANKS is 'two'"),
    "zero": ("0", 0, "InvalidSpec: WAKEFUL_CPU_RANKS is '0'"),
    "with a GPU": ("2", 1, "InvalidSpec: WAKEFUL_CPU_RANKS shards on the CPU, but gpus is 1"),
    "heads": (" 3 ", 0, r"WAKEFUL_CPU_RANKS is 3, but .* by 3\. Set it to 1, 2 or 4\.$"),
}


@pytest.fixture(scope="module")
def adapter(tiny, tmp_path_factory):
    return write_adapter(tmp_path_factory.mktemp("adapter"), base_model(tiny("llama")), **ALL)


@pytest.fixture
def refuse(tiny, adapter, tmp_path, monkeypatch):
    whole = tiny("llama")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def refuse(fields, settings, message):
        (folder := tmp_path / "model").mkdir()
        for name in ("model.safetensors", "tokenizer.json"):
            (folder / name).write_bytes((whole / name).read_bytes())
        (folder / "config.json").write_text(json.dumps(fields))
        with Hub({"acme/tiny": folder, "acme/adapter": adapter}) as hub:
            monkeypatch.setenv("HF_ENDPOINT", hub.url)
            store = ModelStore(cache := ModelCache(tmp_path / "cache"), {}, lambda _: None)
            with pytest.raises(FatalError, match=message):
                load(RuntimeSettings(model="acme/tiny", **settings), store)
            cache.close()
            assert "model.safetensors" not in hub.downloads

    return refuse


@pytest.mark.parametrize(("fields", "settings", "message"), REFUSALS.values(), ids=list(REFUSALS))
def test_refusals(refuse, fields, settings, message):
    refuse(fields, {"gpus": 2} | settings, message)


@pytest.mark.parametrize(("value", "gpus", "message"), VARIABLES.values(), ids=list(VARIABLES))
def test_ranks_on_the_cpu(refuse, monkeypatch, value, gpus, message):
    monkeypatch.setenv("WAKEFUL_CPU_RANKS", value)
    refuse(LLAMA, {"gpus": gpus}, message)


def test_gpus_that_differ_in_a_fast_path_are_refused():
    sizes = {"vocab_size": 8, "context_length": 8, "original_weight_bytes": 1, "weight_bytes": 1}
    shards = [ModelInfo(**sizes, dtype="float16", quantization=None)] * 2
    both = {"The matmul kernel"}
    assert ShardedRunner(Mock(collective_rpc=lambda _: [both, both]), shards).info.shards == 2
    uneven = Mock(collective_rpc=lambda _: [both, both | {"The experts kernel"}])
    with pytest.raises(FatalError, match=r"GPUUnavailable: .* can run \(The experts kernel\)\."):
        ShardedRunner(uneven, shards)
