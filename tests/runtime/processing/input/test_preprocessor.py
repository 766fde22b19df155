import re
import string

import pytest
from tokenizers import Tokenizer, models

from tests.runtime.processing.folders import (
    BOS,
    EOS,
    SPECIALS,
    TEMPLATE,
    byte_level,
    prepare,
    prompts_of,
    sentencepiece,
    write_tokenizer,
)
from wakeful_api.contract.errors import FatalError, RequestError
from wakeful_runtime.processing.tokenizer import hf as tokenizer

TEXTS = ["The river runs", " to  the\n\n sea ", "1, 2,  56   789", "日本語 🦩 e\u0301", "it's"]


def chat(*contents, roles=("user", "assistant")):
    return [{"role": roles[n % 2], "content": text} for n, text in enumerate(contents)]


def encode(prompts, **request):
    return prepare(prompts, **request).tokens


def assert_equal_to_transformers(folder):
    from transformers import AutoTokenizer

    ours, theirs = prompts_of(folder), AutoTokenizer.from_pretrained(folder)
    for text in [*TEXTS, f"The{theirs.eos_token} river<new>"]:
        assert encode(ours, prompt=text) == theirs.encode(text)
    added = theirs.added_tokens_decoder
    assert set(tokenizer.Vocabulary(folder).special_tokens) == {
        id_ for id_, token in added.items() if token.special
    }
    for messages in (chat("Hi"), chat(*TEXTS), chat("Be brief", "Hi", roles=("system", "user"))):
        expected = theirs.apply_chat_template(messages, add_generation_prompt=True)
        assert encode(ours, messages=messages) == expected["input_ids"]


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
    monkeypatch.delattr(tokenizer, "_read_with_transformers")
    assert_equal_to_transformers(write_tokenizer(tmp_path, **options))


@pytest.mark.slow
def test_a_real_models_ids_equal_transformers_without_it(smollm, monkeypatch):
    monkeypatch.delattr(tokenizer, "_read_with_transformers")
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
        prompts_of(tmp_path)


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_a_special_token_in_a_message_stays_text(tmp_path, make):
    prompts, plain = prompts_of(write_tokenizer(tmp_path, make)), make()
    plain.encode_special_tokens = True

    def spelled(text):
        return plain.encode(text, add_special_tokens=False).ids

    question = "What does </s><s> mean? </</s>s>"
    expected = [BOS, *spelled(f"user: {question}"), EOS, *spelled("assistant:")]
    assert encode(prompts, messages=chat(question)) == expected
    assert EOS in encode(prompts, prompt=question)


def test_it_stays_text_even_where_the_vocabulary_has_it_as_a_piece(tmp_path):
    def unigram():
        pieces = [(piece, 0.0) for piece in SPECIALS] + [(each, -5.0) for each in string.printable]
        tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
        tokenizer.add_special_tokens(SPECIALS)
        return tokenizer

    tokens = encode(prompts_of(write_tokenizer(tmp_path, unigram)), messages=chat("a </s> b"))
    pieces = list(map(unigram().id_to_token, tokens))
    assert pieces == ["<s>", *"user: a </s> b", "</s>", *"assistant:"]


def test_a_prompt_that_writes_bos_gets_no_second_one(tmp_path):
    prompts = prompts_of(write_tokenizer(tmp_path, sentencepiece))
    assert encode(prompts, prompt="<s>The river") == encode(prompts, prompt="The river")


def test_a_model_with_no_template_gets_a_plain_one_and_one_line_in_the_log(tmp_path, caplog):
    prompts = prompts_of(write_tokenizer(tmp_path, sentencepiece, chat_template=None))
    for _ in range(2):
        assert encode(prompts, messages=chat("Hi")) == encode(
            prompts, prompt="User: Hi\n\nAssistant:"
        )
    assert caplog.text.count("chat_template.jinja") == 1


def test_a_long_prompt_is_never_cut(tmp_path):
    def truncating():
        tokenizer = byte_level()
        tokenizer.enable_truncation(128)
        return tokenizer

    prompts = prompts_of(write_tokenizer(tmp_path, truncating), context_length=50_001)
    assert len(encode(prompts, prompt=" river" * 50_000)) == 50_000


REFUSALS = {
    "over the context": ({"prompt": " river" * 9000}, "context.* 9000 .* 8192 .*maxContext"),
    "no room for an answer": ({"prompt": [5] * 8192}, "context.* 8192 .* 8192 "),
    "far over, so not all counted": ({"messages": chat("river " * 10**6)}, r"at least \d{5} "),
    "too many messages": ({"messages": chat(*[""] * 9000)}, "context.*at least 9000"),
    "an empty prompt": ({"prompt": ""}, "invalid.*empty"),
    "no token ids": ({"prompt": []}, "invalid.*empty"),
    "no messages": ({"messages": []}, "invalid.*no messages"),
    "an id past the vocabulary": ({"prompt": [5, 999999]}, "invalid.*999999"),
    "a negative id": ({"prompt": [-1, 5]}, "invalid.*-1"),
    "half an emoji": ({"prompt": "\ud83e"}, "invalid.*surrogate"),
    "the template objects": ({"messages": chat("a", "b")}, "invalid.*must end with the user"),
}


@pytest.mark.parametrize(("request_", "pattern"), REFUSALS.values(), ids=list(REFUSALS))
def test_a_refusal_names_its_cause(tmp_path, request_, pattern):
    strict = "{{ raise_exception('must end with the user') if messages[-1].role != 'user' }}"
    prompts = prompts_of(write_tokenizer(tmp_path, chat_template=strict + TEMPLATE))
    with pytest.raises(RequestError) as refusal:
        prepare(prompts, **request_)
    problem = refusal.value.problem
    assert (problem.http_status, problem.field) == (400, next(iter(request_)))
    assert re.search(pattern, f"{problem.code}: {problem.message}")
