"""The spec cannot tell a flavour from a name, so fields that do not suit it are refused here."""

from collections.abc import Iterable

from pydantic.alias_generators import to_camel

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.status import FailureReason

NAME_AN_IMAGE = "Name an image that has MLflow and the model's requirements in spec.image"
FOR_WEIGHTS = (
    *("quantize", "dtype", "speculate", "rope_scaling", "adapters"),
    *("chat_template", "trust_remote_code"),
)


def refuse_fields(settings: RuntimeSettings, names: Iterable[str], why: str) -> None:
    for name in names:
        if getattr(settings, name) != RuntimeSettings.model_fields[name].default:
            message = f"{settings.model} {why}, so {to_camel(name)} does not apply. Remove it."
            raise FatalError(FailureReason.INVALID_SPEC, message)
