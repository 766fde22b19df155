"""Finds a model's image placeholder, and asks vLLM what it puts in its place."""

from collections.abc import Mapping
from os.path import commonprefix
from typing import Any

from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.servers.images import ImageFile, ServerImages
from wakeful_runtime.backends.vllm.arguments import BASE_MODEL, TEMPLATE_VARIABLE
from wakeful_runtime.processing.renderers.chat_template import ChatTemplate
from wakeful_runtime.processing.renderers.content import ImagePlaceholder
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer

_PLACEHOLDER_FIELDS = ("image_token_id", "image_token_index", "media_placeholder_token_id")


class VllmImages(ServerImages):
    def __init__(
        self,
        client: ServerClient,
        tokenizer: BaseTokenizer,
        placeholder: ImagePlaceholder,
        limits: Limits,
    ) -> None:
        super().__init__(placeholder, limits)
        self._client = client
        self._text = placeholder.opener + tokenizer.piece(placeholder.id).text + placeholder.closer
        self._opener, self._closer = map(tokenizer.encode, (placeholder.opener, placeholder.closer))

    async def _expand(self, file: ImageFile) -> list[int]:
        image = {"type": "image_url", "image_url": {"url": data_url(file)}}
        body = {
            "model": BASE_MODEL,
            "messages": [{"role": "user", "content": [image]}],
            "chat_template_kwargs": {TEMPLATE_VARIABLE: self._text},
        }
        tokens: list[int] = (await self._client.call("/tokenize", body))["tokens"]
        return tokens[len(self._opener) : len(tokens) - len(self._closer)]


def data_url(file: ImageFile) -> str:
    return f"data:{file.media_type};base64,{file.base64}"


def find_placeholder(
    tokenizer: BaseTokenizer, hf_config: Mapping[str, Any]
) -> ImagePlaceholder | None:
    """Reads it from what the model's own template writes for an image, so any family works."""
    declared = [id_ for name in _PLACEHOLDER_FIELDS if isinstance(id_ := hf_config.get(name), int)]
    text = _image_text(ChatTemplate(tokenizer.chat_template, tokenizer.named_tokens))
    if not (written := list(tokenizer.escaper.control_pattern.finditer(text))):
        return ImagePlaceholder(declared[0]) if declared and not text.strip() else None
    # Some templates write another token than the config's, which then expands to a run of those.
    named = (each for each in written if tokenizer.control_ids[each[0]] in declared)
    token = next(named, written[len(written) // 2])
    opener, closer = text[written[0].start() : token.start()], text[token.end() : written[-1].end()]
    return ImagePlaceholder(tokenizer.control_ids[token[0]], opener, closer)


def _image_text(template: ChatTemplate) -> str:
    """Returns what an image adds to a rendered chat."""
    if not template.supports_parts:
        return ""
    before, after = ({"type": "text", "text": text} for text in "12")
    plain, shown = (
        template.try_render([{"role": "user", "content": parts}])
        for parts in ([before, after], [before, {"type": "image"}, after])
    )
    start = len(commonprefix([plain, shown]))  # noqa: RUF071
    return shown[start : start + max(len(shown) - len(plain), 0)]
