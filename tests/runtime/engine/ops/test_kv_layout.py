from dataclasses import replace

from wakeful_runtime.engine.ops.interface import AttentionSpec
from wakeful_runtime.engine.ops.kv_layout import KVCacheLayout

FULL = AttentionSpec(num_heads=4, num_kv_heads=2, head_dim=16, scale=1.0)
SLIDING = replace(FULL, sliding_window=8)


def size_of(spec):
    return spec.num_kv_heads * spec.head_dim


def test_layers_of_one_shape_share_pages_whatever_their_indices():
    layout = KVCacheLayout({3: SLIDING, 7: FULL, 11: SLIDING, 15: FULL})
    assert [group.layers for group in layout.groups] == [(3, 11), (7, 15)]
    assert layout.page_sizes(size_of) == [32, 32]
    assert layout.places(size_of) == {3: (0, 0), 7: (0, 0), 11: (1, 0), 15: (1, 0)}


def test_small_layers_lie_side_by_side_where_a_large_one_fills_the_block():
    layout = KVCacheLayout([SLIDING, SLIDING, replace(FULL, head_dim=32)])
    assert [group.sliding_window for group in layout.groups] == [8, None]
    assert layout.page_sizes(size_of) == [64]
    assert layout.places(size_of) == {0: (0, 0), 1: (0, 32), 2: (0, 0)}


def test_a_layer_that_shares_keys_takes_no_memory():
    layout = KVCacheLayout([FULL, FULL, replace(FULL, kv_source=1)])
    assert layout.page_sizes(size_of) == [32, 32]
    assert (layout.places(size_of)[2], layout.group_of[2]) == ((1, 0), 0)
