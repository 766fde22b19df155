"""Connects a loaded model to its prefix cache on disk, under a key for all that it computes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_runtime.engine.kv_cache.persistent.jobs import Transfers
from wakeful_runtime.engine.kv_cache.persistent.worker import TransferWorker
from wakeful_runtime.engine.loader.weight_cache import checkpoint_stamps, code_digest
from wakeful_runtime.engine.runner import ModelRunner, PagedRunner
from wakeful_runtime.model_store.artifact_cache import ArtifactCache
from wakeful_runtime.model_store.download import StoredModel
from wakeful_runtime.model_store.prefix_cache import PrefixCacheFolder
from wakeful_runtime.utils.errors import invalid_spec

if TYPE_CHECKING:
    from wakeful_runtime.engine.distributed.executor import MultiprocExecutor

_MAX_LOAD_THREADS = 4
# An adapter, an image and a tenant are in each block's own hash instead.
_KEYED_SETTINGS = {"quantize", "kv_cache_dtype", "rope_scaling", "max_context", "trust_remote_code"}


@dataclass(frozen=True)
class _WorkerFactory:
    """It is sent to every rank."""

    folder: PrefixCacheFolder
    model: str
    is_native: bool
    load_threads: int

    def __call__(self, runner: PagedRunner, rank: int) -> Transfers:
        def model_key() -> str:
            layers = None if self.is_native else _transformers_version()
            return repr((self.model, rank, code_digest(), layers))

        memory = runner.kv_memory()
        return TransferWorker(memory, self.folder, model_key, load_threads=self.load_threads)


def start_transfers(
    runner: ModelRunner,
    executor: "MultiprocExecutor | None",
    folder: PrefixCacheFolder,
    settings: RuntimeSettings,
    *,
    stored: StoredModel,
    threads: int,
    artifacts: ArtifactCache | None = None,
) -> Transfers:
    """The runner must have allocated its blocks."""
    info = runner.info
    if not info.is_batched:
        raise invalid_spec(
            f"{settings.model} has no prefix cache to persist: it runs unbatched, because"
            f" {info.fallback_reason}. Remove prefixCache."
        )
    keyed = settings.model_dump_json(include=_KEYED_SETTINGS, exclude_defaults=True)
    # The identity stays when damaged weights are replaced, and may when a folder's are edited.
    times = [mtime for _, _, mtime, _ in checkpoint_stamps(stored.folder)]
    times.append(artifacts.last_damaged(stored.folder) if artifacts else 0)
    model = repr((stored.identity, times, info.dtype, info.quantization, info.shards, keyed))
    load_threads = min(max(threads, 2), _MAX_LOAD_THREADS)
    factory = _WorkerFactory(folder, model, info.fallback_reason is None, load_threads)
    if executor is None:
        return factory(cast(PagedRunner, runner), 0)
    from wakeful_runtime.engine.distributed.transfers import ShardedTransfers

    executor.collective_rpc("start_transfers", factory)
    return ShardedTransfers(executor)


def _transformers_version() -> str:
    import transformers

    return transformers.__version__
