"""Declares each sampling field once: its type, bounds, neutral value, description and names.

The contract's `SamplingParams`, the dialects' request bodies, the OpenAPI document and the CRD's
`defaults` are all derived from `SamplingFields`. To add a field, declare it here, apply it in the
built-in engine (`engine/sample`), and map or refuse it in each other backend.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, create_model

MAX_INT32 = 2**31 - 1
LLAMACPP_RANDOM_SEED = 2**32 - 1
"""-1 as an unsigned number."""

TokenId = Annotated[int, Field(ge=0, le=MAX_INT32)]
Api = Literal["openai", "tgi", "llamacpp", "rinna", "crd", "generation_config"]
"""Responses and Databricks take the `openai` fields. The last is a model's file of that name."""

_Model = TypeVar("_Model", bound=type[BaseModel])


class ApiField:
    """How one API offers a sampling field, as far as that differs from the declaration.

    `names` are its names there, of which the first wins if a request has several. `default` is
    the API's own default. `convert` maps a value to the contract's, or to None for "not set".
    `note` is added to the description. A bound replaces the declared one, and None lifts it.
    """

    def __init__(
        self,
        *names: str,
        annotation: object = None,
        default: float | None = None,
        convert: Callable[[Any], Any] = lambda value: value,
        note: str = "",
        **bounds: float | None,
    ) -> None:
        self.names, self.annotation, self.default = names, annotation, default
        self.convert, self.note, self.bounds = convert, note, bounds


class _Declaration:
    def __init__(self, bounds: Mapping[str, Any], apis: Mapping[str, ApiField]) -> None:
        self.bounds, self.apis = bounds, apis


def _declare(neutral: object, description: str, **options: float | ApiField) -> Any:
    """`options` are pydantic's bounds, such as `ge`, and an entry for each API that offers it."""
    apis = {api: each for api, each in options.items() if isinstance(each, ApiField)}
    bounds: dict[str, Any] = {name: options[name] for name in options if name not in apis}
    field: Any = Field(default=neutral, description=description, **bounds)
    field.metadata.append(_Declaration(bounds, apis))
    return field


def _clamp(value: float, maximum: float = MAX_INT32) -> float:
    return min(max(value, 0), maximum)


def _window(value: int) -> int:
    return MAX_INT32 if value < 0 else min(value, MAX_INT32)


_SAME = ApiField()
_WITHIN_2 = ApiField(ge=-2, le=2)
_MIROSTAT_VERSION = ApiField(annotation=int, ge=0, le=2)


