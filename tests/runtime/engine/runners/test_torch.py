"""The torch runner gives transformers' logits, by each of its paths."""

import numpy as np
import pytest
import torch

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.lora import adapters as peft
from tests.runtime.engine.lora.adapters import load_with
from tests.runtime.engine.reference import BATCHED, TEXTS, check_batched, reference
from tests.tiny_quantized import write_quantized
from wakeful_runtime.engine.ops.torch import cuda, gather_attention
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.torch import NativeTorchModel
from wakeful_runtime.engine.runners.transformers.batched import TransformersModel
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight

pytestmark = pytest.mark.slow

FAMILIES = {
    "Llama with biases": NativeTorchModel,
    "Llama with odd widths": NativeTorchModel,
    "Qwen2 with a window in some layers": NativeTorchModel,
    "Qwen3": NativeTorchModel,
    "Gemma 3": NativeTorchModel,
    "YaRN": NativeTorchModel,
    "Gemma 2": TransformersModel,
    "GPT-2": TransformersModel,
}
LONG = {"max_position_embeddings": 1024}


@pytest.mark.parametrize(("name", "model"), FAMILIES.items(), ids=list(FAMILIES))
def test_float32_is_exact_in_graphs(tiny, gpus, fallbacks, monkeypatch, name, model):
    # So that these short texts are computed in several chunks.
    monkeypatch.setattr(gather_attention, "_MAX_KEYS", 1024)
    monkeypatch.setattr(gather_attention, "_MAX_SCORES", 30_000)
    _, family, overrides = BATCHED[name]
    runner = load(tiny(family, **overrides), gpus=gpus)
    assert (type(runner.model), runner.info.block_size) == (model, 16)
    check_batched(runner, reference(tiny(family, **overrides)), tolerance=5e-4)
    assert not fallbacks()


