"""The prompts with which code models fill a gap."""

from collections.abc import Callable
from dataclasses import dataclass

from wakeful_api.contract.generation import Infill


@dataclass(frozen=True, slots=True)
class Family:
    prefix: str
    suffix: str
    middle: str | None
    """With none the suffix comes first, and the prefix runs on into the filling."""
    file_separators: tuple[str, ...] = ()
    ends: tuple[str, ...] = ()
    """Beside the model's EOS. A file separator is one too."""

    @property
    def needed(self) -> set[str]:
        return {self.prefix, self.suffix, self.middle or self.prefix}

    def write(
        self, infill: Infill, beginning: str, tokens: set[str], mask: Callable[[str], str]
    ) -> str:
        """`tokens` are those that the model has."""
        separator = next((each for each in self.file_separators if each in tokens), "")
        files = "".join(separator + mask(f"{file.name}\n{file.text}\n") for file in infill.files)
        files += f"{separator}untitled\n" if files and separator else ""
        suffix = self.suffix + mask(infill.suffix)
        if self.middle is None:
            return files + suffix + self.prefix + mask(infill.prefix + beginning)
        return files + self.prefix + mask(infill.prefix) + suffix + self.middle + mask(beginning)


FAMILIES = {
    "Qwen, CodeGemma": Family(
        "<|fim_prefix|>",
        "<|fim_suffix|>",
        "<|fim_middle|>",
        ("<|file_sep|>", "<|file_separator|>"),
        ("<|fim_pad|>", "<|repo_name|>", "<|endoftext|>"),
    ),
    "StarCoder, Granite": Family(
        "<fim_prefix>", "<fim_suffix>", "<fim_middle>", ("<file_sep>", "<filename>"), ("<fim_pad>",)
    ),
    "SantaCoder": Family("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    "DeepSeek": Family(
        "<\uff5cfim▁begin\uff5c>", "<\uff5cfim▁hole\uff5c>", "<\uff5cfim▁end\uff5c>"
    ),
    "Code Llama": Family("▁<PRE>", "▁<SUF>", "▁<MID>", ends=("▁<EOT>",)),
    "Codestral": Family("[PREFIX]", "[SUFFIX]", None),
    "GLM": Family("<|code_prefix|>", "<|code_suffix|>", "<|code_middle|>"),
}
TAGS = frozenset(
    tag for each in FAMILIES.values() for tag in (*each.needed, *each.file_separators, *each.ends)
)
