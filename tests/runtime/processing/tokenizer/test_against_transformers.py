"""A tokenizer gives the same ids, prompts and text as transformers, however it is loaded."""

import pytest

from tests.runtime.processing.helpers import (
    EOS,
    TEMPLATE,
    byte_level,
    chat,
    make_preprocessor,
    prepare,
    sentencepiece,
    write_tokenizer,
)
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.processing.tokenizer import hf_loader
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

TEXTS = ["The river runs", " to  the\n\n sea ", "1, 2,  56   789", "日本語 🦩 e\u0301", "it's"]


def assert_equal_to_transformers(folder):
    from transformers import AutoTokenizer

    ours, theirs = make_preprocessor(folder), AutoTokenizer.from_pretrained(folder)
    for text in [*TEXTS, f"The{theirs.eos_token} river<new>"]:
        assert prepare(ours, prompt=text).tokens == theirs.encode(text)
    added = theirs.added_tokens_decoder
    assert set(HfTokenizer(folder).special_tokens) == {
        id_ for id_, token in added.items() if token.special
    }
    for messages in (chat("Hi"), chat(*TEXTS), chat("Be brief", "Hi", roles=("system", "user"))):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True)
        assert prepare(ours, messages=messages).tokens == expected["input_ids"]


def with_ordinary_token():
    tokenizer = byte_level()
    tokenizer.add_tokens(["<new>"])
    return tokenizer


FANCY_TEMPLATE = """
{% set state = namespace(turns=0) %}
{% for message in messages %}
    {% if message.role == 'system' or tools is not none %}{% continue %}{% endif %}
    {% set state.turns = state.turns + 1 %}
    {% generation %}{{ {'<said>': message['content']} | tojson(indent=1) }}{% endgeneration %}
{% endfor %}
{{ state.turns }} {{ strftime_now('%Y')[:2] }}{{ eos_token }}
"""
QWEN = {"tokenizer_class": "Qwen2Tokenizer", "model_type": "qwen2"}
LLAMA = {"make": sentencepiece, "tokenizer_class": "LlamaTokenizer"}
LISTED_EOS = {"content": "</s>", "special": True, "normalized": False, "rstrip": False}
READ_DIRECTLY = {
    "byte-level": {},
    "one that adds the BOS that the template writes": {"make": sentencepiece},
    "GPT-2's class": {"tokenizer_class": "GPT2Tokenizer"},
    "Qwen's class": QWEN,
    "Llama 2": LLAMA,
    "Llama 2, legacy": LLAMA | {"legacy": True},
    "Mistral": LLAMA | {"model_type": "mistral"},
    "Phi-3": LLAMA | {"model_type": "phi3"},
    "tokens listed as the file has them": {
        "added_tokens_decoder": {EOS: LISTED_EOS},
        "additional_special_tokens": ["</s>"],
    },
    "a template file wins": {"files": {"chat_template.jinja": FANCY_TEMPLATE}},
    "only a template file": {"chat_template": None, "files": {"chat_template.jinja": TEMPLATE}},
    "named templates": {
        "chat_template": [
            {"name": "tool_use", "template": "x"},
            {"name": "default", "template": TEMPLATE},
        ]
    },
    "tokens named in a file of their own": {
        "files": {"special_tokens_map.json": {"bos_token": {"content": "<unk>"}}}
    },
}
LEFT_TO_TRANSFORMERS = {
    "another class": {"tokenizer_class": "GPTNeoXTokenizer", "model_type": "gpt_neox"},
    "Llama 2 with no leading space": LLAMA | {"add_prefix_space": False},
    "a named token that the file lacks": {"eos_token": "<end>"},
    "a named token that the file has as text": {"make": with_ordinary_token, "eos_token": "<new>"},
    "a token listed otherwise": {"added_tokens_decoder": {EOS: LISTED_EOS | {"rstrip": True}}},
    "an additional token that the file lacks": {"additional_special_tokens": ["<new>"]},
    "an extra token that the file lacks": {"extra_special_tokens": {"image_token": "<new>"}},
    "a token in a file of its own": {"files": {"added_tokens.json": {"<new>": 291}}},
    "special tokens that are split": {"split_special_tokens": True},
    "Qwen's class with a leading space": QWEN | {"add_prefix_space": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", READ_DIRECTLY.values(), ids=list(READ_DIRECTLY))
def test_ids_equal_transformers_without_it(tmp_path, monkeypatch, options):
    monkeypatch.delattr(hf_loader, "_load_with_transformers")
    assert_equal_to_transformers(write_tokenizer(tmp_path, **options))


@pytest.mark.slow
def test_a_real_models_ids_equal_transformers_without_it(smollm, monkeypatch):
    monkeypatch.delattr(hf_loader, "_load_with_transformers")
    assert_equal_to_transformers(smollm)


@pytest.mark.slow
@pytest.mark.parametrize("options", LEFT_TO_TRANSFORMERS.values(), ids=list(LEFT_TO_TRANSFORMERS))
def test_other_tokenizers_come_from_transformers(tmp_path, options):
    assert_equal_to_transformers(write_tokenizer(tmp_path, **options))


@pytest.mark.slow
@pytest.mark.parametrize("content", [None, "{"])
def test_a_missing_or_broken_tokenizer_is_fatal(tmp_path, content):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(FatalError, match=r"UnsupportedModel: .*tokenizer\.json"):
        make_preprocessor(tmp_path)
