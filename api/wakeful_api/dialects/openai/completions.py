"""The request body of /v1/completions."""

from typing import Annotated

from pydantic import BeforeValidator, PlainValidator

from wakeful_api.contract.generation import Alternatives, Infill, Input
from wakeful_api.contract.limits import Limits
from wakeful_api.contract.sampling import MAX_INT32
from wakeful_api.dialects.body import Json, invalid_field
from wakeful_api.dialects.encoding import FieldNames
from wakeful_api.dialects.openai.generation import GenerationBody

Prompt = str | list[int]


def _is_prompt(value: object) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list)
        and set(map(type, value)) == {int}
        and 0 <= min(value) <= max(value) <= MAX_INT32
    )


def _as_prompts(value: object) -> object:
    if _is_prompt(value):
        return [value]
    if isinstance(value, list) and value and all(map(_is_prompt, value)):
        return value
    raise ValueError("expected a string, a list of token ids, or a list of either")


Prompts = Annotated[
    list[Prompt], PlainValidator(_as_prompts, json_schema_input_type=Prompt | list[Prompt])
]


def _flag_as_count(value: object) -> object:
    """Clients that share code with chat send a boolean."""
    return (0 if value else None) if isinstance(value, bool) else value


class EngineCompletionBody(GenerationBody):
    """The body at `/engines`, whose callers come from servers with no default `max_tokens`."""

    refused = GenerationBody.refused | {"tools": ([],)}
    counted = GenerationBody.counted | {"prompt": "max_sequences"}

    prompt: Prompts
    suffix: str = ""
    echo: bool = False
    logprobs: Annotated[Alternatives | None, BeforeValidator(_flag_as_count)] = None
    add_special_tokens: bool = True

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    @property
    def field_names(self) -> FieldNames:
        names = {**super().field_names, "infill": "suffix", "tokens": "prompt"}
        return names if self.prompt_logprobs is not None else names | {"prompt_logprobs": "echo"}

    def _inputs(self, limits: Limits) -> list[Input]:
        fields = self._input_fields() | {"add_special_tokens": self.add_special_tokens}
        if not self.suffix:
            return [Input(prompt=prompt, **fields) for prompt in self.prompt]
        if self.echo:
            raise invalid_field("it cannot go together with a suffix.", "echo")
        texts = [prompt for prompt in self.prompt if isinstance(prompt, str)]
        if texts != self.prompt:
            raise invalid_field("it needs a prompt of text, not of token ids.", "suffix")
        infills = [Infill(prefix=text, suffix=self.suffix) for text in texts]
        return [Input(prompt="", infill=infill, **fields) for infill in infills]

    def _request_fields(self) -> Json:
        if not self.echo or self.logprobs is None:
            return super()._request_fields()
        return super()._request_fields() | {
            "prompt_logprobs": max(self.logprobs, self.prompt_logprobs or 0)
        }


class CompletionBody(EngineCompletionBody):
    def _request_fields(self) -> Json:
        return super()._request_fields() | {"dialect_max_tokens": 16}
