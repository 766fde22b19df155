"""The engine's part in warming a standby: its libraries, its machine code, and a dummy model."""

import json
import math
import pkgutil
from importlib import import_module
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from wakeful_runtime.engine.loader.weight_cache import code_digest
from wakeful_runtime.engine.models.registry import MODELS
from wakeful_runtime.engine.ops.cpu.kernels import jit
from wakeful_runtime.engine.ops.cpu.kernels.target import kernel_target
from wakeful_runtime.utils.imports import make_torch_threads_sleep

_HIDDEN_SIZE = 64
_EOS_TOKEN = "<|end|>"
_TEMPLATE = (
    "{% for message in messages %}{{ message['role'] + message.content | trim + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}assistant{% endif %}"
)
_PROJECTIONS = (
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
)
_NORMS = ("layers.0.input_layernorm", "layers.0.post_attention_layernorm", "norm")


def preload(*, gpus: int, wants_transformers: bool) -> None:
    """torch alone would triple a standby's memory, so it is imported only if it is asked for."""
    code_digest()
    import_module("wakeful_runtime.engine.startup.prefix_cache")
    import_module("wakeful_runtime.engine.kv_cache.persistent.cache")
    for name in MODELS.values():
        # A config class builds its validator on first use, which a wake would wait for.
        pkgutil.resolve_name(name).config_class.model_rebuild()
    if target := kernel_target(gpus):
        jit.load_cached(target)
        make_torch_threads_sleep()
    if wants_transformers:
        import_module("wakeful_runtime.engine.runners.transformers.load")
        transformers = import_module("transformers")
        # It imports each of these, and the hundreds of modules behind them, on first use.
        for name in ("AutoConfig", "AutoTokenizer", "AutoModelForCausalLM", "LlamaForCausalLM"):
            getattr(transformers, name)
    if gpus:
        from wakeful_runtime.engine.startup.gpu import prepare_gpu

        import_module("wakeful_runtime.engine.loader.torch_weights")
        import_module("wakeful_runtime.engine.runners.torch")
        prepare_gpu()


def write_dummy(folder: Path) -> None:
    """Writes a one-layer Llama of zeros, with the most common dtype and head size."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    tokenizer.add_special_tokens([_EOS_TOKEN])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer_config = {"tokenizer_class": "TokenizersBackend", "eos_token": _EOS_TOKEN}
    (folder / "chat_template.jinja").write_text(_TEMPLATE)
    (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_size": _HIDDEN_SIZE,
        "intermediate_size": _HIDDEN_SIZE,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-5,
        "max_position_embeddings": 128,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {
        "embed_tokens": [tokenizer.get_vocab_size(), _HIDDEN_SIZE],
        **{f"layers.0.{name}": [_HIDDEN_SIZE, _HIDDEN_SIZE] for name in _PROJECTIONS},
        **{name: [_HIDDEN_SIZE] for name in _NORMS},
    }
    (folder / "model.safetensors").write_bytes(_safetensors_of_zeros(shapes))


def _safetensors_of_zeros(shapes: dict[str, list[int]]) -> bytes:
    """The safetensors library cannot write bfloat16 without torch."""
    entries, size = {}, 0
    for name, shape in shapes.items():
        first, size = size, size + 2 * math.prod(shape)
        entry = {"dtype": "BF16", "shape": shape, "data_offsets": [first, size]}
        entries[f"model.{name}.weight"] = entry
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return len(header).to_bytes(8, "little") + header + bytes(size)
