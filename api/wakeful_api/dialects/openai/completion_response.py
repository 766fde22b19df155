"""Builds the response of /v1/completions."""

from wakeful_api.contract.generation import Token, TokenLogprobs
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.openai import logprobs
from wakeful_api.dialects.openai.completions import EngineCompletionBody
from wakeful_api.dialects.openai.response_builder import ResponseBuilder
from wakeful_api.dialects.results import GenerationResult


class CompletionResponseBuilder(ResponseBuilder[EngineCompletionBody]):
    id_prefix = "cmpl"
    object_name = chunk_object_name = "text_completion"

    def __init__(self, model: str, body: EngineCompletionBody, prompts: list[str]) -> None:
        """`prompts` has each prompt's text, if that is needed for `echo` or for `text_offset`."""
        super().__init__(model, body)
        self._prompts = [prompt for prompt in prompts for _ in range(body.n)]
        self._offsets = [len(prompt) for prompt in self._prompts]

    def _choice_fields(self, index: int, result: GenerationResult) -> Json:
        text = self._echo(index) + result.text + self._included_stop(result.finished)
        echoed = result.prompt_logprobs if self._body.echo else []
        choice = {"text": text, "logprobs": self._logprobs(index, echoed, result.logprobs)}
        if (alternatives := self._body.prompt_logprobs) is None:
            return choice
        return choice | {
            "prompt_logprobs": logprobs.for_prompt(result.prompt_logprobs, alternatives)
        }

    def _first_chunk(self, index: int) -> bytes:
        is_echoed_now = self._body.echo and self._body.logprobs is None
        return self._chunk(index, self._text_fields(self._echo(index))) if is_echoed_now else b""

    def _prompt_logprobs_chunk(self, index: int, tokens: list[TokenLogprobs]) -> bytes:
        token_logprobs = self._logprobs(index, tokens, [])
        return self._chunk(index, {"text": self._echo(index), "logprobs": token_logprobs})

    def _text_fields(self, text: str) -> Json:
        return {"text": text}

    def _token_with_extras(self, index: int, token: Token) -> bytes:
        token_logprobs = self._logprobs(index, [], [token.odds] if token.odds else [])
        return self._chunk(index, {"text": token.text, "logprobs": token_logprobs})

    def _echo(self, index: int) -> str:
        return self._prompts[index] if self._body.echo else ""

    def _logprobs(
        self, index: int, echoed: list[TokenLogprobs], generated: list[TokenLogprobs]
    ) -> Json | None:
        """Also advances the choice's text offset past the generated tokens."""
        if self._body.logprobs is None:
            return None
        *starts, self._offsets[index] = logprobs.offsets_from(self._offsets[index], generated)
        offsets = logprobs.offsets_in(self._prompts[index], echoed) + starts
        return logprobs.for_completion(echoed + generated, offsets, self._body.logprobs)
