"""Run by vLLM's own Python: prints the masks that its llguidance gives along some answers.

It reads a JSON list of `[tokenizer's folder, vocabulary size, grammar, tokens]`.
"""

import json
import sys
from functools import cache

import llguidance.hf
import transformers


@cache
def tokenizer_in(folder, size):
    return llguidance.hf.from_tokenizer(transformers.AutoTokenizer.from_pretrained(folder), size)


def masks(folder, size, grammar, tokens):
    """Returns the error, if there is one."""
    grammar, found = llguidance.grammar_from("grammar", grammar), []
    matcher = llguidance.LLMatcher(tokenizer_in(folder, size), grammar, log_level=0)
    for token in tokens:
        found.append(matcher.compute_bitmask().hex())
        if matcher.is_error():
            return matcher.get_error()
        if not matcher.consume_token(token):
            break
    return found


if __name__ == "__main__":
    json.dump([masks(*case) for case in json.load(sys.stdin)], sys.stdout)
