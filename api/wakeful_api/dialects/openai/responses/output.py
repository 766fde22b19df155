"""The items of a response's `output`. Each builds its own events: added, deltas and done."""

import secrets
from abc import ABC, abstractmethod
from typing import ClassVar

from wakeful_api.dialects.body import Json


class OutputItem(ABC):
    id_prefix: ClassVar[str]

    def __init__(self, index: int) -> None:
        self._id, self._index = f"{self.id_prefix}_{secrets.token_hex(12)}", index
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

    def open(self) -> list[Json]:
        return [
            self._item_event("added", self.to_json() | {"content": []}),
            self._event("content_part.added", content_index=0, part=self._part()),
        ]

    def _part(self) -> Json:
        return {"type": self.part_type, "text": self._text}

    def _delta(self, piece: str) -> Json:
        return self._event(f"{self.part_type}.delta", content_index=0, delta=piece)

    def _done(self) -> list[Json]:
        return [
            self._event(f"{self.part_type}.done", content_index=0, text=self._text),
            self._event("content_part.done", content_index=0, part=self._part()),
        ]


class ReasoningOutput(_TextOutput):
    id_prefix = "rs"
    part_type = "reasoning_text"

    def _fields(self) -> Json:
        return {"type": "reasoning", "summary": [], "content": [self._part()]}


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


class CallOutput(OutputItem):
    id_prefix = "fc"

    def __init__(self, index: int, call_id: str, name: str) -> None:
        super().__init__(index)
        self._call_id, self._name = call_id, name

    def _fields(self) -> Json:
        call = {"call_id": self._call_id, "name": self._name, "arguments": self._text}
        return {"type": "function_call", **call}

    def _delta(self, piece: str) -> Json:
        return self._event("function_call_arguments.delta", delta=piece)

    def _done(self) -> list[Json]:
        return [self._event("function_call_arguments.done", name=self._name, arguments=self._text)]
