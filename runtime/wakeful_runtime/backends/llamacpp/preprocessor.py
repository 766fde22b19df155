"""Prompts for a GGUF model, and the grammars of their answers."""

import asyncio
from functools import lru_cache, partial

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Constraint
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.llamacpp.grammar.compiler import compile_rules
from wakeful_runtime.backends.llamacpp.grammar.matcher import GbnfMatcher
from wakeful_runtime.backends.llamacpp.tokenizer import (
    GgufDetokenizer,
    GgufTokenEscaper,
    GgufTokenizer,
)
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor, ModelTraits
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.structured_output.lark import GrammarError, ToolError
from wakeful_runtime.utils.background import in_background

_MOST_REMEMBERED = 16


class GgufPreprocessor(InputPreprocessor):
    tokenizer: GgufTokenizer

    def __init__(
        self,
        tokenizer: GgufTokenizer,
        facts: ModelTraits,
        context_length: int,
        settings: RuntimeSettings,
        limits: Limits,
    ) -> None:
        super().__init__(
            tokenizer,
            GgufTokenEscaper(tokenizer),
            facts,
            context_length,
            chat_template=settings.chat_template,
            prompt=settings.prompt,
            limits=limits,
        )
        self._compile = lru_cache(_MOST_REMEMBERED)(partial(compile_rules, tokenizer=tokenizer))
        self._turns = asyncio.Semaphore(2)

    def _speller(self, *, continues_text: bool) -> GgufDetokenizer:
        return GgufDetokenizer(self.tokenizer, continues_text=continues_text)

    async def _guide(
        self, constraint: Constraint | None, draft: RenderedPrompt, ends: frozenset[int]
    ) -> GbnfMatcher:
        field, limits = "constraint" if constraint else "toolbox", self._limits
        sources = [each.name + each.schema for each in draft.calls.functions] if draft.calls else []
        sources += [constraint.source] if constraint else []
        size = sum(len(each.encode(errors="replace")) for each in sources)

        def follow() -> GbnfMatcher:
            rules = self._compile(constraint, draft.calls, draft.thinking)
            return GbnfMatcher(rules, self.tokenizer.spelling, field)

        try:
            if size > (most := limits.max_grammar_bytes):
                raise GrammarError(
                    f"It has {size} bytes, over the limit of {most} (WAKEFUL_MAX_GRAMMAR_BYTES)."
                )
            async with self._turns, asyncio.timeout(limits.max_grammar_seconds):
                return await asyncio.wrap_future(in_background("grammar", follow))
        except GrammarError as error:
            field, message = "toolbox" if isinstance(error, ToolError) else field, str(error)
        except TimeoutError:
            message = (
                f"It did not compile within the limit of {limits.max_grammar_seconds:g} s"
                " (WAKEFUL_MAX_GRAMMAR_SECONDS)."
            )
        raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
