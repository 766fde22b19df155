"""The parts of a chat: messages, images, tools and tool calls."""

from typing import Any, Literal

from wakeful_api.contract.base import Message


class Image(Message):
    url: str
    """A `data:` URL, or one that the replica fetches if `urls.UrlRule` allows it."""
    is_coarse: bool = False
    """OpenAI's `detail: low`: the image is not split into tiles, and takes far fewer tokens."""


class ToolCall(Message):
    id: str
    name: str
    arguments: str
    """JSON, as text."""


class ChatMessage(Message):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[str | Image] = ""
    """A list only if there are images among the text."""
    name: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    """The call that a `tool` message answers."""


class Tool(Message):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""
    is_strict: bool = False
    """Whether a schema keyword that cannot be enforced is refused, or only guides the model."""


class Toolbox(Message):
    tools: list[Tool]
    choice: Literal["auto", "none", "required"] = "auto"
    only: str | None = None
    """The one tool that may be called."""
    is_parallel: bool = True
    instructions: str | None = None
    """Replaces the built-in text that introduces the tools to a model with no tool format."""
