"""Tiny models with seeded random weights, written as real checkpoint folders."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
PAD_ID, BOS_ID, EOS_ID = range(3)
VOCAB_SIZE = len(SPECIAL_TOKENS) + 256
CONTEXT_LENGTH = 512
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

_DENSE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT_LENGTH,
}
_GROUPED = _DENSE | {"num_key_value_heads": 2}
_GEMMA3 = {"head_dim": 32, "query_pre_attn_scalar": 20, "sliding_window": 20}
_GEMMA3 |= {"num_hidden_layers": 3, "sliding_window_pattern": 3}

FAMILIES = {
    "llama": _GROUPED | {"tie_word_embeddings": True},
    "mistral": _GROUPED | {"sliding_window": 20},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 32},
    "smollm3": _GROUPED | {"no_rope_layers": [1, 0]},
    "gemma2": _GROUPED | {"head_dim": 16, "sliding_window": 20, "attn_logit_softcapping": 1.0},
    "gemma3_text": _GROUPED | _GEMMA3,
    # This activation keeps these two on transformers' layers, for fused projections and experts.
    "phi3": _GROUPED | {"original_max_position_embeddings": CONTEXT_LENGTH, "hidden_act": "gelu"},
    "mixtral": _GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2, "hidden_act": "gelu"},
    "gpt2": {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT_LENGTH},
    "gpt_neox": _DENSE,
    "starcoder2": _GROUPED | {"sliding_window": 20},
    "falcon": {key: value for key, value in _DENSE.items() if key != "intermediate_size"},
    "bloom": {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 64, "num_hidden_layers": 2, "state_size": 8},
    "t5": {
        "d_model": 64,
        "d_kv": 16,
        "d_ff": 96,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": PAD_ID,
    },
}


def write_tiny_model(folder, family="llama", *, seed=0, dtype="float32", **overrides) -> Path:
    """Writes config, weights, a one-token-a-byte tokenizer and a chat template into `folder`.

    `family` is a key of `FAMILIES`, and `overrides` are fields of its transformers config.
    """
    import torch
    import transformers

    token_ids = {"pad_token_id": PAD_ID, "bos_token_id": BOS_ID, "eos_token_id": EOS_ID}
    fields = {"vocab_size": VOCAB_SIZE} | token_ids | FAMILIES[family] | overrides
    config = transformers.AutoConfig.for_model(family, **fields)
    is_seq2seq = getattr(config, "is_encoder_decoder", False)
    auto = transformers.AutoModelForSeq2SeqLM if is_seq2seq else transformers.AutoModelForCausalLM
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = auto.from_config(config)
        # As initialised, biases are 0, norms 1 and attention nearly even, which hides mistakes.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.15)
    model.to(getattr(torch, dtype)).save_pretrained(folder)
    write_tokenizer(folder)
    return Path(folder)


def write_infill_model(folder, **overrides) -> Path:
    """A tiny Llama that also has the tokens for filling in the middle."""
    from transformers import AutoTokenizer

    tokens = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
    write_tiny_model(folder, vocab_size=VOCAB_SIZE + len(tokens), **overrides)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(tokens, special_tokens=True)
    tokenizer.save_pretrained(folder)
    return Path(folder)


def write_tokenizer(folder):
    import transformers

    transformers.PreTrainedTokenizerFast(
        tokenizer_object=_byte_tokenizer(),
        pad_token=SPECIAL_TOKENS[PAD_ID],
        bos_token=SPECIAL_TOKENS[BOS_ID],
        eos_token=SPECIAL_TOKENS[EOS_ID],
        chat_template=CHAT_TEMPLATE,
    ).save_pretrained(folder)


def _byte_tokenizer():
    pieces = SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    return tokenizer