def error_of(runner, floats):
    """The worst of a few steps, which cross the end of a block and of a graph's reach."""
    texts, logits, errors = [TEXTS[0] + TEXTS[1], *TEXTS[1:]], reference(floats), []
    expected = [logits(text) for text in texts]
    size = runner.info.block_size
    blocks = np.random.default_rng(0).permutation(120).reshape(3, -1)
    ends = [0, 0, 0]
    for counts in ([510, 254, 0], [1, 1, 20], [1, 1, 1], [1, 4, 1], [1, 1, 1], [1, 0, 0]):
        scheduled = [
            schedule(
                runner,
                n,
                texts[n][end : end + count],
                end,
                blocks[n, : 600 // size + 1],
                min(count, 4),
            )
            for n, (end, count) in enumerate(zip(ends, counts, strict=True))
            if count
        ]
        ends = [end + count for end, count in zip(ends, counts, strict=True)]
        wanted = [
            expected[x.sequence_id][: ends[x.sequence_id]][-x.num_logits :] for x in scheduled
        ]
        wanted = np.concatenate(wanted)
        errors.append(np.std(np.asarray(runner.forward(scheduled)) - wanted) / np.std(wanted))
    return max(errors)


@pytest.mark.parametrize("family", ["llama", "mistral", "gemma3_text", "phi3"])
def test_16_bits_replay_graphs(tiny, gpus, needs, fallbacks, family):
    needs(8, 0)
    runner = load(tiny(family, **LONG), 120, gpus=gpus, dtype="float16")
    assert error_of(runner, tiny(family, **LONG)) < 0.01
    assert not fallbacks()
    # Only gathering needs a graph for each length.
    shorter = set() if gpus else {(4, 512)}
    assert {size[:2] for size in runner._graphs._graphs} == {
        (1, 1024),
        (4, 1024),
        (8, 1024),
    } | shorter


def test_a_model_that_waits_for_its_results_runs_without_graphs(tiny, gpus, fallbacks):
    _, family, overrides = BATCHED["a rope that is not native"]
    runner = load(tiny(family, **overrides), gpus=gpus)
    check_batched(runner, reference(tiny(family, **overrides)), tolerance=5e-4)
    assert [each[:7] for each in fallbacks()] == ["A graph"]


def test_a_size_that_cannot_be_captured_leaves_the_others(tiny, gpus, fallbacks):
    runner, logits = load(tiny("llama"), gpus=gpus), reference(tiny("llama"))
    capture, attempts = runner._graphs._capture, []

    def fail_the_second(work):
        attempts.append(work)
        if len(attempts) == 2:
            raise torch.OutOfMemoryError
        return capture(work)

    runner._graphs._capture = fail_the_second
    for count in (1, 2, 4, 2):
        scheduled = ScheduledTokens(0, TEXTS[0][:count], 0, [[1]], 1)
        (actual,) = np.asarray(runner.forward([scheduled]))
        np.testing.assert_allclose(actual, logits(TEXTS[0][:count])[-1], atol=5e-4)
    assert (len(attempts), [size.num_rows for size in runner._graphs._graphs]) == (3, [1, 4])
    assert [each[:18] for each in fallbacks()] == ["A graph for 2 rows"]


def test_experts(tiny, gpus):
    check_batched(load(tiny("mixtral"), gpus=gpus), reference(tiny("mixtral")), tolerance=5e-4)


QUANTIZED = {
    "int8": ("llama", "eetq", "int8", 0.07, 0.56),
    "int4": ("qwen2", "bitsandbytes-nf4", "int4", 0.5, 0.6),
    "fp8": ("llama", "fp8", "fp8", 0.25, 0.56),
    "int8 under transformers' layers": ("gpt2", "int8", "int8", 0.07, 0.7),
    "int4 under transformers' layers": ("phi3", "int4", "int4", 0.5, 0.6),
}


@pytest.mark.parametrize("case", QUANTIZED.values(), ids=list(QUANTIZED))
def test_quantized_weights(tiny, gpus, needs, fallbacks, monkeypatch, case):
    family, quantize, kernel, error, share = case
    needs(8, 0)
    monkeypatch.delattr(KernelWeight, "dense")
    folder = tiny(family, **LONG)
    runner = load(folder, 120, gpus=gpus, dtype="float16", quantize=quantize)
    assert error_of(runner, folder) < error
    # Inputs are padded to whole tiles of 128, so the saving shows only in a wider model.
    widths = {"n_embd": 128} if family == "gpt2" else {"hidden_size": 128, "intermediate_size": 128}
    info = load(tiny(family, **widths), gpus=gpus, dtype="float16", quantize=quantize).info
    assert info.quantization == kernel
    assert info.weight_bytes < share * info.original_weight_bytes
    assert not fallbacks()


PACKED = {
    "GPTQ with act-order": ("llama", "gptq", {"desc_act": True}, "int4"),
    "AWQ": ("mistral", "awq", {}, "int4"),
    "GPTQ's experts": ("mixtral", "gptq", {"sym": True}, "int4"),
    "8 bits": ("llama", "gptq", {"bits": 8, "group_size": -1}, "int8"),
}


@pytest.mark.parametrize(("family", "method", "how", "kernel"), PACKED.values(), ids=list(PACKED))
def test_packed_checkpoints(tiny, tmp_path, gpus, needs, family, method, how, kernel):
    needs(8, 0)
    packed, floats = write_quantized(tiny(family, **LONG), tmp_path, method, **how)
    runner = load(packed, 120, gpus=gpus, dtype="float16")
    assert (runner.info.quantization, runner.info.is_expanded) == (kernel, False)
    assert error_of(runner, floats) < 0.05


@pytest.mark.parametrize(
    ("family", "kinds"), [("qwen2", [peft.ALL, peft.UNEVEN, peft.ENDS]), ("phi3", [peft.ALL])]
)
def test_a_batch_of_mixed_adapters(tiny, tmp_path, gpus, fallbacks, family, kinds):
    adapters = peft.write_adapters(tmp_path, tiny(family), kinds)
    runner = load_with(tiny(family), adapters, gpus=gpus)
    peft.check_mixed_batch(runner, adapters, peft.references(tiny(family), adapters))
    assert not fallbacks()
    runner.profile_run()


def test_graphs_follow_adapters_that_come_and_go(tiny, tmp_path, gpus, fallbacks, monkeypatch):
    monkeypatch.setattr("wakeful_runtime.engine.runners.cuda_graphs._MAX_MISSES", 0)
    adapters = peft.write_adapters(tmp_path, tiny("qwen2"), [peft.UNEVEN, peft.ALL])
    runner = load_with(tiny("qwen2"), {}, gpus=gpus)
    runner.start_graphs(1)
    plain, replayed = dict(runner._graphs._graphs), set()
    remove = runner.remove_adapter

    def remove_adapter(name):
        replayed.update(size.num_adapters for size in runner._graphs._graphs)
        remove(name)

    monkeypatch.setattr(runner, "remove_adapter", remove_adapter)
    peft.check_swapping(runner, adapters, peft.references(tiny("qwen2"), adapters))
    assert replayed == {0, 2}
    assert plain
    assert all(runner._graphs._graphs[size] is graph for size, graph in plain.items())
    assert not fallbacks()


def test_a_sequence_with_nan_in_its_blocks_spoils_no_other(tiny, gpus):
    runner, logits = load(tiny("llama"), gpus=gpus), reference(tiny("llama"))
    with torch.inference_mode():
        for layer in runner.kv_cache.pages:
            layer.fill_(torch.nan)
    scheduled = [
        ScheduledTokens(0, TEXTS[0][:3], 0, [[1]], 1),
        ScheduledTokens(1, [7], 40, [[0, 2, 3]], 1),
    ]
    healthy, spoiled = np.asarray(runner.forward(scheduled))
    np.testing.assert_allclose(healthy, logits(TEXTS[0][:3])[-1], atol=5e-4)
    assert np.isnan(spoiled).all()


def test_a_graph_that_gives_wrong_results_costs_no_answer(
    tiny, tmp_path, simulated, fallbacks, monkeypatch
):
    monkeypatch.setattr(cuda, "graph_capturer", lambda _: lambda work: work() or (lambda: None))
    packed, floats = write_quantized(tiny("mistral", **LONG), tmp_path, "awq")
    runner = load(packed, 120, dtype="float16", quantize="int4")
    assert error_of(runner, floats) < 0.05
    assert (runner.info.quantization, runner.info.is_expanded) == ("int4", False)
    assert fallbacks() == [
        "A graph for 4 rows of up to 512 tokens",
    ]
