"""The calls into llguidance: building its tokenizer, compiling, and reading its errors."""

import re
import time
from collections.abc import Callable, Collection

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from wakeful_runtime.processing.structured_output import grammar
from wakeful_runtime.processing.structured_output.guidance.lark import TOOL_COMMENT

_LIMITS = LLParserLimits(verbose_errors=False)
_NOISE = re.compile(r"^at \d+\(\d+\): |failed to compile JSON schema: |\n +\d+ \| .*|<non-.*", re.S)
_REWORDINGS = {
    r"Unimplemented keys: \[(.*?)\]": r"these keywords are not supported: \1",
    r"oneOf constraints are not.*?anyOf": "the branches of a oneOf may overlap, so use anyOf",
    r"Resource '(.*?)' is not present.*": r"a $ref must point within the schema, unlike \1",
    r"invalid regex .*error: ": "in a regular expression, ",
    r'failed to parse "%json": (.*) at line .*': r"\1",
    "NoExtensionBias": "nothing that the model can write matches it",
}

Encode = Callable[[str], list[int]]


def compile_grammar(tokenizer: LLTokenizer, lark: str) -> LLMatcher:
    """Releases the interpreter's lock while it compiles."""
    matcher = LLMatcher(tokenizer, lark, log_level=0, limits=_LIMITS)
    matcher.compute_bitmask()
    if not matcher.is_error():
        return matcher
    position = re.match(r"at (\d+)\(", matcher.get_error())
    line = lark.split("\n")[int(position[1]) - 1] if position else ""
    cause = failure_cause(matcher)
    if tool := re.search(f"{TOOL_COMMENT}([0-9a-f]+)$", line):
        name = bytes.fromhex(tool[1]).decode()
        raise grammar.ToolSchemaError(f"The schema of {name} cannot be enforced: {cause}.", name)
    raise grammar.GrammarError(f"It cannot be enforced: {cause}.")


def failure_cause(matcher: LLMatcher) -> str:
    """Returns llguidance's error without the parts about the Lark, which the client never saw."""
    cause = " ".join(_NOISE.sub("", matcher.get_error()).split())
    for pattern, replacement in _REWORDINGS.items():
        cause = re.sub(pattern, replacement, cause)
    return cause.replace("json-schema:///", "")[:300].rstrip(".")


def build_tokenizer(
    vocab: list[bytes], control_ids: Collection[int], eos_ids: Collection[int], encode: Encode
) -> LLTokenizer:
    """The result has one token more than the model, which serves as EOS if the model has none.

    llguidance can read a tokenizer.json itself, but only two kinds, and it holds the interpreter's
    lock for the whole time.
    """
    source = _TokenizerSource(vocab, control_ids, encode)
    all_eos_ids = [*sorted(eos_ids), source.eos_token_id]
    source.unsliced = LLTokenizer(TokenizerWrapper(source), eos_token=all_eos_ids, slices=[])
    time.sleep(0.02)  # Both halves hold the lock, so let the engine take a step between them.
    return source.unsliced.with_slices(LLTokenizer.general_slices())


class _TokenizerSource:
    """Has the attributes that `TokenizerWrapper` reads."""

    bos_token_id = None

    def __init__(self, vocab: list[bytes], control_ids: Collection[int], encode: Encode) -> None:
        self.eos_token_id = len(vocab)
        self.tokens = [*vocab, b"end"]
        self._control_ids = {*control_ids, self.eos_token_id}
        self.special_token_ids = list(self._control_ids)
        self.unsliced: LLTokenizer | None = None
        self._encode = encode

    def __call__(self, text: str) -> list[int]:
        """Tokenizes text that a grammar forces: as usual if that is lossless, or else greedily."""
        if self.unsliced is None:
            raise TypeError("llguidance is probing whether bytes are accepted")
        for encode in (self._encode, self.unsliced.greedy_tokenize):
            if self._decodes_to(tokens := encode(text), text):
                return tokens
        return []

    def _decodes_to(self, tokens: list[int], text: str) -> bool:
        if not self._control_ids.isdisjoint(tokens) or max(tokens, default=0) > self.eos_token_id:
            return False
        return b"".join(self.tokens[token] for token in tokens) == text.encode()
