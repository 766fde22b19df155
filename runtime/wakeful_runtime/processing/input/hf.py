"""The preprocessor of the built-in engine and vLLM: a Hugging Face tokenizer, and llguidance."""

from functools import cached_property
from typing import TYPE_CHECKING

from wakeful_api.contract.generation import GenerateRequest
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor
from wakeful_runtime.processing.tokenizer.hf import HfTokenizer

if TYPE_CHECKING:
    from wakeful_runtime.processing.structured_output.compiler import GrammarCompiler

# Tokenizing this many characters takes less time than handing them to another thread.
_INLINE_CHARACTERS = 2048


class HfPreprocessor(InputPreprocessor):
    tokenizer: HfTokenizer

    @cached_property
    def _grammar_compiler(self) -> "GrammarCompiler":
        # Imported on first use, so that a wake does not load llguidance.
        from wakeful_runtime.processing.structured_output.guidance.compiler import GuidanceCompiler

        return GuidanceCompiler(self.tokenizer, self._model.vocab_size, self._limits)

    def _is_cheap(self, request: GenerateRequest) -> bool:
        if request.toolbox or request.template_options or request.columns or request.infill:
            return False
        texts: list[object] = [request.prompt or ""]
        for message in request.messages or ():
            texts += (message.content, message.name or "", message.reasoning or "")
            texts += message.tool_calls
            if len(texts) > _INLINE_CHARACTERS:
                return False
        size = sum(10 + len(x) if isinstance(x, str) else _INLINE_CHARACTERS + 1 for x in texts)
        if size > _INLINE_CHARACTERS:
            return False
        escaped = self.tokenizer.escaper.escape("".join(map(str, texts)))
        return not self.tokenizer.needs_aliases(escaped)
