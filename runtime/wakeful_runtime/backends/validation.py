"""Rejects spec fields that do not apply to a model, which the spec cannot tell from its name."""

from collections.abc import Iterable

from pydantic.alias_generators import to_camel

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.utils.errors import invalid_spec

GENERATION_FIELDS = ("speculate", "adapters", "chat_template", "prompt", "defaults")
"""These apply only to a model that generates text."""
ENGINE_FIELDS = (
    "quantize",
    "dtype",
    "kv_cache_dtype",
    "prefix_cache",
    "speculate",
    "rope_scaling",
    "adapters",
    "chat_template",
    "trust_remote_code",
)
"""These apply only if an engine loads the weights."""


def reject_fields(settings: RuntimeSettings, names: Iterable[str], *, because: str) -> None:
    """`because` completes a sentence about the model, such as "generates no text"."""
    for name in names:
        value = getattr(settings, name)
        if value and value != RuntimeSettings.model_fields[name].default:
            raise invalid_spec(
                f"{settings.model} {because}, so {to_camel(name)} does not apply. Remove it."
            )
