"""Shards of each kind of model give the whole one's logits.

The ranks here are threads that talk over gloo, since a process for each would take seconds.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist
import transformers

from tests.runtime.engine.checkpoints import schedule
from tests.runtime.engine.lora import adapters as lora
from tests.runtime.engine.models.published import TINY, Checkpoint
from tests.runtime.engine.reference import TEXTS, check_batched, reference
from tests.runtime.engine.runners.transformers.families import DEEPSEEK_V3, NEMOTRON_H, TOWER
from tests.tiny_quantized import write_quantized
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.distributed.group import _LOOPBACK_ONLY, ProcessGroup
from wakeful_runtime.engine.distributed.launch import check_plan
from wakeful_runtime.engine.distributed.worker import Worker
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.model_store.config import read_config
from wakeful_runtime.tuning import Tuning

pytestmark = pytest.mark.slow


class Threads:
    def __init__(self, folder, size, store_path, adapters=None, **settings):
        self._pool = ThreadPoolExecutor(size)
        self._ranks = [Worker(number, lambda: None) for number in range(size)]

        def join(number):
            store, timeout = dist.FileStore(store_path, size), timedelta(seconds=120)
            # Only a group's collectives, and not its backend's, are operators that a graph records.
            handle, gloo = (
                dist.ProcessGroup(store, number, size),
                dist.ProcessGroup.BackendType.GLOO,
            )
            backend = dist.ProcessGroupGloo(store, number, size, timeout)
            handle._register_backend(torch.device("cpu"), gloo, backend)
            handle._set_default_backend(gloo)
            return ProcessGroup(number, size, handle)

        arguments = (folder, RuntimeSettings(model=str(folder), **settings), Tuning(), 1)
        for rank, group in zip(self._ranks, self._pool.map(join, range(size)), strict=True):
            rank.group = group
        # Loading changes torch's globals, so ranks take turns. It runs the model only for shapes.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(dist, "all_reduce", lambda *_, **__: None)
            patch.setattr(dist, "all_gather", lambda parts, *_, **__: [x.zero_() for x in parts])
            self.shards = [rank.load(*arguments) for rank in self._ranks]
        for name, adapter in (adapters or {}).items():
            self.shards = [rank.add_adapter(name, adapter) for rank in self._ranks]
        self.info = self.shards[0]
        self.each(lambda rank: rank.allocate(64 * len(self.info.cache_groups), 1024))

    def each(self, call):
        return list(self._pool.map(call, self._ranks))

    def forward(self, spans):
        return self.each(lambda rank: np.asarray(rank.forward([], spans)))[0]


@pytest.fixture
def shard(monkeypatch, tmp_path):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", _LOOPBACK_ONLY["GLOO_SOCKET_IFNAME"])

    def shard(folder, size, **settings):
        return Threads(folder, size, f"{tempfile.mkdtemp(dir=tmp_path)}/store_path", **settings)

    return shard


BIASES = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": False}
# Each with its ranks, and the key-value heads that each of them keeps.
MODELS = {
    "biases count once": ("llama", BIASES | {"intermediate_size": 101}, 2, 1),
    "fewer key-value heads than ranks": ("llama", {}, 4, 1),
    "a norm for each head": ("qwen3", {}, 2, 1),
    "sliding windows, and norms after each block": ("gemma3_text", {}, 2, 1),
    "scaled embeddings and soft caps": ("gemma2", {}, 2, 1),
    "gathered queries, keys and values": ("phi3", {}, 2, 1),
    "the same, with fewer heads than ranks": ("phi3", {}, 4, 1),
    "queries, keys and values in turns": ("gpt_neox", {}, 2, 2),
    "experts": ("mixtral", {}, 2, 1),
}
HEAD_DIMS = {"qwen3": 32, "gemma3_text": 32}


@pytest.mark.parametrize(("family", "overrides", "size", "keys"), MODELS.values(), ids=list(MODELS))
def test_shards_give_the_logits_of_the_whole(
    tiny, shard, monkeypatch, family, overrides, size, keys
):
    monkeypatch.setenv("WAKEFUL_KERNELS", "torch")  # as on a GPU
    folder = tiny(family, **overrides)
    ranks = shard(folder, size)
    check_batched(ranks, reference(folder))
    whole = (folder / "model.safetensors").stat().st_size
    for info in ranks.shards:
        assert 0.9 < info.weight_bytes * size / whole < 1.2
        layers, floats = (
            max(len(group.layers) for group in info.cache_groups),
            2 * keys * HEAD_DIMS.get(family, 16),
        )
        assert info.block_bytes == info.block_size * layers * floats * 4


def graph_sizes(rank):
    return [size.num_rows for size in rank.runner._graphs._graphs]


@pytest.mark.parametrize("family", ["llama", "gpt_neox"], ids=["native", "transformers"])
def test_ranks_capture_the_same_graphs_with_their_collectives(tiny, shard, simulated, family):
    ranks = shard(tiny(family), 2)
    ranks.each(lambda rank: rank.start_graphs(8))
    assert ranks.each(Worker.capture_next_graph) == [True, True]
    assert ranks.each(graph_sizes) == [[8, 1]] * 2
    check_batched(ranks, reference(tiny(family)))
    first, second = ranks.each(graph_sizes)
    assert first == second


def test_a_size_that_one_rank_cannot_capture_is_tried_by_none(tiny, shard, simulated):
    ranks, text = shard(tiny("llama"), 2), TEXTS[0][:4]
    ranks._ranks[1].runner._graphs._prepare = lambda batch: len(batch.token_ids) <= 2
    for count in (2, 4):
        logits = ranks.forward([schedule(ranks, 0, text[:count], 0, [0], count)])
    assert ranks.each(graph_sizes) == [[2]] * 2
    np.testing.assert_allclose(logits, reference(tiny("llama"))(text), atol=2e-4)


@pytest.mark.parametrize("step", ["_new_graph", "_compare"])
def test_a_graph_that_fails_on_one_rank_is_used_by_none(tiny, shard, simulated, caplog, step):
    ranks = shard(tiny("llama"), 2)
    ranks.each(lambda rank: rank.start_graphs(8))
    graphs = ranks._ranks[1].runner._graphs

    def fail_at_the_end(*arguments):
        getattr(type(graphs), step)(graphs, *arguments)
        delattr(graphs, step)
        raise RuntimeError("the card said no")

    setattr(graphs, step, fail_at_the_end)
    assert ranks.each(Worker.capture_next_graph) == [True, True]
    assert ranks.each(graph_sizes) == [[8]] * 2
    assert "(it failed on another rank)" in caplog.text
    logits = ranks.forward([schedule(ranks, 0, TEXTS[0][:1], 0, [0], 1)])
    np.testing.assert_allclose(logits, reference(tiny("llama"))(TEXTS[0][:1]), atol=2e-4)


@pytest.mark.parametrize("kernels", ["native", "torch"])
@pytest.mark.parametrize(("family", "size"), [("qwen2", 2), ("gemma3_text", 4)])
def test_a_native_model_shards_its_adapters(
    tiny, shard, tmp_path, monkeypatch, family, size, kernels
):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    adapters = lora.write_adapters(tmp_path, tiny(family), [lora.ALL, lora.ENDS])
    ranks = shard(tiny(family), size, adapters=adapters)
    lora.check_mixed_batch(ranks, adapters, lora.references(tiny(family), adapters))


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_native_ranks_need_not_divide_the_experts(tiny, shard, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    monkeypatch.setenv("WAKEFUL_CPU_RANKS", "2")
    folder = tiny("mixtral", num_local_experts=3, hidden_act="silu")
    check_plan(read_config(folder), RuntimeSettings(model=str(folder)))
    ranks = shard(folder, 2)
    assert ranks.info.fallback_reason is None
    check_batched(ranks, reference(folder))


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_a_quantized_checkpoint_is_sharded_as_it_is(tiny, shard, simulated, tmp_path, method):
    original = tiny("llama", hidden_size=128, intermediate_size=256)
    packed, floats = write_quantized(original, tmp_path, method)
    ranks = shard(packed, 2, dtype="float16")
    assert {(x.quantization, x.is_expanded, x.fallback_reason) for x in ranks.shards} == {
        ("int4", False, None)
    }
    text = TEXTS[0][:12]
    logits, expected = (
        ranks.forward([schedule(ranks, 0, text, 0, [0], 12)]),
        reference(floats)(text),
    )
    assert np.std(logits - expected) < 0.05 * np.std(expected)


@pytest.mark.parametrize("is_stacked", [False, True])
def test_a_rank_reads_only_its_own_experts(tiny, shard, tmp_path, monkeypatch, is_stacked):
    folder = tiny("mixtral")
    if is_stacked:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        model.save_pretrained(folder := tmp_path / "stacked", save_original_format=False)
    stacked, stack = [], torch.stack
    with monkeypatch.context() as patch:
        patch.setattr(torch, "stack", lambda xs, **how: stacked.append(len(xs)) or stack(xs, **how))
        ranks = shard(folder, 2)
    assert set(stacked) == (set() if is_stacked else {2})
    text = TEXTS[0][:16]
    logits = ranks.forward([ScheduledTokens(0, text, 0, [[0]], 16)])
    np.testing.assert_allclose(logits, reference(folder)(text), atol=2e-4)


def test_the_language_model_of_one_that_takes_images(vision_model, shard):
    folder, text = vision_model("llava"), [token + 5 for token in range(16)]
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    expected = model(torch.tensor([text])).logits[0].detach()
    logits = shard(folder, 2).forward([ScheduledTokens(0, text, 0, [[0]], 16)])
    np.testing.assert_allclose(logits, expected, atol=2e-4)


@pytest.mark.parametrize("checkpoint", [DEEPSEEK_V3, NEMOTRON_H], ids=["latent", "recurrent"])
def test_latent_and_recurrent_layers(shard, tmp_path, checkpoint):
    folder = checkpoint.write(tmp_path / "model").folder
    ranks = shard(folder, 2)
    assert ranks.info.is_batched
    check_batched(ranks, reference(folder), tolerance=5e-4)


def test_a_wrapper_that_transformers_runs(shard, tmp_path):
    fields = {"text_config": TINY | {"sliding_window": 20}, "vision_config": TOWER}
    written, text = Checkpoint("aya_vision", fields).write(tmp_path / "model"), TEXTS[0][:16]
    ranks = shard(written.folder, 2)
    logits = ranks.forward([schedule(ranks, 0, text, 0, [0], 16)])
    expected = written.model(torch.tensor([text])).logits[0].detach()
    np.testing.assert_allclose(logits, expected, atol=2e-4)


def test_a_model_that_is_not_batched(tiny, shard):
    folder = tiny("llama")
    ranks = shard(folder, 4, rope_scaling={"type": "dynamic", "factor": 2})
    assert not ranks.shards[0].is_batched
    text = TEXTS[0][:9]
    logits = [
        ranks.forward([ScheduledTokens(0, text[start:end], start, [], 1)])
        for start, end in [(0, 8), (8, 9)]
    ]
    np.testing.assert_allclose(np.concatenate(logits), reference(folder)(text)[-2:], atol=2e-4)


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_each_rank_quantizes_its_shard(tiny, shard, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    folder = tiny("mixtral", hidden_size=128, intermediate_size=128)
    ranks = shard(folder, 2, quantize="int8")
    for info in ranks.shards:
        assert info.quantization == "int8"
        assert info.weight_bytes < 0.4 * info.original_weight_bytes
    text = TEXTS[0][:30]
    logits, expected = (
        ranks.forward([ScheduledTokens(0, text, 0, [[0, 1]], 30)]),
        reference(folder)(text),
    )
    errors = np.linalg.norm(logits - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert 1e-4 < np.median(errors) < 0.1
