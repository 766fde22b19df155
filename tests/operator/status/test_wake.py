import pytest

from tests.operator.objects import GPU, KEY, Clock, pod, ready_state, unschedulable
from wakeful_api.contract.demand import DemandReport, EndpointDemand
from wakeful_api.contract.replica import Startup
from wakeful_operator.autoscaling.demand import DemandTracker
from wakeful_operator.status.wake import WakeTiming, time_wake
from wakeful_operator.workload.health import Health
from wakeful_operator.workload.replica import Replica

STARTUP = Startup(age_s=9, import_s=0.5, load_s=0.25)
ANSWERED = STARTUP.model_copy(update={"first_token_s": 0.125, "is_over": True})


def ready(startup, started_at):
    state = ready_state().model_copy(update={"startup": startup})
    return Replica(pod(), state, started_at=started_at)


def reconciles(*moments, held_s=0.02):
    """The first is the reconcile that decides to wake."""
    timing, timings = WakeTiming(), []
    for now, *replicas in moments:
        health, before = Health.of(replicas, GPU, now), min(len(timings), 1)
        timing = time_wake(timing.progress, health, before=before, after=1, held_s=held_s, now=now)
        timings.append(timing)
    return timings


def test_the_stages_add_up_however_late_the_operator_looks():
    timings = reconciles(
        [100],
        [101, Replica(pod(**unschedulable("Insufficient cpu")))],
        [102, Replica(pod())],
        [107, ready(STARTUP, 105)],
        [108, Replica(pod(ready=True))],
        [109, ready(ANSWERED, 105)],
        [110, ready(ANSWERED, 105)],
    )
    assert [each.ready_s for each in timings] == [None, None, None, 5.75, None, None, None]
    [wake] = filter(None, (each.wake for each in timings))
    assert wake.to_manifest() == {
        "standby": False,
        "decide": 0.02,
        "schedule": 2,
        "start": 3,
        "import": 0.5,
        "load": 0.25,
        "firstToken": 0.125,
    }


def test_a_standby_may_have_answered_before_the_next_pass():
    startup = ANSWERED.model_copy(update={"standby": True, "import_s": 0})
    _, last = reconciles([100], [101, ready(startup, 100.5)])
    assert (last.ready_s, last.progress, last.wake.standby) == (0.75, None, True)
    assert list(last.wake.stages().values()) == [0.02, 0.5, 0, 0, 0.25, 0.125]


def test_a_wake_that_no_request_waited_for_has_no_first_token():
    _, last = reconciles([100], [101, ready(ANSWERED, 100.5)], held_s=0)
    assert (last.wake.decide, last.wake.first_token) == (0, None)


def test_a_pod_of_an_older_release_gives_only_the_whole():
    _, last = reconciles([100], [103, ready(None, None)])
    assert last == WakeTiming(None, 3, None)


def test_the_oldest_request_at_any_gateway_goes_on_waiting_between_reports():
    clock = Clock()
    tracker = DemandTracker(lambda _: None, clock)
    for gateway, held, held_s in (("a", 1, 0.5), ("b", 3, 0.25), ("c", 0, 0)):
        demand = EndpointDemand(**KEY._asdict(), held=held, held_s=held_s)
        tracker.record(gateway, DemandReport(endpoints=[demand]))
        clock.now += 0.1
    assert tracker.held_s(KEY) == pytest.approx(0.8)
    assert tracker.held_s(KEY._replace(name="other")) == 0
