"""The parts of a chat: messages, images, tools and tool calls."""

from typing import Any, Literal

from wakeful_api.contract.base import Message


class Image(Message):
    url: str
    """A `data:` URL, or one that the replica fetches if `urls.UrlRule` allows it."""
    is_coarse: bool = False
    """OpenAI's `detail: low`: the image is not split into tiles, and takes far fewer tokens."""
    detail: str | None = None
    """OpenAI's `detail`, as it was sent. Only an external API is given it."""


class ToolCall(Message):
    id: str
    name: str
    arguments: str
    """JSON, as text."""
    extras: dict[str, Any] | None = None
    """Fields that only an external API is given, such as Gemini's `extra_content`."""


class ChatMessage(Message):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | list[str | Image] = ""
    """A list only if there are images among the text."""
    name: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = []
    tool_call_id: str | None = None
    """The call that a `tool` message answers."""
    is_refusal: bool | None = None
    """True if the content was sent as a `refusal`."""
    extras: dict[str, Any] | None = None
    """Fields that only an external API is given, such as OpenRouter's `reasoning_details`."""


class Tool(Message):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    """A JSON Schema."""
    is_strict: bool = False
    """Whether a schema keyword that cannot be enforced is refused, or only guides the model."""
    is_deferred: bool | None = None
    """True if a message describes the tool, so that the prompt's list of tools leaves it out."""


class Toolbox(Message):
    tools: list[Tool]
    choice: Literal["auto", "none", "required"] = "auto"
    only: str | None = None
    """The one tool that may be called."""
    is_parallel: bool = True
    instructions: str | None = None
    """Replaces the built-in text that introduces the tools to a model with no tool format."""
