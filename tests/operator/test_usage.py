import pytest
from prometheus_client import CollectorRegistry

from tests.operator.objects import GPU, KEY, Clock, endpoint, pod
from wakeful_api.resource.status import Condition, EndpointStatus
from wakeful_operator.controller.observed import Replica
from wakeful_operator.metrics.registry import OperatorMetrics
from wakeful_operator.metrics.usage import Usage, UsageMeter, usage_of

LABELS = {"namespace": KEY.namespace, "endpoint": KEY.name}


def status(reason, kind="Ready"):
    condition = Condition(
        type=kind, status="True", reason=reason, message="", last_transition_time=""
    )
    return EndpointStatus(conditions=[condition])


def replica(gpus=2, **options):
    manifest = pod(**options)
    manifest["spec"]["containers"].append({"resources": {"limits": {GPU: str(gpus)}}})
    return Replica(manifest)


RATES = {
    "asleep": ("Sleeping", [], Usage(0, 0, 1, 2)),
    "still draining": ("Sleeping", [replica()], Usage(1, 2, 0, 0)),
    "a rollout to more GPUs": ("Serving", [replica(1), replica(2)], Usage(2, 3, 0, 0)),
    "pending": ("WaitingForGPU", [replica(node=None)], Usage()),
    "evicted": ("Waking", [replica(phase="Failed")], Usage()),
    "paused": ("Paused", [], Usage()),
    "failed": ("ModelNotFound", [], Usage()),
    "only routes": ("Routing", [], Usage()),
}


@pytest.mark.parametrize(("reason", "replicas", "expected"), RATES.values(), ids=list(RATES))
def test_what_a_second_costs_and_saves(reason, replicas, expected):
    assert usage_of(endpoint(gpus=2).spec, status(reason), replicas, GPU) == expected


def test_a_sleeper_goes_on_saving_though_nobody_looks_at_it():
    clock, registry = Clock(), CollectorRegistry()
    registry.register(meter := UsageMeter(clock))

    def totals():
        names = ("replica", "gpu", "saved_replica", "saved_gpu")
        return [
            registry.get_sample_value(f"wakeful_operator_{n}_seconds_total", LABELS) for n in names
        ]

    meter.note(KEY, Usage(3, 6))
    clock.now += 10
    meter.note(KEY, Usage(0, 0, 1, 2))
    clock.now += 3600
    assert totals() == [30, 60, 3600, 7200]
    meter.note(KEY, Usage(1, 2))
    clock.now += 1
    assert totals() == [31, 62, 3600, 7200]
    assert registry.get_sample_value("wakeful_operator_gpus", LABELS) == 2


def test_an_endpoint_has_one_reason_and_no_series_once_it_is_gone():
    metrics = OperatorMetrics()

    def samples():
        families = metrics.registry.collect()
        return [each for f in families for each in f.samples if "endpoint" in each.labels]

    metrics.usage.note(KEY, Usage(1))
    for reason in ("WaitingForGPU", "Steady"):
        metrics.observe(KEY, status(reason, "Progressing"), None)
    assert [each.labels["reason"] for each in samples() if "reason" in each.labels] == ["Steady"]
    metrics.forget(KEY)
    assert samples() == []
