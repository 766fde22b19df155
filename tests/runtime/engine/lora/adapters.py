"""LoRA adapters written by peft, and the check of a runner's logits against peft's."""

import warnings
from functools import cache

import numpy as np
import peft
import torch
import transformers

from tests.runtime.engine.checkpoints import schedule
from tests.tiny_models import PAD_ID, VOCAB_SIZE
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner
from wakeful_runtime.model_store.adapters import content_digest

TEXTS = np.random.default_rng(0).integers(3, VOCAB_SIZE, (6, 272)).tolist()
ALL = {"target_modules": "all-linear", "r": 5, "lora_alpha": 7}
UNEVEN = {
    "target_modules": ["q_proj", "v_proj", "up_proj", "down_proj"],
    "use_rslora": True,
    "rank_pattern": {"v_proj": 3, r"^model\.layers\.1\.mlp\.up_proj": 18, "proj": 2},
    "alpha_pattern": {"layers.0.self_attn.q_proj": 1, "down_proj": 5},
}
LAST_LAYER = {"target_modules": ["k_proj", "o_proj"], "layers_to_transform": [1], "safe": False}
ENDS = {"target_modules": ["embed_tokens", "lm_head"], "r": 4}


def base_model(folder):
    is_seq2seq = transformers.AutoConfig.from_pretrained(folder).model_type == "t5"
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def write_adapter(folder, model, *, seed=0, safe=True, **fields):
    """Has peft save a LoRA of `model` whose every factor is random."""
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(seed)
        adapted = peft.get_peft_model(model, peft.LoraConfig(**fields))
        for name, parameter in adapted.named_parameters():
            if "lora_" in name:
                parameter.normal_(std=0.1)
        adapted.save_pretrained(folder, safe_serialization=safe)
    return folder


def digest_of(folder):
    """What the engine calls the adapter."""
    return content_digest([folder / "adapter_config.json", folder / "adapter_model.safetensors"])


def with_peft(model, adapter, scale=1.0):
    with warnings.catch_warnings(action="ignore"):
        adapted = peft.PeftModel.from_pretrained(model, adapter)
    for module in adapted.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("default", scale)
    return adapted.eval()


def load_with(folder, adapters, **settings):
    runner = load_runner(folder, RuntimeSettings(model=str(folder), **settings), threads=2)
    for name, adapter in adapters.items():
        runner.add_adapter(name, adapter)
    runner.allocate(128 * len(runner.info.cache_groups))
    return runner


def check_swapping(runner, adapters, logits):
    """`runner` has no adapter, and has allocated. They come and go between its steps."""
    first, *others = adapters
    bare = runner.info
    runner.add_adapter("old", adapters[others[0]])
    runner.add_adapter(first, adapters[first])
    check_mixed_batch(runner, [first], logits)
    runner.remove_adapter("old")
    check_mixed_batch(runner, [first], logits)
    for name in others:
        runner.add_adapter(name, adapters[name])
    assert runner.info.adapters == (others[0], first, *others[1:])
    check_mixed_batch(runner, adapters, logits)
    for name in adapters:
        runner.remove_adapter(name)
    assert runner.info == bare


def write_adapters(tmp_path, folder, kinds):
    return {
        f"a{n}": write_adapter(tmp_path / f"a{n}", base_model(folder), seed=n, **kind)
        for n, kind in enumerate(kinds)
    }


def references(folder, adapters):
    @cache
    def model(name, scale):
        return with_peft(base_model(folder), adapters[name], scale) if name else base_model(folder)

    @torch.inference_mode()
    def logits(name, scale, prompt, answer=()):
        if model(name, scale).config.model_type == "t5":
            inputs = {"input_ids": prompt, "decoder_input_ids": [PAD_ID, *answer]}
        else:
            inputs = {"input_ids": [*prompt, *answer]}
        tensors = {key: torch.tensor([ids]) for key, ids in inputs.items()}
        return model(name, scale)(**tensors).logits[0, -1].numpy()

    return logits


def check_mixed_batch(runner, adapters, logits):
    uses = [("a0", 1.0), (None, 1.0), *((name, 1.0) for name in list(adapters)[1:]), ("a0", -0.5)]
    # The first fills more than one run of the kernels.
    lengths = [260, *range(4, 3 + len(uses))]
    tables = [range(17), *([20 + n] for n in range(len(uses) - 1))]
    everyone = range(len(uses))
    for done, chosen in enumerate([everyone, everyone, [1]]):
        scheduled, expected = [], []
        for n in chosen:
            (name, scale), text, end = uses[n], TEXTS[n], lengths[n] + done
            start = end - 1 if done else 0
            scheduled.append(
                schedule(
                    runner,
                    n,
                    text[start:end],
                    start,
                    tables[n],
                    1,
                    adapter=name,
                    adapter_scale=scale,
                )
            )
            expected.append(logits(name, scale, text[: lengths[n]], text[lengths[n] : end]))
        np.testing.assert_allclose(
            runner.forward(scheduled), expected, atol=5e-4, err_msg=str(done)
        )
    for name in adapters:
        change = logits(name, 1.0, TEXTS[0][:5]) - logits(None, 1.0, TEXTS[0][:5])
        assert np.abs(change).max() > 0.02
