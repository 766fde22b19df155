"""The sampling parameters of a request. The fields are declared in `wakeful_api.sampling`."""

from typing import Any, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer

from wakeful_api.contract.base import Message
from wakeful_api.resource.running import Defaults
from wakeful_api.sampling import MAX_INT32 as MAX_INT32
from wakeful_api.sampling import SamplingFields
from wakeful_api.sampling import Share as Share
from wakeful_api.sampling import TokenId as TokenId


class SamplingParams(SamplingFields, Message):
    """Remembers which fields were set, on the wire too, so that defaults can fill in the rest."""

    @classmethod
    def from_defaults(cls, defaults: Defaults) -> Self:
        """The sampling fields that a spec's `defaults` set."""
        return cls(**{name: value for name, value in defaults if value is not None})

    def filled_from(self, *fallbacks: "SamplingParams") -> Self:
        """Takes each field that is not set here from the first fallback that sets it."""
        fields: dict[str, Any] = {}
        layers: list[SamplingParams] = [self, *fallbacks]
        for each in reversed(layers):
            fields |= {name: getattr(each, name) for name in each.model_fields_set}
        return self.model_copy(update=fields)

    @model_serializer(mode="wrap")
    def _only_set_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = self.model_fields_set
        return {name: value for name, value in serialize(self).items() if name in given}


Sampling = SamplingParams
