"""From each kind of input to a draft: a prompt, a gap to fill, or a chat."""

from collections.abc import Sequence
from itertools import groupby

from wakeful_api.contract.chat import Image
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Infill, Input
from wakeful_api.contract.limits import Limits
from wakeful_runtime.processing.renderers.chat import ChatRenderer
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.renderers.tools import usable
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper
from wakeful_runtime.processing.tokenizer.fim import FAMILIES

_FOR_CHATS = ("toolbox", "continues_last_message", "template_options")
_SMALL_MODEL_BYTES = 10**9


class PromptRenderer:
    def __init__(
        self,
        tokenizer: BaseTokenizer,
        markers: TokenEscaper,
        limits: Limits,
        chat_template: str | None,
        placeholder_id: int | None,
        weight_bytes: int,
    ) -> None:
        """`placeholder_id` stands for a picture, if the model takes any."""
        self._tokenizer = tokenizer
        self._markers = markers
        self._limits = limits
        self._placeholder_id = placeholder_id
        placeholder = "" if placeholder_id is None else tokenizer.piece(placeholder_id).text
        is_small = weight_bytes < _SMALL_MODEL_BYTES
        self.chats = ChatRenderer(tokenizer, markers, chat_template, placeholder, is_small=is_small)

    def draft(self, request: Input, *, is_constrained: bool = False) -> RenderedPrompt:
        if request.messages is None:
            if given := [name for name in _FOR_CHATS if getattr(request, name)]:
                raise _invalid("It is for messages, and not for a prompt.", given[0])
            draft = self._gap(request, request.infill) if request.infill else self._prompt(request)
        elif request.infill:
            raise _invalid("It is for a prompt, and not for messages.", "infill")
        elif not request.messages:
            raise _invalid("There are no messages.", "messages")
        else:
            toolbox = usable(request.toolbox, self._limits)
            draft = self.chats.write(request, toolbox, is_constrained=is_constrained)
        if draft.images and self._placeholder_id is None:
            message = "This model takes no images."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field=draft.source)
        return draft

    def _prompt(self, request: Input) -> RenderedPrompt:
        given: Sequence[int | str | Image] = (
            request.prompt if isinstance(request.prompt, list) else [request.prompt or ""]
        )
        images = [part for part in given if isinstance(part, Image)]
        # With pictures, the placeholder's spelling in the text would be taken for one more.
        placeholder = self._tokenizer.piece(self._placeholder_id or 0).text if images else ""
        parts: list[str | int] = []
        for is_text, run in groupby(given, lambda part: isinstance(part, str)):
            if not is_text:
                parts += (
                    each if isinstance(each, int) else self._placeholder_id or 0 for each in run
                )
                continue
            text = "".join(map(str, run))
            if not request.parses_special_tokens:
                text = self._markers.mask(text)
            elif placeholder:
                text = text.replace(placeholder, self._markers.mask(placeholder))
            parts.append(text)
        # Whoever begins with a token id has chosen the special ones too.
        adds = request.add_special_tokens and bool(given) and not isinstance(given[0], int)
        return RenderedPrompt(parts, "prompt", adds, images)

    def _gap(self, request: Input, infill: Infill) -> RenderedPrompt:
        if not isinstance(request.prompt, str):
            raise _invalid("The beginning of a filling must be text.", "prompt")
        ids = {token.content: id_ for id_, token in self._tokenizer.control_tokens.items()}
        family = next((each for each in FAMILIES.values() if each.needed <= ids.keys()), None)
        if family is None:
            message = "This model has no tokens for filling in the middle. Use a code model."
            raise RequestError(ErrorCode.NOT_SUPPORTED, message, field="infill")
        text = family.write(infill, request.prompt, set(ids), self._markers.mask)
        ends = frozenset(ids[each] for each in family.ends + family.file_separators if each in ids)
        return RenderedPrompt([text], "infill", request.add_special_tokens, more_eos_ids=ends)


def _invalid(message: str, field: str) -> RequestError:
    return RequestError(ErrorCode.INVALID_REQUEST, message, field=field)
