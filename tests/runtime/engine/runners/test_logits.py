"""Every path gives transformers' logits, however the work is cut up."""

import shutil

import numpy as np
import pytest
import torch
import transformers

from tests.runtime.engine.checkpoints import edit_config, load
from tests.tiny_models import FAMILIES, PAD_ID, VOCAB_SIZE
from wakeful_runtime.engine.ops.cpu.kernels.target import Target
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.cpu import CpuModelRunner
from wakeful_runtime.engine.runners.transformers.batched import TransformersRunner
from wakeful_runtime.engine.runners.transformers.kernel_weight import KernelWeight
from wakeful_runtime.engine.runners.transformers.unbatched import UnbatchedRunner

pytestmark = pytest.mark.slow


def rope(kind, **fields):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **fields}}


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 64}
YARN = {"original_max_position_embeddings": 128, "beta_fast": 8, "truncate": False}
LONG_ROPE = rope("longrope", short_factor=[1.0] * 8, long_factor=[3.0] * 8)
LONG_ROPE |= {"original_max_position_embeddings": 32}
ODD = {"hidden_size": 75, "intermediate_size": 101, "head_dim": 22}
ODD |= {"num_attention_heads": 3, "num_key_value_heads": 1}
SOME_SLIDE = {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1}
BATCHED = {
    "Llama": (CpuModelRunner, "llama", {}),
    "Llama with biases": (CpuModelRunner, "llama", {"attention_bias": True, "mlp_bias": True}),
    "Llama with odd widths": (CpuModelRunner, "llama", ODD),
    "Llama 3's rope": (CpuModelRunner, "llama", rope("llama3", **LLAMA3)),
    "linear rope": (CpuModelRunner, "llama", rope("linear", factor=4.0)),
    "Mistral": (CpuModelRunner, "mistral", {}),
    "Qwen2": (CpuModelRunner, "qwen2", {}),
    "Qwen2 with a window in some layers": (CpuModelRunner, "qwen2", SOME_SLIDE),
    "Qwen3": (CpuModelRunner, "qwen3", {}),
    "SmolLM3": (CpuModelRunner, "smollm3", {}),
    "YaRN": (CpuModelRunner, "smollm3", rope("yarn", factor=4.0, **YARN)),
    "a rope that is not fused": (TransformersRunner, "qwen2", rope("dynamic", factor=4.0)),
    "an activation that is not fused": (TransformersRunner, "llama", {"hidden_act": "gelu"}),
    "a window that the family ignores": (
        TransformersRunner,
        "llama",
        {"hidden_act": "gelu", "sliding_window": 4},
    ),
    "Gemma 2": (TransformersRunner, "gemma2", {}),
    "Phi-3": (TransformersRunner, "phi3", {}),
    "Mixtral": (TransformersRunner, "mixtral", {}),
    "GPT-2": (TransformersRunner, "gpt2", {}),
    "GPT-NeoX": (TransformersRunner, "gpt_neox", {}),
    "StarCoder2": (TransformersRunner, "starcoder2", {}),
}
PLAIN = {
    "Falcon": ("falcon", {}),
    "BLOOM": ("bloom", {}),
    "Mamba": ("mamba", {}),
    "T5": ("t5", {}),
    "Phi-3 past LongRoPE's switch": ("phi3", LONG_ROPE),
}
TEXTS = np.random.default_rng(0).integers(3, VOCAB_SIZE, (3, 300)).tolist()


def reference(folder):
    """Gives the logits of every position. A seq2seq model is also given its encoder's input."""
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).model_type == "t5"
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")

    @torch.inference_mode()
    def logits(prompt, answer=()):
        if is_seq2seq:
            decoded = torch.tensor([[PAD_ID, *answer]])
            return model(torch.tensor([prompt]), decoder_input_ids=decoded).logits[0].numpy()
        return model(torch.tensor([[*prompt, *answer]])).logits[0].numpy()

    return logits


