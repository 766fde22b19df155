"""The backend that the gateway's dialects call: hold, pick, relay, and resume."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from wakeful_api.contract import replica as contract
from wakeful_api.contract.backend import Info
from wakeful_api.contract.base import Message
from wakeful_api.contract.errors import ErrorCode, RequestError
from wakeful_api.contract.generation import Aborted, Event, Finished, GenerateRequest
from wakeful_api.contract.replica import Outcome, Result
from wakeful_api.contract.running import Returned, RunEvent, RunRequest, Taken, WireRunEvent
from wakeful_api.contract.tokens import Detokenized, DetokenizeRequest, Tokenized, TokenizeRequest
from wakeful_api.contract.vectors import Embeddings, EmbedRequest, Ranking, RerankRequest
from wakeful_api.telemetry import calls
from wakeful_api.telemetry.calls import CallTrace
from wakeful_api.telemetry.context import add_log_fields
from wakeful_gateway.balancer import affinity, policy
from wakeful_gateway.proxy.generation import Transcript
from wakeful_gateway.proxy.request import Errand, Means
from wakeful_gateway.routing.destination import Destination
from wakeful_gateway.transport import errors as faults

_RUN_EVENTS = TypeAdapter[RunEvent | Aborted](WireRunEvent, config={"defer_build": True})
_OPERATIONS = {
    contract.EMBED_PATH: calls.EMBEDDINGS,
    contract.RERANK_PATH: calls.RERANK,
    contract.TOKENIZE_PATH: "tokenize",
    contract.DETOKENIZE_PATH: "detokenize",
}


@dataclass(frozen=True, slots=True)
class Relay:
    """A `Backend` for one HTTP request."""

    destination: Destination
    means: Means
    only_looks: bool = False
    """The request will ask for nothing but `info`."""

    def generate(self, request: GenerateRequest) -> AsyncGenerator[Event, None]:
        trace = self._begin_trace(calls.operation_of(request))
        events = self._generate(request, trace)
        return trace.follow(request, events) if trace else events

    async def _generate(
        self, request: GenerateRequest, trace: CallTrace | None
    ) -> AsyncGenerator[Event, None]:
        self.destination.require(request.adapter)
        payload = request.to_line()
        likeness = affinity.of(request) if self.means.settings.prefix_routing else None
        kin = self.destination.kin_of((request.prompt, request.messages, request.columns))
        errand = Errand(self.means, self.destination, len(payload), likeness, kin, trace)
        transcript = Transcript(request, errand, self.means.key_name)
        with closing(errand), self._counting(errand):
            finished = None
            while finished is None:
                async with (
                    errand.attempt() as replica,
                    errand.call(replica, contract.GENERATE_PATH, payload) as call,
                ):
                    transcript.turn_to(replica)
                    while finished is None:
                        for line in await call.read():
                            if line and (event := transcript.hear(line)):
                                if type(event) is Finished:
                                    finished = event
                                    break
                                yield event
                    await call.finish()
                if errand.has_begun and finished is None:
                    payload = transcript.rest()
        yield finished

    async def run(self, request: RunRequest) -> AsyncGenerator[RunEvent, None]:
        """Once a worker has taken the job, its loss is raised: a handler cannot be resumed."""
        payload = request.to_line()
        with self._errand("run", payload) as errand:
            returned = None
            while returned is None:
                async with (
                    errand.attempt() as replica,
                    errand.call(replica, contract.RUN_PATH, payload) as call,
                ):
                    while returned is None:
                        for event in filter(None, map(_run_event, filter(None, await call.read()))):
                            if isinstance(event, Taken) == errand.has_begun:
                                raise faults.breach()
                            if isinstance(event, Returned):
                                returned = event
                                break
                            if isinstance(event, Taken):
                                errand.bind_to(replica)
                                replica.resize(event.capacity)
                            yield event
                    await call.finish()
        yield returned

    async def embed(self, request: EmbedRequest) -> Embeddings:
        self.destination.require(request.adapter)
        return await self._ask(contract.EMBED_PATH, request, Outcome[Embeddings])

    async def rerank(self, request: RerankRequest) -> Ranking:
        return await self._ask(contract.RERANK_PATH, request, Outcome[Ranking])

    async def tokenize(self, request: TokenizeRequest) -> Tokenized:
        return await self._ask(contract.TOKENIZE_PATH, request, Outcome[Tokenized])

    async def detokenize(self, request: DetokenizeRequest) -> Detokenized:
        return await self._ask(contract.DETOKENIZE_PATH, request, Outcome[Detokenized])

    async def info(self) -> Info:
        pool = self.destination.choose()
        if info := pool.info or (policy.info_in_status(pool.endpoint) if self.only_looks else None):
            return info
        with closing(Errand(self.means, self.destination, 0, None)) as errand:
            async with errand.attempt() as replica:
                info = replica.info
        assert info is not None
        return info

    async def _ask(self, path: str, request: Message, form: type[Outcome[Result]]) -> Result:
        payload = request.to_line()
        with self._errand(_OPERATIONS[path], payload) as errand:
            while True:
                async with errand.attempt() as replica, errand.call(replica, path, payload) as call:
                    while not (line := next(filter(None, await call.read()), None)):
                        pass
                    result = _result(line, form)
                    replica.note_success()
                    if isinstance(result, Embeddings | Ranking):
                        usage = errand.pool.metrics.tally.usage[self.means.key_name]
                        usage.prompt += max(result.prompt_tokens, 0)
                        if errand.trace:
                            errand.trace.count_input(result.prompt_tokens)
                    await call.finish()
                    return result

    def _begin_trace(self, operation: str) -> CallTrace | None:
        key = self.destination.origin.endpoint.key
        return CallTrace.begin(operation, f"{key.name}.{key.namespace}")

    @contextmanager
    def _errand(self, operation: str, payload: bytes) -> Iterator[Errand]:
        trace = self._begin_trace(operation)
        with trace.ending() if trace else nullcontext():
            errand = Errand(self.means, self.destination, len(payload), None, trace=trace)
            with closing(errand), self._counting(errand):
                yield errand

    @contextmanager
    def _counting(self, errand: Errand) -> Iterator[None]:
        outcome = "cancelled"
        try:
            yield
            outcome = "ok"
        except Exception as error:
            outcome = error.problem.code if isinstance(error, RequestError) else ErrorCode.INTERNAL
            raise
        finally:
            errand.pool.metrics.count_request(outcome)
            add_log_fields(
                endpoint=str(errand.pool.endpoint.key), key=self.means.key_name, outcome=outcome
            )
            if (origin := self.destination.origin).endpoint.spec.routes:
                origin.metrics.count_routed(errand.pool.endpoint.key.name, outcome)


def _run_event(line: bytes) -> RunEvent | None:
    try:
        event = _RUN_EVENTS.validate_json(line)
    except ValidationError as error:
        faults.unless_newer(error)
        return None
    if isinstance(event, Aborted):
        raise faults.of_problem(event.problem)
    return event


def _result(line: bytes, form: type[Outcome[Result]]) -> Result:
    try:
        outcome = form.model_validate_json(line)
    except ValidationError:
        raise faults.breach() from None
    if outcome.result is None:
        raise faults.of_problem(outcome.problem) if outcome.problem else faults.breach()
    return outcome.result
