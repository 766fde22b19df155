"""A model's Jinja chat template, rendered in the same environment as transformers uses."""

import json
import logging
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wakeful_api.contract.errors import invalid_request
from wakeful_runtime.utils.errors import invalid_spec

logger = logging.getLogger(__name__)

_FALLBACK_TEMPLATE = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}{% if add_generation_prompt %}Assistant:{% endif %}"
)

TemplateMessage = dict[str, Any]
"""A message in the form that chat templates expect."""

_PROBE_TEXT = "Words of a probe"
_QUESTION: TemplateMessage = {"role": "user", "content": _PROBE_TEXT}
_SYSTEM: TemplateMessage = {"role": "system", "content": "Rules of a probe"}


class ChatTemplate:
    def __init__(self, source: str | None, named_tokens: dict[str, str]) -> None:
        self.source = source
        self._named_tokens = named_tokens
        self.is_fallback = source is None
        self.stops = ["\n\nUser:"] if self.is_fallback else []
        """A model that was not trained on turns would go on to write the user's next message."""

    def render(self, messages: list[TemplateMessage], variables: dict[str, Any]) -> str:
        try:
            return self._render(messages, variables)
        except Exception as error:  # A template is a program, and may raise anything.
            cause = f"The model's chat template refused the messages: {error}"
            raise invalid_request(cause, "messages") from error

    def try_render(
        self, messages: list[TemplateMessage], tools: list[Any] | None = None, **variables: Any
    ) -> str:
        """Returns an empty string if the template rejects the messages."""
        try:
            messages = [_as_parts(each) for each in messages] if self.requires_parts else messages
            return self._render(messages, {"tools": tools} | variables)
        except Exception:
            return ""

    @cached_property
    def requires_parts(self) -> bool:
        """Whether content must be a list of parts. Some multimodal templates drop a string."""
        return not self._renders_text(_QUESTION) and self.supports_parts

    @cached_property
    def supports_parts(self) -> bool:
        return self._renders_text(_as_parts(_QUESTION))

    @cached_property
    def rescans_messages(self) -> bool:
        """Whether it has a loop over the messages within another loop."""
        tree = self._compiled.environment.parse(self.source or "")
        inner = (each for loop in tree.find_all(nodes.For) for each in loop.find_all(nodes.For))
        names = (name for x in inner for name in (x.iter, *x.iter.find_all(nodes.Name)))
        return any(isinstance(name, nodes.Name) and "messages" in name.name for name in names)

    def check(self) -> None:
        """Raises `FatalError` unless the template can render a simple chat."""
        cause = "it leaves out the messages"
        for messages in ([_SYSTEM, _QUESTION], [_QUESTION], [_as_parts(_QUESTION)]):
            try:
                if _PROBE_TEXT in self._render(messages, {}):
                    return
            except TemplateSyntaxError as error:
                cause = f"line {error.lineno}: {error.message}"
            except Exception as error:
                cause = str(error)
        raise invalid_spec(
            f"chatTemplate cannot be used ({cause.rstrip('.')}). It must be the text of a Jinja"
            " template, as in a model's chat_template.jinja."
        )

    def _renders_text(self, question: TemplateMessage) -> bool:
        try:
            text = self._render([question], {})
        except Exception:
            return False
        return _PROBE_TEXT in text and "'type'" not in text and '"type"' not in text

    def _render(self, messages: list[TemplateMessage], variables: dict[str, Any]) -> str:
        defaults = {"tools": None, "documents": None, "add_generation_prompt": True}
        if variables.get("tools") and self._reads_tools_from_system:
            messages = _with_tools_in_system(messages, variables["tools"])
        return self._compiled.render(self._named_tokens | defaults | variables, messages=messages)

    @cached_property
    def _reads_tools_from_system(self) -> bool:
        """Phi-4-mini's template has no `tools` variable, and reads a system message's field."""
        tree = self._compiled.environment.parse(self.source or "")
        if any(name.name == "tools" for name in tree.find_all(nodes.Name)):
            return False
        return _PROBE_TEXT in self.try_render([_SYSTEM | {"tools": _PROBE_TEXT}])

    @cached_property
    def _compiled(self) -> Template:
        if self.is_fallback:
            logger.warning(
                "The model has no chat template, so chats are written as plain User: and"
                " Assistant: turns. To supply a better one, set chatTemplate or add"
                " chat_template.jinja to the model."
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise_exception
        environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
        return environment.from_string(self.source or _FALLBACK_TEMPLATE)


def check_template(source: str) -> None:
    """Checks a template early, before the model's tokenizer is available."""
    names = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    ChatTemplate(source, {f"{name}_token": "" for name in names}).check()


def _as_parts(message: TemplateMessage) -> TemplateMessage:
    if isinstance(message["content"], str):
        return message | {"content": [{"type": "text", "text": message["content"]}]}
    return message


def _with_tools_in_system(
    messages: list[TemplateMessage], tools: list[Any]
) -> list[TemplateMessage]:
    has_system = messages[0]["role"] == "system"
    system = messages[0] if has_system else {"role": "system", "content": ""}
    listed = _to_json([tool["function"] for tool in tools])
    return [system | {"tools": listed}, *messages[has_system:]]


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's text for training. It changes no output."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Replaces Jinja's `tojson`, which escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)
