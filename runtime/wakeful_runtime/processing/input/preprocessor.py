"""Turns a request into token ids and an `OutputProcessor` to read, or says why it cannot run."""

import asyncio
import hashlib
from abc import ABC, abstractmethod
from array import array
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeVar

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Constraint, GenerateRequest, Input
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.resource.running import PromptMessage
from wakeful_runtime.processing.input.encoder import PromptEncoder
from wakeful_runtime.processing.output.processor import Detokenizer, GrammarMatcher, OutputProcessor
from wakeful_runtime.processing.renderers.endpoint_prompt import EndpointPrompt
from wakeful_runtime.processing.renderers.prompt import PromptRenderer
from wakeful_runtime.processing.renderers.rendered import RenderedPrompt
from wakeful_runtime.processing.tokenizer.base import BaseTokenizer
from wakeful_runtime.processing.tokenizer.escaping import TokenEscaper

if TYPE_CHECKING:
    from wakeful_runtime.engine.multimodal.vision_encoder import ProcessedImage, VisionEncoder
    from wakeful_runtime.engine.runner import ImageEmbeddings

T = TypeVar("T")

_MOST_TOKENIZED = 2**17
"""Unless the context is longer. Each of them is an object in the reply."""


class ModelTraits(Protocol):
    @property
    def vocab_size(self) -> int: ...

    @property
    def original_weight_bytes(self) -> int: ...

    @property
    def is_encoder_decoder(self) -> bool: ...


@dataclass(frozen=True, slots=True)
class ProcessedPrompt:
    tokens: list[int]
    images: list["ImageEmbeddings"]
    output_processor: OutputProcessor
    is_truncated: bool
    draft: RenderedPrompt | None = None
    matcher: GrammarMatcher | None = None
    """The answer's own, which it keeps up to date."""


