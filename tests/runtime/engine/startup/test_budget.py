import pytest

from wakeful_api.contract.errors import FatalError
from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.startup import budget
from wakeful_runtime.utils.machine import Memory
from wakeful_runtime.utils.units import GIB, MIB


def cache_bytes(limit, available, *, device=None, request=None, context=64 * MIB):
    return budget.cache_bytes(
        Memory(limit, available, resident=200 * MIB),
        request=request,
        weight_bytes=GIB,
        context_bytes=context,
        free_device_bytes=device,
    )


# Limit, available memory and free GPU memory, for 1 GiB of weights; then the cache's bounds.
CACHES = {
    "no limit takes a modest share": (None, 500 * GIB, None, 2 * GIB, 2 * GIB),
    "a crowded machine gets less": (None, 2 * GIB, None, 256 * MIB, 512 * MIB),
    "a limit is mostly used": (8 * GIB, 500 * GIB, None, 5 * GIB, 6.5 * GIB),
    "a limit is no promise of memory": (64 * GIB, 4 * GIB, None, 1 * GIB, 3 * GIB),
    "a tight limit leaves a little": (1.3 * GIB, 500 * GIB, None, 16 * MIB, 64 * MIB),
    "a GPU goes by its own memory": (2 * GIB, 500 * GIB, 40 * GIB, 30 * GIB, 36 * GIB),
}


@pytest.mark.parametrize(
    ("limit", "available", "device", "least", "most"), CACHES.values(), ids=list(CACHES)
)
def test_the_cache_follows_the_memory(limit, available, device, least, most):
    assert least <= cache_bytes(limit, available, device=device) <= most


# Request, limit and the size of one context; then the cache's bounds, and whether it warns.
REQUESTS = {
    "the cache stays within a request": (2.5 * GIB, None, 64 * MIB, 0.7 * GIB, GIB, False),
    "a large request is mostly used": (64 * GIB, None, 64 * MIB, 48 * GIB, 62 * GIB, False),
    "too small a request still serves many": (GIB, None, 64 * MIB, GIB / 2, GIB / 2, True),
    "and holds a whole context": (GIB, None, GIB, GIB, GIB, True),
    "unless that is huge": (GIB, None, 16 * GIB, 2 * GIB, 2 * GIB, True),
    "a limit goes before a request": (GIB, 8 * GIB, 64 * MIB, 5 * GIB, 6.5 * GIB, False),
}


@pytest.mark.parametrize(
    ("request_", "limit", "context", "least", "most", "warns"),
    REQUESTS.values(),
    ids=list(REQUESTS),
)
def test_with_no_limit_it_follows_the_request(caplog, request_, limit, context, least, most, warns):
    assert least <= cache_bytes(limit, 500 * GIB, request=request_, context=context) <= most
    assert ("resources.requests.memory" in caplog.text) == warns


def check(limit, **settings):
    settings = RuntimeSettings(model="acme/big", **settings)
    budget.check_weights_fit({"torch_dtype": "bfloat16"}, 16 * GIB, settings, limit)


def test_weights_over_the_limit_are_refused_unless_they_will_shrink_or_leave():
    check(None)
    check(10 * GIB, quantize="int8")
    check(6 * GIB, quantize="int4")
    check(2 * GIB, gpus=1)
    with pytest.raises(FatalError, match=r"OutOfMemory: acme/big needs .* 16.2Gi, .* is 10.0Gi"):
        check(10 * GIB)


def test_a_small_cache_cuts_the_context_unless_that_was_asked_for(caplog):
    cache = {"cache_tokens": 4096, "cache_bytes": GIB}
    assert budget.fit_context(2048, is_required=True, **cache) == 2048
    assert budget.fit_context(8192, is_required=False, **cache) == 4096
    assert "holds 4096 tokens" in caplog.text
    with pytest.raises(FatalError, match=r"OutOfMemory.*4096.*8192.*maxContext"):
        budget.fit_context(8192, is_required=True, **cache)
