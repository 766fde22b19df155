"""An emulation on the CPU of CUDA graphs."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

# torch's dispatcher remembers an operator's Python object without owning it. When the threads of
# two ranks meet an operator at once, each makes one, and `torch.ops` may keep only the other.
_OPERATORS = {}


class Recording(TorchDispatchMode):
    """As a CUDA graph: it replays the same operators on the same memory, and no Python."""

    _WAITING = (aten.item, aten._local_scalar_dense, aten.is_nonzero, aten.nonzero, aten.equal)

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        _OPERATORS[id(operator)] = operator
        is_search = operator is aten.where.default
        if is_search or operator.overloadpacket in self._WAITING:
            raise RuntimeError("called a synchronizing CUDA operation")
        result = operator(*arguments, **(options or {}))
        self.calls.append((operator, arguments, options or {}, result))
        return result

    def replay(self):
        for operator, arguments, options, recorded in self.calls:
            results = tree_leaves(operator(*arguments, **options))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
            if getattr(operator, "namespace", None) == "c10d":
                # On a GPU, the ops that follow a collective wait for it in their stream.
                torch.distributed.Work.unbox(results[-1]).wait()


def capture(work):
    work()
    with Recording() as recording:
        work()
    return recording.replay
