"""Latent, chunked, sparse and recurrent layers give transformers' logits through the engine."""

import numpy as np
import pytest
import torch

from tests.runtime.engine.lora.adapters import with_peft, write_adapter
from tests.runtime.engine.models.engines import PartlyWrongProposer, Served, allocated
from tests.runtime.engine.models.harness import LONG_PROMPT, PROMPTS, expected_logits, median_error
from tests.runtime.engine.models.published import TINY, Checkpoint, needs_pinned_transformers
from tests.runtime.engine.runners.transformers.families import (
    DEEPSEEK_V3,
    FAMILIES,
    MAMBA,
    MIMO,
    NEMOTRON_H,
    QWEN4,
    RELATIVES,
)
from tests.runtime.engine.runners.transformers.serving import check, load_batched
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.ops.torch import sparse_attention
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.engine.runners.transformers import indexer
from wakeful_runtime.engine.runners.transformers.probe import prepare_for_batches
from wakeful_runtime.engine.runners.transformers.step import CannotBatch

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("checkpoint", FAMILIES.values(), ids=list(FAMILIES))
def test_how_a_family_is_scheduled_changes_nothing(write, checkpoint, kernels):
    written = write(checkpoint)
    runner = allocated(load_batched(written.folder))
    chunked = Served(runner)
    expected = chunked.complete(PROMPTS, 8)
    check(written.model, expected)

    def check_same(completions):
        for actual, wanted in zip(completions, expected, strict=True):
            np.testing.assert_allclose(actual.logits, wanted.logits, atol=5e-4)

    cached = chunked.complete(PROMPTS, 8)
    assert cached[-1].cached_tokens > 0
    check_same(cached)

    drafted = Served(runner, proposer=PartlyWrongProposer(expected))
    check_same(drafted.complete(PROMPTS, 8))
    assert drafted.engine.num_draft_tokens > drafted.engine.num_accepted_tokens > 0

    check(written.model, Served(runner, chunks=(512, 512)).complete([LONG_PROMPT], 2))

    cramped = Served(runner, cache_tokens=48)
    check(written.model, cramped.complete([LONG_PROMPT[:12], LONG_PROMPT[12:26]], 24))
    # A model with no attention needs no more memory as its sequences grow.
    assert (cramped.engine.scheduler.preemptions > 0) == bool(runner.info.cache_groups)


@pytest.mark.parametrize("checkpoint", RELATIVES.values(), ids=list(RELATIVES))
def test_other_families_with_such_layers(write, checkpoint):
    written = write(checkpoint)
    check(written.model, Served(allocated(load_batched(written.folder))).complete(PROMPTS[1:], 3))


def test_sparse_attention_in_chunks_of_rows(write, monkeypatch):
    monkeypatch.setattr(indexer, "_MAX_SCORES", 500)
    monkeypatch.setattr(sparse_attention, "_MAX_GATHERED", 10_000)
    served = Served(allocated(load_batched(write(QWEN4).folder)), chunks=(512, 512))
    check(write(QWEN4).model, served.complete(PROMPTS[2:], 2))


@pytest.mark.parametrize(("backend", "copies"), [("native", 2), ("torch", 1)])
def test_only_the_latent_is_cached(write, monkeypatch, backend, copies):
    monkeypatch.setenv("WAKEFUL_KERNELS", backend)
    info = load_batched(write(DEEPSEEK_V3.having(qk_rope_head_dim=16)).folder).info
    layers, latent, rotated, float32 = 2, 32, 16, 4
    assert info.block_bytes == info.block_size * layers * copies * (latent + rotated) * float32


@pytest.mark.parametrize(
    ("checkpoint", "targets"),
    [(DEEPSEEK_V3, ["q_b_proj", "kv_b_proj", "o_proj"]), (NEMOTRON_H, ["in_proj", "q_proj"])],
    ids=["latent", "recurrent"],
)
def test_an_adapter_beside_the_base_model(write, tmp_path, checkpoint, targets, kernels):
    written = write(checkpoint)
    write_adapter(tmp_path, written.copy_of_model(), target_modules=targets, r=5, lora_alpha=7)
    runner = load_batched(written.folder)
    runner.add_adapter("tuned", tmp_path)
    tuned, base = Served(allocated(runner)).complete(PROMPTS[1:3], 4, ["tuned", None])
    check(with_peft(written.copy_of_model(), tmp_path), [tuned])
    check(written.model, [base])
    assert np.abs(tuned.logits - expected_logits(written.model, tuned)).max() > 0.02


