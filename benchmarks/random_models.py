"""Models with the widths of real ones and random weights: `python -m benchmarks.random_models`.

Speed hardly depends on the weights' values, so these stand for models that are too large to fetch.
A model may be cut to fewer layers. Its vocabulary is then cut in proportion, as far as the
tokenizer allows, so that the LM head does not outweigh the layers.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from wakeful_runtime.engine.loader.checkpoint import map_tensors

SHAPES: dict[str, dict[str, Any]] = {
    "llama-8b": {
        "model_type": "llama",
        "vocab_size": 128_256,
        "hidden_size": 4096,
        "intermediate_size": 14_336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
    },
    "qwen3.5-2b": {
        "model_type": "qwen3_5_text",
        "vocab_size": 248_320,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 256,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "linear_key_head_dim": 128,
        "linear_value_head_dim": 128,
        "tie_word_embeddings": True,
    },
    "qwen3-30b-a3b": {
        "model_type": "qwen3_moe",
        "vocab_size": 151_936,
        "hidden_size": 2048,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
    },
}
CONTEXT_LENGTH = 8192

# llama.cpp's converter takes only tokenizers that it knows, and this is the smallest of those.
_TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FOLDER = Path(__file__).parent / "results" / "models"
_NUM_RANDOM = 1 << 24


def random_model(shape: str, layers: int | None = None) -> Path:
    """Returns the model's folder, and writes it if this is its first use."""
    fields = SHAPES[shape]
    layers = layers or fields["num_hidden_layers"]
    vocab_size = fields["vocab_size"] * layers // fields["num_hidden_layers"] // 64 * 64
    cut = fields | {"num_hidden_layers": layers, "vocab_size": vocab_size}
    return write_model(f"{shape}-{layers}-layers", cut)


def llama_like(folder: Path) -> Path:
    """Returns a Llama with as many parameters as a model, and the same depth and vocabulary."""
    config = json.loads((folder / "config.json").read_text())
    shared = ("vocab_size", "hidden_size", "num_hidden_layers", "tie_word_embeddings")
    hidden, heads = config["hidden_size"], config["hidden_size"] // 128
    in_layers = sum(x.size for name, x in map_tensors(folder).items() if ".layers." in name)
    in_mlp = in_layers // config["num_hidden_layers"] - 4 * hidden * hidden
    fields = {"num_attention_heads": heads, "intermediate_size": in_mlp // (3 * hidden) // 64 * 64}
    fields |= {"model_type": "llama"} | {name: config[name] for name in shared}
    return write_model(f"llama-like-{folder.name}", fields)


def write_model(name: str, fields: dict[str, Any]) -> Path:
    """`fields` are those of transformers' config. A model that is already written is kept."""
    if (folder := _FOLDER / name).exists():
        return folder
    tokenizer = Tokenizer.from_file(hf_hub_download(_TOKENIZER, "tokenizer.json"))
    vocab_size = max(fields["vocab_size"], tokenizer.get_vocab_size())
    common = {"max_position_embeddings": CONTEXT_LENGTH, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(**fields | common | {"vocab_size": vocab_size})
    unfinished = _FOLDER / f"{name}.partial"
    _with_random_weights(config).save_pretrained(unfinished)
    write_tokenizer(unfinished, tokenizer, vocab_size)
    return unfinished.rename(folder)


def write_tokenizer(folder: Path, tokenizer: Tokenizer, vocab_size: int) -> None:
    """Adds words up to the model's vocabulary, so that every sampled token has some text."""
    document = json.loads(tokenizer.to_str())
    vocab = document["model"]["vocab"]
    vocab |= {f"Ġw{id_}": id_ for id_ in range(len(vocab), vocab_size)}
    wrapper: Any = transformers.PreTrainedTokenizerFast
    wrapper(tokenizer_object=Tokenizer.from_str(json.dumps(document))).save_pretrained(folder)


@torch.no_grad()
def _with_random_weights(config: Any) -> Any:
    """Copies from one run of random numbers, since drawing billions of them takes minutes."""
    auto: Any = transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto.from_config(config, dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    torch.manual_seed(0)
    numbers = (torch.randn(2 * _NUM_RANDOM) * 0.02).bfloat16()
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.fill_(1)
            continue
        for part in parameter.view(-1).split(_NUM_RANDOM):
            part.copy_(numbers[int(torch.randint(_NUM_RANDOM, ())) :][: len(part)])
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--layers", type=int, help="all of them by default")
    print(random_model(**vars(parser.parse_args())))
