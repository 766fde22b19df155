"""The benchmark's models. Run it to fetch them, since the test cluster reaches no network."""

import json
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from wakeful_runtime.engine.loader.checkpoint import map_tensors
from wakeful_runtime.engine.ops.cpu.kernels.matrix import to_float32

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
GGUF_TYPES = {None: "F16", "int8": "Q8_0", "int4": "Q4_0"}
"""The nearest GGUF type to each value of `quantize`."""


def fetch(model: str) -> Path:
    files = ["*.json", "*.safetensors"]
    return Path(snapshot_download(model, allow_patterns=files, ignore_patterns=["*/*"]))


def write_gguf(folder: Path, path: Path, kind: str) -> None:
    """Converts a Llama with SmolLM2's tokenizer to a GGUF with the same weights."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_dim = config["hidden_size"] // config["num_attention_heads"]
    for name, stored in map_tensors(folder).items():
        weights = to_float32(stored)
        if name.endswith(
            ("q_proj.weight", "k_proj.weight")
        ):  # llama.cpp's RoPE pairs adjacent values
            halves = weights.reshape(-1, 2, head_dim // 2, weights.shape[1])
            weights = np.ascontiguousarray(halves.swapaxes(1, 2)).reshape(weights.shape)
        held = gguf.GGMLQuantizationType[kind if weights.ndim == 2 else "F32"]
        theirs = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(theirs, gguf.quantize(weights, held), raw_dtype=held)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    kinds = (gguf.TokenType.NORMAL, gguf.TokenType.CONTROL)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([kinds[token in special] for token in range(len(ids))])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


if __name__ == "__main__":
    for each in MODELS.values():
        fetch(each)
