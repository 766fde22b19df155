"""Fills in what a request leaves out: from the spec, then the API's defaults, then the model's."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from wakeful_api.contract.generation import GenerateRequest
from wakeful_api.contract.sampling import SamplingParams
from wakeful_api.resource.running import Defaults
from wakeful_runtime.model_store.files import read_json

logger = logging.getLogger(__name__)

_FILE = "generation_config.json"
_SAME_NAMES = ("temperature", "top_k", "top_p", "min_p", "typical_p", "repetition_penalty")
_FIELDS = {name: name for name in _SAME_NAMES} | {
    "min_new_tokens": "min_tokens",
    "bad_words_ids": "bad_words",
}


@dataclass(frozen=True, slots=True)
class RequestDefaults:
    spec: SamplingParams = field(default_factory=SamplingParams)
    spec_max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    model: SamplingParams = field(default_factory=SamplingParams)
    model_max_tokens: int | None = None

    @classmethod
    def read(cls, folder: Path, spec: Defaults, vocab_size: int) -> Self:
        config = read_json(folder / _FILE)
        given = {name: value for name, value in spec if value is not None}
        most = config.get("max_new_tokens")
        return cls(
            spec=SamplingParams(**given),
            spec_max_tokens=spec.max_tokens,
            stop=spec.stop or [],
            model=_model_sampling(config, vocab_size),
            model_max_tokens=most if isinstance(most, int) and most > 0 else None,
        )

    def fill(self, request: GenerateRequest) -> GenerateRequest:
        most = request.max_tokens
        if most is None:
            most = self.spec_max_tokens or request.dialect_max_tokens or self.model_max_tokens
        sampling = request.sampling.filled_from(self.spec, request.dialect_sampling, self.model)
        return request.model_copy(
            update={"sampling": sampling, "max_tokens": most, "stop": request.stop or self.stop}
        )


def _model_sampling(config: dict[str, Any], vocab_size: int) -> SamplingParams:
    """A value that makes no sense is left out, or it would fail every request."""
    if config.get("do_sample") is False:
        config = config | {"temperature": 0}
    sampling = SamplingParams()
    for key, name in _FIELDS.items():
        if config.get(key) is not None:
            try:
                sampling = sampling.filled_from(SamplingParams.model_validate({name: config[key]}))
            except ValidationError as error:
                logger.warning("%s in %s is not used: %s.", key, _FILE, error.errors()[0]["msg"])
    if not sampling.bad_words:
        return sampling
    runs = [
        run for run in sampling.bad_words if isinstance(run, list) and run and max(run) < vocab_size
    ]
    return sampling.model_copy(update={"bad_words": runs})
