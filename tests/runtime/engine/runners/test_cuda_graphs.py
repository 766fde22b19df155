"""Which graphs are captured when, and what a step uses meanwhile."""

import numpy as np
import pytest
import torch

from tests.runtime.engine.checkpoints import load, schedule
from tests.runtime.engine.reference import TEXTS, reference
from wakeful_runtime.engine.runners import cuda_graphs

pytestmark = pytest.mark.slow


class Served:
    """A runner whose sequences all follow one text. It notes each graph's rows as it is used."""

    def __init__(self, folder, gpus):
        self.runner, self.expected = load(folder, gpus=gpus), reference(folder)(TEXTS[0])
        self.captures, self.replays, self.lengths = 0, [], [0] * 12
        graphs = self.runner._graphs
        capture, fill = graphs._capture, graphs._fill

        def counting(work):
            self.captures += 1
            return capture(work)

        graphs._capture = counting
        graphs._fill = lambda graph, size, *rest: (
            self.replays.append(size.num_rows) or fill(graph, size, *rest)
        )

    @property
    def sizes(self):
        return [size.num_rows for size in self.runner._graphs._graphs]

    def step(self, num_seqs, count=1):
        """Returns the rows of the graph that ran the step, or None."""
        self.replays.clear()
        starts = self.lengths[:num_seqs]
        scheduled = [
            schedule(self.runner, n, TEXTS[0][start : start + count], start, [2 * n, 2 * n + 1], 1)
            for n, start in enumerate(starts)
        ]
        self.lengths[:num_seqs] = ends = [start + count for start in starts]
        logits = np.asarray(self.runner.forward(scheduled))
        np.testing.assert_allclose(logits, self.expected[np.array(ends) - 1], atol=5e-4)
        return self.replays[-1] if self.replays else None


@pytest.fixture
def served(tiny, gpus, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "_MAX_MISSES", 3)
    return Served(tiny("llama"), gpus)


def test_a_start_captures_coarse_sizes_and_a_step_captures_none(served):
    served.runner.start_graphs(max_rows=20)
    assert served.sizes == [8, 24]
    assert [served.step(count) for count in (1, 8, 9, 3)] == [8, 8, 24, 8]
    assert served.captures == 2


def test_idle_captures_begin_with_what_was_missed_and_spoil_no_sequence(served):
    served.runner.start_graphs(max_rows=16)
    served.step(3, count=17)
    assert served.step(3) == 8
    while served.runner.capture_next_graph():
        assert served.step(3) == 4
    assert served.sizes == [8, 16, 4, 1, 2]
    assert [served.step(count) for count in (1, 2, 12)] == [1, 2, 16]


def test_a_replica_that_is_never_idle_captures_a_size_that_it_keeps_missing(served):
    served.runner.start_graphs(max_rows=8)
    assert [served.step(2) for _ in range(5)] == [8, 8, 8, 2, 2]
    assert [served.step(9) for _ in range(4)] == [None, None, None, 16]


def test_a_graph_that_ignores_its_inputs_is_not_used(served, fallbacks):
    served.runner._graphs._capture = lambda work: work() or (lambda: None)
    served.runner.start_graphs(max_rows=256)
    assert not served.runner.capture_next_graph()
    assert served.step(1) is None
    assert [x[:18] for x in fallbacks() if "graph" in x] == ["A graph for 8 rows"]


def test_a_size_that_does_not_fit_in_memory_is_served_by_a_larger_one(served):
    def overflow(_):
        raise torch.OutOfMemoryError

    served.runner.start_graphs(max_rows=8)
    capture, served.runner._graphs._capture = served.runner._graphs._capture, overflow
    assert served.runner.capture_next_graph()
    served.runner._graphs._capture = capture
    while served.runner.capture_next_graph():
        pass
    assert [served.step(1), served.step(2)] == [2, 2]
