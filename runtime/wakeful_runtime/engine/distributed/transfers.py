"""The `Transfers` of several ranks, each of which keeps its own heads in its own files."""

from collections import defaultdict

from wakeful_runtime.engine.distributed.executor import MultiprocExecutor
from wakeful_runtime.engine.kv_cache.persistent.jobs import Job, Result


class ShardedTransfers:
    """A rank gets its calls in order, so it hears of a cancellation before any later step."""

    def __init__(self, executor: MultiprocExecutor) -> None:
        self._executor = executor
        self._results: dict[int, list[Result]] = defaultdict(list)

    def submit(self, job_id: int, job: Job) -> None:
        self._executor.execute("transfers", "submit", job_id, job)

    def cancel(self, job_id: int) -> None:
        self._results.pop(job_id, None)
        self._executor.execute("transfers", "cancel", job_id)

    def poll(self, timeout_s: float) -> dict[int, Result]:
        for ended in self._executor.collective_rpc("transfers", "poll", timeout_s):
            for job_id, result in ended.items():
                self._results[job_id].append(result)
        whole = [job for job, each in self._results.items() if len(each) == self._executor.size]
        return {job_id: Result.of_all(self._results.pop(job_id)) for job_id in whole}
