"""Each of a request's `n` choices is a call of its own, yet together they are one request."""

import pytest

from tests.gateway.harness import crash_on, endpoint, error_of, text_of
from wakeful_gateway.proxy.request import MAX_CONSECUTIVE_FAILURES


@pytest.mark.parametrize("prompt", ["poison", "poison " * 100], ids=["short", "long"])
async def test_a_request_kills_no_more_replicas_for_having_many_choices(gateway, prompt):
    gateway.cache.put(endpoint(autoscaling={"holdTimeout": 1}))
    replicas = await gateway.replicas(MAX_CONSECUTIVE_FAILURES + 2)
    for replica in replicas:
        crash_on(replica, prompt)
    assert error_of(await gateway.ask(prompt, n=16)) == (503, "replica_lost")
    assert sum(bool(replica.requests) for replica in replicas) == MAX_CONSECUTIVE_FAILURES


async def test_the_choices_of_a_prompt_stay_together_and_other_prompts_spread(gateway):
    replicas = await gateway.replicas(2)
    text_of(await gateway.ask(["a", "b"], n=3))
    assert sorted(replica.prompts for replica in replicas) == [["a"] * 3, ["b"] * 3]


async def test_choices_that_do_not_fit_one_replica_go_on_to_the_next(gateway):
    replicas = await gateway.replicas(2, capacity=2)
    text_of(await gateway.ask(n=4))
    assert [len(replica.requests) for replica in replicas] == [2, 2]
