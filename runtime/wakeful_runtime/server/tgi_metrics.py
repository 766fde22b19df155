"""The same work under Text Generation Inference's names, so that its dashboards and alerts hold."""

from collections.abc import Collection, Iterator, Sized
from typing import TYPE_CHECKING, Any, Protocol

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily
from prometheus_client.registry import Collector

from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import Finished

if TYPE_CHECKING:
    from wakeful_runtime.engine.outputs import StepStats

_SECONDS = [float(f"{0.0001 * 1.5**power:.3g}") for power in range(1, 40)]
_COUNTS = [0, *(2**power for power in range(18))]
_METHODS = ("prefill", "decode")
_FAILURES: dict[str, str] = dict.fromkeys(ErrorCode, "validation") | {
    ErrorCode.QUEUE_FULL: "overloaded",
    ErrorCode.REPLICA_BUSY: "overloaded",
    ErrorCode.INTERNAL: "generation",
    ErrorCode.REPLICA_LOST: "incomplete",
    "cancelled": "dropped",
}


class Scheduler(Protocol):
    @property
    def running(self) -> Collection[Any]:
        """Each has a `max_length`."""

    @property
    def waiting(self) -> Sized: ...


class TgiMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, requests: Counter) -> None:
        """`requests` counts by outcome."""
        self.scheduler: Scheduler | None = None
        self._requests = requests
        self._steps = dict.fromkeys(_METHODS, 0)
        self._failed_steps = dict.fromkeys(_METHODS, 0)

        def seconds(name: str, meaning: str, *labels: str) -> Histogram:
            name = f"tgi_{name}duration"
            return Histogram(name, meaning, labels, buckets=_SECONDS, registry=registry)

        def counts(name: str, meaning: str) -> Histogram:
            return Histogram(f"tgi_{name}", meaning, buckets=_COUNTS, registry=registry)

        self._whole = seconds("request_", "From arrival to the last token.")
        self._validation = seconds("request_validation_", "Checking and tokenizing.")
        self._queue = seconds("request_queue_", "Waiting for the first step.")
        self._inference = seconds("request_inference_", "From the first step to the last token.")
        self._per_token = seconds("request_mean_time_per_token_", "That, for each token.")
        self._prompt = counts("request_input_length", "Tokens in a prompt.")
        self._most = counts("request_max_new_tokens", "Tokens that an answer may have.")
        self._generated = counts("request_generated_tokens", "Tokens in an answer.")
        self._skipped = counts("request_skipped_tokens", "Those of them that were guessed.")
        self._admitted = counts("batch_next_size", "Requests that joined the batch together.")
        stages = [
            seconds("batch_filter_", "Choosing what a step computes.", "method"),
            seconds("batch_forward_", "The model's share of a step.", "method"),
            seconds("batch_decode_", "From logits to text.", "method"),
            seconds("batch_inference_", "A whole step.", "method"),
        ]
        self._stages = {method: [each.labels(method) for each in stages] for method in _METHODS}
        registry.register(self)

    def count_accepted(self, *, validation_s: float, prompt_tokens: int, max_tokens: int) -> None:
        self._validation.observe(validation_s)
        self._prompt.observe(prompt_tokens)
        self._most.observe(max_tokens)

    def count_finished(self, finished: Finished, whole_s: float, guessed_tokens: int) -> None:
        inference_s = finished.prefill_s + finished.decode_s
        self._whole.observe(whole_s)
        self._queue.observe(finished.queue_s)
        self._inference.observe(inference_s)
        self._generated.observe(finished.completion_tokens)
        self._skipped.observe(guessed_tokens)
        if finished.completion_tokens:
            self._per_token.observe(inference_s / finished.completion_tokens)

    def count_step(self, step: "StepStats") -> None:
        method = "prefill" if step.is_prefill else "decode"
        self._steps[method] += 1
        self._failed_steps[method] += step.has_failed
        if step.num_admitted:
            self._admitted.observe(step.num_admitted)
        parts = step.scheduling_s, step.forward_s, step.sampling_s
        for stage, seconds in zip(self._stages[method], (*parts, sum(parts)), strict=True):
            stage.observe(seconds)

    def collect(self) -> Iterator[Metric]:
        running = list(self.scheduler.running) if self.scheduler else []
        waiting = len(self.scheduler.waiting) if self.scheduler else 0
        most_tokens = sum(sequence.max_length for sequence in running)
        yield GaugeMetricFamily("tgi_queue_size", "Requests that wait for the batch.", waiting)
        yield GaugeMetricFamily("tgi_batch_current_size", "Requests in it.", len(running))
        yield GaugeMetricFamily(
            "tgi_batch_current_max_tokens", "Tokens that they may grow to.", most_tokens
        )
        ended, failures = 0.0, dict.fromkeys(_FAILURES.values(), 0.0)
        for family in self._requests.collect():
            for sample in family.samples:
                if sample.name.endswith("_total"):
                    ended += sample.value
                    if failure := _FAILURES.get(sample.labels["outcome"]):
                        failures[failure] += sample.value
        succeeded = ended - sum(failures.values())
        yield UnknownMetricFamily("tgi_request_count", "Requests that have ended.", ended)
        yield UnknownMetricFamily("tgi_request_success", "Those that were answered.", succeeded)
        yield _counter("tgi_request_failure", "Those that were not.", "err", failures)
        failed = self._failed_steps
        sound = {method: count - failed[method] for method, count in self._steps.items()}
        yield _counter("tgi_batch_inference_count", "Steps.", "method", self._steps)
        yield _counter("tgi_batch_inference_success", "Those that ran.", "method", sound)
        yield _counter("tgi_batch_inference_failure", "Those that raised.", "method", failed)


def _counter(
    name: str, meaning: str, label: str, values: dict[str, int] | dict[str, float]
) -> Metric:
    """Untyped, since the client library would add `_total` to a counter's name."""
    family = UnknownMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
