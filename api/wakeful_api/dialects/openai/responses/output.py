"""The items of a response's `output`. Each builds its own events: added, deltas and done."""

import json
import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from wakeful_api.dialects import opaque_reasoning
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.openai.custom_tools.reader import CustomInputReader
from wakeful_api.dialects.openai.responses.tools import CustomTool, OfferedTool, SearchTool


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class OutputItem(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, index: int) -> None:
        self._id, self._index = new_id(self.id_prefix), index
        self._status = "in_progress"
        self._pieces: list[str] = []

    @abstractmethod
    def _fields(self) -> Json: ...

    @abstractmethod
    def _delta(self, piece: str) -> Json: ...

    @abstractmethod
    def _done(self) -> list[Json]: ...

    def to_json(self) -> Json:
        return {"id": self._id, "status": self._status, **self._fields()}

    def open(self) -> list[Json]:
        return [self._item_event("added", self.to_json())]

    def add(self, piece: str) -> Json:
        self._pieces.append(piece)
        return self._delta(piece)

    def close(self, status: str) -> list[Json]:
        self._status = status
        return [*self._done(), self._item_event("done", self.to_json())]

    @property
    def _text(self) -> str:
        return "".join(self._pieces)

    def _item_event(self, step: str, item: Json) -> Json:
        return {"type": f"response.output_item.{step}", "output_index": self._index, "item": item}

    def _event(self, kind: str, **fields: object) -> Json:
        place = {"item_id": self._id, "output_index": self._index}
        return {"type": f"response.{kind}", **place, **fields}


class _TextOutput(OutputItem):
    """An item whose content is one part of text."""

    part_type: ClassVar[str]
    text_field: ClassVar[str] = "text"

    def open(self) -> list[Json]:
        return [
            self._item_event("added", self.to_json() | {"content": []}),
            self._event("content_part.added", content_index=0, part=self._part()),
        ]

    def _part(self) -> Json:
        return {"type": self.part_type, self.text_field: self._text}

    def _delta(self, piece: str) -> Json:
        return self._event(f"{self.part_type}.delta", content_index=0, delta=piece)

    def _done(self) -> list[Json]:
        return [
            self._event(f"{self.part_type}.done", content_index=0, **{self.text_field: self._text}),
            self._event("content_part.done", content_index=0, part=self._part()),
        ]


class ReasoningOutput(_TextOutput):
    id_prefix = "rs"
    part_type = "reasoning_text"

    def __init__(self, index: int, *, is_encoded: bool) -> None:
        super().__init__(index)
        self._is_encoded = is_encoded

    def _fields(self) -> Json:
        fields = {"type": "reasoning", "summary": [], "content": [self._part()]}
        if self._is_encoded and self._pieces:
            fields["encrypted_content"] = opaque_reasoning.encode(self._text)
        return fields


class SummaryOutput(ReasoningOutput):
    """Reasoning that streams as its own summary, which is all that many clients show."""

    def open(self) -> list[Json]:
        return [
            self._item_event("added", self.to_json() | {"content": [], "summary": []}),
            self._event("reasoning_summary_part.added", summary_index=0, part=self._summary()),
        ]

    def _summary(self) -> Json:
        return {"type": "summary_text", "text": self._text}

    def _fields(self) -> Json:
        return super()._fields() | {"summary": [self._summary()]}

    def _delta(self, piece: str) -> Json:
        return self._event("reasoning_summary_text.delta", summary_index=0, delta=piece)

    def _done(self) -> list[Json]:
        return [
            self._event("reasoning_summary_text.done", summary_index=0, text=self._text),
            self._event("reasoning_summary_part.done", summary_index=0, part=self._summary()),
        ]


class MessageOutput(_TextOutput):
    id_prefix = "msg"
    part_type = "output_text"

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._logprobs: list[Json] = []

    def add_text(self, piece: str, logprobs: list[Json]) -> Json:
        self._logprobs += logprobs
        return self.add(piece) | {"logprobs": logprobs}

    def _fields(self) -> Json:
        return {"type": "message", "role": "assistant", "content": [self._part()]}

    def _part(self) -> Json:
        return super()._part() | {"annotations": [], "logprobs": list(self._logprobs)}

    def _done(self) -> list[Json]:
        text, part = super()._done()
        return [text | {"logprobs": self._logprobs}, part]


class RefusalOutput(_TextOutput):
    id_prefix = "msg"
    part_type = text_field = "refusal"

    def _fields(self) -> Json:
        return {"type": "message", "role": "assistant", "content": [self._part()]}


class CallOutput(OutputItem):
    id_prefix = "fc"

    def __init__(self, index: int, call: Json) -> None:
        super().__init__(index)
        self.call = call
        """The fields that say which call of which tool this is."""

    @staticmethod
    def of(index: int, call_id: str, name: str, offered: OfferedTool | None) -> "CallOutput":
        """An external model may call a tool that was not offered."""
        tool = offered.tool if offered else None
        if isinstance(tool, SearchTool):
            return SearchCallOutput(index, {"call_id": call_id, "execution": "client"})
        call = {"call_id": call_id, "name": tool.name if tool else name}
        if offered and offered.namespace:
            call["namespace"] = offered.namespace.name
        return (CustomCallOutput if isinstance(tool, CustomTool) else CallOutput)(index, call)

    def add_arguments(self, piece: str) -> list[Json]:
        return [self.add(piece)]

    def _fields(self) -> Json:
        return {"type": "function_call", **self.call, "arguments": self._text}

    def _delta(self, piece: str) -> Json:
        return self._event("function_call_arguments.delta", delta=piece)

    def _done(self) -> list[Json]:
        name = self.call["name"]
        return [self._event("function_call_arguments.done", name=name, arguments=self._text)]


class CustomCallOutput(CallOutput):
    id_prefix = "ctc"

    def __init__(self, index: int, call: Json) -> None:
        super().__init__(index, call)
        self._reader = CustomInputReader()

    def add_arguments(self, piece: str) -> list[Json]:
        return [self.add(text)] if (text := self._reader.add(piece)) else []

    def _fields(self) -> Json:
        return {"type": "custom_tool_call", **self.call, "input": self._text}

    def _delta(self, piece: str) -> Json:
        return self._event("custom_tool_call_input.delta", delta=piece)

    def _done(self) -> list[Json]:
        last = [self.add(text)] if (text := self._reader.finish()) else []
        return [*last, self._event("custom_tool_call_input.done", input=self._text)]


class SearchCallOutput(CallOutput):
    """Its arguments are an object, so they have no deltas."""

    id_prefix = "tsc"

    def add_arguments(self, piece: str) -> list[Json]:
        self._pieces.append(piece)
        return []

    def _fields(self) -> Json:
        try:
            arguments = json.loads(self._text or "{}")
        except (ValueError, RecursionError):
            arguments = self._text
        return {"type": "tool_search_call", **self.call, "arguments": arguments}

    def _done(self) -> list[Json]:
        return []
