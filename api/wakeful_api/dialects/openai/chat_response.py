"""Replies to chats: OpenAI's, and those for the two kinds of client that need another shape."""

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
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def _whole_choice(self, index: int, answer: GenerationResult) -> Json:
        text, calls = answer.text + self._kept_stop(answer.finished), answer.tool_calls
        message: Json = {"role": "assistant", "content": text or None if calls else text}
        if reasoning := answer.reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message |= self._calls(calls)
        return {"message": message, "logprobs": self._logprobs(answer.odds)}

    def _beside_choices(self, answers: list[GenerationResult]) -> Json:
        if (alternatives := self._body.prompt_logprobs) is None:
            return {}
        return {"prompt_logprobs": logprobs.for_prompt(answers[0].prompt_odds, alternatives)}

    def _opening(self, index: int) -> bytes:
        return self._chunk(index, self._delta({"role": "assistant", "content": ""}))

    def _text(self, text: str) -> Json:
        return self._delta({"content": text})

    def _rich_token(self, index: int, token: Token) -> bytes:
        odds = self._logprobs([token.odds] if token.odds else [])
        said: Json = {"content": token.text} if token.text or not token.tool_calls else {}
        if token.reasoning:
            said["reasoning_content"] = token.reasoning
        # A chunk for each piece of a call: clients lose one of two that share a chunk and an index.
        first, *rest = [self._call_piece(each) for each in token.tool_calls or ()] or [{}]
        chunk = self._chunk(index, self._delta(said | first) | {"logprobs": odds})
        return chunk + b"".join([self._chunk(index, self._delta(piece)) for piece in rest])

    def _logprobs(self, tokens: list[TokenLogprobs]) -> Json | None:
        return None if self._body.alternatives is None else {"content": logprobs.for_chat(tokens)}

    def _delta(self, fields: Json) -> Json:
        return {"delta": fields}

    def _calls(self, calls: list[ToolCall]) -> Json:
        listed = [{"id": call.id, "type": "function", "function": _called(call)} for call in calls]
        return {"tool_calls": listed}

    def _call_piece(self, piece: ToolCallDelta) -> Json:
        head = {"id": piece.id, "type": "function"} if piece.id else {}
        return {"tool_calls": [{"index": piece.index, **head, "function": _called(piece)}]}


def _called(call: ToolCall | ToolCallDelta) -> Json:
    return ({"name": call.name} if call.name else {}) | {"arguments": call.arguments}


class FunctionsResponseBuilder(ChatResponseBuilder):
    """For a request with the old `functions`."""

    def _calls(self, calls: list[ToolCall]) -> Json:
        return {"function_call": _called(calls[0])}

    def _call_piece(self, piece: ToolCallDelta) -> Json:
        return {"function_call": _called(piece)}

    def _finish_reason(self, finished: Finished) -> str:
        is_call = finished.reason is FinishReason.TOOL_CALLS
        return "function_call" if is_call else super()._finish_reason(finished)


class TgiChatResponseBuilder(ChatResponseBuilder):
    """The `text-generation` package needs every key in every delta, and fails on `[DONE]`."""

    @staticmethod
    def is_wanted(document: Json) -> bool:
        """That package sends these fields even as nulls, and no other client does."""
        marks = {"repetition_penalty", "logit_bias", "tool_choice"}
        return document.get("model") == "tgi" and marks <= document.keys()

    def _delta(self, fields: Json) -> Json:
        return {"delta": {"role": "assistant", "tool_calls": None} | fields}

    def _call_piece(self, piece: ToolCallDelta) -> Json:
        head = {"index": piece.index, "id": piece.id or "", "type": "function"}
        return {"tool_calls": head | {"function": {"name": None} | _called(piece)}}

    def _ending(self, usage: Json) -> bytes:
        return b""
