import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.gateway.harness import endpoint, until
from wakeful_api.contract.generation import GenerateRequest
from wakeful_gateway.balancer import affinity

SYSTEM = {"role": "system", "content": "Be brief. " * 500}
IDLE = dict.fromkeys(["uid-a", "uid-b", "uid-c", "uid-d"], 0)


def turns(number, count):
    messages = [SYSTEM, {"role": "user", "content": f"Question {number}"}]
    for turn in range(count - 1):
        messages += [{"role": role, "content": f"More {turn}"} for role in ("assistant", "user")]
    return messages


def place(loads=IDLE, **fields):
    return affinity.choose_replica(loads, affinity.prefix_affinity(GenerateRequest(**fields)))


def test_chats_keep_their_replica_and_a_common_system_prompt_does_not_pile_them_up():
    homes = [{place(messages=turns(chat, count)) for count in (1, 2, 5)} for chat in range(200)]
    assert {len(home) for home in homes} == {1}
    assert all(35 < Counter(min(home) for home in homes)[uid] < 65 for uid in IDLE)


@pytest.mark.parametrize("head", ["word " * 300, list(range(300))], ids=["text", "tokens"])
def test_prompts_that_begin_alike_go_together(head):
    assert len({place(prompt=head + head[:extra]) for extra in range(20)}) == 1
    assert len({place(prompt=head[start:]) for start in range(20)}) > 1


def test_a_replica_that_goes_moves_only_its_own_chats():
    fewer = {uid: 0 for uid in reversed(IDLE) if uid != "uid-d"}
    for chat in range(50):
        assert place(messages=turns(chat, 1)) in ("uid-d", place(fewer, messages=turns(chat, 1)))


def test_by_node_a_replacement_takes_over_the_chats_and_each_replica_has_its_share():
    def homes(**nodes):
        names = affinity.names_by_node(SimpleNamespace(uid=u, node=n) for u, n in nodes.items())
        prefixes = (
            affinity.prefix_affinity(GenerateRequest(messages=turns(n, 1))) for n in range(200)
        )
        return [nodes[affinity.choose_replica(dict.fromkeys(nodes, 0), p, names)] for p in prefixes]

    before = homes(a="one", b="two", c="two", d="two")
    assert homes(z="one", y="two", c="two", d="two") == before
    assert 35 < before.count("one") < 65


def test_load_is_bounded_when_all_prompts_are_the_same():
    loads = dict(IDLE)
    for _ in range(200):
        loads[place(loads, messages=turns(0, 1))] += 1
        assert max(loads.values()) <= min(loads.values()) * 1.5 + 5


@pytest.mark.parametrize("is_on", [True, False])
async def test_the_turns_of_a_chat_reach_one_replica_unless_that_is_turned_off(rig, is_on):
    rig.cache.put(endpoint())
    await rig.start(prefix_routing=is_on)
    replicas = await rig.replicas(4)
    for replica in replicas:
        replica.gate.clear()
    bodies = [{"messages": turns(0, count)} for count in range(1, 5)]
    calls = asyncio.gather(*(rig.call("POST", "/v1/chat/completions", json=b) for b in bodies))
    await until(lambda: sum(replica.open for replica in replicas) == 4)
    assert max(replica.open for replica in replicas) == (4 if is_on else 1)
    for replica in replicas:
        replica.gate.set()
    await calls
