"""How tokens are drawn. Each default changes nothing."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from wakeful_api.contract.base import Message

MAX_INT32 = 2**31 - 1

TokenId = Annotated[int, Field(ge=0, le=MAX_INT32)]
Share = Annotated[float, Field(ge=0, le=1)]


class SamplingParams(Message):
    """Remembers which fields were given, on the wire too, so that defaults can fill the rest."""

    temperature: float = Field(default=1.0, ge=0)
    """0 is greedy."""
    top_k: int = Field(default=0, ge=0, le=MAX_INT32)
    top_p: Share = 1.0
    """0 keeps the best token."""
    min_p: Share = 0.0
    typical_p: Share = 1.0
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**64)
    """With the position, it keys each draw. The engine picks one if there is none."""

    repetition_penalty: float = Field(default=1.0, gt=0)
    """Divides the logits of tokens in the prompt or the answer."""
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    """This and `frequency_penalty` count the answer's tokens alone."""
    penalty_window: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """With one, all three penalties count the last so many tokens, wherever they come from."""

    mirostat: Literal[0, 1, 2] = 0
    """The algorithm's version. It takes the place of the filters."""
    mirostat_tau: float = Field(default=5.0, ge=0)
    mirostat_eta: float = Field(default=0.1, ge=0)

    logit_bias: dict[TokenId, float] = {}
    text_bias: dict[str, float] = {}
    """For each token of the text."""
    bad_words: list[str | list[TokenId]] = []
    """Texts, or runs of tokens, that are never completed."""
    min_tokens: int = Field(default=0, ge=0, le=MAX_INT32)
    watermark: bool = False

    def filled_from(self, *fallbacks: "SamplingParams") -> Self:
        """Each field from the first that gives it."""
        fields: dict[str, Any] = {}
        layers: list[SamplingParams] = [self, *fallbacks]
        for each in reversed(layers):
            fields |= {name: getattr(each, name) for name in each.model_fields_set}
        return self.model_copy(update=fields)

    @model_serializer(mode="wrap")
    def _given_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = self.model_fields_set
        return {name: value for name, value in serialize(self).items() if name in given}


Sampling = SamplingParams
