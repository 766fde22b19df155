"""A model's image placeholder, found from its template and its config."""

import pytest

from tests.runtime.processing.helpers import with_tokens, write_tokenizer
from wakeful_runtime.backends.vllm.images import find_placeholder
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

TOKENS = ["<open>", "<more>", "<pad>", "<close>"]
# What the template writes for an image, the config's token, and the placeholder with its frame.
CASES = {
    "a frame, as Qwen's": ("<open><pad><close>", "<pad>", ("<open>", "<pad>", "<close>")),
    "a long frame": ("<open>x<more><pad><close>", "<pad>", ("<open>x<more>", "<pad>", "<close>")),
    "another token, as Gemma 3's": ("<open>", "<pad>", ("", "<open>", "")),
    "line breaks around it": ("\n\n<pad>\n", None, ("", "<pad>", "")),
    "only the config's": ("", "<pad>", ("", "<pad>", "")),
    "a text that is no token": ("<picture>", "<pad>", None),
    "nothing": ("", None, None),
}


@pytest.mark.parametrize(("written", "declared", "expected"), CASES.values(), ids=CASES)
def test_the_placeholder_is_found(tmp_path, written, declared, expected):
    template = "{% for part in messages[0].content %}{% if part.type == 'image' %}"
    template += f"{{{{ {written!r} }}}}" + "{% else %}{{ part.text }}{% endif %}{% endfor %}</s>"
    make = with_tokens(special=TOKENS)
    tokenizer = HfTokenizer(write_tokenizer(tmp_path, make, chat_template=template))
    found = find_placeholder(tokenizer, {"image_token_id": tokenizer.control_ids.get(declared)})
    assert (found and (found.opener, tokenizer.piece(found.id).text, found.closer)) == expected
