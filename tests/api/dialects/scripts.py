"""What the fake backend may play, and how to read the streams that come of it."""

import json

from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import (
    Candidate,
    Finished,
    PromptScored,
    Started,
    Token,
    TokenLogprobs,
)
from wakeful_api.contract.sampling import SamplingParams

LOST = RequestError(ErrorCode.REPLICA_LOST, "The replica went away.")


def answering(*pieces, reason="length", stop=None, then=None):
    """Each piece is a text, or a `Candidate` with the text that it releases.

    The token at `n` has the id `10 + n`, and a logprob that depends on the seed.
    """

    async def script(request):
        sampling = request.sampling.filled_from(request.dialect_sampling, SamplingParams())
        seed = 77 if sampling.seed is None else sampling.seed
        yield Started(prompt_tokens=5, seed=seed, sampling=sampling)
        if request.prompt_logprobs is not None:
            first, second = Candidate(id=1, text="a"), Candidate(id=2, text=" b", logprob=-2)
            yield PromptScored(tokens=[TokenLogprobs(chosen=first), TokenLogprobs(chosen=second)])
        for index, piece in enumerate(pieces):
            plain = Candidate(id=10 + index, text=str(piece), logprob=-1 / (1 + seed % 3))
            chosen, text = (plain, piece) if isinstance(piece, str) else piece
            logprobs = TokenLogprobs(chosen=chosen, top=[chosen] * (request.logprobs or 0))
            yield Token(
                index=index,
                id=chosen.id,
                text=text,
                odds=None if request.logprobs is None else logprobs,
                is_last=(index == len(pieces) - 1 and not then) or None,
            )
        if then:
            raise then
        times = {"prefill_s": 0.5, "decode_s": 0.25}
        yield Finished(
            reason=reason, stop=stop, completion_tokens=len(pieces), cached_tokens=1, **times
        )

    return script


def events(text):
    """Every line must be ASCII, and a `data:` of JSON: no comments and no `[DONE]`."""
    *blocks, rest = text.split("\n\n")
    assert text.isascii()
    assert not rest
    assert all(block.startswith("data: {") and "\n" not in block for block in blocks)
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


def objects(text):
    """JSON objects that stand back to back."""
    found, decoder = [], json.JSONDecoder()
    while text:
        document, end = decoder.raw_decode(text)
        found, text = [*found, document], text[end:]
    return found


def given(sampling):
    return sampling.model_dump(exclude_none=True)
