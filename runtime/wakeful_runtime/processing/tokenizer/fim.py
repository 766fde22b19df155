"""The fill-in-the-middle (FIM) tokens of code models, and the prompts made of them."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from wakeful_api.contract.generation import Infill


@dataclass(frozen=True, slots=True)
class FimFormat:
    prefix: str
    suffix: str
    middle: str | None
    """If None, the suffix comes first and the model continues from the prefix."""
    file_separators: tuple[str, ...] = ()
    stop_tokens: tuple[str, ...] = ()
    """Tokens that end the answer, as do the model's EOS and the file separators."""

    @property
    def required_tokens(self) -> set[str]:
        return {self.prefix, self.suffix, self.middle or self.prefix}

    def render(
        self, infill: Infill, beginning: str, tokens: Container[str], escape: Callable[[str], str]
    ) -> str:
        """`tokens` are the model's control tokens, and `beginning` starts the missing text."""
        separator = next((each for each in self.file_separators if each in tokens), "")
        files = "".join(separator + escape(f"{file.name}\n{file.text}\n") for file in infill.files)
        files += f"{separator}untitled\n" if files and separator else ""
        suffix = self.suffix + escape(infill.suffix)
        if self.middle is None:
            return files + suffix + self.prefix + escape(infill.prefix + beginning)
        prefix = self.prefix + escape(infill.prefix)
        return files + prefix + suffix + self.middle + escape(beginning)


FIM_FORMATS = {
    "Qwen, CodeGemma": FimFormat(
        "<|fim_prefix|>",
        "<|fim_suffix|>",
        "<|fim_middle|>",
        ("<|file_sep|>", "<|file_separator|>"),
        ("<|fim_pad|>", "<|repo_name|>", "<|endoftext|>"),
    ),
    "StarCoder, Granite": FimFormat(
        "<fim_prefix>", "<fim_suffix>", "<fim_middle>", ("<file_sep>", "<filename>"), ("<fim_pad>",)
    ),
    "SantaCoder": FimFormat("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    "DeepSeek": FimFormat(
        "<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"
    ),
    "Code Llama": FimFormat("▁<PRE>", "▁<SUF>", "▁<MID>", stop_tokens=("▁<EOT>",)),
    "Codestral": FimFormat("[PREFIX]", "[SUFFIX]", None),
    "GLM": FimFormat("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
}
FIM_TAGS = frozenset(
    tag
    for fim in FIM_FORMATS.values()
    for tag in (*fim.required_tokens, *fim.file_separators, *fim.stop_tokens)
)
