"""A tiny Llama that writes a script, so that every engine can be made to call a tool.

Its weights are worked out, not trained. Each attention head copies the token that is a fixed
distance back, and each unit of the MLP recognises one place in the script and names the next token.
So it follows its script after a prompt of any length, and resumes in the middle of it.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import AddedToken

from tests.tiny_gguf import hf_weights, write_gguf
from tests.tiny_models import SPECIAL_TOKENS, _byte_tokenizer

GGUF = "scripted.gguf"
CONTEXT_LENGTH = 32768

TOOLS_TEMPLATE = """\
{%- if tools %}<|im_start|>system
Call a tool with <tool_call> and </tool_call> around its JSON. The tools:
{% for tool in tools %}{{ tool | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{%- endif %}"""


@dataclass(frozen=True)
class Family:
    """A chat template, with the markers that are single tokens. Other text is one token a byte."""

    template: str = TOOLS_TEMPLATE
    special: tuple[str, ...] = ()
    tags: tuple[str, ...] = ("<tool_call>", "</tool_call>", "<think>", "</think>")
    """Added tokens that are not special."""
    bos: str = "<|im_start|>"
    eos: str = "<|im_end|>"


CHATML = Family()


def after(text):
    """How a `CHATML` prompt ends if its last message ends with `text`."""
    return f"{text}<|im_end|>\n<|im_start|>assistant\n"


def tool_call(name, **arguments):
    """A call as `CHATML` writes it."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def write_scripted_model(folder, script, family=CHATML) -> Path:
    """Writes a checkpoint, and in the same folder the same model as the file `GGUF`.

    `script` maps the end of a prompt to the reply, after which comes the family's `eos`. Only as
    much of it is compared as tells the replies apart. Where nothing matches, it writes `eos`.
    """
    named = dict.fromkeys([*family.special, family.bos, family.eos])
    special = [token for token in named if token not in SPECIAL_TOKENS]
    tokenizer = _byte_tokenizer()
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens([AddedToken(tag, normalized=False) for tag in family.tags])
    bos_id, eos_id = map(tokenizer.token_to_id, (family.bos, family.eos))

    steps = []
    for ending, reply in script.items():
        context = tokenizer.encode(ending).ids[::-1]
        for token in [*tokenizer.encode(reply).ids, eos_id]:
            steps.append((context, token))
            context = [token, *context]
    rules = {(_pattern(context, token, steps), token) for context, token in steps}
    tensors = _tensors(sorted(rules), tokenizer.get_vocab_size(), eos_id)

    inner, width = tensors["blk.0.ffn_up"].shape
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "vocab_size": tokenizer.get_vocab_size(),
        "hidden_act": "silu",
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": 1,
        "num_attention_heads": width // _HEAD,
        "num_key_value_heads": 1,
        "max_position_embeddings": CONTEXT_LENGTH,
        "rope_theta": _THETA,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": False,
        "dtype": "float32",
        "bos_token_id": bos_id,
        "eos_token_id": eos_id,
    }
    described = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": family.template}
    described |= {"bos_token": family.bos, "eos_token": family.eos}
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(described))
    tokenizer.save(str(folder / "tokenizer.json"))
    save_file(hf_weights(tensors), folder / "model.safetensors", {"format": "pt"})

    # llama.cpp rotates neighbouring pairs of a head, where transformers pairs its two halves.
    for name in ("blk.0.attn_q", "blk.0.attn_k"):
        halves = tensors[name].reshape(-1, 2, _HEAD // 2, width)
        tensors[name] = halves.swapaxes(1, 2).reshape(-1, width)
    write_gguf(
        folder / GGUF,
        tensors,
        heads=width // _HEAD,
        context=CONTEXT_LENGTH,
        template=family.template,
        special=special,
        tags=family.tags,
        bos_id=bos_id,
        eos_id=eos_id,
    )
    return folder


_HEAD, _THETA, _BITS, _LEAST_MATCH = 32, 10000.0, 9, 4
# The hidden state has a constant 1, the token's bits, the next token's, and then each head's copy.
_ONE, _OWN, _NEXT = 0, slice(1, 1 + _BITS), slice(1 + _BITS, 1 + 2 * _BITS)


def _copy(head):
    return slice(_NEXT.stop + head * _BITS, _NEXT.stop + (head + 1) * _BITS)


def _pattern(context, token, steps):
    """The (distance, token) pairs that tell this step from every step with another next token."""
    distances = set(range(min(_LEAST_MATCH, len(context))))
    for other, other_token in steps:
        if other_token != token:
            pairs = enumerate(zip(context, other, strict=False))
            distance = next((at for at, (ours, theirs) in pairs if ours != theirs), None)
            assert distance is not None, "The script has two replies to one ending."
            distances.add(distance)
    return tuple((distance, context[distance]) for distance in sorted(distances))


def _tensors(rules, vocab_size, eos_id):
    assert vocab_size <= 2**_BITS
    bits = (np.arange(vocab_size)[:, None] >> np.arange(_BITS) & 1) * 2.0 - 1
    distances = sorted({distance for pattern, _ in rules for distance, _ in pattern})
    distances += [0] * (len(distances) % 2)
    width, inner = len(distances) * _HEAD, math.ceil(len(rules) / 32) * 32

    embedding, head = np.zeros((2, vocab_size, width))
    embedding[:, _ONE], embedding[:, _OWN] = 1, bits
    head[:, _NEXT], head[eos_id, _ONE] = 15 * bits, 150

    # Every key is the same before RoPE, and a query is that key turned back by the head's distance.
    query, output = np.zeros((2, width, width))
    key, value = np.zeros((2, _HEAD, width))
    key[: _HEAD // 2, _ONE], value[:_BITS, _OWN] = 1, np.eye(_BITS)
    frequencies = _THETA ** -(np.arange(0, _HEAD, 2) / _HEAD)
    for index, distance in enumerate(distances):
        angles, start = -distance * frequencies, index * _HEAD
        query[start : start + _HEAD, _ONE] = 128 * np.concatenate([np.cos(angles), np.sin(angles)])
        output[_copy(index), start : start + _BITS] = np.eye(_BITS)

    # A unit's gate is 20 if every bit of its pattern matches, and otherwise -20 at most.
    gate, up, down = np.zeros((3, inner, width))
    up[:, _ONE] = 1
    for unit, (pattern, token) in enumerate(rules):
        for distance, seen in pattern:
            gate[unit, _copy(distances.index(distance))] = 20 * bits[seen]
        gate[unit, _ONE] = -20 * (_BITS * len(pattern) - 1)
        down[unit, _NEXT] = 5 * bits[token]

    def norm(ones):
        """Leaves a vector of that many ones as it is."""
        return np.full(width, math.sqrt(ones / width))

    layer = {"attn_norm": norm(1 + _BITS), "ffn_norm": norm(1 + _BITS * (1 + len(distances)))}
    layer |= {"attn_q": query, "attn_k": key, "attn_v": value, "attn_output": output}
    layer |= {"ffn_gate": gate, "ffn_up": up, "ffn_down": down.T}
    tensors = {"token_embd": embedding, "output_norm": norm(_BITS), "output": head}
    tensors |= {f"blk.0.{name}": each for name, each in layer.items()}
    return {name: np.ascontiguousarray(each, np.float32) for name, each in tensors.items()}
