"""Prompts for a model whose tokenizer is at hand, and whose grammars are llguidance's."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from wakeful_api.contract.generation import Constraint, GenerateRequest
from wakeful_api.contract.limits import Limits
from wakeful_api.resource.running import PromptMessage
from wakeful_runtime.processing.input.preprocessor import (
    InputPreprocessor,
    ModelTraits,
    ProcessedPrompt,
)
from wakeful_runtime.processing.output.processor import GrammarMatcher
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.tokenizer.detokenizer import HfDetokenizer
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer
from wakeful_runtime.processing.tokenizer.hf_escaping import HfTokenEscaper

if TYPE_CHECKING:
    from wakeful_runtime.engine.multimodal.vision_encoder import VisionEncoder
    from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceCompiler

__all__ = ["HfPreprocessor", "ProcessedPrompt"]

# Up to this many characters take less time than the trip to another thread.
_INLINE_CHARACTERS = 2048


class HfPreprocessor(InputPreprocessor):
    tokenizer: HfTokenizer

    def __init__(
        self,
        tokenizer: HfTokenizer,
        facts: ModelTraits,
        context_length: int,
        *,
        chat_template: str | None = None,
        prompt: Sequence[PromptMessage] = (),
        vision: "VisionEncoder | None" = None,
        limits: Limits | None = None,
    ) -> None:
        self._markers = HfTokenEscaper(tokenizer)
        super().__init__(
            tokenizer,
            self._markers,
            facts,
            context_length,
            chat_template=chat_template,
            prompt=prompt,
            vision=vision,
            limits=limits,
        )

    def _speller(self, *, continues_text: bool) -> HfDetokenizer:
        return HfDetokenizer(self.tokenizer, continues_text=continues_text)

    async def _guide(
        self, constraint: Constraint | None, draft: RenderedPrompt, ends: frozenset[int]
    ) -> GrammarMatcher | None:
        return await self._compiler.matcher(constraint, draft.calls, draft.thinking, ends)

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
        if size > _INLINE_CHARACTERS or (request.messages and self.tokenizer.response_template):
            return False
        # The first text that must be kept from spelling a token has the tokenizer copied.
        return not self._markers.needs_aliases(self._markers.mask("".join(map(str, texts))))

    @cached_property
    def _compiler(self) -> "GuidanceCompiler":
        from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceCompiler

        return GuidanceCompiler(self.tokenizer, self._facts.vocab_size, self._limits)
