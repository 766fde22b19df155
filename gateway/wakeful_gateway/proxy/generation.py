"""What a caller has been given of one answer, so that another replica can give just the rest."""

import time
from array import array

from pydantic import TypeAdapter, ValidationError

from wakeful_api.contract.generation import (
    Aborted,
    Event,
    Finished,
    GenerateRequest,
    PromptScored,
    Started,
    Token,
    WireEvent,
)
from wakeful_api.contract.sampling import MAX_INT32
from wakeful_gateway.balancer.replica import Replica
from wakeful_gateway.proxy.request import Errand
from wakeful_gateway.transport import errors as faults

PROOF_TOKENS = 8
"""A replica that gave so many had nothing to fear from the prompt, or from the answer so far."""

_read_event = TypeAdapter[Event | Aborted](WireEvent).validator.validate_json


class Transcript:
    """It also counts the tokens, each once, however many replicas the answer takes."""

    def __init__(self, request: GenerateRequest, errand: Errand, key_name: str | None) -> None:
        self._request = request
        self._errand = errand
        self._key_name = key_name
        self._tokens = array("i", request.produced)
        self._heard_at = time.perf_counter()
        self._is_accepted = False
        self._proof_at = 0

    def rest(self) -> bytes:
        """The request for what is still to come."""
        return self._request.model_copy(update={"produced": self._tokens.tolist()}).to_line()

    def turn_to(self, replica: Replica) -> None:
        self._replica = replica
        self._is_accepted = False
        self._proof_at = len(self._tokens) + PROOF_TOKENS

    def hear(self, line: bytes) -> Event | None:
        """The event, if it is for the caller. Raises `ReplicaFault` or `RequestError`."""
        try:
            event: Event | Aborted = _read_event(line)
        except ValidationError as error:
            faults.unless_newer(error)
            return None
        # Not `isinstance`, which is slow on pydantic's classes.
        if type(event) is Token and self._is_accepted:
            self._add(event)
            return event
        match event:
            case Aborted():
                raise faults.of_problem(event.problem)
            case Started() if not self._is_accepted:
                return self._begin(event)
            case PromptScored() if self._is_accepted:
                self._errand.has_tokens = True
                self._request = self._request.model_copy(update={"prompt_logprobs": None})
                return event
            case Finished() if self._is_accepted:
                if event.late_prompt_tokens is not None:
                    self._usage.prompt += max(event.late_prompt_tokens, 0)
                    self._usage.completion += max(event.completion_tokens - len(self._tokens), 0)
                return event
        raise faults.breach()

    def _begin(self, started: Started) -> Started | None:
        errand, metrics = self._errand, self._errand.pool.metrics
        self._is_accepted = True
        self._replica.note_success()
        errand.note_source(self._replica)
        if errand.has_begun:
            metrics.count_resume()
            return None
        errand.has_begun = True
        sampling = self._request.sampling.model_copy(update={"seed": started.seed})
        self._request = self._request.model_copy(update={"sampling": sampling})
        self._tally = metrics.tally
        self._usage = metrics.tally.usage[self._key_name]
        if self._tokens:
            metrics.count_resume()
        else:
            self._usage.prompt += max(started.prompt_tokens, 0)
        return started

    def _add(self, token: Token) -> None:
        tokens, now = self._tokens, time.perf_counter()
        if token.index != len(tokens) or not 0 <= token.id <= MAX_INT32:
            raise faults.breach()
        if tokens:
            self._tally.add_gap(now - self._heard_at)
        else:
            self._errand.has_tokens = True
            self._errand.pool.metrics.timings.first_token.observe(now - self._heard_at)
        self._heard_at = now
        self._usage.completion += 1
        tokens.append(token.id)
        if len(tokens) == self._proof_at:
            self._errand.acquit()
