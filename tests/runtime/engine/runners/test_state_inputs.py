import pytest

from tests.runtime.engine.fakes import FakeRunner
from wakeful_runtime.engine.ops.batch import NO_STATE
from wakeful_runtime.engine.runner import ScheduledTokens
from wakeful_runtime.engine.runners.inputs import prepare_inputs


def prepare(*sequences):
    """Each is three tokens, given by its start, the slot that it reads and its writes."""
    scheduled = [
        ScheduledTokens(n, [1, 2, 3], start, [], 1, state_read=read, state_writes=writes)
        for n, (start, read, writes) in enumerate(sequences)
    ]
    return prepare_inputs(scheduled, FakeRunner(cache_groups=(), state_bytes=1).info, 0, 8)


def test_each_row_names_the_slot_that_gets_its_state():
    batch = prepare(
        (0, None, [(1, 6), (3, 7)]), (4, 0, [(7, 1)]), (4, 0, [(7, 2)]), (9, 3, [(12, 3)])
    )
    assert batch.state_reads.tolist() == [NO_STATE, 0, 0, 3]
    assert batch.state_writes.reshape(4, 3).tolist() == [
        [6, NO_STATE, 7],
        *([NO_STATE, NO_STATE, slot] for slot in (1, 2, 3)),
    ]


BAD_SLOTS = {
    "no write": ([(0, None, [])], "malformed"),
    "no write at the end": ([(0, None, [(2, 0)])], "malformed"),
    "a write before the tokens": ([(4, 0, [(4, 1), (7, 2)])], "malformed"),
    "nothing to go on from": ([(4, None, [(7, 0)])], "malformed"),
    "a state before the first token": ([(0, 1, [(3, 0)])], "malformed"),
    "a read outside the pool": ([(4, 8, [(7, 0)])], "outside the pool"),
    "a negative write": ([(0, None, [(3, -1)])], "outside the pool"),
    "two writes to one slot": ([(0, None, [(3, 0)]), (0, None, [(3, 0)])], "other use"),
    "an early write to the slot that is read": ([(4, 0, [(5, 0), (7, 1)])], "other use"),
    "a write to a slot that another reads": ([(4, 0, [(7, 0)]), (4, 0, [(7, 1)])], "other use"),
}


@pytest.mark.parametrize(("sequences", "cause"), BAD_SLOTS.values(), ids=list(BAD_SLOTS))
def test_no_bad_slot_reaches_a_kernel(sequences, cause):
    with pytest.raises(ValueError, match=cause):
        prepare(*sequences)
