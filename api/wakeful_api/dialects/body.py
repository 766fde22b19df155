"""Parses request bodies leniently: any content type, a BOM, nulls and broken emoji are accepted."""

import json
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from starlette.requests import Request

from wakeful_api.contract.errors import RequestError, invalid_request
from wakeful_api.contract.limits import Limits
from wakeful_api.http.responses import read_body

logger = logging.getLogger(__name__)

Json = dict[str, Any]

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


def invalid_field(message: str, field: str | None = None) -> RequestError:
    """Like `invalid_request`, but the message starts with the field's name."""
    return invalid_request(f"{field}: {message}" if field else message, field)


async def read_json(request: Request, limits: Limits) -> Json:
    return parse_json(await read_body(request, limits.max_body_bytes), limits.max_json_depth)


def parse_json(body: bytes, max_depth: int, field: str | None = None) -> Json:
    """Parses a whole body or, if `field` is given, a field that holds JSON as text."""
    what = "The text" if field else "The body"
    too_deep = f"The JSON is nested more than {max_depth} deep (WAKEFUL_MAX_JSON_DEPTH)."
    try:
        text = body.decode(json.detect_encoding(body))
        document = json.loads(text)
    except UnicodeDecodeError as error:
        raise invalid_field(f"{what} is not valid UTF-8 at byte {error.start}.", field) from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise invalid_field(f"{what} is not valid JSON at {where}: {error.msg}.", field) from None
    except ValueError:
        raise invalid_field(f"{what} holds a number with too many digits.", field) from None
    except RecursionError:
        raise invalid_field(too_deep, field) from None
    if not isinstance(document, dict):
        raise invalid_field(f"{what} must be a JSON object.", field)
    if text.count("[") + text.count("{") > max_depth and _is_deeper(document, max_depth):
        raise invalid_field(too_deep, field)
    if _ESCAPED_SURROGATE.search(text):
        # A lone surrogate, from a client that cut a UTF-16 string. The parser has joined all pairs.
        document = json.loads(_SURROGATE.sub("\ufffd", json.dumps(document, ensure_ascii=False)))
    return dict(document)


def _is_deeper(document: Json, max_depth: int) -> bool:
    level: list[Any] = [document]
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return bool(level)


def check_limit(field: str, amount: int, unit: str, limits: Limits, setting: str) -> None:
    if amount > (limit := getattr(limits, setting)):
        variable = f"WAKEFUL_{setting.upper()}"
        raise invalid_field(f"{amount} {unit} are over the limit of {limit} ({variable}).", field)


def checked_stops(stops: Sequence[str], limits: Limits, field: str = "stop") -> list[str]:
    """Checks the limits, and drops empty strings, which clients send to mean none."""
    check_limit(field, len(stops), "strings", limits, "max_stop_strings")
    check_limit(field, max(map(len, stops), default=0), "characters", limits, "max_stop_length")
    return [text for text in stops if text]


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def one_or_many(is_one: Callable[[object], bool], expected: str) -> Callable[[object], object]:
    """A validator that returns a list of items, given one item or a list of them."""

    def as_items(value: object) -> object:
        if is_one(value):
            return [value]
        if isinstance(value, list) and value and all(map(is_one, value)):
            return value
        raise ValueError(f"expected {expected}")

    return as_items


Strings = Annotated[list[str], Field(fail_fast=True), BeforeValidator(as_list)]
"""A lone string stands for a list of one."""
Neutral = tuple[object, ...]
"""The values of a field that change nothing. Null is always one of them."""


def _is_neutral(value: Any, neutral: Neutral) -> bool:
    if isinstance(value, dict):
        value = {name: each for name, each in value.items() if each is not None}
    elif isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    return value is None or value in neutral


@cache
def report_ignored(field: str) -> None:
    """Logs once for each field. The cache is unbounded, so never pass a name from a client."""
    logger.warning("A request set %s, which means nothing here and is ignored.", field)


class Body(BaseModel):
    """A request, or a part of one. Null means absent, and unknown fields are ignored."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    refused: ClassVar[dict[str, Neutral]] = {}
    """Unsupported fields that would change the output. Any value but a neutral one is refused."""
    ignored: ClassVar[dict[str, Neutral]] = {}
    """Known fields that have no effect here. A value that is not neutral is logged once."""
    counted: ClassVar[dict[str, str]] = {}
    """Maps a field to the setting of `Limits` that limits its length. Token ids count as one item.

    Lengths are checked before validation, which for a million items would stall every stream.
    """

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            raise ValueError("expected an object")
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def parse(cls, document: Json, limits: Limits) -> Self:
        """Raises a `RequestError` that names the first bad field."""
        for field, value in document.items():
            if field in cls.refused and not _is_neutral(value, cls.refused[field]):
                raise invalid_field("this server does not support it. Leave it out.", field)
            if field in cls.ignored and not _is_neutral(value, cls.ignored[field]):
                report_ignored(field)
            if field in cls.counted:
                check_limit(field, _length(value), "items", limits, cls.counted[field])
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            path = "".join(map(_path_step, first["loc"])).removeprefix(".")
            message = first["msg"].removeprefix("Value error, ").removesuffix(".")
            raise invalid_field(f"{message}.", path) from None

    def given(self, *fields: str, **renamed: str) -> Json:
        """Returns those of the fields that the client sent. `new="old"` renames one."""
        names = {field: field for field in fields} | renamed
        sent = self.model_fields_set
        return {new: getattr(self, old) for new, old in names.items() if old in sent}


def _length(value: object) -> int:
    # llama.cpp lets pieces of text stand among token ids.
    is_one_prompt = isinstance(value, list) and set(map(type, value)) in ({int}, {int, str})
    return len(value) if isinstance(value, list | dict) and not is_one_prompt else 1


def _path_step(at: int | str) -> str:
    """Formats one step of a field's path. Steps that only name a union's member are dropped."""
    if isinstance(at, int):
        return f"[{at}]"
    return "" if at.startswith("<") or "[" in at or at == "str" else f".{at[:80]}"
