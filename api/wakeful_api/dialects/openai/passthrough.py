"""Sets aside the fields of a body that only an outside API may understand."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from wakeful_api.contract.errors import RequestError
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.catalog import ServedModel
from wakeful_api.dialects.openai.generation import ModelBody
from wakeful_api.dialects.openai.structured_output import StructureBody
from wakeful_api.dialects.operations import ApiCall

_Body = TypeVar("_Body", bound=ModelBody)

# The contract has no place for what these would add to a reply, so they stay refused.
_CHANGE_THE_REPLY = frozenset(
    {"audio", "modalities", "echo", "n_probs", "return_token_ids", "tools"}
)
# The contract has their meaning, but an API may insist on the spelling.
_AS_SPELLED = frozenset({*StructureBody.model_fields, "max_completion_tokens", "cache_salt"})


def read(
    call: ApiCall, body_type: type[_Body], find: Callable[[ApiCall, ModelBody], ServedModel]
) -> tuple[_Body, ServedModel, Json]:
    """The body, its model, and the request's `extras`: none, unless that model forwards them."""
    model, extras = None, Json()
    if names := call.document.keys() - _kept(body_type):
        naming = {name: call.document.get(name) for name in ModelBody.model_fields}
        with suppress(RequestError):
            model = find(call, ModelBody.parse(naming, call.limits))
        if model and model.forwards():
            extras = {name: it for name in names if _is_forwarded(name, it := call.document[name])}
            for name in extras.keys() - _AS_SPELLED:
                del call.document[name]
    body = call.parse(body_type)
    return body, model or find(call, body), extras


@cache
def _kept(body_type: type[ModelBody]) -> frozenset[str]:
    return (_CHANGE_THE_REPLY | set(body_type.model_fields)) - _AS_SPELLED


def _is_forwarded(name: str, value: object) -> bool:
    if name != "response_format":
        return value is not None
    # Other servers' forms of it are translated.
    match value:
        case {"type": "json_schema", "json_schema": {"name": str(), "schema": dict()}}:
            return True
    return False
