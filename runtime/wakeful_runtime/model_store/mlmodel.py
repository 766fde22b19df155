"""What a registered model says about itself in its MLmodel file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from wakeful_api.contract.errors import FatalError
from wakeful_api.resource.status import FailureReason

MLMODEL, OPENAI_DATA = "MLmodel", "model.yaml"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class RegisteredModel:
    model: str
    commit: str
    folder: Path
    """Has the MLmodel file, and that of the openai flavour."""

    def read(self, name: str = MLMODEL) -> Json:
        try:
            loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
            document = yaml.load((self.folder / name).read_bytes(), loader)
        except (OSError, yaml.YAMLError) as error:
            raise self.unsupported(f"has no {name} that can be read. Log it again") from error
        if not isinstance(document, dict):
            raise self.unsupported(f"has no {name} that can be read. Log it again")
        return document

    @property
    def flavours(self) -> dict[str, Json]:
        flavours = self.read().get("flavors")
        items = flavours.items() if isinstance(flavours, dict) else ()
        return {name: each for name, each in items if isinstance(each, dict)}

    @property
    def params(self) -> Json:
        """Those of its signature, with their defaults."""
        try:
            declared = json.loads((self.read().get("signature") or {}).get("params") or "[]")
            return {each["name"]: each.get("default") for each in declared}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.unsupported("has a signature that cannot be read. Log it again") from error

    def unsupported(self, predicate: str) -> FatalError:
        return FatalError(FailureReason.UNSUPPORTED_MODEL, f"{self.model} {predicate}.")
