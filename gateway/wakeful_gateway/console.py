"""The gateway as the console sees it. Traffic is what passed through this process."""

from collections.abc import Iterator

from starlette.requests import Request

from wakeful_api.console.traffic import Recorder
from wakeful_api.console.view import EndpointDetail, EndpointSummary
from wakeful_api.resource.endpoint import InferenceEndpoint
from wakeful_api.resource.status import Task
from wakeful_gateway.proxy.directory import GatewayDirectory
from wakeful_gateway.token_counters import Tallies


class GatewayConsole:
    """A console's `Source`. Its owner runs the recorder."""

    is_gateway = True

    def __init__(self, directory: GatewayDirectory, tallies: Tallies) -> None:
        self.recorder = Recorder(self._record)
        self.needs_key = directory.keys is not None
        self._directory = directory
        self._tallies = tallies.by_endpoint

    def entries(self, request: Request) -> Iterator[EndpointSummary]:
        return map(self._entry, self._directory.admit(request).endpoints())

    def detail(self, request: Request, id_: str) -> EndpointDetail:
        tenant = self._directory.admit(request)
        destination = tenant.destination(id_)
        endpoint = destination.origin.endpoint
        spec = endpoint.spec
        tasks = {_task(pool.endpoint) for pool in destination.models()} - {None}
        sleeps = spec.has_replicas and spec.replicas is None and spec.min_replicas == 0
        return EndpointDetail(
            entry=self._entry(endpoint),
            request_name=tenant.names.shortest(endpoint.key),
            task=tasks.pop() if len(tasks) == 1 else None,
            adapters=destination.adapters(),
            defaults=spec.defaults,
            idle_timeout_s=spec.autoscaling.idle_timeout if sleeps else None,
            routes={route.endpoint: route.weight for route in spec.routes},
            jobs=destination.origin.jobs,
        )

    def _entry(self, endpoint: InferenceEndpoint) -> EndpointSummary:
        key = endpoint.key
        tally = self._tallies.get(key)
        return EndpointSummary(
            id=f"{key.name}.{key.namespace}",
            name=key.name,
            namespace=key.namespace,
            model=endpoint.spec.model,
            status=endpoint.status,
            history=tally.history if tally else None,
        )

    def _record(self, second: int) -> None:
        for key, pool in self._directory.fleet.pools.items():
            if (load := pool.load) or key in self._tallies:
                tally, held = pool.metrics.tally, pool.demand().held if load else 0
                tally.history.record(second, tally.totals(), held=held, running=load - held)


def _task(endpoint: InferenceEndpoint) -> Task | None:
    if endpoint.spec.is_handler:
        return Task.RUN
    return endpoint.status.model.task if endpoint.status.model else None
