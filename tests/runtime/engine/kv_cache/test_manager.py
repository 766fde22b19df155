import pytest

from tests.runtime.engine.fakes import cache_groups
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager, SequenceBlocks, blocks_needed

TEXT = list(range(100, 117))


def compute(cache, tokens, salt=b""):
    """Runs a prompt through the cache. Returns its blocks, and how many tokens it skipped."""
    blocks = SequenceBlocks(salt)
    skipped = cache.match_prefix(blocks, tokens)
    assert cache.allocate(blocks, len(tokens))
    cache.commit(blocks, tokens, len(tokens))
    return blocks, skipped


def compute_and_free(cache, tokens, salt=b""):
    blocks, skipped = compute(cache, tokens, salt)
    cache.free(blocks)
    return skipped


HITS = {
    "the same prompt skips its full blocks": (TEXT, b"", 16),
    "the last token is always computed": (TEXT[:16], b"", 12),
    "a shared beginning": ([*TEXT[:9], 0, 0, 0, 0, 0], b"", 8),
    "equal blocks after a different one": ([0, *TEXT[1:]], b"", 0),
    "equal blocks at other positions": (TEXT[4:], b"", 0),
    "another salt": (TEXT, b"adapter", 0),
}


@pytest.mark.parametrize(("tokens", "salt", "skipped"), HITS.values(), ids=list(HITS))
def test_a_prefix_is_reused_only_if_all_of_it_is_equal(tokens, salt, skipped):
    cache = KVCacheManager(32, 4)
    compute_and_free(cache, TEXT)
    assert compute_and_free(cache, tokens, salt) == skipped


def test_a_shared_block_is_held_until_its_last_user_ends():
    cache = KVCacheManager(6, 4)
    first, _ = compute(cache, TEXT)
    second, _ = compute(cache, TEXT)
    assert first.tables[0][:4] == second.tables[0][:4]
    cache.free(first)
    assert cache.pool.used_count == 5
    assert not cache.allocate(SequenceBlocks(), 8)


def test_the_end_of_the_oldest_prompt_is_evicted_first():
    cache = KVCacheManager(5, 4)
    compute_and_free(cache, TEXT)
    compute_and_free(cache, [1] * 7)
    assert compute_and_free(cache, TEXT) == 12


def test_old_prefixes_leave_half_of_the_memory_untouched():
    cache, touched = KVCacheManager(100, 4), set()
    for first in range(200):
        blocks, _ = compute(cache, [first, *TEXT])
        touched.update(blocks.tables[0])
        cache.free(blocks)
    assert 50 <= len(touched) <= 56


@pytest.mark.parametrize("chunk", [1, 3, 4, 10])
@pytest.mark.parametrize("window", [1, 2, 8, 9, 10])
def test_a_long_prompt_is_computed_in_the_blocks_that_its_windows_need(window, chunk):
    groups, tokens = cache_groups(window, window, None), list(range(400))
    needed = blocks_needed(len(tokens), 4, groups, chunk)
    assert needed <= 100 + 2 * ((window + chunk) / 4 + 2)
    cache, blocks = KVCacheManager(needed, 4, groups, max_chunk_tokens=chunk), SequenceBlocks()
    for start in range(0, len(tokens), chunk):
        end = min(start + chunk, len(tokens))
        assert cache.allocate(blocks, len(tokens))
        assert all(4 * len(table) >= end for table in blocks.tables)
        cache.commit(blocks, tokens, end)
    assert set(blocks.tables[0][: (400 - window + 1) // 4]) == {0}
    cache.free(blocks)
    assert cache.pool.used_count == 0


def test_an_allocation_that_fails_takes_nothing_for_any_group():
    cache = KVCacheManager(7, 4, cache_groups(9, None))
    assert not cache.allocate(SequenceBlocks(), 16)
    assert not cache.allocate(SequenceBlocks(), 12, spare=1)
    assert cache.pool.used_count == 0