class SamplingFields(BaseModel):
    """Each field's default is its neutral value, which leaves the model's distribution as it is."""

    model_config = ConfigDict(defer_build=True)

    temperature: float = _declare(
        1.0,
        "Divides the logits. 0 is greedy.",
        ge=0,
        openai=_SAME,
        tgi=_SAME,
        llamacpp=ApiField(default=0.8, ge=None, convert=lambda value: _clamp(value, math.inf)),
        rinna=ApiField(default=0.8),
        crd=ApiField(le=1000),
        generation_config=_SAME,
    )
    top_k: int = _declare(
        0,
        "Samples from this many of the likeliest tokens. 0 means all.",
        ge=0,
        le=MAX_INT32,
        openai=ApiField(ge=-1, le=None, convert=_clamp, note="So does -1."),
        tgi=_SAME,
        llamacpp=ApiField(default=40, ge=None, le=None, convert=_clamp),
        crd=_SAME,
        generation_config=_SAME,
    )
    top_p: float = _declare(
        1.0,
        "Samples from the likeliest tokens whose probabilities add up to this. 0 is greedy.",
        ge=0,
        le=1,
        openai=_SAME,
        tgi=_SAME,
        llamacpp=ApiField(default=0.95),
        crd=_SAME,
        generation_config=_SAME,
    )
    min_p: float = _declare(
        0.0,
        "Leaves out tokens with less than this fraction of the likeliest one's probability.",
        ge=0,
        le=1,
        openai=_SAME,
        llamacpp=ApiField(default=0.05),
        crd=_SAME,
        generation_config=_SAME,
    )
    typical_p: float = _declare(
        1.0,
        "Samples from the most typical tokens whose probabilities add up to this.",
        ge=0,
        le=1,
        openai=_SAME,
        tgi=_SAME,
        llamacpp=_SAME,
        crd=_SAME,
        generation_config=_SAME,
    )
    seed: int | None = _declare(
        None,
        "Makes the sampling repeatable. Without one, the engine picks a seed at random.",
        ge=-(2**63),
        lt=2**64,
        openai=ApiField(convert=lambda seed: None if seed == -1 else seed, note="-1 is none."),
        tgi=ApiField(ge=0),
        llamacpp=ApiField(
            convert=lambda seed: None if seed in (-1, LLAMACPP_RANDOM_SEED) else seed,
            note="-1 is none.",
        ),
    )
    repetition_penalty: float = _declare(
        1.0,
        "Above 1, tokens in the prompt or the output are less likely to come again.",
        gt=0,
        openai=ApiField("repetition_penalty", "repeat_penalty"),
        tgi=_SAME,
        llamacpp=ApiField("repeat_penalty", default=1.1),
        crd=ApiField(gt=None, ge=0.01, le=100),
        generation_config=_SAME,
    )
    frequency_penalty: float = _declare(
        0.0,
        "Subtracted from a token's logit for each time that the token is in the output.",
        openai=_WITHIN_2,
        tgi=_WITHIN_2,
        llamacpp=_SAME,
        crd=_WITHIN_2,
    )
    presence_penalty: float = _declare(
        0.0,
        "Subtracted from a token's logit once if the token is in the output.",
        openai=_WITHIN_2,
        llamacpp=_SAME,
        crd=_WITHIN_2,
    )
    penalty_window: int | None = _declare(
        None,
        "Has all three penalties count the last so many tokens, of prompt and output alike.",
        ge=0,
        le=MAX_INT32,
        openai=ApiField("repeat_last_n", ge=-1, convert=_window, note="-1 means all."),
        llamacpp=ApiField(
            "repeat_last_n", default=64, ge=-1, le=None, convert=_window, note="-1 means all."
        ),
    )
    mirostat: Literal[0, 1, 2] = _declare(
        0,
        "The version of Mirostat to use in place of top-k, top-p, min-p and typical-p. 0 is off.",
        openai=_MIROSTAT_VERSION,
        llamacpp=_MIROSTAT_VERSION,
    )
    mirostat_tau: float = _declare(
        5.0, "Mirostat's target surprise, in bits.", ge=0, openai=_SAME, llamacpp=_SAME
    )
    mirostat_eta: float = _declare(
        0.1, "Mirostat's learning rate.", ge=0, openai=_SAME, llamacpp=_SAME
    )
    # A request's one `logit_bias` can hold all of the next three: see `dialects/sampling.py`.
    logit_bias: dict[TokenId, float] = _declare({}, "Added to the logits of these tokens.")
    text_bias: dict[str, float] = _declare({}, "Added to the logit of each token of these texts.")
    bad_words: list[str | list[TokenId]] = _declare(
        [],
        "Texts or token sequences that the output never completes.",
        generation_config=ApiField("bad_words_ids"),
    )
    min_tokens: int = _declare(
        0,
        "Bans the end-of-sequence tokens until the output has this many tokens.",
        ge=0,
        le=MAX_INT32,
        openai=_SAME,
        generation_config=ApiField("min_new_tokens"),
    )
    watermark: bool = _declare(
        False,
        "Marks the output, so that transformers' WatermarkDetector recognizes it.",
        openai=_SAME,
        tgi=_SAME,
        crd=_SAME,
    )


_DECLARATIONS: dict[str, _Declaration] = {
    name: field.metadata[-1] for name, field in SamplingFields.model_fields.items()
}


@cache
def api_fields(api: Api) -> dict[str, tuple[str, ApiField]]:
    """Maps each sampling field's name in `api` to its name in the contract, and its `ApiField`."""
    offered = {name: each.apis[api] for name, each in _DECLARATIONS.items() if api in each.apis}
    return {alias: (name, it) for name, it in offered.items() for alias in it.names or [name]}


def with_sampling_fields(api: Api, *, int_type: object = int) -> Callable[[_Model], _Model]:
    """A class decorator that adds the sampling fields of `api` to a model, all optional."""

    def decorate(model: Any) -> Any:
        fields: dict[str, Any] = {}
        for alias, (name, offered) in api_fields(api).items():
            declared = SamplingFields.model_fields[name]
            annotation = offered.annotation or declared.annotation
            annotation = int_type if annotation in (int, int | None) else annotation
            bounds = Field(**{**_DECLARATIONS[name].bounds, **offered.bounds})
            description = f"{declared.description} {offered.note}".rstrip()
            field = Field(default=offered.default, description=description)
            fields[alias] = (Annotated[annotation, bounds] | None, field)
        return create_model(
            model.__name__,
            __base__=model,
            __module__=model.__module__,
            __doc__=model.__doc__,
            **fields,
        )

    return decorate
