"""Renders each kind of input: a raw prompt, a fill-in-the-middle request, or a chat."""

from collections.abc import Sequence
from itertools import groupby

from wakeful_api.contract.chat import ChatMessage, Image
from wakeful_api.contract.errors import ErrorCode, RequestError, invalid_request
from wakeful_api.contract.generation import Infill, Input
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.renderers.chat import ChatRenderer, RenderedPrompt
from wakeful_runtime.processing.renderers.content import ImagePlaceholder, join_contents
from wakeful_runtime.processing.renderers.tools import validate_toolbox
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tokenizer.fim import FIM_FORMATS

_CHAT_ONLY_FIELDS = ("toolbox", "continues_last_message", "template_options")
_SMALL_MODEL_BYTES = 10**9
_NO_IMAGE = "(An image is left out here, since you cannot see images.)"


class PromptRenderer:
    def __init__(
        self,
        tokenizer: BaseTokenizer,
        limits: Limits,
        *,
        chat_template: str | None,
        placeholder: ImagePlaceholder | None,
        weight_bytes: int,
    ) -> None:
        """`placeholder` is None if the model takes no images."""
        self._tokenizer = tokenizer
        self._limits = limits
        self._takes_images = placeholder is not None
        self._image_token = tokenizer.piece(placeholder.id).text if placeholder else ""
        self._placeholder = placeholder = placeholder or ImagePlaceholder(0)
        image_text = placeholder.opener + self._image_token + placeholder.closer
        is_small = weight_bytes < _SMALL_MODEL_BYTES
        self.chat = ChatRenderer(
            tokenizer,
            chat_template,
            image_text,
            is_small=is_small,
            inlines_images=placeholder.is_text,
        )

    def render(self, request: Input, *, is_constrained: bool = False) -> RenderedPrompt:
        if request.messages is None:
            if given := [name for name in _CHAT_ONLY_FIELDS if getattr(request, name)]:
                raise invalid_request("It is for messages, and not for a prompt.", given[0])
            prompt = self._fim(request, request.infill) if request.infill else self._raw(request)
        elif request.infill:
            raise invalid_request("It is for a prompt, and not for messages.", "infill")
        elif not request.messages:
            raise invalid_request("There are no messages.", "messages")
        else:
            toolbox = validate_toolbox(request.toolbox, self._limits)
            if not self._takes_images:
                messages = list(map(_without_result_images, request.messages))
                request = request.model_copy(update={"messages": messages})
            prompt = self.chat.render(request, toolbox, is_constrained=is_constrained)
        if prompt.images and not self._takes_images:
            message = "This model takes no images here. Send only text."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field=prompt.source_field)
        if prompt.images and self._placeholder.padding:
            prompt.parts = self._pad_placeholders(prompt.parts)
        return prompt

    def _pad_placeholders(self, parts: list[str | int]) -> list[str | int]:
        token, padding = self._image_token, self._placeholder.padding
        spelled = (token if part == self._placeholder.id else part for part in parts)
        padded: list[str | int] = []
        for is_text, group in groupby(spelled, lambda part: isinstance(part, str)):
            if is_text:
                padded.append("".join(map(str, group)).replace(token, padding + token + padding))
            else:
                padded += group
        return padded

    def _raw(self, request: Input) -> RenderedPrompt:
        given: Sequence[int | str | Image] = (
            request.prompt if isinstance(request.prompt, list) else [request.prompt or ""]
        )
        images = [part for part in given if isinstance(part, Image)]
        escape, placeholder = self._tokenizer.escaper.escape, self._placeholder
        image_parts: list[str | int] = [
            self._image_token if placeholder.is_text else placeholder.id
        ]
        if placeholder.opener:
            image_parts = [placeholder.opener, placeholder.id, placeholder.closer]
        parts: list[str | int] = []
        for is_text, group in groupby(given, lambda part: isinstance(part, str)):
            if not is_text:
                for part in group:
                    parts += [part] if isinstance(part, int) else image_parts
                continue
            text = "".join(map(str, group))
            if not request.parses_special_tokens:
                text = escape(text)
            elif images and self._image_token:
                # Unescaped, the placeholder's text would be taken for one more image.
                text = text.replace(self._image_token, escape(self._image_token))
            parts.append(text)
        # A client that starts with a token id has chosen the special tokens too.
        add_special = request.add_special_tokens and bool(given) and not isinstance(given[0], int)
        return RenderedPrompt(parts, "prompt", add_special, images)

    def _fim(self, request: Input, infill: Infill) -> RenderedPrompt:
        if not isinstance(request.prompt, str):
            raise invalid_request("The beginning of a filling must be text.", "prompt")
        ids = self._tokenizer.control_ids
        fim = next((fim for fim in FIM_FORMATS.values() if fim.required_tokens <= ids.keys()), None)
        if fim is None:
            message = "This model has no tokens for filling in the middle. Use a code model."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="infill")
        text = fim.render(infill, request.prompt, ids, self._tokenizer.escaper.escape)
        eos_ids = frozenset(ids[tag] for tag in fim.stop_tokens + fim.file_separators if tag in ids)
        return RenderedPrompt([text], "infill", request.add_special_tokens, extra_eos_ids=eos_ids)


def _without_result_images(message: ChatMessage) -> ChatMessage:
    """A tool's screenshot stays in an agent's history, so refusing it would end the session."""
    if message.role != "tool" or isinstance(message.content, str):
        return message
    parts = [part if isinstance(part, str) else _NO_IMAGE for part in message.content]
    return message.model_copy(update={"content": join_contents(parts, "\n")})
