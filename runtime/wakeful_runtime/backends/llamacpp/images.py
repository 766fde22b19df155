"""Sends images to llama-server, which takes them only with a prompt that is text."""

import asyncio
import re

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.limits import Limits
from wakeful_runtime.backends.llamacpp.tokenizer import GgufTokenizer
from wakeful_runtime.backends.servers.client import ServerClient
from wakeful_runtime.backends.servers.generation import RequestState
from wakeful_runtime.backends.servers.images import ImageFile, ServerImages
from wakeful_runtime.processing.renderers.content import ImagePlaceholder

_REFUSED_LENGTH = re.compile(r"\((\d+) tokens\)")
# Every common vocabulary has a token for each of these characters, and none for the pair.
_FILLER = "a1"


class LlamacppImages(ServerImages):
    def __init__(
        self, client: ServerClient, tokenizer: GgufTokenizer, limits: Limits, *, slot_tokens: int
    ) -> None:
        # The server writes the model's own tokens around an image, so the template must not.
        super().__init__(ImagePlaceholder(tokenizer.media_id, is_text=True), limits)
        self._client, self._tokenizer, self._slot_tokens = client, tokenizer, slot_tokens
        self._filler: tuple[str, int] | None = None

    async def prompt(self, state: RequestState) -> dict[str, object]:
        """Returns the prompt and the output so far, less any character that is incomplete."""
        tokens, files = self.collapse(state.prompt)
        text = await asyncio.to_thread(self._tokenizer.to_prompt, tokens + state.output_ids)
        return {"prompt_string": text, "multimodal_data": [file.base64 for file in files]}

    async def _expand(self, file: ImageFile) -> list[int]:
        """No route counts an image's tokens, and a completion would spend seconds encoding it.

        But the server refuses a prompt that is too long before that, and says how long it is.
        """
        self._filler = self._filler or await asyncio.to_thread(self._overlong_text)
        text, count = self._filler
        marker = self._tokenizer.piece(self.placeholder.id).text
        prompt = {"prompt_string": marker + text, "multimodal_data": [file.base64]}
        try:
            await self._client.call("/completion", {"prompt": prompt, "n_predict": 0})
        except RequestError as error:
            if not (length := _REFUSED_LENGTH.search(error.problem.message)):
                raise
            # The server has no ids for an image's tokens.
            return [0] * (int(length[1]) - count)
        raise RequestError(ErrorCode.INTERNAL, "llama-server did not count its tokens.")

    def _overlong_text(self) -> tuple[str, int]:
        """Returns a text that overflows a slot, and its length as a prompt."""
        text = _FILLER * (self._slot_tokens // len(_FILLER) + 1)
        while (count := len(self._tokenizer.encode(text))) <= self._slot_tokens:
            text *= 2
        return text, count + sum(map(len, self._tokenizer.added_special_ids))
