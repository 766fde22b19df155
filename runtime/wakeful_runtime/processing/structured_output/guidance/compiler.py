"""Compiles grammars with llguidance, off the engine's thread and the event loop, with a cache."""

import asyncio
import threading
from collections import OrderedDict
from functools import partial
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.structured_output.compiler import GrammarCompiler, matcher_failure
from wakeful_runtime.processing.structured_output.grammar import GrammarSpec
from wakeful_runtime.processing.structured_output.guidance import bindings
from wakeful_runtime.processing.structured_output.guidance.lark import GrammarVocab, LarkRenderer
from wakeful_runtime.processing.structured_output.guidance.sandbox import render_in_sandbox
from wakeful_runtime.processing.tokenizer.base import SEPARATOR
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.utils.background import to_daemon_thread

# A larger grammar is first compiled in the sandbox.
_MAX_SAFE_BYTES = {"json": 4096, "regex": 1024, "gbnf": 160}
_MAX_CACHED, _MAX_CACHED_BYTES = 64, 2**21


class _Compiled(NamedTuple):
    lark: str
    matcher: LLMatcher


class GuidanceMatcher:
    def __init__(
        self,
        compiled: _Compiled,
        vocab_size: int,
        field: str,
        *,
        eos_ids: frozenset[int],
        model_eos_ids: frozenset[int],
    ) -> None:
        """llguidance knows the model's EOS ids, but this answer's `eos_ids` may be others."""
        self.grammar = compiled.lark
        """In Lark, with `start` on the first line."""
        self._matcher = compiled.matcher.deep_copy()
        self._vocab_size = vocab_size
        self._field = field
        self._all_eos_ids = {token for token in eos_ids | model_eos_ids if 0 <= token < vocab_size}
        self._extra_eos_ids = list(self._all_eos_ids - model_eos_ids)
        self._ignored_eos_ids = list(self._all_eos_ids - eos_ids)
        self._allowed: NDArray[np.bool_] | None = None

    @property
    def is_accepting(self) -> bool:
        return self._matcher.is_accepting()

    def allowed(self) -> NDArray[np.bool_]:
        """Returns the `[vocab_size]` mask of the tokens that may come next."""
        if self._allowed is None:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            self._check()
            allowed = np.unpackbits(bits, count=self._vocab_size, bitorder="little").view(bool)
            if (self._extra_eos_ids or self._ignored_eos_ids) and self.is_accepting:
                allowed[self._ignored_eos_ids] = False
                allowed[self._extra_eos_ids] = True
                if not allowed.any():
                    allowed[self._ignored_eos_ids] = True
            self._allowed = allowed
        return self._allowed

    def allows(self, token: int) -> bool:
        """Equals `allowed()[token]`, but is far cheaper unless the token is an EOS."""
        if token in self._all_eos_ids:
            return bool(self.allowed()[token])
        return self._matcher.validate_tokens([token]) == 1

    def push(self, token: int) -> bool:
        self._allowed = None
        self._matcher.consume_token(token)
        self._check()
        return self._matcher.is_stopped()

    def _check(self) -> None:
        # A matcher that has failed allows EOS, which would make the answer look complete.
        if self._matcher.is_error():
            raise matcher_failure(bindings.failure_cause(self._matcher), self._field)


class GuidanceCompiler(GrammarCompiler):
    def __init__(self, tokenizer: HfTokenizer, vocab_size: int, limits: Limits) -> None:
        super().__init__(limits)
        self._tokenizer = tokenizer
        added_ids, control_ids = (
            {text: id_ for text, id_ in ids.items() if id_ < vocab_size}
            for ids in (tokenizer.added_ids, tokenizer.control_ids)
        )
        self._vocab = GrammarVocab(vocab_size, added_ids, control_ids)
        self._ll_tokenizer: LLTokenizer | None = None
        self._ll_tokenizer_lock = threading.Lock()
        self._cache: OrderedDict[GrammarSpec, asyncio.Task[_Compiled]] = OrderedDict()
        # Separate, so that a small grammar never waits for a large one.
        self._large_slots, self._small_slots = asyncio.Semaphore(1), asyncio.Semaphore(2)

    async def _new_matcher(self, spec: GrammarSpec, eos_ids: frozenset[int]) -> GuidanceMatcher:
        # Shielded, since other requests may be waiting for the same grammar.
        compiled = await asyncio.shield(self._compile_task(spec))
        size, own = self._vocab.size, self._tokenizer.eos_ids
        return GuidanceMatcher(compiled, size, spec.error_field, eos_ids=eos_ids, model_eos_ids=own)

    def _compile_task(self, spec: GrammarSpec) -> asyncio.Task[_Compiled]:
        cache = self._cache
        if task := cache.get(spec):
            cache.move_to_end(spec)
            return task

        def evict_if_failed(task: asyncio.Task[_Compiled]) -> None:
            if task.cancelled() or task.exception():
                cache.pop(spec, None)

        task = cache[spec] = asyncio.create_task(self._compile(spec), name="grammar")
        task.add_done_callback(evict_if_failed)
        while len(cache) > _MAX_CACHED or (
            len(cache) > 1 and sum(cached.size for cached in cache) > _MAX_CACHED_BYTES
        ):
            cache.popitem(last=False)
        return task

    async def _compile(self, spec: GrammarSpec) -> _Compiled:
        is_large = spec.size > _MAX_SAFE_BYTES[spec.constraint.kind if spec.constraint else "json"]
        timeout_s = self._limits.max_grammar_seconds
        ll_tokenizer = self._ll_tokenizer or await asyncio.to_thread(self._build_ll_tokenizer)

        def work() -> _Compiled:
            if is_large:
                lark = render_in_sandbox(spec, self._vocab, timeout_s)
            else:
                lark = LarkRenderer(self._vocab).render(spec)
            return _Compiled(lark, bindings.compile_grammar(ll_tokenizer, lark))

        async with self._large_slots if is_large else self._small_slots, asyncio.timeout(timeout_s):
            return await to_daemon_thread("grammar", work)

    def _build_ll_tokenizer(self) -> LLTokenizer:
        with self._ll_tokenizer_lock:
            if self._ll_tokenizer is None:
                vocab = self._tokenizer.vocab_bytes(self._vocab.size)
                eos_ids = [token for token in self._tokenizer.eos_ids if 0 <= token < len(vocab)]
                control = [*self._vocab.control_ids.values(), *eos_ids]
                self._ll_tokenizer = bindings.build_tokenizer(vocab, control, eos_ids, self._encode)
            return self._ll_tokenizer

    def _encode(self, text: str) -> list[int]:
        """Tokenizes as in the middle of a text, where SentencePiece adds no leading space."""
        encode = partial(self._tokenizer.backend_tokenizer.encode, add_special_tokens=False)
        tokens: list[int] = encode(SEPARATOR + text).ids
        return tokens[len(encode(SEPARATOR)) :]
