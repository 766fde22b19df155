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
def ledger(clock, marked):
    return DemandTracker(marked.append, clock)


def test_gateways_are_summed(ledger, marked):
    ledger.record("a", report(held=2, in_flight={"p": 1}))
    ledger.record("b", report(in_flight={"p": 3, "q": 1}))
    ledger.record("c", report())
    assert ledger.demand(KEY, 0).load == 7
    assert ledger.in_flight(KEY) == {"p": 4, "q": 1}
    assert marked == [KEY, KEY]


def test_a_job_counts_once_however_many_gateways_see_it(ledger):
    ledger.record("a", report(jobs=10, in_flight={"p": 3}, of_jobs=2))
    ledger.record("b", report(jobs=10))
    assert ledger.demand(KEY, 0).load == 11


SILENCES = {"a late report": (2, 5, True), "silent": (59, 5, False), "given up": (61, 0, True)}


@pytest.mark.parametrize(("silent_s", "load", "is_complete"), SILENCES.values(), ids=SILENCES)
def test_a_silent_gateway_counts_for_a_minute(ledger, clock, silent_s, load, is_complete):
    ledger.record("a", report(held=5))
    clock.now += silent_s
    demand = ledger.demand(KEY, 0)
    assert (demand.load, demand.is_complete) == (load, is_complete)


def test_a_gateway_counts_from_its_arrival_until_its_departure(ledger):
    ledger.expect("a")
    assert not ledger.demand(KEY, 0).is_complete
    ledger.record("a", report(held=1))
    ledger.dismiss("a")
    demand = ledger.demand(KEY, 0)
    assert (demand.load, demand.is_complete) == (0, True)


def test_the_peak_is_that_of_the_window(ledger, clock):
    peaks = []
    for load in [0, 9, 2, 5, 1, 0, 0, 0]:
        ledger.record("a", report(held=load))
        peaks.append(ledger.demand(KEY, 25).peak)
        clock.now += 10
    assert peaks == [None, None, None, 9, 5, 5, 1, 0]


def test_a_request_between_two_reports_restarts_the_idle_clock(ledger, clock):
    clock.now += 100
    assert ledger.demand(KEY, 0).idle_s == 100
    ledger.record("a", report(idle_s=0.5))
    ledger.record("b", report(idle_s=90))
    assert ledger.demand(KEY, 0) == Demand(idle_s=0.5, was_called=True)
    ledger.touch(KEY)
    assert ledger.demand(KEY, 0).idle_s == 0


def test_a_report_on_a_forgotten_endpoint_asks_for_another_look(ledger, marked):
    ledger.record("a", report(idle_s=11))
    ledger.record("a", report(idle_s=12))
    assert marked == [KEY]
    ledger.forget(KEY)
    ledger.record("a", report(idle_s=13))
    assert marked == [KEY, KEY]


def test_a_call_that_was_refused_at_once_asks_for_a_look_too(ledger, marked):
    assert not ledger.demand(KEY, 0).was_called
    for idle_s in (60, 61, 0.4):
        ledger.record("a", report(idle_s=idle_s))
    assert (marked, ledger.demand(KEY, 0).was_called) == ([KEY, KEY], True)


def test_a_pod_is_unresponsive_if_any_gateway_says_so(ledger):
    ledger.record("a", report(unresponsive=["hung"]))
    ledger.record("b", report(in_flight={"hung": 1, "well": 1}))
    assert ledger.unresponsive(KEY) == {"hung"}
