"""Reads the MLmodel file, in which MLflow describes a registered model."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from wakeful_api.contract.errors import FatalError
from wakeful_runtime.utils.errors import unsupported_model

MLMODEL, OPENAI_DATA = "MLmodel", "model.yaml"
NAME_AN_IMAGE = "Name an image that has MLflow and the model's requirements in spec.image"

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class RegisteredModel:
    model: str
    commit: str
    folder: Path
    """Holds the MLmodel file and, for the openai flavor, its model.yaml."""

    def read(self, name: str = MLMODEL) -> Json:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        with suppress(OSError, yaml.YAMLError):
            if isinstance(document := yaml.load((self.folder / name).read_bytes(), loader), dict):
                return document
        raise self.unsupported(f"has no {name} that can be read. Log it again")

    @property
    def flavors(self) -> dict[str, Json]:
        flavors = self.read().get("flavors")
        items = flavors.items() if isinstance(flavors, dict) else ()
        return {name: each for name, each in items if isinstance(each, dict)}

    @property
    def params(self) -> Json:
        """The parameters in the model's signature, with their defaults."""
        try:
            declared = json.loads((self.read().get("signature") or {}).get("params") or "[]")
            return {each["name"]: each.get("default") for each in declared}
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.unsupported("has a signature that cannot be read. Log it again") from error

    def unsupported(self, predicate: str) -> FatalError:
        return unsupported_model(f"{self.model} {predicate}.")
