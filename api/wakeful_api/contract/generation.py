"""One neutral request for text, and the events that answer it.

Every reply of every dialect, streamed or not, is a fold over the events: one `Started`, a
`PromptScored` if it was asked for, any number of `Token`s, one `Finished`. What a token says
follows from the request, the seed and the tokens before it, so another replica can go on.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from wakeful_api.contract.base import Message
from wakeful_api.contract.chat import ChatMessage, Image, Toolbox
from wakeful_api.contract.errors import Problem
from wakeful_api.contract.sampling import SamplingParams, TokenId

MAX_ALTERNATIVES = 128
LEAST_LOGPROB = -9999.0
"""Stands for minus infinity, which JSON lacks."""

Alternatives = Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)]


class SourceFile(Message):
    name: str
    text: str


class Infill(Message):
    """The text around a gap. The request's prompt is how the filling begins."""

    prefix: str
    suffix: str
    files: list[SourceFile] = []


class Input(Message):
    """All that decides a prompt's tokens."""

    prompt: str | list[int | str | Image] | None = None
    infill: Infill | None = None
    add_special_tokens: bool = True
    """Those that the tokenizer puts around a prompt, such as BOS."""
    parses_special_tokens: bool = True
    """Whether the spelling of a special token in `prompt` is that token, or stays text."""

    messages: list[ChatMessage] | None = None
    toolbox: Toolbox | None = None
    continues_last_message: bool = False
    template_options: dict[str, Any] = {}
    """Variables for the chat template, such as `enable_thinking`."""

    columns: dict[str, str] = {}
    """For the holes in the endpoint's `prompt`."""
    keep_last: int | None = Field(default=None, ge=1)
    """Cuts a longer prompt to its last so many tokens."""

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either a prompt or messages")
        return self


class Constraint(Message):
    kind: Literal["json", "regex", "gbnf"]
    source: str
    """For `json`, a JSON Schema as text."""


class GenerateRequest(Input):
    sampling: SamplingParams = Field(default_factory=SamplingParams)
    dialect_sampling: SamplingParams = Field(default_factory=SamplingParams)
    """The API's own defaults. They rank below the spec's `defaults`, and above the model's."""
    max_tokens: int | None = Field(default=None, ge=0)
    """More than fits runs to the end of the context, and 0 only reads the prompt."""
    dialect_max_tokens: int | None = Field(default=None, ge=1)
    """The API's own default, likewise."""
    stop: list[Annotated[str, Field(min_length=1)]] = []
    stop_token_ids: list[TokenId] = []
    """They end the answer as the model's own end does, even with `ignore_eos`."""
    ignore_eos: bool = False
    constraint: Constraint | None = None
    adapter: str | None = None
    adapter_scale: float = 1.0
    logprobs: Alternatives | None = None
    """Asks for each token's `odds`, with so many alternatives."""
    odds_after_sampling: bool = False
    """The answer's `odds` are then those of the draw, and not the model's own."""
    prompt_logprobs: Alternatives | None = None
    produced: list[TokenId] = []
    """What another replica had generated. These are replayed in silence, and the events go on."""
    cache_salt: str | None = None
    """Requests share cached prompt prefixes only if they have the same salt."""
    extras: dict[str, Any] | None = None
    """More fields of an OpenAI body, as they were sent. Only an outside API is given them."""


class FinishReason(StrEnum):
    EOS = "eos"
    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    FILTERED = "content_filter"
    """By an outside API."""


class Piece(Message):
    """A token by itself."""

    id: int
    text: str
    """With its leading space. Part of a character shows as U+FFFD."""
    partial_bytes: list[int] | None = None
    """Only if they are not whole characters."""
    is_special: bool = False

    @classmethod
    def of(cls, token: int, raw: bytes, is_special: bool) -> "Piece":
        text = raw.decode(errors="replace")
        partial_bytes = None if text.encode() == raw else list(raw)
        return cls(id=token, text=text, partial_bytes=partial_bytes, is_special=is_special)

    @property
    def utf8(self) -> list[int]:
        return self.partial_bytes or list(self.text.encode())


class Candidate(Piece):
    logprob: float | None = None
    """The model's own, before any sampling setting. None for a prompt's first token."""


class TokenLogprobs(Message):
    chosen: Candidate
    top: list[Candidate] = []
    """The likeliest first."""


Odds = TokenLogprobs


class ToolCallDelta(Message):
    index: int
    """Counts the answer's calls from 0."""
    id: str | None = None
    name: str | None = None
    """This and `id` come once, in a call's first delta."""
    arguments: str = ""


class Started(Message):
    """The request was accepted: all that could be refused has been."""

    type: Literal["started"] = "started"
    prompt_tokens: int
    seed: int | None = None
    """None if an outside API picked it."""
    sampling: SamplingParams = Field(default_factory=SamplingParams)
    """With the defaults filled in, and without the biases and the bad words."""
    is_truncated: bool = False


class PromptScored(Message):
    type: Literal["prompt_scored"] = "prompt_scored"
    tokens: list[TokenLogprobs]


class Token(Message):
    """Carries all that it releases, so that no stream can break between a token and its effect."""

    type: Literal["token"] = "token"
    index: int
    """Counts generated tokens from 0."""
    id: int
    """0 from an outside API, whose "token" is whatever it sent at once."""
    text: str
    """Of the answer proper: empty within a character, or within a possible stop string."""
    reasoning: str | None = None
    tool_calls: list[ToolCallDelta] | None = None
    odds: TokenLogprobs | None = None
    is_last: bool | None = None
    """True if `Finished` comes next, for a dialect that sends the two as one."""


class Finished(Message):
    """The last token has already released any text that was withheld."""

    type: Literal["finished"] = "finished"
    reason: FinishReason
    stop: str | None = None
    """The stop string that matched. It is not in the text."""
    completion_tokens: int
    late_prompt_tokens: int | None = None
    """From an outside API, which tells them only now. `Started` then said 0."""
    reasoning_tokens: int = 0
    cached_tokens: int = 0
    """Prompt tokens that came from the prefix cache."""
    queue_s: float = 0
    prefill_s: float = 0
    decode_s: float = 0


Event = Started | PromptScored | Token | Finished


class Aborted(Message):
    """Stands for a `RequestError` on the wire, once the 200 has been sent."""

    type: Literal["aborted"] = "aborted"
    problem: Problem


WireEvent = Annotated[Event | Aborted, Field(discriminator="type")]
