"""Parses OpenAI's responses, streamed or whole, into the contract's events."""

import codecs
import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from wakeful_api.contract.generation import (
    LEAST_LOGPROB,
    Candidate,
    Finished,
    FinishReason,
    Token,
    TokenLogprobs,
    ToolCallDelta,
)
from wakeful_api.contract.vectors import Embeddings, EmbedRequest
from wakeful_api.dialects.openai.messages import MESSAGE_EXTRAS, split_reasoning
from wakeful_runtime.backends.external.errors import upstream_error
from wakeful_runtime.backends.external.requests import Json

_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn"), FinishReason.EOS),
    **dict.fromkeys(("length", "max_tokens", "model_length"), FinishReason.LENGTH),
    **dict.fromkeys(("tool_calls", "function_call", "tool_use"), FinishReason.TOOL_CALLS),
    "stop_sequence": FinishReason.STOP,
    "content_filter": FinishReason.FILTERED,
}


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError):
        raise upstream_error("sent a response that is not in OpenAI's format.") from None


class ResponseParser:
    """Parses the chunks of one response in turn."""

    def __init__(self) -> None:
        self.tokens = 0
        self._reason: FinishReason | None = None
        self._stop: str | None = None
        self._usage: Json = {}
        self._calls: list[tuple[object, object]] = []
        # An API written in Java or JavaScript may split a surrogate pair between two chunks.
        self._join = codecs.getincrementaldecoder("utf-16-le")("replace").decode

    @property
    def is_complete(self) -> bool:
        return self._reason is not None

    def feed(self, chunk: Json) -> list[Token]:
        with _parsing():
            self._usage = chunk.get("usage") or self._usage
            if self.is_complete or not chunk.get("choices"):
                return []
            choice = chunk["choices"][0]
            reason = choice.get("finish_reason")
            tokens = self._parse_tokens(choice, is_last=bool(reason))
            if reason:
                self._finish(reason, choice.get("stop_reason") or choice.get("matched_stop"))
            return tokens

    def finished(self, *, prefill_s: float, decode_s: float) -> Finished:
        if self._reason is None:
            raise upstream_error("broke off before its answer was complete.")
        usage, reason = self._usage, self._reason
        if self._calls and reason is FinishReason.EOS:
            reason = FinishReason.TOOL_CALLS
        with _parsing():
            cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
            reasoning = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
            return Finished(
                reason=reason,
                stop=self._stop,
                completion_tokens=max(usage.get("completion_tokens") or self.tokens, 0),
                late_prompt_tokens=max(usage.get("prompt_tokens") or 0, 0),
                cached_tokens=max(cached or 0, 0),
                reasoning_tokens=reasoning or 0,
                prefill_s=prefill_s,
                decode_s=decode_s,
            )

    def _finish(self, reason: str, stop: object) -> None:
        if (known := _REASONS.get(reason.lower())) is None:
            raise upstream_error(f"gave up on the answer, with the finish reason {reason[:40]!r}.")
        self._reason = known
        if isinstance(stop, str) and known in (FinishReason.EOS, FinishReason.STOP):
            self._reason, self._stop = FinishReason.STOP, stop

    def _parse_tokens(self, choice: Json, *, is_last: bool) -> list[Token]:
        """Returns a token for each logprob in the chunk, or one. The last has the chunk's text."""
        delta = choice.get("delta") or choice.get("message") or {}
        text, reasoning = (
            delta.get("content"),
            delta.get("reasoning_content") or delta.get("reasoning"),
        )
        if isinstance(text, list):
            thought, parts = split_reasoning(text)
            text, reasoning = "".join(map(_text_of, parts)), reasoning or thought
        is_refusal = bool(not text and delta.get("refusal"))
        text = text or delta.get("refusal") or choice.get("text") or ""
        content = {
            "text": self._join(text.encode("utf-16-le", "surrogatepass")),
            "is_refusal": is_refusal or None,
            "reasoning": reasoning or None,
            "extras": _extras(delta, *MESSAGE_EXTRAS, "annotations"),
            "tool_calls": list(map(self._call, delta.get("tool_calls") or ())) or None,
        }
        logprobs: list[TokenLogprobs | None] = [*_parse_logprobs(choice.get("logprobs") or {})]
        if not logprobs and not any(content.values()):
            return []
        *earlier, last = logprobs or [None]
        first, self.tokens = self.tokens, self.tokens + len(earlier) + 1
        return [
            *(Token(index=at, id=0, text="", odds=each) for at, each in enumerate(earlier, first)),
            Token(index=self.tokens - 1, id=0, odds=last, is_last=is_last or None, **content),
        ]

    def _call(self, call: Json) -> ToolCallDelta:
        """Some APIs repeat a call's id and name, and some give every call the index 0, or none."""
        function, index, call_id = call.get("function") or {}, call.get("index"), call.get("id")
        arguments, extras = function.get("arguments") or "", _extras(call, "extra_content")
        for at, (its_index, its_id) in reversed(list(enumerate(self._calls))):
            if its_index == index and (not call_id or call_id == its_id):
                return ToolCallDelta(index=at, arguments=arguments, extras=extras)
        self._calls.append((index, call_id))
        return ToolCallDelta(
            index=len(self._calls) - 1,
            id=call_id or f"call_{secrets.token_hex(12)}",
            name=function["name"],
            arguments=arguments,
            extras=extras,
        )


def _text_of(part: Json | str) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(text := part.get("text", part.get("refusal")), str):
        raise upstream_error(f"sent a part of type {str(part.get('type'))[:40]!r}, and not text.")
    return text


def _extras(fields: Json, *names: str) -> Json | None:
    return {name: fields[name] for name in names if fields.get(name)} or None


def _parse_logprobs(logprobs: Json) -> Iterator[TokenLogprobs]:
    """A chat has a list of objects, and a completion has parallel lists."""
    for each in logprobs.get("content") or ():
        top = [_candidate(**other) for other in each.get("top_logprobs") or ()]
        yield TokenLogprobs(chosen=_candidate(**each), top=top)
    tops = logprobs.get("top_logprobs")
    for at, token in enumerate(logprobs.get("tokens") or ()):
        others = sorted(((tops and tops[at]) or {}).items(), key=lambda item: -item[1])
        chosen = _candidate(token, logprobs["token_logprobs"][at])
        yield TokenLogprobs(chosen=chosen, top=[_candidate(*other) for other in others])


def _candidate(token: str, logprob: float | None, **more: Any) -> Candidate:
    token = token.encode(errors="replace").decode()
    raw = more.get("bytes")
    return Candidate(
        id=0,
        text=token,
        partial_bytes=raw if raw and bytes(raw) != token.encode() else None,
        logprob=LEAST_LOGPROB if logprob is None else max(logprob, LEAST_LOGPROB),
    )


def embeddings(document: Json, request: EmbedRequest) -> Embeddings:
    with _parsing():
        items = sorted(document["data"], key=lambda item: item.get("index") or 0)
        vectors = [item["embedding"] for item in items]
        if len(vectors) != (count := len(request.inputs)):
            raise upstream_error(f"sent {len(vectors)} embeddings for {count} inputs.")
        if request.dimensions and (size := len(vectors[0])) != request.dimensions:
            raise upstream_error(f"sent {size} dimensions, and not {request.dimensions}.")
        tokens = (document.get("usage") or {}).get("prompt_tokens") or 0
        return Embeddings(
            vectors=list(map(_normalized, vectors)) if request.normalize else vectors,
            prompt_tokens=max(tokens, 0),
        )


def _normalized(vector: list[float]) -> list[float]:
    length = math.hypot(*vector) or 1
    return [each / length for each in vector]
