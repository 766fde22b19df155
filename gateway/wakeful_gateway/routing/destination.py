"""Where one HTTP request goes: the endpoint that it names, or one target of its routes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wakeful_api.contract.errors import ErrorCode, Problem, RequestError
from wakeful_api.dialects.catalog import Activity
from wakeful_api.resource.engines import Engine
from wakeful_api.resource.names import EndpointKey
from wakeful_api.resource.running import REGISTRY_SCHEME
from wakeful_api.resource.status import Task
from wakeful_gateway.balancer.affinity import Kin
from wakeful_gateway.balancer.load_balancer import Pool
from wakeful_gateway.routing.graph import Routes, adapters_of


@dataclass(slots=True)
class Destination:
    origin: Pool
    pools: Mapping[EndpointKey, Pool]
    may_see: Callable[[EndpointKey], bool]
    adapter: str | None
    _target: Pool | None = None
    _kin: Kin | None = None

    def choose(self) -> Pool:
        """The same pool each time, for as long as that one can answer. Raises `RequestError`."""
        origin = self.origin
        if not origin.endpoint.spec.routes:
            return origin
        if self._target is None or self._target.refusal():
            self._target = Routes(origin, self.pools).draw(self.adapter) or self._refuser()
        if self._target is None:
            message = (
                f"No route of {origin.endpoint.key} leads to a model that can answer:"
                " see its status.routes."
            )
            raise RequestError(ErrorCode.ENDPOINT_FAILED, message)
        return self._target

    def kin_of(self, prompt: object) -> Kin:
        """A prompt's choices are asked for one after another."""
        if self._kin is None or self._kin.prompt != prompt:
            self._kin = Kin(prompt)
        return self._kin

    def forwards(self) -> bool:
        """A registered model's engine is known only once a replica has read its flavour."""
        endpoint = self.choose().endpoint
        return Engine.EXTERNAL in (endpoint.spec.engine, endpoint.status.engine) or (
            endpoint.status.engine is None
            and (endpoint.spec.model or "").startswith(REGISTRY_SCHEME)
        )

    def prefer(self, name: str | None) -> None:
        """Chooses this endpoint if the routes still lead to it."""
        self._target = next((it for it in self.models() if it.endpoint.key.name == name), None)

    def check(self) -> None:
        """Raises `RequestError` if there is no use in waiting."""
        if problem := (pool := self.choose()).refusal():
            pool.refuse(self.discreet(pool, problem))

    def has_only_handlers(self) -> bool:
        return {pool.endpoint.spec.is_handler for pool in self.models()} == {True}

    def takes_raw_input(self) -> bool:
        """It offers `run`, or may: a registered model shows its flavour only once it is read."""
        pool = self.choose()
        spec, model = pool.endpoint.spec, pool.info.model if pool.info else None
        if model := model or pool.endpoint.status.model:
            return spec.is_handler or model.task is Task.RUN
        return spec.is_handler or (spec.model or "").startswith(REGISTRY_SCHEME)

    def _refuser(self) -> Pool | None:
        """With no way open, the one whose refusal says most: a failed model's has the cause."""
        spec = self.origin.endpoint.spec
        targets = [] if spec.has_replicas or spec.is_paused else self.models()
        failed = [
            pool
            for pool in targets
            if self.may_see(pool.endpoint.key) and not pool.endpoint.spec.is_paused
        ]
        return next((pool for pool in (*failed, self.origin) if pool.refusal()), None)

    def discreet(self, pool: Pool, problem: Problem) -> Problem:
        """A pool's refusal, without what the caller may not know of that endpoint."""
        if pool is self.origin or self.may_see(pool.endpoint.key):
            return problem
        message = f"The route that {self.origin.endpoint.key} chose gave no answer: {problem.code}."
        return problem.model_copy(update={"message": message})

    def adapters(self) -> list[str]:
        return list(dict.fromkeys(name for pool in self.models() for name in adapters_of(pool)))

    def activity(self) -> Activity:
        parts = [pool.activity() for pool in self.models()]
        return Activity(
            is_sleeping=all(part.is_sleeping for part in parts),
            slots=sum(part.slots for part in parts),
            busy_slots=sum(part.busy_slots for part in parts),
        )

    def require(self, adapter: str | None) -> None:
        """Refuses a wrong adapter here, so that it wakes nothing."""
        if adapter is None:
            return
        if adapter not in (known := self.adapters()):
            offer = f"Choose from: {', '.join(known)}." if known else "This endpoint has none."
            message = f"there is no adapter {adapter[:200]!r}. {offer}"
            raise RequestError(ErrorCode.MODEL_NOT_FOUND, message, field="adapter")
        self.adapter = adapter
        if self._target and adapter not in adapters_of(self._target):
            self._target = None

    def models(self) -> list[Pool]:
        return Routes(self.origin, self.pools).models()
