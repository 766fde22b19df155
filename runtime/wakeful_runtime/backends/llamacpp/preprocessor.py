"""The preprocessor of the llama.cpp backend: a GGUF file's tokenizer, and grammars in GBNF."""

from functools import cached_property

from wakeful_api.contract.limits import Limits
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.backends.llamacpp.grammar.compiler import GbnfCompiler
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor, ModelTraits


class GgufPreprocessor(InputPreprocessor):
    tokenizer: GgufTokenizer

    def __init__(
        self,
        tokenizer: GgufTokenizer,
        model: ModelTraits,
        context_length: int,
        settings: RuntimeSettings,
        limits: Limits,
    ) -> None:
        template, prompt = settings.chat_template, settings.prompt
        super().__init__(
            tokenizer, model, context_length, chat_template=template, prompt=prompt, limits=limits
        )

    @cached_property
    def _grammar_compiler(self) -> GbnfCompiler:
        return GbnfCompiler(self.tokenizer, len(self.tokenizer), self._limits)
