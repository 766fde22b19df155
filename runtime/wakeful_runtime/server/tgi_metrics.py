"""The same measurements under Text Generation Inference's names, so that its dashboards work."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric, UnknownMetricFamily

from wakeful_api.contract.errors import ErrorCode
from wakeful_api.contract.generation import Finished

_SECONDS = [float(f"{0.0001 * 1.5**power:.3g}") for power in range(1, 40)]
_COUNTS = [0, *(2**power for power in range(18))]
_METHODS = ("prefill", "decode")
# TGI's `err` label for each outcome that is a failure.
_FAILURES: dict[str, str] = dict.fromkeys(ErrorCode, "validation") | {
    ErrorCode.QUEUE_FULL: "overloaded",
    ErrorCode.REPLICA_BUSY: "overloaded",
    ErrorCode.INTERNAL: "generation",
    ErrorCode.REPLICA_LOST: "incomplete",
    "cancelled": "dropped",
}


class TgiMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._steps = dict.fromkeys(_METHODS, 0)
        self._failed_steps = dict.fromkeys(_METHODS, 0)

        def seconds(name: str, help_text: str, *labels: str) -> Histogram:
            name = f"tgi_{name}_duration"
            return Histogram(name, help_text, labels, buckets=_SECONDS, registry=registry)

        def counts(name: str, help_text: str) -> Histogram:
            return Histogram(f"tgi_{name}", help_text, buckets=_COUNTS, registry=registry)

        self._total = seconds("request", "From arrival to the last token.")
        self._validation = seconds("request_validation", "Validating and tokenizing.")
        self._queue = seconds("request_queue", "Waiting for the first step.")
        self._inference = seconds("request_inference", "From the first step to the last token.")
        self._per_token = seconds("request_mean_time_per_token", "Inference time per token.")
        self._prompt = counts("request_input_length", "Tokens in a prompt.")
        self._max_tokens = counts("request_max_new_tokens", "Tokens that a request may generate.")
        self._generated = counts("request_generated_tokens", "Tokens that a request generated.")
        self._skipped = counts("request_skipped_tokens", "Draft tokens that a request accepted.")
        self._admitted = counts("batch_next_size", "Requests that joined the batch together.")
        stages = [
            seconds("batch_filter", "Scheduling a step.", "method"),
            seconds("batch_forward", "A step's forward pass.", "method"),
            seconds("batch_decode", "Sampling in a step, with any wait for a GPU.", "method"),
            seconds("batch_inference", "A whole step.", "method"),
        ]
        self._stages = {method: [each.labels(method) for each in stages] for method in _METHODS}

    def count_accepted(self, *, validation_s: float, prompt_tokens: int, max_tokens: int) -> None:
        self._validation.observe(validation_s)
        self._prompt.observe(prompt_tokens)
        self._max_tokens.observe(max_tokens)

    def count_finished(self, finished: Finished, total_s: float, accepted_tokens: int) -> None:
        inference_s = finished.prefill_s + finished.decode_s
        self._total.observe(total_s)
        self._queue.observe(finished.queue_s)
        self._inference.observe(inference_s)
        self._generated.observe(finished.completion_tokens)
        self._skipped.observe(accepted_tokens)
        if finished.completion_tokens:
            self._per_token.observe(inference_s / finished.completion_tokens)

    def count_step(
        self, *, is_prefill: bool, has_failed: bool, admitted: int, stages_s: tuple[float, ...]
    ) -> None:
        """`stages_s` has the seconds spent on scheduling, the forward pass and sampling."""
        method = "prefill" if is_prefill else "decode"
        self._steps[method] += 1
        self._failed_steps[method] += has_failed
        if admitted:
            self._admitted.observe(admitted)
        for stage, seconds in zip(self._stages[method], (*stages_s, sum(stages_s)), strict=True):
            stage.observe(seconds)

    def collect(self, stats: Mapping[str, float], outcomes: Mapping[str, int]) -> Iterator[Metric]:
        """Yields the metrics that derive from the engine's stats and the requests' outcomes."""
        for name, help_text, stat in [
            ("queue_size", "Requests that wait to be scheduled.", "waiting_requests"),
            ("batch_current_size", "Requests in the running batch.", "running_requests"),
            ("batch_current_max_tokens", "Tokens the batch may grow to.", "running_max_tokens"),
        ]:
            yield GaugeMetricFamily(f"tgi_{name}", help_text, stats.get(stat, 0))
        ended, failures = sum(outcomes.values()), dict.fromkeys(_FAILURES.values(), 0)
        for outcome in outcomes.keys() & _FAILURES.keys():
            failures[_FAILURES[outcome]] += outcomes[outcome]
        succeeded = ended - sum(failures.values())
        yield UnknownMetricFamily("tgi_request_count", "Requests that have ended.", ended)
        yield UnknownMetricFamily("tgi_request_success", "Requests that succeeded.", succeeded)
        yield _counter("tgi_request_failure", "Requests that failed.", "err", failures)
        failed = self._failed_steps
        passed = {method: count - failed[method] for method, count in self._steps.items()}
        yield _counter("tgi_batch_inference_count", "Steps.", "method", self._steps)
        yield _counter("tgi_batch_inference_success", "Steps that succeeded.", "method", passed)
        yield _counter("tgi_batch_inference_failure", "Steps that failed.", "method", failed)


def _counter(name: str, help_text: str, label: str, values: dict[str, int]) -> Metric:
    """The metric is untyped, because the client library would add `_total` to a counter's name."""
    family = UnknownMetricFamily(name, help_text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
