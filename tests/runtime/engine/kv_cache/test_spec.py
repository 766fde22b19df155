import pytest

from wakeful_runtime.engine.kv_cache.spec import KVCacheSpec, group_layers

FULL, SLIDING = KVCacheSpec(4, 256), KVCacheSpec(4, 256, sliding_window=1024)


def gemma3(num_layers):
    return [SLIDING if (layer + 1) % 6 else FULL for layer in range(num_layers)]


# The layers, then the number of groups and the size of the largest.
PATTERNS = {
    "uniform": ([FULL] * 32, 1, 32),
    "all sliding": ([SLIDING] * 32, 1, 32),
    "alternating": ([SLIDING, FULL] * 12, 2, 12),
    "Gemma 3 270M": (gemma3(18), 6, 3),
    "Gemma 3 1B": (gemma3(26), 7, 4),
    "Gemma 3 4B": (gemma3(34), 7, 5),
    "Gemma 3 12B": (gemma3(48), 6, 8),
    "Gemma 3 27B": (gemma3(62), 7, 10),
    "a few sliding layers": ([FULL] * 30 + [SLIDING] * 2, 7, 5),
    "unequal heads": ([FULL, KVCacheSpec(2, 256)] * 3, 5, 2),
    "Gemma 4 31B": (([KVCacheSpec(16, 256, 1024)] * 5 + [KVCacheSpec(4, 512)]) * 10, 11, 10),
    "Gemma 4 E2B": (([KVCacheSpec(1, 256, 512)] * 4 + [KVCacheSpec(1, 512)]) * 3, 3, 6),
}


@pytest.mark.parametrize(("specs", "count", "size"), PATTERNS.values(), ids=list(PATTERNS))
def test_layers_of_one_spec_form_few_groups_with_little_padding(specs, count, size):
    groups = group_layers(specs)
    assert (len(groups), max(len(group.layers) for group in groups)) == (count, size)
    assert sorted(layer for group in groups for layer in group.layers) == list(range(len(specs)))
    for group in groups:
        (spec,) = {specs[layer] for layer in group.layers}
        assert group.sliding_window == spec.sliding_window
