"""The preprocessor of the llama.cpp backend: a GGUF file's tokenizer, and grammars in GBNF."""

from functools import cached_property

from wakeful_runtime.backends.llamacpp.grammar.compiler import GbnfCompiler
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.processing.input.preprocessor import InputPreprocessor


class GgufPreprocessor(InputPreprocessor):
    tokenizer: GgufTokenizer

    @cached_property
    def _grammar_compiler(self) -> GbnfCompiler:
        return GbnfCompiler(self.tokenizer, len(self.tokenizer), self._limits)
