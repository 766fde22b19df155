"""What a start does only on a GPU."""

from collections.abc import Callable

from wakeful_api.contract.replica import RuntimeSettings
from wakeful_api.resource.running import DraftModel
from wakeful_runtime.engine.batch_limits import BatchLimits
from wakeful_runtime.engine.runner import GraphRunner, ModelRunner


def start_graphs(
    runners: list[ModelRunner], limits: BatchLimits, settings: RuntimeSettings
) -> Callable[[], bool]:
    """Captures the first graphs. Returns the function that captures one more at each call."""
    speculate = settings.speculate
    drafts = speculate.tokens if isinstance(speculate, DraftModel) else speculate or 0
    with_graphs = [each for each in runners if isinstance(each, GraphRunner)]
    for runner in with_graphs:
        runner.start_graphs(limits.max_num_seqs * (1 + drafts))
    return lambda: any(each.capture_next_graph() for each in with_graphs)
