import pytest

from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks

TEXT = list(range(100, 117))


def compute(cache, tokens, scope=b""):
    """Runs a prompt through the cache. Returns its table, and how many tokens it skipped."""
    table = SequenceBlocks(scope)
    skipped = cache.match_prefix(table, tokens)
    assert cache.allocate(table, len(tokens))
    cache.commit(table, tokens, len(tokens))
    return table, skipped


def compute_and_release(cache, tokens, scope=b""):
    table, skipped = compute(cache, tokens, scope)
    cache.free(table)
    return skipped


REUSE = {
    "the same prompt skips its full blocks": (TEXT, b"", 16),
    "the last token is always computed": (TEXT[:16], b"", 12),
    "a shared beginning": ([*TEXT[:9], 0, 0, 0, 0, 0], b"", 8),
    "equal blocks after a different one": ([0, *TEXT[1:]], b"", 0),
    "equal blocks at other positions": (TEXT[4:], b"", 0),
    "another scope": (TEXT, b"adapter", 0),
}


@pytest.mark.parametrize(("tokens", "scope", "skipped"), REUSE.values(), ids=list(REUSE))
def test_a_prefix_is_reused_only_if_all_of_it_is_equal(tokens, scope, skipped):
    cache = KVCacheManager(32, 4)
    compute_and_release(cache, TEXT)
    assert compute_and_release(cache, tokens, scope) == skipped


def test_a_shared_block_is_held_until_its_last_user_ends():
    cache = KVCacheManager(6, 4)
    first, _ = compute(cache, TEXT)
    second, _ = compute(cache, TEXT)
    assert first.blocks[:4] == second.blocks[:4]
    cache.free(first)
    assert cache.used_count == 5
    assert not cache.allocate(SequenceBlocks(), 8)


def test_the_end_of_the_oldest_prompt_is_evicted_first():
    cache = KVCacheManager(5, 4)
    compute_and_release(cache, TEXT)
    compute_and_release(cache, [1] * 7)
    assert compute_and_release(cache, TEXT) == 12


def test_old_prefixes_leave_half_of_the_memory_untouched():
    cache, touched = KVCacheManager(100, 4), set()
    for first in range(200):
        table, _ = compute(cache, [first, *TEXT])
        touched.update(table.blocks)
        cache.free(table)
    assert 50 <= len(touched) <= 56
