"""Compiles grammars beside the engine and the event loop, within limits, and remembers them."""

import asyncio
import threading
from collections import OrderedDict
from functools import partial
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Constraint
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.structured_output.guidance.lark_writer import (
    Outline,
    Tokens,
    write_grammar,
)
from wakeful_runtime.processing.structured_output.guidance.sandbox import (
    cause_of,
    compile_grammar,
    write_on_trial,
)
from wakeful_runtime.processing.structured_output.guidance.tokenizer import lexicon_of
from wakeful_runtime.processing.structured_output.lark import GrammarError, ToolError
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.processing.tokenizer.token_bytes import token_bytes
from wakeful_runtime.processing.tool_parsers.formats import AllowedCalls, ReasoningFormat
from wakeful_runtime.utils.background import in_background

_HARMLESS_BYTES = {"json": 4096, "regex": 1024, "gbnf": 160}
"""Anything larger is first tried in a process of its own."""
_MOST_REMEMBERED = 64
_MOST_REMEMBERED_BYTES = 2**21
_TOKENS_AT_A_TIME = 1024
_APART = "\x02"
"""No vocabulary joins it to what follows."""


class _Compiled(NamedTuple):
    grammar: str
    matcher: LLMatcher


class GuidanceMatcher:
    """One answer's way through its grammar."""

    def __init__(
        self,
        compiled: _Compiled,
        vocab_size: int,
        field: str,
        *,
        ends: frozenset[int],
        own_ends: frozenset[int],
    ) -> None:
        """This answer's `ends` may differ from the model's own, which the grammar knows."""
        self.grammar = compiled.grammar
        """In Lark, with `start` on the first line."""
        self._matcher = compiled.matcher.deep_copy()
        self._vocab_size = vocab_size
        self._field = field
        self._ends = {token for token in ends | own_ends if 0 <= token < vocab_size}
        self._more_ends = list(self._ends - own_ends)
        self._unwanted_ends = list(self._ends - ends)
        self._allowed: NDArray[np.bool_] | None = None

    @property
    def may_end(self) -> bool:
        return self._matcher.is_accepting()

    def allowed(self) -> NDArray[np.bool_]:
        if self._allowed is None:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            self._check()
            allowed = np.unpackbits(bits, count=self._vocab_size, bitorder="little").view(bool)
            if (self._more_ends or self._unwanted_ends) and self.may_end:
                allowed[self._unwanted_ends] = False
                allowed[self._more_ends] = True
                if not allowed.any():
                    allowed[self._unwanted_ends] = True
            self._allowed = allowed
        return self._allowed

    def allows(self, token: int) -> bool:
        """As `allowed` says, at a small part of its cost for all but a token that ends."""
        if token in self._ends:
            return bool(self.allowed()[token])
        return self._matcher.validate_tokens([token]) == 1

    def push(self, token: int) -> bool:
        """Whether nothing can follow."""
        self._allowed = None
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    def _check(self) -> None:
        # A matcher that has failed allows the end, as if the answer were complete.
        if self._matcher.is_error():
            message = f"It cannot be enforced any further: {cause_of(self._matcher.get_error())}."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=self._field)


