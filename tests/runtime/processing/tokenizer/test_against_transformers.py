"""A tokenizer gives the same ids, prompts and text as transformers, however it is loaded."""

import pytest

from tests.runtime.processing.helpers import (
    EOS,
    SPECIALS,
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
TEXTS += ["नमस्ते x\u0301!"]


def words_of(tokenizer, text):
    """So small a vocabulary has too few merges for its ids to show where a text is split."""
    splitter = tokenizer.backend_tokenizer.pre_tokenizer
    return splitter and splitter.pre_tokenize_str(text)


def assert_equal_to_transformers(folder):
    from transformers import AutoTokenizer

    ours, theirs = make_preprocessor(folder), AutoTokenizer.from_pretrained(folder)
    for text in [*TEXTS, f"The{theirs.eos_token} river<new>"]:
        assert prepare(ours, prompt=text).tokens == theirs.encode(text)
        assert words_of(ours.tokenizer, text) == words_of(theirs, text)
    assert ours.tokenizer.named_tokens == theirs.special_tokens_map
    assert ours.tokenizer.backend_tokenizer.get_vocab() == theirs.get_vocab()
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
    {% if message.role == 'system' or tools is not none %}
        {{ message.content }}{% continue %}
    {% endif %}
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
    "a named token that the file lacks": {"eos_token": "<end>"},
    "a named token that the file has as text": {"make": with_ordinary_token, "eos_token": "<new>"},
    "a token listed otherwise": {"added_tokens_decoder": {EOS: LISTED_EOS | {"rstrip": True}}},
    "an additional token that the file lacks": {"additional_special_tokens": ["<new>"]},
    "an extra token that the file lacks": {"extra_special_tokens": {"image_token": "<new>"}},
    "a token in a file of its own": {"files": {"added_tokens.json": {"<new>": 291}}},
    "Qwen's class with a leading space": QWEN | {"add_prefix_space": True},
    "Qwen3.5, which names Qwen2's class and lists tokens that the file lacks": QWEN
    | {
        "model_type": "qwen3_5",
        "bos_token": None,
        "unk_token": None,
        "added_tokens_decoder": {
            **{id_: LISTED_EOS | {"content": text} for id_, text in enumerate(SPECIALS)},
            291: LISTED_EOS | {"content": "<|audio_start|>"},
            292: LISTED_EOS | {"content": "<new>"},
        },
        "extra_special_tokens": {"audio_bos_token": "<|audio_start|>"},
    },
    "a Llama with the class of Llama 2 and the file of Llama 3": LLAMA | {"make": byte_level},
}
LEFT_TO_TRANSFORMERS = {
    "another class": {"tokenizer_class": "GPTNeoXTokenizer", "model_type": "gpt_neox"},
    "Llama 2 with no leading space": LLAMA | {"add_prefix_space": False},
    "special tokens that are split": {"split_special_tokens": True},
    "Qwen's class in another family": QWEN | {"model_type": "granite"},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", READ_DIRECTLY.values(), ids=list(READ_DIRECTLY))
def test_ids_equal_transformers_without_it(tmp_path, monkeypatch, options):
    monkeypatch.delattr(hf_loader, "_load_with_transformers")
    assert_equal_to_transformers(write_tokenizer(tmp_path, **options))


PUBLISHED_CLASSES = {
    "Qwen2Tokenizer": (
        *("qwen2_5_vl", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe"),
        *("qwen3_5", "qwen3_5_moe", "qwen3_5_text", "qwen3_5_moe_text"),
    ),
    "Qwen3_5Tokenizer": ("qwen3_5", "qwen3_5_text"),
    "PreTrainedTokenizerFast": ("glm4_moe", "gpt_oss", "lfm2", "lfm2_moe"),
    "TokenizersBackend": ("ministral3", "mistral3", "qwen3_5"),
    "LlamaTokenizerFast": ("mistral3", "mixtral", "qwen2", "qwen3"),
    "GPT2Tokenizer": ("idefics3", "phi3", "smolvlm"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tokenizer_class", "model_type"),
    [(name, each) for name, model_types in PUBLISHED_CLASSES.items() for each in model_types],
)
def test_a_family_gets_the_class_that_transformers_chooses(
    tmp_path, monkeypatch, tokenizer_class, model_type
):
    monkeypatch.delattr(hf_loader, "_load_with_transformers")
    options = {"tokenizer_class": tokenizer_class, "model_type": model_type}
    assert_equal_to_transformers(write_tokenizer(tmp_path, **options))


def test_a_processors_template_comes_before_the_tokenizers(tmp_path):
    write_tokenizer(tmp_path, files={"processor_config.json": {"chat_template": FANCY_TEMPLATE}})
    assert HfTokenizer(tmp_path).chat_template == FANCY_TEMPLATE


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
