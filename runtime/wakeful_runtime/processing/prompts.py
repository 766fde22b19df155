"""Prompts for a model whose tokenizer is at hand, and whose grammars are llguidance's."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from wakeful_api.contract.generation import Constraint, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.resource.running import PromptMessage
from wakeful_runtime.processing.answer import Guide
from wakeful_runtime.processing.detokenizer import Detokenizer
from wakeful_runtime.processing.draft import Draft
from wakeful_runtime.processing.markers import Markers
from wakeful_runtime.processing.preparer import Facts, Preparer, Prompt
from wakeful_runtime.processing.vocabulary import Vocabulary

if TYPE_CHECKING:
    from wakeful_runtime.engine.multimodal.eyes import Vision
    from wakeful_runtime.processing.structured_output.compiler import Compiler

__all__ = ["Prompt", "Prompts"]

# Up to this many characters take less time than the trip to another thread.
_INLINE_CHARACTERS = 2048


class Prompts(Preparer):
    vocabulary: Vocabulary

    def __init__(
        self,
        vocabulary: Vocabulary,
        facts: Facts,
        context_length: int,
        *,
        chat_template: str | None = None,
        prompt: Sequence[PromptMessage] = (),
        vision: "Vision | None" = None,
        limits: Limits | None = None,
    ) -> None:
        self._markers = Markers(vocabulary)
        super().__init__(
            vocabulary,
            self._markers,
            facts,
            context_length,
            chat_template=chat_template,
            prompt=prompt,
            vision=vision,
            limits=limits,
        )

    def _speller(self, *, continues_text: bool) -> Detokenizer:
        return Detokenizer(self.vocabulary, continues_text=continues_text)

    async def _guide(
        self, constraint: Constraint | None, draft: Draft, ends: frozenset[int]
    ) -> Guide | None:
        return await self._compiler.guide(constraint, draft.calls, draft.thinking, ends)

    def _is_quick(self, request: GenerateRequest) -> bool:
        if request.toolbox or request.template_options or request.columns or request.infill:
            return False
        texts: list[object] = [request.prompt or ""]
        for message in request.messages or ():
            texts += (message.content, message.name or "", message.reasoning or "")
            texts += message.tool_calls
            if len(texts) > _INLINE_CHARACTERS:
                return False
        size = sum(10 + len(x) if isinstance(x, str) else _INLINE_CHARACTERS + 1 for x in texts)
        if size > _INLINE_CHARACTERS or (request.messages and self.vocabulary.response_template):
            return False
        # The first text that must be kept from spelling a token has the tokenizer copied.
        return not self._markers.needs_aliases(self._markers.mask("".join(map(str, texts))))

    @cached_property
    def _compiler(self) -> "Compiler":
        from wakeful_runtime.processing.structured_output.compiler import Compiler

        return Compiler(self.vocabulary, self._facts.vocab_size, self._limits)
