"""Builds chat responses: OpenAI's, and variants for two kinds of client that need another shape."""

from wakeful_api.contract.chat import ToolCall
from wakeful_api.contract.generation import (
    Finished,
    FinishReason,
    Token,
    TokenLogprobs,
    ToolCallDelta,
)
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.openai import logprobs
from wakeful_api.dialects.openai.chat import ChatBody
from wakeful_api.dialects.openai.response_builder import ResponseBuilder
from wakeful_api.dialects.results import GenerationResult


class ChatResponseBuilder(ResponseBuilder[ChatBody]):
    id_prefix = "chatcmpl"
    object_name = "chat.completion"
    chunk_object_name = "chat.completion.chunk"

    def _choice_fields(self, index: int, result: GenerationResult) -> Json:
        text, calls = result.text + self._included_stop(result.finished), result.tool_calls
        message: Json = {"role": "assistant", "content": text or None if calls else text}
        if reasoning := result.reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message |= self._calls(calls)
        return {"message": message, "logprobs": self._logprobs(result.logprobs)}

    def _extra_fields(self, results: list[GenerationResult]) -> Json:
        if (alternatives := self._body.prompt_logprobs) is None:
            return {}
        return {"prompt_logprobs": logprobs.for_prompt(results[0].prompt_logprobs, alternatives)}

    def _first_chunk(self, index: int) -> bytes:
        return self._chunk(index, self._delta({"role": "assistant", "content": ""}))

    def _text_fields(self, text: str) -> Json:
        return self._delta({"content": text})

    def _token_with_extras(self, index: int, token: Token) -> bytes:
        odds = self._logprobs([token.odds] if token.odds else [])
        delta: Json = {"content": token.text} if token.text or not token.tool_calls else {}
        if token.reasoning:
            delta["reasoning_content"] = token.reasoning
        # Each tool-call delta gets its own chunk: clients lose one of two with the same index.
        first, *rest = [self._call_delta(each) for each in token.tool_calls or ()] or [{}]
        chunk = self._chunk(index, self._delta(delta | first) | {"logprobs": odds})
        return chunk + b"".join([self._chunk(index, self._delta(call)) for call in rest])

    def _logprobs(self, tokens: list[TokenLogprobs]) -> Json | None:
        return None if self._body.alternatives is None else {"content": logprobs.for_chat(tokens)}

    def _delta(self, fields: Json) -> Json:
        return {"delta": fields}

    def _calls(self, calls: list[ToolCall]) -> Json:
        listed = [
            {"id": call.id, "type": "function", "function": _function(call)} for call in calls
        ]
        return {"tool_calls": listed}

    def _call_delta(self, call: ToolCallDelta) -> Json:
        head = {"id": call.id, "type": "function"} if call.id else {}
        return {"tool_calls": [{"index": call.index, **head, "function": _function(call)}]}


def _function(call: ToolCall | ToolCallDelta) -> Json:
    return ({"name": call.name} if call.name else {}) | {"arguments": call.arguments}


class FunctionsResponseBuilder(ChatResponseBuilder):
    """For a request that uses the deprecated `functions`."""

    def _calls(self, calls: list[ToolCall]) -> Json:
        return {"function_call": _function(calls[0])}

    def _call_delta(self, call: ToolCallDelta) -> Json:
        return {"function_call": _function(call)}

    def _finish_reason(self, finished: Finished) -> str:
        is_call = finished.reason is FinishReason.TOOL_CALLS
        return "function_call" if is_call else super()._finish_reason(finished)


class TgiChatResponseBuilder(ChatResponseBuilder):
    """The `text-generation` package needs every key in every delta, and fails on `[DONE]`."""

    @staticmethod
    def is_for_client(document: Json) -> bool:
        """That package sends these fields even as nulls, and no other client does."""
        markers = {"repetition_penalty", "logit_bias", "tool_choice"}
        return document.get("model") == "tgi" and markers <= document.keys()

    def _delta(self, fields: Json) -> Json:
        return {"delta": {"role": "assistant", "tool_calls": None} | fields}

    def _call_delta(self, call: ToolCallDelta) -> Json:
        head = {"index": call.index, "id": call.id or "", "type": "function"}
        return {"tool_calls": head | {"function": {"name": None} | _function(call)}}

    def _last_chunks(self, usage: Json) -> bytes:
        return b""
