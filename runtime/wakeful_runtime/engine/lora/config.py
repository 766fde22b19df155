"""Reads peft's adapter_config.json.

peft keeps adding variants of LoRA, each behind a field that is off unless set. So a field that is
set and not known here refuses the adapter.
"""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveInt, ValidationError

CONFIG_FILE = "adapter_config.json"

# These matter only in training, or say where the tensors are, which their names also do.
_IGNORED_FIELDS = frozenset(
    {
        *("auto_mapping", "base_model_name_or_path", "revision", "peft_version", "task_type"),
        *("target_modules", "exclude_modules", "layers_to_transform", "layers_pattern"),
        *("fan_in_fan_out", "ensure_weight_tying", "target_modules_to_tie", "merge_weights"),
        *("inference_mode", "lora_dropout", "eva_config", "runtime_config", "megatron_core"),
        *("qalora_group_size", "unsloth_fixed"),
    }
)
# The other initializations (PiSSA, OLoRA, LoftQ and so on) change the base model's weights.
_PLAIN_VALUES: dict[str, tuple[object, ...]] = {
    "peft_type": ("LORA",),
    "bias": ("none",),
    "init_lora_weights": (True, "gaussian", "eva", "orthogonal"),
}
_MERGE = "Merge it into its base model with peft's merge_and_unload(), and serve that as the model."


class InvalidAdapter(Exception):
    """Its message gives the cause and the fix, and continues the words "The adapter NAME"."""


def unsupported_feature(what: str) -> InvalidAdapter:
    return InvalidAdapter(f"has {what}, and only plain LoRA can share a base model. {_MERGE}")


class AdapterConfig(BaseModel):
    model_config = ConfigDict(defer_build=True, frozen=True)

    r: PositiveInt = 8
    lora_alpha: FiniteFloat = 8
    use_rslora: bool = False
    rank_pattern: dict[re.Pattern[str], PositiveInt] = {}
    alpha_pattern: dict[re.Pattern[str], FiniteFloat] = {}
    target_parameters: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            fields = json.loads((folder / CONFIG_FILE).read_bytes())
            if not isinstance(fields, dict):
                raise ValueError("it is not an object")
            cls._check_is_plain(fields)
            return cls(**{name: value for name, value in fields.items() if value is not None})
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{first['loc'][0]}: {first['msg']}"
        except (OSError, ValueError) as error:
            cause = str(error)
        raise InvalidAdapter(
            f"has no readable {CONFIG_FILE} ({cause}). Name an adapter that peft saved."
        )

    @classmethod
    def _check_is_plain(cls, fields: Mapping[str, Any]) -> None:
        unknown = [name for name in fields if name not in _IGNORED_FIELDS | cls.model_fields.keys()]
        for name in sorted(unknown, key=lambda name: name not in _PLAIN_VALUES):
            if fields[name] and fields[name] not in _PLAIN_VALUES.get(name, ()):
                raise unsupported_feature(f"{name}: {json.dumps(fields[name])[:100]}")

    def targets_parameter(self, name: str) -> bool:
        return any(f".{name}".endswith(f".{end}") for end in self.target_parameters)

    def rank(self, module: str) -> int:
        return int(_setting(self.rank_pattern, module, self.r))

    def scaling(self, module: str) -> float:
        rank = self.rank(module)
        alpha = _setting(self.alpha_pattern, module, self.lora_alpha)
        return alpha / (math.sqrt(rank) if self.use_rslora else rank)


def _setting(patterns: Mapping[re.Pattern[str], float], module: str, default: float) -> float:
    """As in peft, the first pattern that matches the end of the module's name applies."""
    for end, value in patterns.items():
        if re.search(rf"(?:^|\.)(?:{end.pattern})$", module):
            return value
    return default
