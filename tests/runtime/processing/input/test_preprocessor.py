import re
import string

import pytest
from tokenizers import Tokenizer, models

from tests.runtime.processing.helpers import (
    BOS,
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
from wakeful_api.contract.errors import RequestError


def encode(preprocessor, **request):
    return prepare(preprocessor, **request).tokens


@pytest.mark.parametrize("make", [byte_level, sentencepiece])
def test_a_special_token_in_a_message_stays_text(tmp_path, make):
    preprocessor, plain = make_preprocessor(write_tokenizer(tmp_path, make)), make()
    plain.encode_special_tokens = True

    def spelled(text):
        return plain.encode(text, add_special_tokens=False).ids

    question = "What does </s><s> mean? </</s>s>"
    expected = [BOS, *spelled(f"user: {question}"), EOS, *spelled("assistant:")]
    assert encode(preprocessor, messages=chat(question)) == expected
    assert EOS in encode(preprocessor, prompt=question)


def test_it_stays_text_even_where_the_vocabulary_has_it_as_a_piece(tmp_path):
    def unigram():
        pieces = [(piece, 0.0) for piece in SPECIALS] + [(each, -5.0) for each in string.printable]
        tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
        tokenizer.add_special_tokens(SPECIALS)
        return tokenizer

    tokens = encode(
        make_preprocessor(write_tokenizer(tmp_path, unigram)), messages=chat("a </s> b")
    )
    pieces = list(map(unigram().id_to_token, tokens))
    assert pieces == ["<s>", *"user: a </s> b", "</s>", *"assistant:"]


def test_a_prompt_that_writes_bos_gets_no_second_one(tmp_path):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, sentencepiece))
    assert encode(preprocessor, prompt="<s>The river") == encode(preprocessor, prompt="The river")


def test_a_model_with_no_template_gets_a_plain_one_and_one_line_in_the_log(tmp_path, caplog):
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, sentencepiece, chat_template=None))
    for _ in range(2):
        assert encode(preprocessor, messages=chat("Hi")) == encode(
            preprocessor, prompt="User: Hi\n\nAssistant:"
        )
    assert caplog.text.count("chat_template.jinja") == 1


def test_a_long_prompt_is_never_cut(tmp_path):
    def truncating():
        tokenizer = byte_level()
        tokenizer.enable_truncation(128)
        return tokenizer

    preprocessor = make_preprocessor(write_tokenizer(tmp_path, truncating), context_length=50_001)
    assert len(encode(preprocessor, prompt=" river" * 50_000)) == 50_000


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
    preprocessor = make_preprocessor(write_tokenizer(tmp_path, chat_template=strict + TEMPLATE))
    with pytest.raises(RequestError) as refusal:
        prepare(preprocessor, **request_)
    problem = refusal.value.problem
    assert (problem.http_status, problem.field) == (400, next(iter(request_)))
    assert re.search(pattern, f"{problem.code}: {problem.message}")
