"""From loaded runners to an engine: the size of its batch, its KV cache, and its guesser."""

import math

import numpy as np

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.core import EngineCore
from wakeful_runtime.engine.kv_cache.manager import KVCacheManager
from wakeful_runtime.engine.ops.cpu.kernels.kernel import round_up
from wakeful_runtime.engine.runner import ModelInfo, ModelRunner, ScheduledTokens
from wakeful_runtime.engine.scheduler import Chunking
from wakeful_runtime.engine.spec_decode.draft_model import DraftModelProposer
from wakeful_runtime.engine.spec_decode.ngram import NgramProposer
from wakeful_runtime.engine.spec_decode.proposer import Proposer
from wakeful_runtime.engine.startup import budget
from wakeful_runtime.tuning import Tuning
from wakeful_runtime.utils.machine import read_memory


def build_engine(
    runners: list[ModelRunner], settings: RuntimeSettings, tuning: Tuning, *, other_bytes: int
) -> tuple[EngineCore, int]:
    """Also gives the context's length, which is cut if the cache is too small for it.

    A second runner is the draft. `other_bytes` is memory that the runners do not know of.
    """
    most = BatchLimits.of(tuning, on_gpu=settings.gpus > 0, is_batched=runners[0].info.is_batched)
    cache_bytes = _asked_cache_bytes(runners, tuning) or _affordable_cache_bytes(
        runners, tuning, other_bytes
    )
    block_counts, context_length = _allocate(
        runners, settings, most.max_num_seqs, cache_bytes, is_proven=tuning.is_proven
    )
    engine = EngineCore(
        runners[0],
        block_count=block_counts[0],
        max_running=most.max_num_seqs,
        chunking=Chunking(most.max_prefill_tokens, most.max_mixed_prefill_tokens),
        proposer=_guesser(settings, runners, block_counts),
        draft_cache_bytes=sum(block_counts[1:]) * runners[-1].info.block_bytes,
    )
    return engine, context_length


def _token_bytes(runners: list[ModelRunner]) -> float:
    return max(sum(each.info.block_bytes / each.info.block_size for each in runners), 1)


def _asked_cache_bytes(runners: list[ModelRunner], tuning: Tuning) -> int | None:
    tokens = round_up(tuning.kv_cache_tokens or 0, runners[0].info.block_size)
    of_a_rank = (tuning.kv_cache_bytes or 0) // runners[0].info.shards
    sizes = (of_a_rank, math.ceil(tokens * _token_bytes(runners)))
    return min(filter(None, sizes), default=None)


def _affordable_cache_bytes(runners: list[ModelRunner], tuning: Tuning, other_bytes: int) -> int:
    weight_bytes = other_bytes + sum(each.info.weight_bytes for each in runners)
    room = [free for each in runners if (free := each.free_device_bytes()) is not None]
    size = budget.cache_bytes(
        read_memory(),
        request=tuning.memory_request,
        weight_bytes=weight_bytes,
        context_bytes=math.ceil(_token_bytes(runners) * _whole_context(runners[0].info)),
        free_device_bytes=max(min(room) - other_bytes, 0) if room else None,
    )
    # Ranks on the CPU share one memory.
    return size if room else size // runners[0].info.shards


def _whole_context(info: ModelInfo) -> int:
    return round_up(info.context_length, info.block_size)


def _allocate(
    runners: list[ModelRunner],
    settings: RuntimeSettings,
    capacity: int,
    cache_bytes: int,
    *,
    is_proven: bool,
) -> tuple[list[int], int]:
    """Gives each runner a cache for the same number of tokens. Returns blocks, and the context."""
    info = runners[0].info
    affordable = int(cache_bytes / _token_bytes(runners)) // info.block_size * info.block_size
    tokens = min(affordable, capacity * _whole_context(info))
    context_length = budget.fit_context(
        info.context_length,
        is_required=settings.max_context is not None,
        cache_tokens=tokens,
        cache_bytes=cache_bytes,
    )
    block_counts = [-(-tokens // each.info.block_size) for each in runners]
    for runner, count in zip(runners, block_counts, strict=True):
        runner.allocate(count)
        # On the CPU it reads all the weights once more, which is a wake's longest step but one.
        if settings.gpus or not is_proven:
            _try_once(runner)
    return block_counts, context_length


def _try_once(runner: ModelRunner) -> None:
    """A model that cannot run should fail the replica, not each request."""
    ordinary_token = runner.info.vocab_size // 2
    np.asarray(
        runner.forward(
            [ScheduledTokens(-1, [ordinary_token], start=0, block_tables=[[0]], num_logits=1)]
        )
    )
    runner.release(-1)


def _guesser(
    settings: RuntimeSettings, runners: list[ModelRunner], block_counts: list[int]
) -> Proposer | None:
    if not isinstance(settings.speculate, DraftModel):
        return NgramProposer(settings.speculate) if settings.speculate else None
    target, draft = runners
    return DraftModelProposer(
        draft,
        KVCacheManager(block_counts[1], draft.info.block_size),
        max_draft_tokens=settings.speculate.tokens,
        vocab_size=target.info.vocab_size,
    )