class GuidanceCompiler:
    """Belongs to one event loop."""

    def __init__(self, tokenizer: HfTokenizer, vocab_size: int, limits: Limits) -> None:
        self._tokenizer = tokenizer
        self._limits = limits
        added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
        self._tokens = Tokens(
            vocab_size,
            added={each.content: id_ for id_, each in added.items() if id_ < vocab_size},
            control_tokens={
                each.content: id_
                for id_, each in tokenizer.control_tokens.items()
                if id_ < vocab_size
            },
        )
        self._lexicon: LLTokenizer | None = None
        self._lexicon_lock = threading.Lock()
        self._compiled: OrderedDict[Outline, asyncio.Task[_Compiled]] = OrderedDict()
        # A small grammar never waits for a large one.
        self._turns = {True: asyncio.Semaphore(1), False: asyncio.Semaphore(2)}

    async def matcher(
        self,
        constraint: Constraint | None,
        calls: AllowedCalls | None,
        thinking: ReasoningFormat | None,
        ends: frozenset[int],
    ) -> GuidanceMatcher:
        """`ends` are the tokens that are to end the answer."""
        source = (constraint.kind, constraint.source) if constraint else None
        outline = Outline(source, calls, thinking)
        field = "constraint" if outline.constraint else "toolbox"
        if (size := outline.size) > (most := self._limits.max_grammar_bytes):
            message = f"It has {size} bytes, over the limit of {most} (WAKEFUL_MAX_GRAMMAR_BYTES)."
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
        try:
            # Others may be waiting for the same one.
            compiled = await asyncio.shield(self._task(outline))
        except GrammarError as error:
            field = "toolbox" if isinstance(error, ToolError) else field
            raise RequestError(ErrorCode.INVALID_REQUEST, str(error), field=field) from None
        except TimeoutError:
            message = (
                f"It did not compile within the limit of {self._limits.max_grammar_seconds:g} s"
                " (WAKEFUL_MAX_GRAMMAR_SECONDS)."
            )
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field) from None
        own_ends = self._tokenizer.eos_ids
        return GuidanceMatcher(compiled, self._tokens.count, field, ends=ends, own_ends=own_ends)

    def _task(self, outline: Outline) -> asyncio.Task[_Compiled]:
        compiled = self._compiled
        if task := compiled.get(outline):
            compiled.move_to_end(outline)
            return task

        def forget_failure(task: asyncio.Task[_Compiled]) -> None:
            if task.cancelled() or task.exception():
                compiled.pop(outline, None)

        task = compiled[outline] = asyncio.create_task(self._compile(outline), name="grammar")
        task.add_done_callback(forget_failure)
        while len(compiled) > _MOST_REMEMBERED or (
            len(compiled) > 1 and sum(each.size for each in compiled) > _MOST_REMEMBERED_BYTES
        ):
            compiled.popitem(last=False)
        return task

    async def _compile(self, outline: Outline) -> _Compiled:
        kind, _ = outline.constraint or ("json", "")
        is_large, seconds = outline.size > _HARMLESS_BYTES[kind], self._limits.max_grammar_seconds
        lexicon = self._lexicon or await asyncio.to_thread(self._build_lexicon)

        def work() -> _Compiled:
            if is_large:
                grammar = write_on_trial(outline, self._tokens, seconds)
            else:
                grammar = write_grammar(outline, self._tokens)
            return _Compiled(grammar, compile_grammar(lexicon, grammar, outline))

        async with self._turns[is_large], asyncio.timeout(seconds):
            return await asyncio.wrap_future(in_background("grammar", work))

    def _build_lexicon(self) -> LLTokenizer:
        tokenizer, count = self._tokenizer, self._tokens.count
        with self._lexicon_lock:
            if self._lexicon is None:
                spellings: list[bytes] = []
                for start in range(0, count, _TOKENS_AT_A_TIME):
                    tokens = range(start, min(start + _TOKENS_AT_A_TIME, count))
                    spellings += token_bytes(
                        tokenizer.backend_tokenizer, tokens, tokenizer.context_ids
                    )
                ends = [token for token in tokenizer.eos_ids if 0 <= token < count]
                control_tokens = [*self._tokens.control_tokens.values(), *ends]
                self._lexicon = lexicon_of(spellings, control_tokens, ends, self._tokenize)
            return self._lexicon

    def _tokenize(self, text: str) -> list[int]:
        """As in the middle of a text, where SentencePiece puts no space in front."""
        encode = partial(self._tokenizer.backend_tokenizer.encode, add_special_tokens=False)
        tokens: list[int] = encode(f"{_APART}{text}").ids
        return tokens[len(encode(_APART)) :]
