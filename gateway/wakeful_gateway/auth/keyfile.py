"""The format of the keys file. No error quotes the file, since any part of it may be a key."""

import difflib
import re
from collections.abc import Hashable
from fnmatch import fnmatchcase
from typing import Annotated, Any

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic.alias_generators import to_camel

from wakeful_api.resource.names import EndpointKey

_YAML_NULLS = ("", "~", "null", "Null", "NULL")
_EXAMPLE = "`- {name: app, key: SECRET}`"


class KeyFileError(Exception):
    """The keys file cannot be used. The message is meant for the user."""


def _valid_secret(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if text in _YAML_NULLS or not re.fullmatch("[!-~]+", text):
        raise ValueError("must be ASCII letters, digits and punctuation, with no spaces")
    return SecretStr(text)


def _valid_glob(glob: str) -> str:
    if glob != "*" and not re.fullmatch(r"[^/\s]+/[^/\s]+", glob):
        raise ValueError("each must be namespace/name, as in default/chat or team-a/*")
    return glob


class ApiKey(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", frozen=True, str_strip_whitespace=True
    )

    name: str = Field(min_length=1)
    """Keys of one name share their limits, so an old and a new one can overlap."""
    key: Annotated[SecretStr, AfterValidator(_valid_secret)]
    endpoints: Annotated[
        tuple[Annotated[str, AfterValidator(_valid_glob)], ...],
        BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    ] = ("*",)
    manage: bool = False
    """May create, change and delete its endpoints through Databricks' API."""
    requests_per_minute: Annotated[
        PositiveInt | None, BeforeValidator(lambda value: None if value in _YAML_NULLS else value)
    ] = None

    def covers(self, endpoint: EndpointKey) -> bool:
        return any(fnmatchcase(str(endpoint), glob) for glob in self.endpoints)


class _TextLoader(yaml.BaseLoader):
    """Reads every value as it was typed, or the key 007 would turn into 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            line = node.start_mark.line + 1
            raise KeyFileError(f"the entry at line {line} has a field twice: is a `-` missing?")
        return mapping


def parse_keys(content: bytes) -> list[ApiKey]:
    documents = [document for document in _load(content) if document != ""]
    if not documents:
        # An empty file is more likely half written than meant to lock everyone out.
        raise KeyFileError(f"it is empty: list keys like {_EXAMPLE}, or write [] for none")
    if not all(isinstance(document, list) for document in documents):
        raise KeyFileError(f"it must be a list, with entries like {_EXAMPLE}")
    entries = [entry for document in documents for entry in document]
    keys: dict[SecretStr, ApiKey] = {}
    for number, entry in enumerate(entries, start=1):
        try:
            key = ApiKey.model_validate(entry)
        except ValidationError as error:
            raise KeyFileError(f"entry {number}: {_explain(error)}") from None
        if keys.setdefault(key.key, key) != key:
            raise KeyFileError(f"entry {number} has the same key as an earlier one")
    return list(keys.values())


def _load(content: bytes) -> list[Any]:
    try:
        return list(yaml.load_all(content, _TextLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        advice = "indent with spaces, and quote a value that starts with * or holds a colon"
        raise KeyFileError(f"it is not valid YAML{where}: {advice}") from None
    except yaml.YAMLError:
        raise KeyFileError("it is not UTF-8 text, or holds a control character") from None
    except RecursionError:
        raise KeyFileError("it is nested too deeply") from None


def _explain(error: ValidationError) -> str:
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    if not first["loc"]:
        return f"it must look like {_EXAMPLE}"
    field = str(first["loc"][0])
    if first["type"] != "extra_forbidden":
        return f"{field}: {first['msg'].removeprefix('Value error, ')}"
    fields = [to_camel(name) for name in ApiKey.model_fields]
    if nearest := difflib.get_close_matches(field, fields, n=1, cutoff=0.7):
        return f"a field is unknown: did you mean {nearest[0]}?"
    return f"a field is unknown: the fields are {', '.join(fields)}"
