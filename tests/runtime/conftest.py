import pytest

from tests.tiny_models import write_tiny_model
from wakeful_runtime.model_store.cache import ModelCache
from wakeful_runtime.model_store.store import ModelStore


@pytest.fixture(scope="session")
def smollm():
    """The folder of SmolLM2-135M-Instruct, found as `wakeful serve` finds it."""
    store = ModelStore(cache := ModelCache.of_user(), {})
    yield store.fetch("HuggingFaceTB/SmolLM2-135M-Instruct", None).folder
    cache.close()


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """Its context is long enough for a stream to last until it is cancelled."""
    return write_tiny_model(tmp_path_factory.mktemp("llama"), max_position_embeddings=2**16)
