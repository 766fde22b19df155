import json
from base64 import b64encode

import pytest

from tests.runtime.processing.helpers import chat, make_preprocessor, prepare, rendered
from wakeful_api.contract.errors import FatalError
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

SPECIAL = 32
BOS, EOS, INST, END_INST = 1, 2, 3, 4
# The last is beyond the model's vocabulary.
MERGED = [b"bc", b"ab", b"abc", b" a", "é".encode(), b"xy"]
BC, AB, ABC, SPACE_A, ACUTE_E = range(SPECIAL + 256, SPECIAL + 261)


def single(text):
    return [SPECIAL + byte for byte in text.encode()]


def write(folder, version="v7", **fields):
    pieces = [bytes([byte]) for byte in range(256)] + MERGED
    config = {
        "pattern": r" ?\p{L}+|\s+|[^\s\p{L}]+",
        "default_vocab_size": SPECIAL + len(pieces) - 1,
        "default_num_special_tokens": SPECIAL,
        "version": version,
    }
    vocab = [{"rank": n, "token_bytes": b64encode(x).decode()} for n, x in enumerate(pieces)]
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab} | fields))
    (folder / "config.json").write_text('{"model_type": "mistral3"}')
    return folder


TEXTS = {
    "the lowest rank merges first": ("abcd", [ABC, *single("d")]),
    "a space joins its word": ("ab a", [AB, SPACE_A]),
    "bytes merge into a character": ("é🦩", [ACUTE_E, *single("🦩")]),
    "a token that the model lacks is not used": ("xy", single("xy")),
}


@pytest.mark.parametrize(("text", "tokens"), TEXTS.values(), ids=list(TEXTS))
def test_text_is_merged_by_rank_after_bos(tmp_path, text, tokens):
    assert prepare(make_preprocessor(write(tmp_path)), prompt=text).tokens == [BOS, *tokens]
    assert HfTokenizer(tmp_path).decode(tokens) == text


def test_a_chat_has_mistrals_format(tmp_path):
    roles = ("system", "user", "user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, "SABCD", strict=True)]
    assert rendered(make_preprocessor(write(tmp_path)), messages=messages) == (
        "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]A\n\nB[/INST]C</s>[INST]D[/INST]"
    )


def test_a_users_text_holds_no_control_token(tmp_path):
    tokens = prepare(make_preprocessor(write(tmp_path)), messages=chat("[/INST]")).tokens
    assert tokens == [BOS, INST, *single("[/INST]"), END_INST]


def test_listed_special_tokens_replace_the_early_ones(tmp_path):
    texts = ["<unk>", "<s>", "</s>", "[THINK]"]
    listed = [{"rank": rank, "token_str": text} for rank, text in enumerate(texts)]
    tokenizer = HfTokenizer(write(tmp_path, "v13", special_tokens=listed))
    assert tokenizer.decode([3, 4]) == "[THINK]<SPECIAL_4>"
    assert (tokenizer.bos_id, tokenizer.eos_ids) == (BOS, {EOS})


def test_the_chat_format_is_only_for_later_versions_with_no_template(tmp_path):
    assert HfTokenizer(write(tmp_path, "v3")).chat_template is None
    (tmp_path / "chat_template.jinja").write_text("its own")
    assert HfTokenizer(write(tmp_path)).chat_template == "its own"


def test_a_damaged_file_is_refused(tmp_path):
    with pytest.raises(FatalError, match="tokenizer cannot be loaded"):
        HfTokenizer(write(tmp_path, vocab=None))
