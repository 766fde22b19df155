import itertools
import random
from collections import Counter
from dataclasses import replace

import pytest

from wakeful_api.resource.names import EndpointKey
from wakeful_operator.preemption.model import Excuse, Holding, Stake, Want
from wakeful_operator.preemption.policy import Lot, Tenant, Waiter, allot
from wakeful_operator.preemption.sites import Node
from wakeful_operator.resources.requests import ResourceList, total


def stake(name, gpus=1, memory=0, priority=0, **fields):
    return Stake(EndpointKey("team", name), priority, {}, ResourceList(gpus, 0, memory), **fields)


def tenant(name, idle_s=60, *, spare=1, is_fresh=False, **fields):
    owner = stake(name.rstrip("0123456789"), idle_s=idle_s, **fields)
    return Tenant(Holding(name, "team", "", {}, owner.requests), owner, spare, is_fresh)


def lot(*tenants, name="node", free=0, free_memory=0, is_vacating=False):
    room = total(each.holding.requests for each in tenants) + ResourceList(free, 0, free_memory)
    placed = [replace(each, holding=replace(each.holding, node=name)) for each in tenants]
    return Lot(Node(name, room), placed, is_vacating=is_vacating)


def waiter(name="new", was_overtaken=False, **fields):
    return Waiter(stake(name, want=Want(is_refused=True, is_urgent=True), **fields), was_overtaken)


def outcomes(waiters, *lots):
    result = allot(waiters, lots, crosses_namespaces=True)
    victims = {k: [t.holding.uid for t in award.victims] for k, award in result.awards.items()}
    told = victims | result.excuses | dict.fromkeys(result.barred, "barred")
    return [told[each.stake.key] for each in waiters]


CHOICES = {
    "the longest idle goes": ({}, [lot(tenant("a", 20), tenant("b", 90))], ["b"]),
    "on whichever node": ({}, [lot(tenant("a", 20)), lot(tenant("b", 90), name="far")], ["b"]),
    "a lower priority does not go sooner": (
        {},
        [lot(tenant("a", 20, priority=-1), tenant("b", 90))],
        ["b"],
    ),
    "a free GPU counts": ({"gpus": 2}, [lot(tenant("a", 9), tenant("b", 8), free=1)], ["a"]),
    "one that is not needed stays": (
        {"gpus": 2},
        [lot(tenant("a", 90), tenant("b", 20, gpus=2))],
        ["b"],
    ),
    "memory must be freed too": (
        {"memory": 8},
        [lot(tenant("a", 90, memory=2), tenant("b", 20, memory=8))],
        ["b"],
    ),
    "GPUs on two nodes do not add up": (
        {"gpus": 2},
        [lot(tenant("a")), lot(tenant("b"), name="far")],
        {Excuse.MISFIT},
    ),
    "a minimum holds": ({"gpus": 2}, [lot(tenant("a1"), tenant("a2"))], {Excuse.MISFIT}),
    "a GPU that is coming free will do": ({}, [lot(tenant("a"), free=1, is_vacating=True)], []),
    "a free GPU that the scheduler passed over will not": (
        {},
        [lot(tenant("a", 90), free=1), lot(tenant("b", 20), name="far")],
        ["b"],
    ),
    "a fresh replica is safe from its equals": (
        {},
        [lot(tenant("a", is_fresh=True))],
        {Excuse.FRESH},
    ),
    "but not from a higher priority": ({"priority": 1}, [lot(tenant("a", is_fresh=True))], ["a"]),
}


@pytest.mark.parametrize(("wanted", "lots", "expected"), CHOICES.values(), ids=list(CHOICES))
def test_who_gives_way(wanted, lots, expected):
    assert outcomes([waiter(**wanted)], *lots) == [expected]


LINES = {
    "equals are served side by side": ([{}, {}, {}], [["a"], ["b"], set()]),
    "one that fits nowhere holds nobody up": ([{"gpus": 3}, {}], [{Excuse.MISFIT}, ["a"]]),
    "a lower priority stands back": ([{"priority": 1}, {}], [["a"], "barred"]),
    "all do for a large pod": ([{"gpus": 2}, {}], [["a", "b"], "barred"]),
    "and for one that was overtaken": ([{"was_overtaken": True}, {}], [["a"], "barred"]),
}


@pytest.mark.parametrize(("line", "expected"), LINES.values(), ids=list(LINES))
def test_the_line(line, expected):
    waiters = [waiter(f"w{number}", **fields) for number, fields in enumerate(line)]
    assert outcomes(waiters, lot(tenant("a", 90), tenant("b", 20))) == expected


def random_cluster(chance):
    owners = [
        {
            "idle_s": chance.randrange(100),
            "spare": chance.choice([0, 1, 1, 2]),
            "gpus": chance.choice([1, 1, 2]),
            "memory": chance.randrange(4),
            "priority": chance.choice([0, 0, 1]),
            "excuse": chance.choice([None, None, Excuse.BUSY]),
        }
        for _ in "abcdef"
    ]
    numbers = itertools.count()

    def tenants():
        picks = chance.choices(range(6), k=chance.randrange(5))
        return [tenant(f"{'abcdef'[pick]}{next(numbers)}", **owners[pick]) for pick in picks]

    lots = [
        lot(
            *tenants(),
            name=name,
            free=chance.randrange(2),
            free_memory=chance.randrange(3),
            is_vacating=True,
        )
        for name in "xyz"
    ]
    waiters = [
        waiter(f"w{n}", gpus=chance.choice([1, 1, 2, 4]), memory=chance.randrange(5), priority=p)
        for n, p in enumerate(sorted(chance.choices([0, 1], k=4), reverse=True))
    ]
    return waiters, lots


def may_go(victims, wanted):
    given = Counter(each.owner.key for each in victims)
    return all(
        not each.owner.excuse
        and each.owner.priority <= wanted.priority
        and given[each.owner.key] <= each.spare
        for each in victims
    )


def test_in_random_clusters_victims_may_go_make_room_and_are_all_needed():
    chance, victims_seen = random.Random(0), 0
    for _ in range(300):
        waiters, lots = random_cluster(chance)
        result = allot(waiters, lots, crosses_namespaces=True)

        free, gone = {each.site.name: each.site.room - each.held for each in lots}, []
        for award in result.awards.values():
            wanted, site = award.waiter.stake, award.site.name
            gone += award.victims
            free[site] += total(each.holding.requests for each in award.victims)
            assert may_go(award.victims, wanted)
            assert free[site].covers(wanted.requests)
            for each in award.victims:
                assert not (free[site] - each.holding.requests).covers(wanted.requests)
            free[site] -= wanted.requests
        assert len({each.holding.uid for each in gone}) == len(gone)
        assert may_go(gone, stake("any", priority=1))
        victims_seen += len(gone)

        first = waiters[0].stake
        can_be_served = any(
            may_go(victims, first)
            and (each.site.room - each.held + total(v.holding.requests for v in victims)).covers(
                first.requests
            )
            for each in lots
            for count in range(len(each.tenants) + 1)
            for victims in itertools.combinations(each.tenants, count)
        )
        assert can_be_served == (first.key in result.awards)
    assert victims_seen > 200
