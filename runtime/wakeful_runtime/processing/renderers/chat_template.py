"""Renders a chat as the text that the model was trained on, in the Jinja that transformers uses."""

import json
import logging
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from wakeful_api.contract.errors import ErrorCode, FatalError, RequestError
from wakeful_api.resource.status import FailureReason

logger = logging.getLogger(__name__)

_PLAIN = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n"
    "{% endfor %}Assistant:"
)

Turn = dict[str, Any]
"""A message as templates expect it."""

_WORDS = "Words of a probe"
_QUESTION: Turn = {"role": "user", "content": _WORDS}
_SYSTEM: Turn = {"role": "system", "content": "Rules of a probe"}


class ChatTemplate:
    def __init__(self, source: str | None, named_tokens: dict[str, str]) -> None:
        self.source = source
        self._named_tokens = named_tokens
        self.is_plain = source is None
        self.stops = ["\n\nUser:"] if self.is_plain else []
        """A model that knows no turns would go on to write the user's next one."""

    def render(self, turns: list[Turn], variables: dict[str, Any]) -> str:
        try:
            return self._render(turns, variables)
        except Exception as error:  # A template is a program, and may raise anything.
            raise RequestError(
                ErrorCode.INVALID_REQUEST,
                f"The model's chat template refused the messages: {error}",
                field="messages",
            ) from error

    def attempt(self, turns: list[Turn], tools: list[Any] | None = None) -> str:
        """Empty if the template refuses them."""
        try:
            turns = [in_parts(each) for each in turns] if self.needs_parts else turns
            return self._render(turns, {"tools": tools})
        except Exception:
            return ""

    @cached_property
    def needs_parts(self) -> bool:
        """Some of those that know pictures drop a content that is a plain string."""
        return not self._shows(_QUESTION) and self.takes_parts

    @cached_property
    def takes_parts(self) -> bool:
        return self._shows(in_parts(_QUESTION))

    @cached_property
    def takes_system(self) -> bool:
        return _SYSTEM["content"] in self.attempt([_SYSTEM, _QUESTION])

    def check(self) -> None:
        """Raises `FatalError` unless it can show a simple chat."""
        cause = "it leaves out the messages"
        for turns in ([_SYSTEM, _QUESTION], [_QUESTION], [in_parts(_QUESTION)]):
            try:
                if _WORDS in self._render(turns, {}):
                    return
            except TemplateSyntaxError as error:
                cause = f"line {error.lineno}: {error.message}"
            except Exception as error:
                cause = str(error)
        raise FatalError(
            FailureReason.INVALID_SPEC,
            f"chatTemplate cannot be used ({cause.rstrip('.')}). It must be the text of a Jinja"
            " template, as in a model's chat_template.jinja.",
        )

    def _shows(self, question: Turn) -> bool:
        try:
            text = self._render([question], {})
        except Exception:
            return False
        return _WORDS in text and "'type'" not in text and '"type"' not in text

    def _render(self, turns: list[Turn], variables: dict[str, Any]) -> str:
        usual = {"tools": None, "documents": None, "add_generation_prompt": True}
        return self._compiled.render(self._named_tokens | usual | variables, messages=turns)

    @cached_property
    def _compiled(self) -> Template:
        if self.is_plain:
            logger.warning(
                "The model has no chat template, so chats are written as plain User: and"
                " Assistant: turns. To supply a better one, set chatTemplate or add"
                " chat_template.jinja to the model."
            )
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _refuse
        environment.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
        return environment.from_string(self.source or _PLAIN)


def check_template(source: str) -> None:
    """For before the model's own tokens are known."""
    names = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
    ChatTemplate(source, {f"{name}_token": "" for name in names}).check()


def in_parts(turn: Turn) -> Turn:
    if isinstance(turn["content"], str):
        return turn | {"content": [{"type": "text", "text": turn["content"]}]}
    return turn


class _GenerationTag(Extension):
    """Marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