NEEDS_MAMBA = needs_pinned_transformers("has other Mamba layers")
# Experts that transformers runs one by one make the host wait, so these have none.
CAPTURED = {
    "latent": DEEPSEEK_V3.having(first_k_dense_replace=2),
    "hybrid": pytest.param(NEMOTRON_H.having(hybrid_override_pattern="M-*M-"), marks=NEEDS_MAMBA),
    "no attention": pytest.param(MAMBA, marks=NEEDS_MAMBA),
    "sinks": MIMO.having(mlp_layer_types=["dense"] * 2),
    "chunks": Checkpoint(
        "llama4_text", FAMILIES["Llama4"].fields["text_config"] | {"moe_layers": []}
    ),
}


@pytest.mark.parametrize("checkpoint", CAPTURED.values(), ids=list(CAPTURED))
def test_bfloat16_in_cuda_graphs(write, checkpoint, gpus, fallbacks):
    written = write(checkpoint)
    runner = allocated(load_batched(written.folder, gpus=gpus, dtype="bfloat16"))
    completions = Served(runner, chunks=(64, 64)).complete(PROMPTS[1:3], 6)
    assert median_error(written.model, completions) < 0.1
    assert not fallbacks()
    assert runner._graphs._graphs


@pytest.mark.parametrize(
    "checkpoint", [pytest.param(NEMOTRON_H, marks=NEEDS_MAMBA), QWEN4], ids=["experts", "sparse"]
)
def test_a_step_that_no_graph_can_replay_advances_its_state_once(write, checkpoint, gpus):
    written = write(checkpoint)
    runner = allocated(load_batched(written.folder, gpus=gpus, quantize="int8"))
    assert median_error(written.model, Served(runner).complete(PROMPTS[:1], 10)) < 0.1
    assert not runner._graphs._graphs


@pytest.mark.parametrize(("max_context", "factor"), [(32, 1.0), (None, 3.0)])
def test_long_rope_takes_its_factors_from_the_context(write, max_context, factor):
    def with_factors(short, long):
        scaling = {"type": "longrope", "short_factor": [short] * 8, "long_factor": [long] * 8}
        fields = {"rope_scaling": scaling, "original_max_position_embeddings": 32}
        return write(Checkpoint("phi3", TINY | fields | {"hidden_act": "gelu"}))

    runner = allocated(load_batched(with_factors(1.0, 3.0).folder, max_context=max_context))
    prompts = [prompt for prompt in PROMPTS if len(prompt) + 4 <= runner.info.context_length]
    check(with_factors(factor, factor).model, Served(runner).complete(prompts, 4))


def test_the_replacements_leave_other_models_in_the_process_alone(write):
    written, tokens = write(NEMOTRON_H), torch.tensor([PROMPTS[1]])
    load_batched(written.folder)
    with torch.inference_mode():
        cache = written.model(tokens[:, :-1], use_cache=True).cache
        last = written.model(tokens[:, -1:], cache=cache).logits
        torch.testing.assert_close(last, written.model(tokens).logits[:, -1:], atol=1e-4, rtol=0)


UNBATCHED = {
    "a mask of its own": (Checkpoint("doge", TINY), "needs attention_mask"),
    "a scan of its own": (
        Checkpoint("zamba", TINY | {"num_hidden_layers": 9}),
        "scan of their own",
    ),
}


@pytest.mark.parametrize(("checkpoint", "reason"), UNBATCHED.values(), ids=list(UNBATCHED))
def test_what_cannot_be_batched_says_why_and_still_runs(write, checkpoint, reason):
    written = write(checkpoint)
    runner = load_runner(written.folder, RuntimeSettings(model="m"), threads=1)
    assert not runner.info.is_batched
    assert reason in runner.info.fallback_reason
    check(written.model, Served(allocated(runner)).complete(PROMPTS[1:2], 2))


def test_a_layer_that_looks_back_in_an_unknown_way_is_found(write):
    model = write(NEMOTRON_H).copy_of_model()
    model.get_input_embeddings().register_forward_hook(lambda _, __, rows: rows.cumsum(dim=1))
    with pytest.raises(CannotBatch, match="in a way of its own"):
        prepare_for_batches(model)
