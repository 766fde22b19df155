"""The reply to a completion."""

from wakeful_api.contract.generation import Token, TokenLogprobs
from wakeful_api.dialects.body import Json
from wakeful_api.dialects.openai import logprobs
from wakeful_api.dialects.openai.completions import EngineCompletionBody
from wakeful_api.dialects.openai.response_builder import ResponseBuilder
from wakeful_api.dialects.results import GenerationResult


class CompletionResponseBuilder(ResponseBuilder[EngineCompletionBody]):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, model: str, body: EngineCompletionBody, prompts: list[str]) -> None:
        """`prompts` are the text of each, if it is to be echoed or offsets count on from it."""
        super().__init__(model, body)
        self._prompts = [prompt for prompt in prompts for _ in range(body.n)]
        self._offsets = [len(prompt) for prompt in self._prompts]

    def _whole_choice(self, index: int, answer: GenerationResult) -> Json:
        text = self._echo(index) + answer.text + self._kept_stop(answer.finished)
        echoed = answer.prompt_odds if self._body.echo else []
        choice = {"text": text, "logprobs": self._logprobs(index, echoed, answer.odds)}
        if (alternatives := self._body.prompt_logprobs) is None:
            return choice
        return choice | {"prompt_logprobs": logprobs.for_prompt(answer.prompt_odds, alternatives)}

    def _opening(self, index: int) -> bytes:
        is_due = self._body.echo and self._body.logprobs is None
        return self._chunk(index, self._text(self._echo(index))) if is_due else b""

    def _scored_prompt(self, index: int, tokens: list[TokenLogprobs]) -> bytes:
        odds = self._logprobs(index, tokens, [])
        return self._chunk(index, {"text": self._echo(index), "logprobs": odds})

    def _text(self, text: str) -> Json:
        return {"text": text}

    def _rich_token(self, index: int, token: Token) -> bytes:
        odds = self._logprobs(index, [], [token.odds] if token.odds else [])
        return self._chunk(index, {"text": token.text, "logprobs": odds})

    def _echo(self, index: int) -> str:
        return self._prompts[index] if self._body.echo else ""

    def _logprobs(
        self, index: int, echoed: list[TokenLogprobs], generated: list[TokenLogprobs]
    ) -> Json | None:
        """Moves the choice's offset past the generated tokens."""
        if self._body.logprobs is None:
            return None
        *starts, self._offsets[index] = logprobs.offsets_from(self._offsets[index], generated)
        offsets = logprobs.offsets_in(self._prompts[index], echoed) + starts
        return logprobs.for_completion(echoed + generated, offsets, self._body.logprobs)
