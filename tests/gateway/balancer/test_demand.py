import asyncio

from tests.gateway.harness import next_report
from wakeful_gateway.balancer import manager


async def test_new_demand_reaches_every_reader_ahead_of_the_interval(gateway, monkeypatch):
    monkeypatch.setattr(manager, "REPORT_INTERVAL_S", 3600)
    async with gateway.demand_stream() as one, gateway.demand_stream() as other:
        assert [(await next_report(each)).endpoints for each in (one, other)] == [[], []]
        asking = gateway.ask()
        for reader in (one, other):
            [demand] = (await asyncio.wait_for(next_report(reader), 10)).endpoints
            assert (demand.name, demand.held, demand.idle_s) == ("chat", 1, 0)
        asking.cancel()


async def test_a_request_between_two_reports_is_seen_until_it_is_old(gateway, monkeypatch):
    monkeypatch.setattr(manager, "REPORT_INTERVAL_S", 0.06)
    await gateway.replicas(1)
    await gateway.ask()
    async with gateway.demand_stream() as reader:
        [first], [second] = [(await next_report(reader)).endpoints for _ in range(2)]
        assert (first.held, first.in_flight) == (0, {})
        assert 0 <= first.idle_s < second.idle_s
    monkeypatch.setattr(manager, "RECENT_S", second.idle_s)
    assert await gateway.demand() == []