class InputPreprocessor(ABC):
    def __init__(
        self,
        tokenizer: BaseTokenizer,
        markers: TokenEscaper,
        facts: ModelTraits,
        context_length: int,
        *,
        chat_template: str | None = None,
        prompt: Sequence[PromptMessage] = (),
        vision: "VisionEncoder | None" = None,
        limits: Limits | None = None,
    ) -> None:
        """Raises `FatalError` if `chat_template` is broken."""
        self.tokenizer = tokenizer
        self.context_length = context_length
        self._facts = facts
        self._vision = vision
        self._limits = limits or Limits()
        self._most_tokens = min(context_length - 1, self._limits.max_input_tokens or context_length)
        self._wrapper = EndpointPrompt(prompt)
        placeholder_id = vision.placeholder_id if vision else None
        self._drafter = PromptRenderer(
            tokenizer,
            markers,
            self._limits,
            chat_template,
            placeholder_id,
            facts.original_weight_bytes,
        )
        self._encoder = PromptEncoder(tokenizer, markers)
        self.chat_template = self._drafter.chats.template.source

    async def prepare(self, request: GenerateRequest, *, seed: int) -> ProcessedPrompt:
        if self._is_quick(request):
            draft, tokens, is_truncated = self._encode(request)
        else:
            draft, tokens, is_truncated = await asyncio.to_thread(self._encode, request)
        tokens, sights = await self._show_pictures(draft, tokens, is_truncated)
        kept = self._kept(tokens, request, draft)
        cut = len(tokens) - len(kept)
        self._check(kept, draft.source)
        output_processor, matcher = await self._answer(request, draft, seed, tokens)
        images = [
            await self._vision.encode(sight, start - cut)
            for start, sight in sights
            if self._vision and start + len(sight.tokens) > cut
        ]
        return ProcessedPrompt(
            kept, images, output_processor, is_truncated or cut > 0, draft, matcher
        )

    async def tokenize(self, request: TokenizeRequest) -> Tokenized:
        is_bare = request.messages is None and not request.add_special_tokens

        def place() -> tuple[RenderedPrompt, str, list[tuple[int, int, int]], bool]:
            most = max(_MOST_TOKENIZED, self.context_length)
            draft = self._drafter.draft(request if is_bare else self._wrapper.apply(request))
            self.check_token_ids(
                [part for part in draft.parts if isinstance(part, int)], draft.source
            )
            count = self._encoder.shorten(draft, min(request.keep_last or most, most))
            if (count or len(draft.parts)) > most:
                message = f"It has more than the {most} tokens that can be listed."
                raise RequestError(ErrorCode.TOO_LARGE, message, field=draft.source)
            return draft, *self._encoder.place(draft), count is not None

        draft, text, spans, is_shortened = await asyncio.to_thread(place)
        _, sights = await self._show_pictures(draft, [id_ for id_, *_ in spans], is_shortened)
        for start, sight in sights:
            _, first, last = spans[start]
            spans[start : start + 1] = [(token, first, last) for token in sight.tokens]
        spans = self._kept(spans, request, draft)
        return await asyncio.to_thread(self._encoder.tokenized, text, spans)

    async def detokenize(self, request: DetokenizeRequest) -> Detokenized:
        self.check_token_ids(request.tokens, "tokens")
        return Detokenized(text=await asyncio.to_thread(self.tokenizer.decode, request.tokens))

    @abstractmethod
    def _speller(self, *, continues_text: bool) -> Detokenizer:
        """The first token keeps its leading space only if it `continues_text`."""

    @abstractmethod
    async def _guide(
        self, constraint: Constraint | None, draft: RenderedPrompt, ends: frozenset[int]
    ) -> GrammarMatcher | None:
        """For an answer with a constraint or calls. `ends` are the tokens that are to end it."""

    def _is_quick(self, request: GenerateRequest) -> bool:
        """Whether it can be encoded on the event loop."""
        return False

    def _encode(self, request: GenerateRequest) -> tuple[RenderedPrompt, list[int], bool]:
        """The last says whether text was dropped for `keep_last`."""
        most, keep_last = self._most_tokens, request.keep_last
        if not keep_last and (count := len(request.messages or ())) > most:
            raise self._overflow(count, "messages", is_exact=False)
        is_constrained = request.constraint is not None
        draft = self._drafter.draft(self._wrapper.apply(request), is_constrained=is_constrained)
        left = self._encoder.shorten(draft, min(keep_last or most, most))
        if left and not (keep_last and keep_last <= most):
            raise self._overflow(min(left, keep_last or left), draft.source, is_exact=False)
        return draft, self._encoder.encode(draft), left is not None

    async def _show_pictures(
        self, draft: RenderedPrompt, tokens: list[int], is_shortened: bool
    ) -> tuple[list[int], list[tuple[int, "ProcessedImage"]]]:
        """Puts each picture's tokens in place of its placeholder, and says where they start."""
        if not (draft.images and self._vision):
            return tokens, []
        places = [at for at, token in enumerate(tokens) if token == self._vision.placeholder_id]
        images = draft.images[len(draft.images) - len(places) :] if is_shortened else draft.images
        if len(places) != len(images):
            message = (
                f"There are {len(images)} images, but the prompt has places for {len(places)}."
            )
            raise RequestError(ErrorCode.INVALID_REQUEST, message, field=draft.source)
        shown, sights, done = list[int](), [], 0
        for at, sight in zip(
            places, await self._vision.read(images, field=draft.source), strict=True
        ):
            shown += tokens[done:at]
            sights.append((len(shown), sight))
            shown += sight.tokens
            done = at + 1
        return shown + tokens[done:], sights

    def _kept(self, tokens: list[T], request: Input, draft: RenderedPrompt) -> list[T]:
        """A beginning-of-text token that the tokenizer added stays, as one of those kept."""
        if request.keep_last is None or len(tokens) <= request.keep_last:
            return tokens
        added = 0 if draft.images else len(self._encoder.added_to(draft, [])[0])
        head = min(added, request.keep_last - 1)
        return tokens[:head] + tokens[head - request.keep_last :]

    def _check(self, tokens: list[int], field: str) -> None:
        if not tokens:
            raise RequestError(ErrorCode.INVALID_REQUEST, "The prompt is empty.", field=field)
        if len(tokens) > self._most_tokens:
            raise self._overflow(len(tokens), field, is_exact=True)
        self.check_token_ids(tokens, field)

    def check_token_ids(self, tokens: Collection[int], field: str) -> None:
        for token in (min(tokens, default=0), max(tokens, default=0)):
            if not 0 <= token < self._facts.vocab_size:
                message = (
                    f"Token id {token} is not in the model's 0 to {self._facts.vocab_size - 1}."
                )
                raise RequestError(ErrorCode.INVALID_REQUEST, message, field=field)

    def _overflow(self, count: int, field: str, *, is_exact: bool) -> RequestError:
        limit = (
            f"the context holds {self.context_length} for the prompt and its answer together."
            " Shorten it, or raise maxContext (--max-context) if the model and the memory allow"
            " more."
            if self._most_tokens == self.context_length - 1
            else f"the limit is {self._most_tokens}. Shorten it, or raise WAKEFUL_MAX_INPUT_TOKENS"
            " (--max-input-tokens)."
        )
        message = f"The prompt has {'' if is_exact else 'at least '}{count} tokens, but {limit}"
        return RequestError(ErrorCode.CONTEXT_LENGTH_EXCEEDED, message, field=field)

    async def _answer(
        self, request: GenerateRequest, draft: RenderedPrompt, seed: int, tokens: list[int]
    ) -> tuple[OutputProcessor, GrammarMatcher | None]:
        self.check_token_ids(request.stop_token_ids, "stop_token_ids")
        ends = frozenset(request.stop_token_ids)
        if not request.ignore_eos:
            ends |= self.tokenizer.eos_ids | draft.more_eos_ids
        matcher, constraint = None, request.constraint
        if constraint or draft.calls:
            matcher = await self._guide(constraint, draft, ends)
        starts_afresh = draft.starts_afresh or self._facts.is_encoder_decoder
        output_processor = OutputProcessor(
            # A grammar counts the first token's leading space, so the text must have it.
            self._speller(continues_text=bool(constraint) or not starts_afresh),
            request.stop + draft.stops,
            ends,
            matcher=matcher,
            reader=draft.reader,
            identity=_identity(seed, tokens) if request.toolbox else b"",
        )
        return output_processor, matcher


def _identity(seed: int, tokens: list[int]) -> bytes:
    return hashlib.blake2b(b"%d " % seed + array("q", tokens).tobytes()).digest()
