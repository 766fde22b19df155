"""Rewrites an hf:// name as the Hub id, or id:file, that the rest of the store takes."""

import re
from urllib.parse import unquote

from wakeful_api.resource.sources import HUB_SCHEME
from wakeful_runtime.model_store import gguf
from wakeful_runtime.utils.errors import invalid_spec, model_not_found

_PARTS = r"([^/:@]+(?:/[^/:@]+)?)(?:@(refs/pr/\d+|[^/:]+))?(?:/([^:]+))?(?::(.+))?"
_QUANTIZATION = r"(?i)(?:ud-)?(?:[it]?q\d(?:_\w+)?|b?f16|f32|mxfp4\w*)"


def without_hub_scheme(
    model: str, revision: str | None, *, is_gguf: bool = False
) -> tuple[str, str | None]:
    """A colon comes before KServe's revision, or before llama.cpp's file or quantization."""
    if not model.startswith(HUB_SCHEME):
        return model, revision
    parts = re.fullmatch(_PARTS, model.removeprefix(HUB_SCHEME).rstrip("/"))
    if not parts or (parts[3] and not gguf.is_named(parts[3])):
        raise model_not_found(
            f"{model} is no repository or GGUF file. Write it like {HUB_SCHEME}owner/name."
        )
    repository, at, file, suffix = parts.groups("")
    if gguf.is_named(suffix) or (is_gguf and re.fullmatch(_QUANTIZATION, suffix)):
        file, suffix = file or suffix, ""
    if len(revisions := set(filter(None, [revision, unquote(at), suffix]))) > 1:
        raise invalid_spec(f"{model} is given the revisions {sorted(revisions)}. Keep one.")
    return f"{repository}:{file}" if file else repository, min(revisions, default=None)
