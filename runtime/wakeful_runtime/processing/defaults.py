"""Fills in what a request leaves out: from the spec, else the API's defaults, else the model's."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Defaults, ReasoningOutput
from wakeful_api.sampling import api_fields
from wakeful_runtime.model_store.files import read_json
from wakeful_runtime.processing.thinking import with_default_budget

logger = logging.getLogger(__name__)

_FILE = "generation_config.json"


@dataclass(frozen=True, slots=True)
class RequestDefaults:
    spec: SamplingParams = field(default_factory=SamplingParams)
    spec_max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    model: SamplingParams = field(default_factory=SamplingParams)
    model_max_tokens: int | None = None
    max_reasoning_tokens: int | None = None
    reasoning_format: ReasoningOutput | None = None

    @classmethod
    def of(cls, spec: Defaults, model: SamplingParams, model_max_tokens: int | None = None) -> Self:
        sampling = SamplingParams.from_defaults(spec)
        return cls(
            sampling,
            spec.max_tokens,
            spec.stop or [],
            model,
            model_max_tokens,
            spec.max_reasoning_tokens,
            spec.reasoning_format,
        )

    @classmethod
    def read(cls, folder: Path, spec: Defaults, vocab_size: int) -> Self:
        config = read_json(folder / _FILE)
        max_tokens = config.get("max_new_tokens")
        is_valid = isinstance(max_tokens, int) and max_tokens > 0
        return cls.of(spec, _model_sampling(config, vocab_size), max_tokens if is_valid else None)

    def fill(self, request: GenerateRequest) -> GenerateRequest:
        max_tokens = request.max_tokens
        if max_tokens is None:
            max_tokens = self.spec_max_tokens or request.dialect_max_tokens or self.model_max_tokens
        sampling = request.sampling.filled_from(self.spec, request.dialect_sampling, self.model)
        filled = {"sampling": sampling, "max_tokens": max_tokens, "stop": request.stop or self.stop}
        return with_default_budget(request.model_copy(update=filled), self.max_reasoning_tokens)


def _model_sampling(config: dict[str, Any], vocab_size: int) -> SamplingParams:
    """Leaves out the file's invalid values, which would otherwise fail every request."""
    if config.get("do_sample") is False:
        config = config | {"temperature": 0}
    sampling = SamplingParams()
    for key, (name, _) in api_fields("generation_config").items():
        if config.get(key) is not None:
            try:
                sampling = sampling.filled_from(SamplingParams.model_validate({name: config[key]}))
            except ValidationError as error:
                logger.warning("%s in %s is not used: %s.", key, _FILE, error.errors()[0]["msg"])
    if not sampling.bad_words:
        return sampling
    sequences = [
        ids for ids in sampling.bad_words if isinstance(ids, list) and ids and max(ids) < vocab_size
    ]
    return sampling.model_copy(update={"bad_words": sequences})
