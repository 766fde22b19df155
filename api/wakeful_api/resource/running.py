"""How a model is run. The docstrings of the fields are the CRD's descriptions."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Discriminator,
    Field,
    StringConstraints,
    Tag,
    model_validator,
)

from wakeful_api.resource import sources
from wakeful_api.resource.base import Count, KubeModel, cel
from wakeful_api.sampling import MAX_INT32, with_sampling_fields

CLAIM_SCHEME = sources.CLAIM_SCHEME
CLAIM_PATTERN = f"^{CLAIM_SCHEME}([a-z0-9][-a-z0-9.]*)(?:/(.*))?$"
CLAIM_RULE = f"a model on a claim is written {CLAIM_SCHEME}claim/path"
S3_SCHEME = sources.S3_SCHEME
REGISTRY_SCHEME = sources.REGISTRY_SCHEME
FORMS = {
    CLAIM_SCHEME: (CLAIM_PATTERN, CLAIM_RULE),
    S3_SCHEME: (
        f"^{S3_SCHEME}[^/ ]+(/.*)?$",
        f"a model in object storage is written {S3_SCHEME}bucket/path",
    ),
    REGISTRY_SCHEME: (
        f"^{REGISTRY_SCHEME}[^/@]+[/@][^/@]+$",
        f"a registered model is written {REGISTRY_SCHEME}name/version"
        f" or {REGISTRY_SCHEME}name@alias",
    ),
}
"""For each scheme: the pattern of a model's name, and the message if it does not match."""
NOT_ON_THE_HUB = (*FORMS, "/")
REVISION_RULE = (
    "revision applies to a model from the Hub, not to a claim, a folder, a bucket or a registry"
)


def claim_and_path(model: str) -> tuple[str, str] | None:
    match = re.match(CLAIM_PATTERN, model)
    return (match[1], match[2] or "") if match else None


def check_revision(model: str | None, revision: str | None) -> None:
    if revision and model and (model.startswith(NOT_ON_THE_HUB) or sources.is_remote(model)):
        raise ValueError(REVISION_RULE)


def _well_formed(model: str) -> str:
    for scheme, (pattern, rule) in FORMS.items():
        if model.startswith(scheme) and not re.match(pattern, model):
            raise ValueError(rule)
    return model


class Quantize(StrEnum):
    INT8 = "int8"
    INT4 = "int4"
    # Text Generation Inference's names.
    BITSANDBYTES = "bitsandbytes"
    BITSANDBYTES_NF4 = "bitsandbytes-nf4"
    BITSANDBYTES_FP4 = "bitsandbytes-fp4"
    EETQ = "eetq"
    FP8 = "fp8"
    GPTQ = "gptq"
    AWQ = "awq"
    MARLIN = "marlin"
    EXL2 = "exl2"


class Dtype(StrEnum):
    AUTO = "auto"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class KVCacheDtype(StrEnum):
    """vLLM's names. `fp8` is E4M3."""

    AUTO = "auto"
    FP8 = "fp8"
    FP8_E4M3 = "fp8_e4m3"
    FP8_E5M2 = "fp8_e5m2"


SpeculatedTokens = Annotated[Count, Field(ge=0, le=16)]
ModelName = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=1024),
    AfterValidator(_well_formed),
]
GitRevision = Annotated[str, Field(min_length=1, max_length=255)]


class DraftModel(KubeModel):
    model: ModelName = Field(json_schema_extra={"pattern": sources.HAS_NO_UNKNOWN_SCHEME})
    """A small model with the same tokenizer, named as `spec.model` is."""
    revision: GitRevision | None = None
    """Its branch, tag or commit."""
    tokens: Annotated[Count, Field(ge=1, le=16)] = 4
    """The most tokens to draft for each step."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        sources.check_source(self.model)
        check_revision(self.model, self.revision)
        return self


Speculation = Annotated[
    Annotated[SpeculatedTokens, Tag("<number>")] | Annotated[DraftModel, Tag("<object>")],
    Discriminator(lambda value: "<object>" if isinstance(value, dict | DraftModel) else "<number>"),
]


class Adapter(KubeModel):
    model_config = cel(*sources.source_rules())

    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_./]*$", max_length=200)]
    """What requests call it, in `model: ENDPOINT:name` or `adapter_id`."""
    model: ModelName
    """A LoRA adapter in peft's format, named as `spec.model` is."""
    revision: GitRevision | None = None
    """Its branch, tag or commit."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        sources.check_source(self.model)
        check_revision(self.model, self.revision)
        return self


class RopeScaling(KubeModel):
    type: Literal["linear", "dynamic", "yarn"]
    """The method of RoPE scaling."""
    factor: Annotated[float, Field(ge=1, le=1024)]
    """The scaling factor. The context length grows by the same factor."""


class PromptMessage(KubeModel):
    role: Literal["system", "user", "assistant"]
    """The role of the message."""
    content: Annotated[str, Field(max_length=32768)]
    """Text with {column} placeholders. Other braces are text, and {{name}} is the text {name}."""


ReasoningOutput = Literal["auto", "deepseek", "deepseek-legacy", "none"]
"""llama-server's names for where a chat completion has its reasoning."""


def _only_options(variables: dict[str, Any]) -> dict[str, Any]:
    if reserved := variables.keys() & {"messages", "tools"}:
        raise ValueError(f"{min(reserved)} is each request's own to set")
    return variables


@with_sampling_fields("crd", int_type=Count)
class _SamplingDefaults(KubeModel):
    model_config = ConfigDict(use_attribute_docstrings=False)  # there is no source to parse


class Defaults(_SamplingDefaults):
    model_config = KubeModel.model_config

    max_tokens: Annotated[Count, Field(ge=1, le=MAX_INT32)] | None = None
    """The most tokens to generate."""
    stop: (
        Annotated[list[Annotated[str, Field(min_length=1, max_length=1024)]], Field(max_length=64)]
        | None
    ) = None
    """Strings that end the output."""
    chat_template_kwargs: Annotated[dict[str, Any], AfterValidator(_only_options)] | None = None
    """Variables for the chat template, such as enable_thinking: false."""
    max_reasoning_tokens: Annotated[Count, Field(ge=0, le=MAX_INT32)] | None = None
    """The thinking budget. After this many tokens of reasoning, the model is made to answer."""
    reasoning_format: ReasoningOutput | None = None
    """none puts a chat completion's reasoning in its content, and deepseek-legacy copies it."""
