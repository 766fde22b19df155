from tests.gateway.harness import sends
from wakeful_api.contract.generation import Finished, Started


async def test_one_replicas_absurd_count_leaves_everyones_metrics_readable(gateway):
    [replica] = await gateway.replicas(1)
    started = Started(prompt_tokens=10**400, seed=1)
    replica.script = sends(started.to_line(), Finished(reason="eos", completion_tokens=0).to_line())
    await gateway.ask()
    assert await gateway.metric("requests_total", outcome="ok") == 1
