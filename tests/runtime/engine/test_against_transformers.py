"""The whole engine on real runners, against transformers' own `generate` in float32."""

import asyncio
import json
from functools import partial

import numpy as np
import pytest

from tests.runtime.engine.fakes import make_sequence, run
from tests.runtime.serving import load_model
from tests.tiny_models import FAMILIES, VOCAB_SIZE, write_tiny_model
from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.sampling import SamplingParams
from wakeful_runtime.engine.spec_decode.cost_model import SpeculationCostModel
from wakeful_runtime.engine.spec_decode.proposer import DraftBudget

pytestmark = pytest.mark.slow


load_folder = partial(load_model, dtype="float32")


def generate(folder, prompts, new_tokens):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

    is_seq2seq = getattr(AutoConfig.from_pretrained(folder), "is_encoder_decoder", False)
    auto = AutoModelForSeq2SeqLM if is_seq2seq else AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    model.generation_config.eos_token_id = None
    options = {"max_new_tokens": new_tokens, "do_sample": False}
    inputs = (torch.tensor([prompt]) for prompt in prompts)
    outputs = (
        model.generate(ids, attention_mask=torch.ones_like(ids), **options) for ids in inputs
    )
    return [output[0, -new_tokens:].tolist() for output in outputs]


def complete(engine, prompts, new_tokens, **options):
    sequences = [
        make_sequence(id_, each, new_tokens, **options) for id_, each in enumerate(prompts)
    ]
    tokens, ends = run(engine, *sequences)
    return [tokens[each.id] for each in sequences], sum(end.cached_tokens for end in ends.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_with_cache_hits_and_preemption(tmp_path, family):
    folder = write_tiny_model(tmp_path, family)
    random = np.random.default_rng(0)
    prompts = [random.integers(3, VOCAB_SIZE, length).tolist() for length in (1, 17, 31, 75)]
    expected = generate(folder, prompts, 24)

    roomy = load_folder(folder).engine
    assert complete(roomy, prompts, 24) == (expected, 0)
    again, cached_tokens = complete(roomy, prompts, 24)
    assert (again, cached_tokens > 0) == (expected, roomy.info.is_batched)

    info = roomy.info
    if not info.cache_groups:
        return  # With no attention a sequence does not grow, and so is never preempted.
    cache_bytes = info.block_bytes * len(info.cache_groups) * 112 // info.block_size
    cramped = load_folder(folder, cache_bytes).engine
    assert complete(cramped, prompts, 24)[0] == expected
    assert cramped.scheduler.preemptions > 0


def test_a_real_model_alone_and_in_a_batch_of_mixed_lengths(smollm):
    loaded = load_folder(smollm)
    requests = [
        GenerateRequest(prompt="The river runs"),
        GenerateRequest(messages=[{"role": "user", "content": "日本の首都はどこですか?"}]),
        GenerateRequest(prompt="One potato, two potatoes, three potatoes, four. " * 12 + "Why"),
    ]
    prompts = [asyncio.run(loaded.preprocessor.prepare(each, seed=0)).tokens for each in requests]
    expected = generate(smollm, prompts, 8)
    assert complete(loaded.engine, prompts, 8) == (expected, 0)
    assert [complete(loaded.engine, [each], 8)[0][0] for each in prompts] == expected


@pytest.mark.parametrize(
    "sampling", [SamplingParams(temperature=0), SamplingParams(temperature=0.3, top_p=0.9)]
)
@pytest.mark.parametrize("proposer", ["lookup", "draft"])
def test_speculation_changes_no_token(tmp_path, tiny_llama, monkeypatch, proposer, sampling):
    monkeypatch.setattr(
        SpeculationCostModel, "budget", lambda *_: DraftBudget(0.01, may_prefill=True)
    )
    draft = write_tiny_model(tmp_path, dtype="bfloat16")
    prompts = [[5, 6, 7, 8] * 9, [9]]
    speculate = 4 if proposer == "lookup" else {"model": str(draft)}
    engine = load_folder(tiny_llama, speculate=speculate).engine
    baseline = load_folder(tiny_llama).engine
    assert complete(engine, prompts, 150, sampling=sampling) == complete(
        baseline, prompts, 150, sampling=sampling
    )
    assert engine.num_draft_tokens >= engine.num_accepted_tokens > 0


def test_a_draft_with_another_tokenizer_is_refused_by_name(tmp_path, tiny_llama):
    path = write_tiny_model(tmp_path) / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    path.write_text(json.dumps(tokenizer))
    with pytest.raises(FatalError, match=f"InvalidSpec: The draft model {tmp_path} .*tokenizer"):
        load_folder(tiny_llama, speculate={"model": str(tmp_path)})


def test_speculation_is_refused_on_an_unbatched_model(tmp_path):
    with pytest.raises(FatalError, match=f"InvalidSpec: speculate .*{tmp_path} .*unbatched"):
        load_folder(write_tiny_model(tmp_path, "t5"), speculate=3)
