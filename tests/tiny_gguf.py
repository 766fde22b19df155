"""Tiny models written as GGUF files, with no torch. One of them also as a checkpoint folder."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import save_file

from tests.tiny_models import (
    BOS_ID,
    CHAT_TEMPLATE,
    EOS_ID,
    PAD_ID,
    SPECIAL_TOKENS,
    VOCAB_SIZE,
    _byte_tokenizer,
)

VERSE = "\nOlé ✓w😀rd!"
"""No byte comes twice, so each one decides the next."""
VERSE_CONTEXT = 32768

_TOKENIZER = _byte_tokenizer()
_HF_NAMES = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "blk.0.attn_norm": "model.layers.0.input_layernorm",
    "blk.0.ffn_norm": "model.layers.0.post_attention_layernorm",
    "blk.0.attn_output": "model.layers.0.self_attn.o_proj",
    **{f"blk.0.attn_{each}": f"model.layers.0.self_attn.{each}_proj" for each in "qkv"},
    **{f"blk.0.ffn_{x}": f"model.layers.0.mlp.{x}_proj" for x in ("gate", "up", "down")},
}


def ids_of(text):
    return _TOKENIZER.encode(text).ids


def recital(count):
    """What the reciter says in so many tokens, after a line break. The last may be cut short."""
    verses = (VERSE * (count // len(VERSE) + 2)).encode()
    return verses[1 : 1 + count].decode(errors="replace")


def llama_tensors(*, width=64, inner=96, layers=2, kv_width=32, vocab_size=VOCAB_SIZE, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"token_embd": (vocab_size, width), "output": (vocab_size, width)}
    norms = ["output_norm"]
    for layer in range(layers):
        own = {"attn_q": (width, width), "attn_output": (width, width), "ffn_down": (width, inner)}
        own |= dict.fromkeys(("attn_k", "attn_v"), (kv_width, width))
        own |= dict.fromkeys(("ffn_gate", "ffn_up"), (inner, width))
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
        norms += [f"blk.{layer}.attn_norm", f"blk.{layer}.ffn_norm"]
    return {name: np.ones(width, np.float32) for name in norms} | {
        name: random.standard_normal(shape, np.float32) * (2 / shape[1] ** 0.5)
        for name, shape in shapes.items()
    }


def reciter_tensors():
    """A model that says `VERSE` for ever. Whatever else it reads, it follows with a line break."""
    tensors = llama_tensors(layers=1)
    for name in ("token_embd", "output", "blk.0.attn_output", "blk.0.ffn_down"):
        tensors[name][:] = 0
    verse = ids_of(VERSE)
    tensors["token_embd"][:, len(verse) - 1] = 1
    for at, token in enumerate(verse):
        tensors["token_embd"][token] = np.eye(64)[at]
        tensors["output"][token, (at - 1) % len(verse)] = 4
    return tensors


def write_gguf(
    path,
    tensors=None,
    *,
    architecture="llama",
    heads=4,
    context=512,
    template=CHAT_TEMPLATE,
    more_tokens=(),
    special=(),
    tags=(),
    bos_id=BOS_ID,
    eos_id=EOS_ID,
    tensors_a_file=0,
    describe=lambda writer: None,
) -> Path:
    """With the one-token-a-byte tokenizer of the other tiny models. Gives the first file."""
    tokens = [*map(_TOKENIZER.id_to_token, range(VOCAB_SIZE)), *more_tokens, *special, *tags]
    tensors = tensors or llama_tensors(vocab_size=len(tokens))
    width = tensors["token_embd"].shape[1]
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=tensors_a_file)
    writer.add_context_length(context)
    writer.add_embedding_length(width)
    writer.add_block_count(sum(name.endswith("attn_q") for name in tensors))
    writer.add_feed_forward_length(len(tensors["blk.0.ffn_up"]))
    writer.add_head_count(heads)
    writer.add_head_count_kv(heads * len(tensors["blk.0.attn_k"]) // width)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    kinds = [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    kinds += [gguf.TokenType.NORMAL] * (256 + len(more_tokens))
    kinds += [gguf.TokenType.CONTROL] * len(special)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds + [gguf.TokenType.USER_DEFINED] * len(tags))
    writer.add_token_merges(["Ā Ā"])  # llama.cpp wants one at least
    writer.add_pad_token_id(PAD_ID)
    writer.add_bos_token_id(bos_id)
    writer.add_eos_token_id(eos_id)
    writer.add_add_bos_token(False)
    if template:
        writer.add_chat_template(template)
    describe(writer)
    return write_tensors(writer, {_full_name(name): each for name, each in tensors.items()})


def write_reciter(path) -> Path:
    return write_gguf(path, reciter_tensors(), context=VERSE_CONTEXT)


def write_reciter_folder(folder) -> Path:
    folder.mkdir(parents=True)
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": VOCAB_SIZE,
        "hidden_act": "silu",
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,  # vLLM on a CPU takes no head under 32 wide
        "num_key_value_heads": 1,
        "max_position_embeddings": VERSE_CONTEXT,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "dtype": "float32",
        "eos_token_id": EOS_ID,
    }
    tokenizer = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": CHAT_TEMPLATE}
    tokenizer["eos_token"] = SPECIAL_TOKENS[EOS_ID]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    _TOKENIZER.save(str(folder / "tokenizer.json"))
    save_file(hf_weights(reciter_tensors()), folder / "model.safetensors", {"format": "pt"})
    return folder


def hf_weights(tensors):
    """A one-layer Llama's tensors, under transformers' names."""
    return {f"{_HF_NAMES[name]}.weight": each for name, each in tensors.items()}


def write_ranker(path) -> Path:
    """A cross-encoder in BERT's layout."""
    random = np.random.default_rng(0)
    squares = [f"blk.0.{each}" for each in ("attn_q", "attn_k", "attn_v", "attn_output")]
    shapes = dict.fromkeys([*squares, "blk.0.ffn_up", "blk.0.ffn_down", "cls"], (64, 64))
    shapes["cls.output"] = (1, 64)
    norms = ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm")
    tensors = {name: np.ones(64, np.float32) for name in norms}
    tensors |= {name: random.standard_normal(x, np.float32) / 4 for name, x in shapes.items()}
    tensors |= {f"{name}.bias": np.zeros(len(each), np.float32) for name, each in tensors.items()}
    for name, rows in {"token_embd": VOCAB_SIZE, "position_embd": 512, "token_types": 2}.items():
        tensors[name] = random.standard_normal((rows, 64), np.float32)

    def describe(writer):
        writer.add_layer_norm_eps(1e-6)
        writer.add_token_type_count(2)
        writer.add_causal_attention(False)
        writer.add_sep_token_id(EOS_ID)

    return write_gguf(path, tensors, architecture="bert", template=None, describe=describe)


def write_lora(path, *, seed=0) -> Path:
    """For the model of `write_gguf`."""
    random = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    shapes = {"blk.0.attn_q.weight.lora_a": (4, 64), "blk.0.attn_q.weight.lora_b": (64, 4)}
    return write_tensors(
        writer, {k: random.standard_normal(v, np.float32) for k, v in shapes.items()}
    )


def _full_name(name):
    return name if name.endswith(".bias") else f"{name}.weight"


def write_tensors(writer, tensors):
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    first = writer.format_shard_names(writer.path)[0]
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return first