def check_batched(runner, logits, tolerance=2e-4):
    a, b, c = TEXTS
    shares_a, guessed = a[:32] + c[:20], b[:9] + c[:4]
    blocks = np.random.default_rng(1).permutation(64).tolist()
    of_a, of_b, of_c = blocks[:19], blocks[20:39], blocks[40:59]
    # Each span is (text, start, end, blocks, logit rows).
    steps = {
        "a chunk with no logits": [(a, 0, 21, of_a, 0)],
        "a chunk beside a prompt": [(a, 21, 45, of_a, 1), (b, 0, 8, of_b, 1)],
        "a shared prefix": [(shares_a, 32, 52, of_a[:2] + of_c, 1), (a, 45, 46, of_a, 1)],
        "wrong guesses": [(a, 46, 47, of_a, 1), (guessed, 8, 13, of_b, 5)],
        "the guesses overwritten": [(b, 9, 10, of_b, 1), (a, 47, 48, of_a, 1)],
        "recomputed in used blocks": [(a, 0, 49, of_c, 1), (b, 10, 11, of_b, 1)],
        "more rows than one run": [
            (b, 11, 300, of_b, 60),
            (c, 0, 5, of_a, 0),
            (a, 49, 50, of_c, 1),
        ],
    }
    for name, step in steps.items():
        spans = [
            ScheduledTokens(n, text[i:j], i, [table], rows)
            for n, (text, i, j, table, rows) in enumerate(step)
        ]
        expected = np.concatenate(
            [logits(text[:end])[end - rows :] for text, _, end, _, rows in step]
        )
        actual = np.asarray(runner.forward(spans))
        np.testing.assert_allclose(actual, expected, atol=tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize(("path", "family", "overrides"), BATCHED.values(), ids=list(BATCHED))
def test_batched_families(tiny, monkeypatch, path, family, overrides):
    monkeypatch.delattr(KernelWeight, "dense")  # so that a layer that misses our kernels fails
    folder = tiny(family, **overrides)
    runner = load(folder)
    assert (type(runner), runner.info.is_batched) == (path, True)
    check_batched(runner, reference(folder))


@pytest.mark.parametrize(("family", "overrides"), PLAIN.values(), ids=list(PLAIN))
def test_plain_families(tiny, family, overrides):
    folder = tiny(family, **overrides)
    runner, logits = load(folder), reference(folder)
    assert (type(runner), runner.info.is_batched) == (UnbatchedRunner, False)
    assert runner.info.is_encoder_decoder == (family == "t5")
    prompts, answer = [TEXTS[0][:30], TEXTS[1][:5]], TEXTS[2][:5]
    for done in range(len(answer)):
        spans = [
            ScheduledTokens(n, answer[done - 1 : done], len(prompt) + done - 1, [], 1)
            if done
            else ScheduledTokens(n, prompt, 0, [], 1)
            for n, prompt in enumerate(prompts)
        ]
        expected = [logits(prompt, answer[:done])[-1] for prompt in prompts]
        np.testing.assert_allclose(runner.forward(spans), expected, atol=2e-4)
    np.testing.assert_allclose(runner.forward(spans), expected, atol=2e-4, err_msg="a step redone")
    runner.release(0)
    with pytest.raises(ValueError, match="sequence 0"):
        runner.forward([ScheduledTokens(0, [5], 34, [], 1)])


@pytest.mark.parametrize("quantize", [None, pytest.param("int4", marks=pytest.mark.slow)])
def test_batch_mates_and_chunks_change_no_bit_on_the_fused_path(tiny, quantize):
    runner, (text, other, _) = load(tiny("mistral"), quantize=quantize), TEXTS
    whole = runner.forward([ScheduledTokens(0, text[:40], 0, [range(3)], 40)]).copy()
    for n in range(40):
        mate = ScheduledTokens(1, other[: n + 1], 0, [range(3, 6)], 1)
        logits = runner.forward([mate, ScheduledTokens(2, text[n : n + 1], n, [range(6, 9)], 1)])
        np.testing.assert_array_equal(logits[1], whole[n])


def test_long_rope_is_batched_within_its_original_context(tiny):
    assert load(tiny("phi3", **LONG_ROPE), max_context=32).info.is_batched


@pytest.mark.slow
def test_baseline_kernels(tiny, monkeypatch):
    monkeypatch.setenv("WAKEFUL_KERNELS", "baseline")
    check_batched(load(tiny("qwen3")), reference(tiny("qwen3")))


@pytest.mark.slow
def test_many_rows_go_to_torch_where_it_wins(tiny, monkeypatch):
    asked = []
    monkeypatch.setattr(Target, "prefers_torch", lambda _, *case: asked.append(case) or case[1] > 8)
    folder = tiny("gpt_neox", dtype="bfloat16")
    check_batched(load(folder), reference(folder), tolerance=0.15)
    assert ("bfloat16", 21) in asked


def test_a_config_as_older_releases_wrote_it(tiny, tmp_path):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    scaling = LLAMA3 | {"rope_type": "llama3"}
    edit_config(folder, without=["rope_parameters", "head_dim"], rope_scaling=scaling)
    runner = load(folder)
    assert type(runner) is CpuModelRunner
    check_batched(runner, reference(folder))


FILES = {"shards": CpuModelRunner, "a .bin file": TransformersRunner}


@pytest.mark.parametrize(("kind", "path"), FILES.items(), ids=list(FILES))
def test_weights_in_other_files(tiny, tmp_path, kind, path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    if kind == "shards":
        model.save_pretrained(tmp_path, max_shard_size="100KB")
    else:
        model.config.save_pretrained(tmp_path)
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert not (tmp_path / "model.safetensors").exists()
    runner = load(tmp_path)
    assert type(runner) is path
    check_batched(runner, reference(tiny("llama")))


# The checkpoint's type, the settings, the type and quantization that run, the error and the size.
# Where a processor rounds inputs to bfloat16, that alone can send a token to another expert.
PRECISIONS = {
    "bfloat16 as stored": ("bfloat16", {}, "bfloat16", None, 0.1, 1),
    "float16 as stored": ("float16", {}, "float16", None, 0.03, 1),
    "widened": ("bfloat16", {"dtype": "float32"}, "float32", None, 1e-4, 1),
    "narrowed": ("float32", {"dtype": "bfloat16"}, "bfloat16", None, 0.1, 1),
    "int8": ("bfloat16", {"quantize": "eetq"}, "bfloat16", "int8", 0.08, 0.66),
    "int4": ("bfloat16", {"quantize": "bitsandbytes-nf4"}, "bfloat16", "int4", 0.6, 0.45),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", PRECISIONS.values(), ids=list(PRECISIONS))
@pytest.mark.parametrize("family", ["qwen2", "mixtral", "gpt_neox", "bloom"])
def test_precisions(tiny, family, case):
    stored, settings, dtype, quantization, error, size = case
    folder, prompt = tiny(family, dtype=stored), TEXTS[0][:40]
    runner, expected = load(folder, **settings), reference(folder)(prompt)[-1]
    (actual,) = runner.forward([ScheduledTokens(0, prompt, 0, [range(3)], 1)])
    assert np.std(actual - expected) < error * np.std(expected)

    info, parameters = runner.info, transformers.AutoModelForCausalLM.from_pretrained(folder)
    assert (info.dtype, info.quantization) == (dtype, quantization)
    original = parameters.num_parameters() * getattr(torch, dtype).itemsize
    assert info.original_weight_bytes == original
    assert 0.3 * original < info.weight_bytes <= size * original


@pytest.mark.parametrize("kernels", ["native", "torch"])
def test_a_model_with_no_weights_but_matrices(tiny, monkeypatch, kernels):
    monkeypatch.setenv("WAKEFUL_KERNELS", kernels)
    monkeypatch.setitem(FAMILIES, "olmo", FAMILIES["qwen2"])
    runner, text = load(tiny("olmo"), quantize="int8"), TEXTS[0][:16]
    logits, expected = (
        runner.forward([ScheduledTokens(0, text, 0, [[0]], 16)]),
        reference(tiny("olmo"))(text),
    )
    assert np.std(np.asarray(logits) - expected) < 0.05 * np.std(expected)
