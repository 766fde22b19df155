import threading

import torch.distributed as dist

from wakeful_runtime.engine.distributed import group


def test_a_rank_leaves_although_nccl_waits_for_its_graphs(monkeypatch):
    is_aborting, are_graphs_gone, is_aborted = (threading.Event() for _ in range(3))

    def abort():
        is_aborting.set()
        are_graphs_gone.wait(30)
        is_aborted.set()

    monkeypatch.setattr(dist, "get_backend", lambda _: "nccl")
    monkeypatch.setattr(dist.distributed_c10d, "_abort_process_group", abort)
    monkeypatch.setattr(group, "_MAX_NCCL_ABORT_S", 0)
    group.ProcessGroup(0, 2, None).leave()
    assert is_aborting.wait(30)
    assert not is_aborted.is_set()
    are_graphs_gone.set()
