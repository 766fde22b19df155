import pytest

from tests.operator.objects import KEY, Clock
from wakeful_api.contract.demand import DemandReport, EndpointDemand
from wakeful_operator.autoscaling.autoscaler import Demand
from wakeful_operator.autoscaling.demand import DemandTracker


def report(**demand):
    return DemandReport(endpoints=[EndpointDemand(**KEY._asdict(), **demand)] if demand else [])


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def marked():
    return []


@pytest.fixture
def tracker(clock, marked):
    return DemandTracker(marked.append, clock)


def test_gateways_are_summed(tracker, marked):
    tracker.record("a", report(held=2, in_flight={"p": 1}))
    tracker.record("b", report(in_flight={"p": 3, "q": 1}))
    tracker.record("c", report())
    assert tracker.demand(KEY, 0).load == 7
    assert tracker.in_flight(KEY) == {"p": 4, "q": 1}
    assert marked == [KEY, KEY]


def test_a_job_counts_once_however_many_gateways_see_it(tracker):
    tracker.record("a", report(jobs=10, in_flight={"p": 3}, of_jobs=2))
    tracker.record("b", report(jobs=10))
    assert tracker.demand(KEY, 0).load == 11


SILENCES = {"a late report": (2, 5, True), "silent": (59, 5, False), "given up": (61, 0, True)}


@pytest.mark.parametrize(("silent_s", "load", "is_complete"), SILENCES.values(), ids=SILENCES)
def test_a_silent_gateway_counts_for_a_minute(tracker, clock, silent_s, load, is_complete):
    tracker.record("a", report(held=5))
    clock.now += silent_s
    demand = tracker.demand(KEY, 0)
    assert (demand.load, demand.is_complete) == (load, is_complete)


def test_a_gateway_counts_from_its_arrival_until_its_departure(tracker):
    tracker.add_gateway("a")
    assert not tracker.demand(KEY, 0).is_complete
    tracker.record("a", report(held=1))
    tracker.remove_gateway("a")
    demand = tracker.demand(KEY, 0)
    assert (demand.load, demand.is_complete) == (0, True)


def test_the_peak_is_that_of_the_window(tracker, clock):
    peaks = []
    for load in [0, 9, 2, 5, 1, 0, 0, 0]:
        tracker.record("a", report(held=load))
        peaks.append(tracker.demand(KEY, 25).peak)
        clock.now += 10
    assert peaks == [None, None, None, 9, 5, 5, 1, 0]


def test_a_request_between_two_reports_restarts_the_idle_clock(tracker, clock):
    clock.now += 100
    assert tracker.demand(KEY, 0).idle_s == 100
    tracker.record("a", report(idle_s=0.5))
    tracker.record("b", report(idle_s=90))
    assert tracker.demand(KEY, 0) == Demand(idle_s=0.5, has_had_requests=True)
    tracker.reset_idle_time(KEY)
    assert tracker.demand(KEY, 0).idle_s == 0


def test_a_report_on_a_forgotten_endpoint_queues_a_reconcile(tracker, marked):
    tracker.record("a", report(idle_s=11))
    tracker.record("a", report(idle_s=12))
    assert marked == [KEY]
    tracker.forget(KEY)
    tracker.record("a", report(idle_s=13))
    assert marked == [KEY, KEY]


def test_a_call_that_was_refused_at_once_queues_a_reconcile_too(tracker, marked):
    assert not tracker.demand(KEY, 0).has_had_requests
    for idle_s in (60, 61, 0.4):
        tracker.record("a", report(idle_s=idle_s))
    assert (marked, tracker.demand(KEY, 0).has_had_requests) == ([KEY, KEY], True)


def test_a_pod_is_unresponsive_if_any_gateway_says_so(tracker):
    tracker.record("a", report(unresponsive=["hung"]))
    tracker.record("b", report(in_flight={"hung": 1, "well": 1}))
    assert tracker.unresponsive(KEY) == {"hung"}
