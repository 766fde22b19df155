import warnings

import peft
import torch
import transformers

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.runners.load import load_runner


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
    runner.allocate(128)
    return runner
